"""Lin's (1989) concordance correlation coefficient (CCC) of arrays, and its jackknife over speakers."""

import numpy as np
from numpy.typing import ArrayLike

_MAX_CCC = 1 - 1e-9  # keeps Fisher's transformation finite


def compute_ccc(ratings: ArrayLike, predicted: ArrayLike) -> float:
    """Compute 2 cov(x, y) / (var x + var y + (mean x − mean y)²), which is 0 if either array is constant.

    >>> compute_ccc([1, 2, 3], [1, 2, 3]), round(compute_ccc([1, 2, 3], [2, 3, 4]), 3)
    (1.0, 0.571)
    """
    return float(_compute_from_sums(_compute_terms(ratings, predicted).sum(axis=0)))


def jackknife_ccc(ratings: ArrayLike, predicted: ArrayLike, speaker_ids: np.ndarray) -> np.ndarray:
    """Return the change in the CCC when each speaker is left out, shape (speakers,).

    The change is measured after Fisher's transformation, under which the CCC is nearly normal, and is scaled back
    by that transformation's slope. `speaker_ids` counts from 0.
    """
    terms = _compute_terms(ratings, predicted)
    speaker_sums = np.zeros((speaker_ids.max() + 1, terms.shape[1]))
    np.add.at(speaker_sums, speaker_ids, terms)
    if len(speaker_sums) == 1:
        return np.zeros(1)
    totals = speaker_sums.sum(axis=0)
    score, replicates = _compute_from_sums(totals), _compute_from_sums(totals - speaker_sums)
    return (to_fisher_z(replicates) - to_fisher_z(score)) * (1 - score**2)


def to_fisher_z(correlation: ArrayLike) -> np.ndarray:
    """Apply Fisher's transformation, the inverse of tanh."""
    return np.arctanh(np.clip(correlation, -_MAX_CCC, _MAX_CCC))


def _compute_terms(ratings: ArrayLike, predicted: ArrayLike) -> np.ndarray:
    """Return 1, x, y, xy and x² + y² for each row. A common shift avoids cancellation, and does not change the CCC."""
    x, y = np.asarray(ratings, float), np.asarray(predicted, float)
    x, y = x - x.mean(), y - x.mean()
    return np.column_stack([np.ones(len(x)), x, y, x * y, x**2 + y**2])


def _compute_from_sums(sums: np.ndarray) -> np.ndarray:
    _, mean_x, mean_y, mean_product, mean_squares = sums.T / sums.T[0]
    denominator = mean_squares - 2 * mean_x * mean_y
    return 2 * (mean_product - mean_x * mean_y) / np.where(denominator > 0, denominator, np.inf)
