"""Kernel ridge regression on plain arrays: the solver, and the fitted state of a `Head` or a rating model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax

from sertools.models.adaptation import ScoreDistribution, adapt_scores, normalize_rows

_MAX_KERNEL_ELEMENTS = 2**22  # per block of clips, which bounds the memory of scoring
_MAX_ADAPTATION_CLIPS = 2000  # per batch, since adaptation inverts a (clips, clips) matrix


def solve_kernel_ridge(kernel: np.ndarray, targets: np.ndarray, penalties: np.ndarray | float) -> np.ndarray:
    """Solve (`kernel` + diag(`penalties`)) @ coef = `targets` in float32.

    This is the `dual_coef_` of scikit-learn's `KernelRidge` with `penalties` = `alpha` / `sample_weight`. That class
    solves a weighted fit in float64, on several copies of the matrix.

    Parameters
    ----------
    kernel : ndarray, shape (clips, clips)
        The kernel matrix of the training clips. It may be overwritten.
    targets : ndarray, shape (clips, classes)
    penalties : float, or ndarray of shape (clips,)

    Returns
    -------
    ndarray of float32, shape (clips, classes)

    Examples
    --------
    >>> solve_kernel_ridge(np.diag([3, 15]), np.array([[8], [8]]), 1).tolist()
    [[2.0], [0.5]]
    """
    matrix = kernel.astype(np.float32, copy=False)
    matrix[np.diag_indices_from(matrix)] += penalties
    factor = cho_factor(matrix.T, lower=True, overwrite_a=True)  # the transpose is in Fortran order, so is not copied
    return cho_solve(factor, targets.astype(np.float32), check_finite=False)


@dataclass(frozen=True)
class FeatureTransform:
    """A map from features onto the unit sphere, and the Gaussian kernel on that sphere. See notebook 11.

    Attributes
    ----------
    mean, scale : ndarray, shape (features,)
        The statistics that standardise the features.
    directions : ndarray, shape (directions, features)
    stretch : ndarray, shape (directions,)
        The component along each direction is multiplied by 1 + `stretch`. Negative values are applied first.
        Only models that were saved in formats 1 and 2 have directions.
    sharpness : float
        The kernel of two clips at an angle θ is exp(`sharpness` · (cos θ − 1)).
    """

    mean: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray
    sharpness: float

    @classmethod
    def fit(cls, X: np.ndarray, sharpness: float) -> Self:
        """Make the transform that standardises `X`, shape (clips, features)."""
        directions = np.zeros((0, X.shape[1]), np.float32)
        return cls(X.mean(axis=0), X.std(axis=0) + np.float32(1e-6), directions, np.zeros(0, np.float32), sharpness)

    def transform_rows(self, X: np.ndarray) -> np.ndarray:
        """Standardise `X`, shape (clips, features), rescale it along `directions`, and normalise each row."""
        scaled = (X - self.mean) / self.scale
        for mask in filter(np.any, [self.stretch < 0, self.stretch > 0]):
            components = scaled @ self.directions[mask].T
            scaled = scaled + (components * self.stretch[mask]) @ self.directions[mask]
        return normalize_rows(scaled)

    def compute_kernel(self, first_rows: np.ndarray, second_rows: np.ndarray) -> np.ndarray:
        """Compute the kernel matrix between two sets of unit-length rows."""
        kernel = first_rows @ second_rows.T
        kernel -= 1  # in place, since the matrix may be large
        kernel *= self.sharpness
        return np.exp(kernel, out=kernel)


@dataclass(frozen=True)
class KernelRegression:
    """A fitted regression, whose outputs are weighted sums of a clip's kernel with the `landmarks`.

    Attributes
    ----------
    transform : FeatureTransform
        The feature map and the kernel.
    landmarks : ndarray, shape (landmarks, features)
        The features of the training clips.
    coef : ndarray, shape (landmarks, outputs)
        The dual coefficients.
    bias : ndarray, shape (outputs,)
        Added to the outputs.
    """

    transform: FeatureTransform
    landmarks: np.ndarray
    coef: np.ndarray
    bias: np.ndarray

    @cached_property
    def _landmark_rows(self) -> np.ndarray:
        return self.transform.transform_rows(self.landmarks.astype(np.float32)).astype(float)

    def compute_scores(self, X: np.ndarray) -> np.ndarray:
        """Compute the outputs, shape (clips, outputs), of `X`, shape (clips, features)."""
        blocks = np.array_split(X, len(X) * len(self.landmarks) // _MAX_KERNEL_ELEMENTS + 1)
        # In float32, a clip's rounding error would depend on the other clips of its block.
        kernels = (
            self.transform.compute_kernel(self.transform.transform_rows(block.astype(float)), self._landmark_rows)
            for block in blocks
        )
        return np.vstack([kernel @ self.coef for kernel in kernels]) + self.bias

    def add_landmarks(self, X: np.ndarray, residuals: np.ndarray, penalty: float) -> Self:
        """Return the sum of this model and a kernel ridge regression of `residuals` on the clips `X`."""
        rows = self.transform.transform_rows(X)
        coef = solve_kernel_ridge(self.transform.compute_kernel(rows, rows), residuals, penalty)
        return replace(self, landmarks=np.vstack([self.landmarks, X]), coef=np.vstack([self.coef, coef]))


@dataclass(frozen=True)
class RatingModel(KernelRegression):
    """A regression whose outputs are ratings.

    Attributes
    ----------
    targets : ndarray of str, shape (outputs,)
        The name of each rating.
    bounds : ndarray, shape (2, outputs)
        The minimum and the maximum of each rating's scale.
    """

    targets: np.ndarray
    bounds: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Predict the ratings, shape (clips, targets), of `X`, shape (clips, features)."""
        return np.clip(self.compute_scores(X), *self.bounds)


@dataclass(frozen=True)
class KernelRidgeModel(KernelRegression):
    """A classifier, whose outputs are class scores.

    Attributes
    ----------
    classes : ndarray, shape (outputs,)
    temperature : float
        The divisor of the scores before the softmax.
    score_distribution : ScoreDistribution
        The distribution of out-of-fold scores, which adaptation uses.
    """

    classes: np.ndarray
    temperature: float
    score_distribution: ScoreDistribution

    def predict_proba(self, X: np.ndarray, *, adapt: bool = False) -> np.ndarray:
        """Predict the class probabilities, shape (clips, classes). With `adapt`, `X` is a batch from one source."""
        scores = self.compute_scores(X)
        if adapt:
            batch_count = math.ceil(len(X) / _MAX_ADAPTATION_CLIPS)
            for start in range(batch_count):
                batch = slice(start, None, batch_count)  # interleaved, so that sorted input gives similar batches
                scores[batch] = self.adapt_scores(scores[batch], X[batch])
        return softmax(scores / self.temperature, axis=1)

    def adapt_scores(self, scores: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Correct the `scores` of one batch, whose features are `X`, for the shift that its source causes."""
        compute_centred_scores = partial(self.compute_scores, X - X.mean(axis=0) + self.transform.mean)
        return adapt_scores(scores, X, compute_centred_scores, self.score_distribution, self.temperature)

    def select_classes(self, classes: Sequence[str]) -> Self:
        """Return the model restricted to `classes`."""
        class_ids = np.flatnonzero(np.isin(self.classes, classes))
        if len(class_ids) == len(self.classes):
            return self
        return replace(
            self,
            classes=self.classes[class_ids],
            coef=self.coef[:, class_ids],
            bias=self.bias[class_ids],
            score_distribution=self.score_distribution.select_classes(class_ids),
        )
