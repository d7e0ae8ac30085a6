"""The tables of `evaluate`'s report."""

import numpy as np
import pandas as pd

from sertools import agreement, scoring
from sertools.corpora.custom import format_clip_names
from sertools.corpora.names import normalize_name, unify_spellings
from sertools.dataset import KEY_COLUMNS, Dataset
from sertools.evaluate.config import Config
from sertools.evaluate.error_analysis import UNKNOWN, score_speakers, subgroups, wrong_clips
from sertools.evaluate.experiments import ExperimentResult
from sertools.evaluate.transfer import compute_transfer_scores
from sertools.features.effects import compute_effect_sizes
from sertools.features.feature_table import features_of

MAX_ROWS = 100
HUMAN_REFERENCE = "one rater against the others"
_FEATURE_COUNT = 12


def compute_tables(
    config: Config,
    results: list[ExperimentResult],
    dataset: Dataset,
    audit: pd.DataFrame,
    individual_ratings: dict[str, pd.DataFrame],
) -> dict[str, pd.DataFrame]:
    """Compute each table that applies to an experiment.

    Parameters
    ----------
    config : Config
    results : list of ExperimentResult
        One for the emotions, or one for each target.
    dataset, audit
        From `build_audited_dataset`.
    individual_ratings : dict
        From `read_clips`.

    Returns
    -------
    dict
        The tables by name. With targets, a table of scores has the target as the first level of its index.
    """
    parts = {}
    for result in results:
        name = result.target or "emotion"
        parts[name] = _compute_score_tables(result, config.by, individual_ratings.get(name))
    status = audit.flagged.map({True: "FLAGGED", False: "ok"}).where(audit.checked, "NOT CHECKED")
    tables = {"audit": audit.assign(status=status)[["status", "result"]]}
    if not config.target:
        return tables | parts["emotion"] | _compute_label_tables(results[0], dataset)
    for table_name in {table_name for part in parts.values() for table_name in part}:
        by_target = {name: part[table_name] for name, part in parts.items() if table_name in part}
        is_stacked = table_name not in ("errors", "agreement")  # these name their targets already
        tables[table_name] = pd.concat(by_target, names=["target"]) if is_stacked else pd.concat(by_target.values())
    tables["errors"] = tables["errors"].sort_index(kind="stable", ignore_index=True)  # the targets take turns
    return tables | _compute_rating_tables(dataset, config.target_columns)


def _compute_score_tables(
    result: ExperimentResult, subgroup_columns: list[str], answers: pd.DataFrame | None
) -> dict[str, pd.DataFrame]:
    """Compute the tables that describe the predictions. One that does not apply is absent."""
    predictions, clips = result.predictions, result.dataset.clips
    scored = {result.test_description: predictions} | result.secondary_predictions
    tables: dict[str, pd.DataFrame] = {}
    if answers is not None:
        answers, rater_predictions = _select_answers(answers, result)
        if len(rater_predictions):
            scored[HUMAN_REFERENCE] = rater_predictions
            tables |= _compute_rater_tables(answers, rater_predictions, result)
    scores = pd.DataFrame(map(scoring.compute_metrics, scored.values()), list(scored))
    tables["scores"] = scores.rename(columns={"UAR": result.metric_name})

    columns = ["target", "rating", "predicted", "error"]
    if not result.target:
        columns = ["emotion", "predicted", "confidence", "true probability"]
    errors = wrong_clips(predictions)[[*KEY_COLUMNS, "speaker", *columns]]
    tables["errors"] = errors.merge(clips[[*KEY_COLUMNS, "path", "start", "end"]], on=KEY_COLUMNS, how="left")
    if result.grid:
        choices = pd.DataFrame(result.grid.choices.values(), columns=["features", "classifier"])
        tables |= {"grid": result.grid.scores, "choices": choices.value_counts().to_frame("folds")}
    if subgroup_columns:
        subgroup_scores = {column: subgroups(predictions, column, clips) for column in subgroup_columns}
        tables["subgroups"] = pd.concat(subgroup_scores, names=["column", "subgroup"])
    if predictions.corpus.nunique() > 1:
        tables["corpora"] = subgroups(predictions, "corpus")
    else:
        del tables["errors"]["corpus"]
    if 1 < len(result.fold_names) <= MAX_ROWS:
        fold_scores = subgroups(predictions.assign(fold=predictions.fold.map(result.fold_names)), "fold")
        tables["folds"] = fold_scores.loc[[name for name in result.fold_names.values() if name in fold_scores.index]]
    if predictions.speaker.notna().any():
        tables["speakers"] = score_speakers(predictions)
    return tables


