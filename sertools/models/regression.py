"""A regressor for ratings, tuned for the concordance correlation coefficient (CCC)."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from sertools.concordance import compute_ccc
from sertools.models.tuning import search_grid
from sertools.splits import inner_splits


class TunedRegressor(RegressorMixin, BaseEstimator):
    """A regressor with one parameter tuned for CCC on three inner folds.

    The ratings are standardised for fitting, so the same `values` suit any rating scale.

    Parameters
    ----------
    estimator : regressor
    parameter : str
        The name of the parameter to tune.
    values : sequence
        The candidate values. A tie goes to the earlier one.

    Attributes
    ----------
    best_estimator_ : TransformedTargetRegressor
        `estimator` with the chosen value, fitted on all clips.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.arange(12.0).reshape(-1, 1)
    >>> TunedRegressor(Ridge(), "alpha", (1000, 1e-6)).fit(X, 2 * X[:, 0]).predict([[20.0]]).round().tolist()
    [40.0]
    """

    def __init__(self, estimator: BaseEstimator, parameter: str, values: Sequence[Any]) -> None:
        self.estimator = estimator
        self.parameter = parameter
        self.values = values

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Tune and fit on `X`, shape (clips, features), and the ratings `y`. Inner folds hold `groups` out."""
        features, ratings = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2)

        def predict_grid(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
            models = (self._fit_estimator(value, features[train], ratings[train]) for value in self.values)
            return [model.predict(features[test]) for model in models]

        splits = inner_splits(np.zeros(len(ratings)), groups, fold_count=3)
        search = search_grid(self.values, splits, predict_grid, lambda values, rows: compute_ccc(ratings[rows], values))
        self.best_estimator_ = self._fit_estimator(search.best_value, features, ratings)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the ratings, shape (clips,)."""
        check_is_fitted(self)
        return self.best_estimator_.predict(validate_data(self, X, reset=False))

    def _fit_estimator(self, value: Any, X: np.ndarray, y: np.ndarray) -> TransformedTargetRegressor:
        if self.parameter == "n_neighbors":
            value = min(value, len(X))
        estimator = clone(self.estimator).set_params(**{self.parameter: value})
        return TransformedTargetRegressor(estimator, transformer=StandardScaler(), check_inverse=False).fit(X, y)
