"""The thesis's two evaluation protocols, and its scores beside the study's. Notebooks 03 to 07 use them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from sertools import scoring
from sertools.corpora import EMOTIONS
from sertools.evaluation import cross_validate, fit_table, predict_table
from sertools.features.feature_table import features_of
from sertools.models.ann import ANN
from sertools.splits import assign_folds, get_group_ids
from sertools.storage.tables import read_published
from sertools.study import SUBSTITUTE_CORPUS, Study
from sertools.utils.text_format import format_list


def predict_all_clips(ann: ANN, table: pd.DataFrame) -> pd.DataFrame:
    """Fit each network on its own 80/10/10 split, and predict every clip, including the training clips.

    Parameters
    ----------
    ann : ANN
        Unfitted. A clone is fitted.
    table : DataFrame
        A feature table.

    Returns
    -------
    DataFrame
        A prediction table with one row for each network and clip. `part` is "training", "validation" or "test",
        and `entropy` is the network's cross-entropy on the clip.
    """
    fitted = fit_table(clone(ann).set_params(test_size=0.1), table, protocol=None)
    parts = np.array(["training", "validation", "test"])[fitted.subset_ids_]
    entropies = fitted.compute_cross_entropies(features_of(table), table.emotion)
    return predict_table(fitted, table).assign(part=parts.ravel(), entropy=entropies.ravel()).reset_index(drop=True)


def predict_four_folds(model: BaseEstimator, table: pd.DataFrame) -> pd.DataFrame:
    """Cross-validate over four random folds that are stratified by emotion, and ignore speakers and corpora.

    Parameters
    ----------
    model : classifier
        Unfitted. A clone is fitted for each fold.
    table : DataFrame
        A feature table.

    Returns
    -------
    DataFrame
        A prediction table with one row for each clip.
    """
    fold_ids = assign_folds(table.emotion, groups=None, fold_count=4)
    return cross_validate(model, table, "unseen_clips", folds=fold_ids).predictions


def can_hold_out_speakers(table: pd.DataFrame) -> bool:
    """Return whether a feature table has two or more speakers. A corpus without speaker ids counts as one."""
    return len(set(get_group_ids(table, "unseen_speakers"))) > 1


def has_thesis_emotions(study: Study) -> bool:
    """Return whether `study` has the thesis's four emotions, without which their scores are not comparable."""
    return set(study.emotions) == set(EMOTIONS)


def is_comparable(study: Study) -> bool:
    """Return whether the top rung of `study` has the thesis's emotions and corpora, or their default substitute."""
    corpora = {"keio" if study.has_substitute and name == SUBSTITUTE_CORPUS else name for name in study.ladder}
    return has_thesis_emotions(study) and corpora == set(read_published("thesis_ladder").added)


def read_thesis_scores(name: str, study: Study) -> pd.DataFrame:
    """Read the published table `name` of the top rung, with NaN for every score unless `study` `is_comparable`."""
    table = read_published(name)
    return table if is_comparable(study) else table.assign(**dict.fromkeys(table.select_dtypes(float), np.nan))


def read_thesis_rungs(study: Study) -> pd.DataFrame:
    """Read the published `accuracy` and `cross-entropy` of each rung of `study.ladder`, indexed from 1.

    They are NaN unless the rung has the emotions and the corpora, in any order, of one of the thesis's rungs.

    >>> read_thesis_rungs(Study(corpora=["tess", "emodb", "urdu"])).accuracy.tolist()
    [nan, 93.11, nan]
    """
    published, numbers = read_published("thesis_ladder"), range(1, len(study.ladder) + 1)
    matches = [
        number
        for number in numbers
        if has_thesis_emotions(study) and set(study.ladder[:number]) == set(published.added.head(number))
    ]
    return published.loc[matches, ["accuracy", "cross-entropy"]].reindex(numbers)


def describe_comparability(study: Study) -> str:
    """Return a sentence on how the emotions or corpora of `study` differ from the thesis's."""
    if not has_thesis_emotions(study):
        return f"The thesis's scores are for {format_list(EMOTIONS)}, so they are not compared with this run's."
    if not is_comparable(study):
        return "The thesis's scores are for other corpora, so they are not compared with this run's."
    if study.has_substitute:
        return "The thesis's scores are for partly different data: this run lacks Keio-ESD, and adds Korean (stand-in)."
    return "The thesis used the same corpora."


def score_protocols(predictions: Mapping[str, pd.DataFrame], published_accuracy: float = np.nan) -> dict[str, Any]:
    """Score one classifier under each protocol, as a row of a results table.

    Parameters
    ----------
    predictions : mapping of str to DataFrame
        A prediction table under each of "as_published", "unseen_clips" and "unseen_speakers". Without the last,
        its scores are omitted.
    published_accuracy : float
        The thesis's accuracy for this row, or NaN if it has none.

    Returns
    -------
    dict
        Each score in percent, under its column heading. The UARs on unseen speakers are `Estimate` objects.
        The last excludes URDU, and is NaN if there is no other corpus.
    """
    scores: dict[str, Any] = {
        "published accuracy": published_accuracy,
        "ours as published, accuracy": scoring.accuracy(predictions["as_published"]),
        "unseen clips, accuracy": scoring.accuracy(predictions["unseen_clips"]),
        "unseen clips, UAR": scoring.uar(predictions["unseen_clips"]),
    }
    if (unseen_speakers := predictions.get("unseen_speakers")) is None:
        return scores
    without_urdu = unseen_speakers[unseen_speakers.corpus != "urdu"]
    return scores | {
        "unseen speakers, accuracy": scoring.accuracy(unseen_speakers),
        "unseen speakers, UAR": scoring.interval(unseen_speakers),
        "the same without URDU": scoring.interval(without_urdu) if len(without_urdu) else np.nan,
    }
