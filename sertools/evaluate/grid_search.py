"""Nested cross-validation of every feature set with every classifier. See notebook 13."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from sertools import scoring
from sertools.dataset import KEY_COLUMNS
from sertools.errors import CorpusError
from sertools.evaluate.classifiers import build_pipeline
from sertools.evaluate.config import assign_names, to_list
from sertools.evaluate.validation import get_valid_folds
from sertools.evaluation import cross_validate
from sertools.parallel import parallel_map
from sertools.splits import assign_folds, choose_inner_protocol, get_group_ids, get_strata

type Pair = tuple[str, str]  # the names of a feature set and a classifier
INNER_FOLD_COUNT = 3


@dataclass
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    pairs : dict
        A prediction table for each (feature set, classifier).
    choices : dict
        For each fold, the pair that scored best on inner folds of its training clips.
    protocol, inner_protocol : str
        The protocols of the outer and the inner folds.
    """

    pairs: dict[Pair, pd.DataFrame]
    choices: dict[Any, Pair]
    protocol: str
    inner_protocol: str

    @property
    def best(self) -> Pair:
        """The pair with the highest score. It is selected on the test clips, so its score is biased upwards."""
        return max(self.pairs, key=lambda pair: scoring.compute_score(self.pairs[pair]))

    @property
    def predictions(self) -> pd.DataFrame:
        """All predictions, with their `features` and `classifier`. The rows of `nested` are marked `chosen`."""
        parts = []
        for pair, rows in self.pairs.items():
            chosen_folds = [fold for fold, choice in self.choices.items() if choice == pair]
            parts.append(rows.assign(features=pair[0], classifier=pair[1], chosen=rows.fold.isin(chosen_folds)))
        return pd.concat(parts, ignore_index=True)

    @property
    def nested(self) -> pd.DataFrame:
        """Each clip's prediction by the pair that its fold chose, which scores the search without selection bias."""
        parts = [self.pairs[pair][self.pairs[pair].fold == fold] for fold, pair in self.choices.items()]
        return pd.concat(parts).sort_index()

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each pair's `scoring.compute_metrics` and paired `difference` from the best, in descending order."""
        ranking = sorted(self.pairs, key=lambda pair: -scoring.compute_score(self.pairs[pair]))
        tables = [self.pairs[pair] for pair in ranking]
        index = pd.MultiIndex.from_tuples(ranking, names=["features", "classifier"])
        differences = [np.nan, *(scoring.difference(table, tables[0]) for table in tables[1:])]
        return pd.DataFrame(map(scoring.compute_metrics, tables), index).assign(difference=differences)


def compare(
    tables: Mapping[str, pd.DataFrame],
    classifiers: Any,
    protocol: str = "unseen_speakers",
    *,
    folds: np.ndarray | None = None,
    target: str | None = None,
    seed: int = 0,
) -> Comparison:
    """Cross-validate every pair of a feature table and a classifier, and score the selection of the best.

    Parameters
    ----------
    tables : dict
        Feature tables of the same clips, by name.
    classifiers : list or dict
        Any of "svm", "logistic", "knn", "ann", "adaboost", "vote" and "head", or scikit-learn classifiers.
        A dict gives them names. Missing values are imputed and features standardised, except for a `Pipeline`.
    protocol : str
        One of `splits.PROTOCOLS`. Inner folds follow the same protocol wherever the training clips allow.
    folds : ndarray of int, shape (clips,), optional
        The fold id of each row of the first table, instead of those of `protocol`.
    target : str, optional
        A numeric column of the first table, to predict instead of `emotion`. `classifiers` are then any of "head",
        "svm", "ridge" and "knn", or scikit-learn regressors.
    seed : int
        Seeds the folds, and the models as in `classifiers.build_pipeline`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> from sertools.study import Study
    >>> comparison = compare({"portable": Study().table("portable", ["emodb"])}, ["knn", "svm"])
    >>> comparison.best, len(comparison.nested)
    (('portable', 'svm'), 339)
    """
    tables = _align_tables(tables, target)
    models = {
        name: build_pipeline(model, target=target, seed=seed) for name, model in assign_names(classifiers).items()
    }
    clips = next(iter(tables.values()))
    fold_ids = get_valid_folds(clips, protocol, folds, targets=to_list(target), seed=seed)
    inner_protocol = choose_inner_protocol(clips, protocol, fold_ids)
    pairs, outer_folds = list(product(tables, models)), range(fold_ids.max() + 1)

    # Outer (None) and inner cross-validations share one pool of workers. A single pair needs no inner ones.
    tasks = list(product(pairs, [None, *outer_folds] if len(pairs) > 1 else [None]))
    run_task = partial(_run_task, tables, models, fold_ids, inner_protocol, target, seed)
    results = dict(zip(tasks, parallel_map(run_task, tasks, label="grid search"), strict=True))
    choices = {fold: pairs[np.argmax([results.get((pair, fold), 0) for pair in pairs])] for fold in outer_folds}
    return Comparison({pair: results[pair, None] for pair in pairs}, choices, protocol, inner_protocol)


