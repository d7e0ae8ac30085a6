"""`evaluate`, from its options to its output files."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sertools import scoring
from sertools.corpora import custom
from sertools.corpora.names import normalize_name
from sertools.dataset import KEY_COLUMNS
from sertools.evaluate.clips import build_audited_dataset, read_clips
from sertools.evaluate.config import Config, assign_names, to_list
from sertools.evaluate.experiments import ExperimentResult, PretrainedExperiment, TrainingExperiment
from sertools.evaluate.grid_search import Comparison
from sertools.evaluate.output import check_output_directory, write_output_directory
from sertools.evaluate.report import render_report
from sertools.evaluate.report_tables import compute_tables
from sertools.evaluate.run_record import RECORD_FILENAME, encode_record
from sertools.reporting import exports

log = logging.getLogger(__name__)
Paths = str | Path | Sequence[str | Path]


@dataclass
class Evaluation:
    """The result of `evaluate`.

    Attributes
    ----------
    protocol : str
        One of `splits.PROTOCOLS`, or "test" or "model" after those options.
    score : Estimate
        The UAR, or the CCC of the first target. For a grid it is the nested score, that of the `chosen` rows.
    scores : DataFrame
        That score and the metrics beside it, with a row for "emotion" or for each target.
    predictions : DataFrame
        As in `predictions.csv`.
    audit : DataFrame
        One row a check.
    problems : list of str
        An error message for each excluded entry.
    summary : str
        The score, its test clips, its labels and its chance level, as text.
    notes : list of str
        The report's cautions, such as that a given split shares speakers.
    subgroups : dict
        A table of scores for each column of `by`. With targets, its index begins with the target.
    comparison : Comparison or None
        The grid, if there was more than one pair. With several targets it is that of the first.
    agreement : DataFrame
        Krippendorff's alpha and the human reference, with a row for "emotion" or for each target that has raters.
    """

    protocol: str
    score: scoring.Estimate
    scores: pd.DataFrame
    predictions: pd.DataFrame
    audit: pd.DataFrame
    problems: list[str]
    summary: str
    notes: list[str]
    subgroups: dict[str, pd.DataFrame]
    comparison: Comparison | None
    agreement: pd.DataFrame


def evaluate(
    corpus: Paths,
    output: str | Path,
    *,
    pattern: str | None = None,
    column: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    protocol: str | None = None,
    test: Paths | None = None,
    features: Any = None,
    classifiers: Any = None,
    encoder: str | None = None,
    model: str | Path | None = None,
    by: str | Sequence[str] = (),
    target: str | Sequence[str] | None = None,
    seed: int = 0,
) -> Evaluation:
    """Audit a corpus, run an experiment on it, and write `index.html`, `predictions.csv` and `run.json`.

    Parameters
    ----------
    corpus : path or list of paths
        Directories with a subdirectory per emotion, or clip lists.
    output : str or Path
        The output directory. Those three files, and the tables and figures that the page links to, replace
        only an earlier evaluation's, and do so atomically.
    pattern, column, rename, drop, keep
        How to read the names, columns and labels, as for `corpora.custom.read_rated_corpora`.
    protocol : str, optional
        One of `splits.PROTOCOLS`. By default it is `given` if there is a `split` or `fold` column, or else
        `unseen_speakers` if that is possible, or else `unseen_clips`.
    test : path or list of paths, optional
        Train on all of `corpus` and test on these, with the labels that both sides have.
    features : list or dict, optional
        Names of built-in sets, `FeatureSet` objects, or tables (files or DataFrames) with a `file` column.
        By default, "portable". A dict gives them names.
    classifiers : list or dict, optional
        As for `compare`. By default, "head".
    encoder : str, optional
        Score the recogniser's whole recipe on this encoder, instead of `features` and `classifiers`.
    model : str or Path, optional
        Score this shipped or saved recogniser without training it.
    by : str or list of str
        Columns whose subgroups are scored separately.
    target : str or list of str, optional
        Numeric columns to predict instead of the emotion. `classifiers` are then regressors, and `encoder` gives
        only the features.
    seed : int
        Seeds the folds and the models.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> result = evaluate("clips.csv", "results", classifiers=["svm", "knn"], by="sex")  # doctest: +SKIP
    >>> print(result.summary, result.comparison.scores, result.subgroups["sex"])  # doctest: +SKIP
    """
    config = Config(
        corpora=list(map(str, to_list(corpus))),
        output=Path(output),
        test=list(map(str, to_list(test))),
        pattern=pattern,
        column=column or {},
        rename=rename or {},
        drop=list(map(str, to_list(drop))),
        keep=list(map(str, to_list(keep))),
        protocol=protocol,
        features=assign_names(features),
        classifiers=assign_names(classifiers),
        encoder=encoder,
        model=str(model) if model else None,
        by=list(dict.fromkeys(map(normalize_name, to_list(by)))),
        target=list(map(str, to_list(target))),
        seed=int(seed),
    )
    # Every check that needs no audio comes first, so that a bad option fails at once.
    check_output_directory(config.output, config.input_paths)
    clips, problems, notes, individual_ratings = read_clips(config)
    experiment = PretrainedExperiment(config, clips) if model else TrainingExperiment(config, clips)
    for line in *custom.describe_clips(experiment.clips, config.target_columns), experiment.describe_protocol():
        log.info("%s", line)

    dataset, audit = build_audited_dataset(experiment.clips, problems, config.corpora[0], config.target_columns)
    results = experiment.run(dataset)
    result = results[0]
    result.notes = notes + result.notes
    tables = compute_tables(config, results, dataset, audit, individual_ratings)
    predictions = pd.concat([_build_prediction_table(config, part) for part in results], ignore_index=True)
    scores = {part.target or "emotion": scoring.compute_metrics(part.predictions) for part in results}

    files = render_report(config, results, audit, tables)
    files |= {"predictions.csv": exports.encode_csv(predictions), RECORD_FILENAME: encode_record(config, results)}
    write_output_directory(config.output, files)
    return Evaluation(
        protocol=result.protocol,
        score=result.score,
        scores=pd.DataFrame.from_dict(scores, orient="index"),
        predictions=predictions,
        audit=audit,
        problems=list(result.dataset.problems.values()),
        summary=" ".join(part.summary for part in results),
        notes=result.notes,
        subgroups={column: _select_subgroups(tables["subgroups"], column) for column in config.by},
        comparison=result.grid,
        agreement=tables.get("agreement", pd.DataFrame()),
    )


def _select_subgroups(scores: pd.DataFrame, column: str) -> pd.DataFrame:
    rows = scores[scores.index.get_level_values("column") == column]
    return rows.rename_axis(index={"subgroup": column, "column": ""}).droplevel("")


def _build_prediction_table(config: Config, result: ExperimentResult) -> pd.DataFrame:
    """Return the rows of `predictions.csv`. The standard columns come first, and the probabilities last."""
    rows = result.predictions
    if result.comparison and (config.features or config.classifiers):
        rows = result.grid.predictions if result.grid else result.comparison.predictions.drop(columns="chosen")
    first_columns, last_columns = list(exports.select_prediction_columns(rows)), sorted(rows.filter(regex="^p_"))
    subgroup_columns = [column for column in config.by if column not in rows]
    rows = rows.merge(result.dataset.clips[[*KEY_COLUMNS, *subgroup_columns]], on=KEY_COLUMNS, how="left")
    return rows[[*first_columns, *rows.columns.drop([*first_columns, *last_columns]), *last_columns]]
