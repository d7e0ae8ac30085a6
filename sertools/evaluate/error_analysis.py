"""Scores by subgroup and by speaker, and the misclassified clips."""

import pandas as pd

from sertools import scoring
from sertools.concordance import compute_ccc
from sertools.dataset import KEY_COLUMNS
from sertools.evaluate.validation import count_speakers

UNKNOWN = "unknown"


def subgroups(predictions: pd.DataFrame, column: str, clips: pd.DataFrame | None = None) -> pd.DataFrame:
    """Score each subgroup of the test clips.

    Parameters
    ----------
    predictions : DataFrame
        A prediction table, one row a clip.
    column : str
        The column whose values define the subgroups, such as "sex".
    clips : DataFrame, optional
        Any table with `corpus`, `file` and `column`, if `predictions` lacks `column`.

    Returns
    -------
    DataFrame
        Each subgroup's counts of `clips`, `speakers` and `labels`, and `scoring.compute_metrics` over those labels.
        Ratings have no `labels`. There is an interval where a corpus has five speakers in the subgroup.

    Examples
    --------
    >>> rows = pd.DataFrame({"corpus": "a", "file": list("wxyz"), "speaker": list("1122"), "sex": list("ffmm")})
    >>> rows = rows.assign(emotion=["sad", "angry"] * 2, predicted=["sad", "angry", "sad", "sad"])
    >>> [score.value for score in subgroups(rows, "sex").UAR]
    [100.0, 50.0]
    """
    if column not in predictions and clips is not None:
        predictions = predictions.merge(pd.DataFrame(clips[[*KEY_COLUMNS, column]]), on=KEY_COLUMNS)
    values = predictions[column].astype(object).fillna(UNKNOWN).astype(str)
    rows = {
        name: {
            "clips": len(subgroup),
            "speakers": count_speakers(subgroup),
            **({} if scoring.has_ratings(subgroup) else {"labels": subgroup.emotion.nunique()}),
            **scoring.compute_metrics(subgroup, over="speakers"),
        }
        for name, subgroup in predictions.groupby(values)
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(column)


def score_speakers(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return each known speaker's count of `clips` and scores, in ascending order of `UAR` or `CCC`."""
    columns = ["corpus", "speaker"] if predictions.corpus.nunique() > 1 else ["speaker"]
    if scoring.has_ratings(predictions):
        groups = predictions.groupby(columns)
        table = groups.agg(clips=("file", "size"), rating=("rating", "mean"), predicted=("predicted", "mean"))
        table["CCC"] = [compute_ccc(rows.rating, rows.predicted) for _, rows in groups]
        return table.sort_values("CCC", kind="stable")
    groups = predictions.assign(accuracy=100.0 * (predictions.emotion == predictions.predicted)).groupby(columns)
    table = groups.agg(clips=("file", "size"), labels=("emotion", "nunique"))
    table = table.assign(UAR=scoring.compute_uar_by(predictions, columns), accuracy=groups.accuracy.mean())
    return table.sort_values("UAR", kind="stable")


def wrong_clips(predictions: pd.DataFrame) -> pd.DataFrame:
    """List the misclassified clips. The most confident errors are the likeliest to have a wrong label.

    Parameters
    ----------
    predictions : DataFrame
        A prediction table, one row a clip.

    Returns
    -------
    DataFrame
        The misclassified rows, in descending order of `confidence`, the probability of the predicted label.
        `true probability` is that of the true label. Both are missing if the classifier gives no probabilities.
        For ratings, all rows, in descending order of the size of their `error`, which is `predicted` − `rating`.

    Examples
    --------
    >>> rows = pd.DataFrame({"emotion": list("aab"), "predicted": list("abb"), "p_a": [0.9, 0.2, 0.3]})
    >>> wrong_clips(rows.assign(p_b=1 - rows.p_a))[["confidence", "true probability"]].values.tolist()
    [[0.8, 0.2]]
    """
    if scoring.has_ratings(predictions):
        errors = predictions.assign(error=predictions.predicted - predictions.rating)
        return errors.sort_values("error", key=abs, ascending=False, kind="stable", ignore_index=True)
    errors = pd.DataFrame(predictions[predictions.emotion != predictions.predicted])
    rows = errors.to_dict("records")
    for name, label_column in ("confidence", "predicted"), ("true probability", "emotion"):
        errors[name] = pd.Series([row.get(f"p_{row[label_column]}") for row in rows], errors.index, float)
    return errors.sort_values("confidence", ascending=False, kind="stable", ignore_index=True)