def _align_tables(tables: Mapping[str, pd.DataFrame], target: str | None) -> dict[str, pd.DataFrame]:
    """Give every table the row order, labels, speakers and recording ids of the first."""
    first_name, first = next(iter(tables.items()))
    expected_keys = pd.MultiIndex.from_frame(first[KEY_COLUMNS])
    if target and target not in first:
        raise CorpusError(f"the table {first_name} has no column “{target}” to use as target")
    metadata = first.filter(["speaker", "emotion", "language", "recording", *to_list(target)]).reset_index(drop=True)
    aligned = {}
    for name, table in tables.items():
        keys = pd.MultiIndex.from_frame(table[KEY_COLUMNS])
        if not keys.is_unique or len(keys) != len(expected_keys) or not keys.isin(expected_keys).all():
            raise CorpusError(f"the tables {first_name} and {name} must hold the same clips, once each")
        aligned[name] = table.iloc[keys.get_indexer(expected_keys)].reset_index(drop=True).assign(**metadata)
    return aligned


def _run_task(
    tables: dict[str, pd.DataFrame],
    models: dict[str, tuple[Pipeline, int | None]],
    fold_ids: np.ndarray,
    inner_protocol: str,
    target: str | None,
    seed: int,
    task: tuple[Pair, int | None],
) -> Any:
    """Return a pair's predictions or, if `task` names an outer fold, its score on that fold's inner folds."""
    (features, classifier), outer_fold = task
    table, (model, max_samples) = tables[features], models[classifier]
    if outer_fold is not None:
        table = table[fold_ids != outer_fold]
        fold_ids = _assign_inner_folds(table, inner_protocol, target or "emotion", seed)
        if fold_ids.max() < 0:
            return -np.inf  # every pair ties, so the first is chosen
    try:
        validation = cross_validate(
            model, table, inner_protocol, folds=fold_ids, target=target, most=max_samples, ensemble=True, seed=seed
        )
    except ValueError as error:
        if outer_fold is not None:
            return -np.inf  # an inner fold can be too small for a classifier that the outer fold suits
        raise CorpusError(f"{classifier} cannot be trained on {features} with these clips: {error}") from error
    return validation.predictions if outer_fold is None else scoring.compute_score(validation.predictions)


def _assign_inner_folds(train: pd.DataFrame, protocol: str, label_column: str, seed: int) -> np.ndarray:
    """Assign folds within a training set. One that would leave a single label to train on gets the id -1."""
    fold_ids = assign_folds(get_strata(train), get_group_ids(train, protocol), fold_count=INNER_FOLD_COUNT, seed=seed)
    valid_folds = [fold for fold in np.unique(fold_ids) if train[label_column][fold_ids != fold].nunique() > 1]
    return pd.Index(valid_folds).get_indexer(pd.Index(fold_ids))
