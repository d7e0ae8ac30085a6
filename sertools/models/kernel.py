"""Kernel ridge classification with fixed hyperparameters. See notebook 10."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import StandardScaler, normalize

from sertools.models.base import Classifier


class KernelClassifier(Classifier):
    """scikit-learn's `KernelRidge` with an RBF kernel, fitted to one-hot classes.

    Features are standardised, missing values are imputed with the training mean, and each clip is normalised to
    unit length. One value of `gamma` therefore suits feature sets of any size.

    Parameters
    ----------
    penalty : float
        Added to the diagonal of the kernel matrix. A larger value gives a smoother fit.
    gamma : float
        The kernel of clips a and b is exp(−gamma · ‖a − b‖²).

    Attributes
    ----------
    scaler_ : StandardScaler
    rows_ : ndarray, shape (clips, features)
        The scaled training clips.
    regressor_ : KernelRidge
    """

    _dtype = np.float32
    _allow_nan = True

    def __init__(self, penalty: float = 1.0, gamma: float = 1.5) -> None:
        self.penalty = penalty
        self.gamma = gamma

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the scaler and the regression to `X`, shape (clips, features), and the labels `y`, shape (clips,)."""
        values, class_ids = self._validate_training_data(X, y)
        with np.errstate(invalid="ignore", divide="ignore"):  # a column may be all NaN
            self.scaler_ = StandardScaler().fit(values)
        targets = np.eye(len(self.classes_), dtype=self._dtype)[class_ids]
        self.rows_ = self._scale_rows(values)
        self.regressor_ = KernelRidge(self.penalty, kernel="precomputed").fit(self._compute_kernel(self.rows_), targets)
        return self

    def compute_scores(self, X: ArrayLike) -> np.ndarray:
        """Compute the class scores, shape (clips, classes)."""
        values = self._validate_test_data(X)
        return self.regressor_.predict(self._compute_kernel(self._scale_rows(values)))

    def _scale_rows(self, X: np.ndarray) -> np.ndarray:
        standardised = self.scaler_.transform(X)
        return normalize(np.where(np.isnan(standardised), 0, standardised), copy=False)

    def _compute_kernel(self, rows: np.ndarray) -> np.ndarray:
        """Compute the kernel with `rows_` in float32, which is over twice as fast as `rbf_kernel`'s float64."""
        return np.exp(2 * self.gamma * (rows @ self.rows_.T - 1))  # for unit rows, ‖a − b‖² = 2 − 2 a·b
