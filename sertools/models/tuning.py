"""Hyperparameter search and probability calibration on inner folds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, clone
from sklearn.utils.class_weight import compute_sample_weight

from sertools.models.base import Classifier
from sertools.splits import Split, make_tuning_splits


class GridSearchResult(NamedTuple):
    """The result of `search_grid`.

    Attributes
    ----------
    best_value : object
        The value with the highest score. A tie goes to the earlier value.
    scores : list of float
        The score of each value.
    predictions : ndarray, shape (test rows, ...)
        The out-of-fold predictions for `best_value`.
    rows : ndarray of int, shape (test rows,)
        The row index of each prediction.
    """

    best_value: Any
    scores: list[float]
    predictions: np.ndarray
    rows: np.ndarray


def search_grid(
    grid: Sequence[Any],
    splits: Sequence[Split],
    predict_grid: Callable[[np.ndarray, np.ndarray], ArrayLike],
    compute_score: Callable[[np.ndarray, np.ndarray], float],
) -> GridSearchResult:
    """Choose a hyperparameter's value by the score of its pooled out-of-fold predictions.

    Unlike scikit-learn's `GridSearchCV`, this scores all folds together, so a fold may lack a class. It also lets
    the values share work within a fold, such as a kernel matrix.

    Parameters
    ----------
    grid : sequence
        The candidate values.
    splits : sequence of (train, test)
        Row indices. If there are no splits, every score is 0 and the first value is chosen.
    predict_grid : callable
        ``predict_grid(train, test)`` fits on the `train` rows with each value of `grid`, and returns the
        predictions for the `test` rows, shape (values, test rows, ...).
    compute_score : callable
        ``compute_score(predictions, rows)`` scores one value's pooled predictions. Higher is better.

    Returns
    -------
    GridSearchResult
    """
    if not splits:
        return GridSearchResult(grid[0], [0.0] * len(grid), np.empty(0), np.empty(0, int))
    rows = np.concatenate([test for _, test in splits])
    predictions = np.concatenate([predict_grid(train, test) for train, test in splits], axis=1)
    scores = [compute_score(value_predictions, rows) for value_predictions in predictions]
    best_index = int(np.argmax(scores))
    return GridSearchResult(grid[best_index], scores, predictions[best_index], rows)


def fit_temperature(scores: np.ndarray, class_ids: np.ndarray, *, max_temperature: float) -> tuple[float, float]:
    """Fit temperature scaling (Guo et al. 2017): the divisor of `scores` that minimises the class-balanced log loss.

    Parameters
    ----------
    scores : ndarray, shape (clips, classes)
        Out-of-fold scores.
    class_ids : ndarray of int, shape (clips,)
        Each clip's true class, from 0.
    max_temperature : float
        The upper bound of the search.

    Returns
    -------
    temperature, loss : float
    """
    weights = compute_sample_weight("balanced", class_ids)

    def compute_loss(log_temperature: float) -> float:
        log_probabilities = log_softmax(scores / np.exp(log_temperature), axis=1)
        return -float(np.average(log_probabilities[np.arange(len(scores)), class_ids], weights=weights))

    optimum = minimize_scalar(compute_loss, bounds=(-4, np.log(max_temperature)), method="bounded")
    return float(np.exp(optimum.x)), optimum.fun


class Tuned(Classifier):
    """A classifier with one parameter tuned for UAR on three inner folds, which also calibrate its probabilities.

    Parameters
    ----------
    estimator : classifier
        It needs a `decision_function` or a `predict_proba`.
    parameter : str
        The name of the parameter to tune.
    values : sequence
        The candidate values. A tie goes to the earlier one.

    Attributes
    ----------
    best_estimator_ : classifier
        `estimator` with the chosen value, fitted on all clips.
    temperature_ : float
        The divisor of its scores before the softmax.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> X, y = np.arange(12.0).reshape(-1, 1), np.repeat(["sad", "angry"], 6)
    >>> Tuned(SVC(), "C", (1, 10)).fit(X, y).predict([[0.0], [11.0]]).tolist()
    ['sad', 'angry']
    """

    def __init__(self, estimator: BaseEstimator, parameter: str, values: Sequence[Any]) -> None:
        self.estimator = estimator
        self.parameter = parameter
        self.values = values

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Tune and fit on `X`, shape (clips, features), and the labels `y`. Inner folds hold `groups` out."""
        features, class_ids = self._validate_training_data(X, y, min_samples=2, min_classes=2)

        def predict_grid(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
            models = (self._fit_estimator(value, features[train], class_ids[train]) for value in self.values)
            return [self._compute_scores(model, features[test]) for model in models]

        def compute_uar(scores: np.ndarray, rows: np.ndarray) -> float:
            true_ids = class_ids[rows]
            return np.average(scores.argmax(axis=1) == true_ids, weights=1 / np.bincount(true_ids)[true_ids])

        splits = make_tuning_splits(class_ids, groups)
        search = search_grid(self.values, splits, predict_grid, compute_uar)
        self.best_estimator_ = self._fit_estimator(search.best_value, features, class_ids)
        self.temperature_ = 1.0
        if splits:
            true_ids = class_ids[search.rows]
            self.temperature_, _ = fit_temperature(search.predictions, true_ids, max_temperature=np.exp(4))
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict the class probabilities, shape (clips, classes)."""
        features = self._validate_test_data(X)
        return softmax(self._compute_scores(self.best_estimator_, features) / self.temperature_, axis=1)

    def _fit_estimator(self, value: Any, X: np.ndarray, class_ids: np.ndarray) -> Any:
        if self.parameter == "n_neighbors":
            value = min(value, len(X))
        return clone(self.estimator).set_params(**{self.parameter: value}).fit(X, class_ids)

    def _compute_scores(self, model: Any, X: np.ndarray) -> np.ndarray:
        """Score all of `classes_`. A class that was absent from the training fold of `model` scores lowest."""
        if hasattr(model, "decision_function"):
            model_scores = model.decision_function(X)
            if model_scores.ndim == 1:
                model_scores = np.c_[-model_scores, model_scores] / 2
        else:
            model_scores = np.log(model.predict_proba(X) + 0.01)  # smoothed, so that the logarithm is finite
        scores = np.tile(model_scores.min(axis=1, keepdims=True) - 1, len(self.classes_))
        scores[:, model.classes_] = model_scores
        return scores
