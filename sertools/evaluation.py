"""Out-of-fold predictions under the protocols of docs/methods.md."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.ensemble import AdaBoostClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sertools.errors import CorpusError
from sertools.features.feature_table import features_of, keep_features
from sertools.models.base import Classifier
from sertools.parallel import parallel_map
from sertools.scoring import CLIP_COLUMNS
from sertools.splits import Split, check_trainable, get_fold_ids, get_group_ids
from sertools.utils import cache
from sertools.utils.fingerprint import compute_fingerprint

_SPLITS_PER_TASK = 20  # splits are batched, since Dask sends all the features with each task


@dataclass
class CrossValidationResult:
    """The result of `cross_validate`.

    Attributes
    ----------
    predictions : DataFrame
        One row a clip (and repeat), with `corpus`, `file`, `speaker`, `emotion`, `predicted` and `fold`.
        For ratings, `target` and `rating` take the place of `emotion`.
    models : list
        For each fold, the model that was fitted without it.
    folds : ndarray of int, shape (clips,)
        Each clip's fold.
    """

    predictions: pd.DataFrame
    models: list[Any]
    folds: np.ndarray

    def iter_folds(self, table: pd.DataFrame) -> Iterator[tuple[int, Any, pd.DataFrame]]:
        """Yield each fold's index, model and test rows. `table` has the same rows as the cross-validated table."""
        return ((fold_id, model, table[self.folds == fold_id]) for fold_id, model in enumerate(self.models))


def get_clip_columns(table: pd.DataFrame, target: str | None = None) -> pd.DataFrame:
    """Return the columns that begin a prediction table: `corpus`, `file`, `speaker` and `emotion`.

    With `target`, its name as `target` and its values as `rating` take the place of `emotion`.
    """
    if target is None:
        return pd.DataFrame(table[CLIP_COLUMNS])
    return pd.DataFrame(table[["corpus", "file", "speaker"]]).assign(target=target, rating=table[target].astype(float))


def check_model_kind(model: BaseEstimator, target: str | None) -> None:
    """Raise `CorpusError` if `model` is a classifier and there is a `target`, or a regressor and there is none."""
    final_step = model[-1] if isinstance(model, Pipeline) else model
    model_name, has_tags = type(final_step).__name__, hasattr(final_step, "__sklearn_tags__")
    if has_tags and target and is_classifier(final_step):
        raise CorpusError(f"{model_name} is a classifier, and the target {target} needs a regressor")
    if has_tags and not target and is_regressor(final_step):
        raise CorpusError(f"{model_name} is a regressor, so it needs a target, which names a numeric column")


def _check_target(model: BaseEstimator, table: pd.DataFrame, target: str | None) -> None:
    """Raise `CorpusError` unless `model` suits `target`, and `target` is a numeric column that is no feature."""
    check_model_kind(model, target)
    if target is None:
        if pd.api.types.is_float_dtype(table.emotion) and (table.emotion % 1).any():
            raise CorpusError("emotion holds ratings, which are not classes. Use a regressor, and name them as target.")
    elif target not in table or not pd.api.types.is_numeric_dtype(table[target]):
        raise CorpusError(f"the table has no numeric column “{target}” to use as target")
    elif target in features_of(table):
        raise CorpusError(f"the target {target} is also a feature. Leave it out with keep_features.")


def fit_clone(model: BaseEstimator, X: ArrayLike, y: ArrayLike, **metadata: Any) -> Any:
    """Fit a clone of a model on arrays.

    Parameters
    ----------
    model : classifier
        Any scikit-learn classifier or pipeline. It is not modified.
    X : array-like, shape (clips, features)
    y : array-like, shape (clips,)
    **metadata
        Per-clip arrays, such as `groups`. Metadata routing passes each to every part of `model`, at any depth, whose
        `fit` has that parameter, and `groups` to splitters such as `GroupKFold`.

    Returns
    -------
    classifier
        The fitted clone.
    """
    model = clone(model)
    metadata = {key: value for key, value in metadata.items() if value is not None}
    parts = {"": model} | {f"{path}__": part for path, part in model.get_params().items() if hasattr(part, "fit")}
    requests = [(prefix, key) for prefix, part in parts.items() for key in metadata if has_fit_parameter(part, key)]
    if any(isinstance(part, AdaBoostClassifier) for part in parts.values()):  # it does not support routing
        return model.fit(X, y, **{prefix + key: metadata[key] for prefix, key in requests})
    with config_context(enable_metadata_routing=True):
        for prefix, key in requests:
            parts[prefix].set_fit_request(**{key: True})
        return model.fit(
            X, y, **{key: metadata[key] for key in get_routing_for_object(model).consumes("fit", metadata)}
        )