def _select_answers(answers: pd.DataFrame, result: ExperimentResult) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the raters' answers for the experiment's clips, and those that can be scored as its predictions are.

    Tied clips are included, since the raters would otherwise seem to agree better than they do.
    """
    clips = result.dataset.clips
    answers = answers.assign(file=format_clip_names(answers, "path")).drop_duplicates(["file", "rater"])
    answers = answers[answers.is_tied | answers.file.isin(format_clip_names(clips, "path"))]
    answers = agreement.select_shared_clips(answers)
    if answers.empty:
        return answers, answers
    if result.target:
        return answers, agreement.predict_from_raters(answers)
    labels = {normalize_name(label): label for label in result.predictions.emotion.unique()}
    predictions = agreement.predict_from_raters(answers.assign(value=unify_spellings(answers.value, labels)))
    return answers, predictions[predictions.emotion.isin(labels.values())]


def _compute_rater_tables(
    answers: pd.DataFrame, rater_predictions: pd.DataFrame, result: ExperimentResult
) -> dict[str, pd.DataFrame]:
    summary = {
        "raters": answers.rater.nunique(),
        "clips": answers.file.nunique(),
        "alpha": scoring.Estimate(agreement.compute_alpha(answers), digits=2),
        HUMAN_REFERENCE: scoring.interval(rater_predictions),
        "the model": result.score,
    }
    metric = "CCC" if result.target else "UAR"
    raters = rater_predictions.groupby("rater").size().to_frame("clips")
    raters[metric] = [scoring.compute_score(rows) for _, rows in rater_predictions.groupby("rater")]
    return {
        "agreement": pd.DataFrame([summary], [result.target or "emotion"]),
        "raters": raters.sort_values(metric, kind="stable"),
    }


def _compute_label_tables(result: ExperimentResult, dataset: Dataset) -> dict[str, pd.DataFrame]:
    """Compute the tables that only an experiment on classes has."""
    table = dataset.tables["portable"]
    effect_sizes = compute_effect_sizes(table).groupby("emotion").mean()
    speakers, labels = table.speaker.fillna(UNKNOWN), sorted(result.dataset.clips.emotion.unique())
    return {
        "confusions": scoring.compute_confusion_matrix(result.predictions, labels),
        "features": effect_sizes[effect_sizes.std().nlargest(_FEATURE_COUNT).index].T.rename_axis(columns=None),
        "clips": pd.crosstab([table.corpus, speakers] if table.corpus.nunique() > 1 else speakers, table.emotion),
        "transfer": compute_transfer_scores(table, dataset.reference),
    }


def _compute_rating_tables(dataset: Dataset, targets: list[str]) -> dict[str, pd.DataFrame]:
    """Compute the tables that only an experiment on ratings has."""
    ratings = dataset.clips[targets]
    features, deviations = (
        values - values.groupby(dataset.clips.corpus).transform("mean")
        for values in (features_of(dataset.tables["portable"]), ratings)
    )
    features = features.loc[:, features.count() > 2]
    with np.errstate(invalid="ignore", divide="ignore"):  # a feature may be constant
        correlations = pd.DataFrame({target: features.corrwith(deviations[target]) for target in targets})
    best_ranks = correlations.abs().rank(ascending=False).min(axis="columns")
    summary = {
        "clips": ratings.count(),
        "lowest": ratings.min(),
        "mean": ratings.mean(),
        "highest": ratings.max(),
        "standard deviation": ratings.std(),
    }
    return {"features": correlations.loc[best_ranks.nsmallest(_FEATURE_COUNT).index], "clips": pd.DataFrame(summary)}