def fit_table(
    model: BaseEstimator, table: pd.DataFrame, protocol: str | None = "unseen_speakers", *, target: str | None = None
) -> Any:
    """Fit a clone of a model on a whole feature table. The result is cached.

    Parameters
    ----------
    model : classifier
        Any scikit-learn classifier or pipeline. It is not modified.
    table : DataFrame
        A feature table.
    protocol : str or None
        The protocol whose groups the model's inner splits hold out. With None they hold out individual clips, as
        in the papers.
    target : str, optional
        As for `cross_validate`.

    Returns
    -------
    classifier
        The fitted clone.
    """
    _check_target(model, table, target)
    table = table.dropna(subset=[target]) if target else table
    X, y = features_of(table), _get_labels(table, target)
    metadata = {
        "groups": np.unique(get_group_ids(table, protocol), return_inverse=True)[1] if protocol else None,
        "corpora": pd.factorize(table.corpus)[0],
        "speakers": table.groupby(["corpus", "speaker"], dropna=False).ngroup().to_numpy(),
    }
    cache_key = (compute_fingerprint(clone(model), fit_clone), list(X.columns), X.to_numpy(), y, metadata)
    return cache.get_or_compute(cache_key, lambda: fit_clone(model, X, y, **metadata))


def predict_table(
    model: Any, table: pd.DataFrame, *, target: str | None = None, ensemble: bool = False, **options: Any
) -> pd.DataFrame:
    """Predict the labels of a feature table's clips.

    Parameters
    ----------
    model : classifier
        Fitted on the same features.
    table : DataFrame
        A feature table.
    target : str, optional
        The column of ratings that a regressor was fitted to.
    ensemble : bool
        If the model has repeats, as `ANN` does, return their ensemble's predictions instead of each repeat's.
    **options
        Passed to the model's `predict` and `predict_proba`.

    Returns
    -------
    DataFrame
        A prediction table. It has a row for each `repeat` if the model has repeats, or else a column `p_<label>`
        for each class if the model has probabilities.
    """
    X, predictions = features_of(table), get_clip_columns(table, target)
    if target:
        return predictions.assign(predicted=np.ravel(model.predict(X, **options)).astype(float))
    if isinstance(model, Pipeline) and len(model) > 1:
        X, model = model[:-1].transform(X), model[-1]
    if hasattr(model, "predict_repeats") and not ensemble:
        repeats = enumerate(model.predict_repeats(X))
        return pd.concat([predictions.assign(predicted=labels, repeat=repeat) for repeat, labels in repeats])
    if not hasattr(model, "predict_proba"):
        return predictions.assign(predicted=model.predict(X, **options))
    probabilities = model.predict_proba(X, **options)
    if type(model).predict is Classifier.predict:  # it would compute `probabilities` again
        predictions["predicted"] = model.classes_[probabilities.argmax(axis=1)]
    else:
        predictions["predicted"] = model.predict(X, **options)
    predictions[[f"p_{label}" for label in model.classes_]] = probabilities
    return predictions


def cross_validate(
    model: BaseEstimator,
    table: pd.DataFrame,
    protocol: str = "unseen_speakers",
    *,
    target: str | None = None,
    folds: np.ndarray | None = None,
    most: int | None = None,
    ensemble: bool = False,
    seed: int = 0,
) -> CrossValidationResult:
    """Predict each clip with a clone of the model that was fitted without that clip's fold.

    Parameters
    ----------
    model : estimator
        Any scikit-learn classifier or pipeline, or with `target` any regressor. It is not modified.
    table : DataFrame
        A feature table.
    protocol : str
        One of `sertools.splits.PROTOCOLS`: what the test clips must not share with the training clips.
    target : str, optional
        A numeric column to predict instead of `emotion`. A clip that lacks it is neither trained on nor tested.
    folds : ndarray of int, shape (clips,), optional
        Each clip's fold, from 0, instead of the protocol's folds. A clip in fold −1 is used only for training.
    most : int, optional
        The maximum number of training clips. A larger training set is randomly subsampled, which suits models whose
        training time is superlinear.
    ensemble : bool
        As for `predict_table`.
    seed : int
        Seeds the folds and the sample of `most` clips.

    Returns
    -------
    CrossValidationResult

    Raises
    ------
    CorpusError
        If the clips cannot be split under `protocol`, or a training set has only one emotion or rating.
    """
    table = table.reset_index(drop=True)
    _check_target(model, table, target)
    fold_ids = get_fold_ids(table, protocol, seed=seed) if folds is None else folds

    def evaluate_fold(fold_id: int) -> tuple[pd.DataFrame, Any]:
        train, test = table[fold_ids != fold_id], table[fold_ids == fold_id]
        train = train.dropna(subset=[target]) if target else train
        if most and len(train) > most:
            train = train.sample(most, random_state=seed)
        check_trainable(train[target or "emotion"], protocol)
        fitted_model = fit_table(model, train, protocol, target=target)
        return predict_table(fitted_model, test, target=target, ensemble=ensemble).assign(fold=fold_id), fitted_model

    fold_predictions, models = zip(*parallel_map(evaluate_fold, range(fold_ids.max() + 1)), strict=True)
    predictions = pd.concat(fold_predictions).sort_index(kind="stable", ignore_index=True)
    predictions = predictions.dropna(subset=["rating"], ignore_index=True) if target else predictions
    return CrossValidationResult(predictions, list(models), fold_ids)


def predict_splits(
    model: BaseEstimator, table: pd.DataFrame, splits: Sequence[Split], *, target: str | None = None
) -> pd.DataFrame:
    """Fit and predict on arbitrary splits, in parallel. The result is cached. See notebook 10.

    Parameters
    ----------
    model : classifier
        A clone is fitted for each split, and then discarded.
    table : DataFrame
        A feature table.
    splits : sequence of (train, test)
        Row indices, from 0. A clip may be tested in many splits.
    target : str, optional
        A numeric column with no missing value, which a regressor predicts instead of `emotion`.

    Returns
    -------
    DataFrame
        A prediction table, whose `split` column is the index in `splits`.

    Raises
    ------
    CorpusError
        If a split's test rows include one of its training clips, or a duplicate of one.
    """
    _check_target(model, table, target)
    X, y = np.ascontiguousarray(features_of(table)), _get_labels(table, target)
    recording_ids = get_group_ids(table.drop(columns="file"), "unseen_clips")  # spans of one file may be split
    for index, (train, test) in enumerate(splits):
        if np.isin(recording_ids[test], recording_ids[train]).any():
            raise CorpusError(f"split {index} tests on a recording that it also trains on")

    def predict_batches() -> np.ndarray:
        batches = list(batched(splits, _SPLITS_PER_TASK, strict=False))
        return np.concatenate(parallel_map(partial(_predict_batch, model, X, y), batches))

    cache_key = (compute_fingerprint(clone(model), _predict_batch), X, y, splits)
    test_rows = [test for _, test in splits]
    clips = get_clip_columns(table, target).iloc[np.concatenate(test_rows)].reset_index(drop=True)
    split_ids = np.repeat(np.arange(len(splits)), [len(rows) for rows in test_rows])
    return clips.assign(predicted=cache.get_or_compute(cache_key, predict_batches), split=split_ids)


def _get_labels(table: pd.DataFrame, target: str | None) -> np.ndarray:
    return table[target].to_numpy(float) if target else table.emotion.to_numpy(str)


def _predict_batch(model: BaseEstimator, X: np.ndarray, y: np.ndarray, splits: Sequence[Split]) -> np.ndarray:
    return np.concatenate([clone(model).fit(X[train], y[train]).predict(X[test]) for train, test in splits])


def standardise_by_corpus(table: pd.DataFrame) -> pd.DataFrame:
    """Standardise the features within each corpus, which is the standard form of unsupervised adaptation.

    Parameters
    ----------
    table : DataFrame
        A feature table.

    Returns
    -------
    DataFrame
        A feature table with the same rows.
    """
    X = features_of(table)
    by_corpus = X.groupby(table.corpus)
    standardised = (X - by_corpus.transform("mean")) / (by_corpus.transform("std") + 1e-9)
    return keep_features(pd.concat([table.drop(columns=X.columns), standardised], axis=1), X.columns)
