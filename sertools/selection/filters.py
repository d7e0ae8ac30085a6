"""Filter methods for feature selection: FCBF, the Fisher score, and their consensus. See notebook 08."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin, f_classif
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data


def _compute_entropy(counts: np.ndarray) -> np.ndarray:
    """Compute the entropy in bits along the last axis. FCBF calls it too often for `scipy.stats.entropy`'s overhead."""
    totals = counts.sum(axis=-1)
    return (xlogy(totals, totals) - xlogy(counts, counts).sum(axis=-1)) / (totals * np.log(2))


def find_mdl_cuts(values: np.ndarray, class_ids: np.ndarray) -> list[float]:
    """Discretise one feature by the minimum description length criterion of Fayyad and Irani (1993).

    Parameters
    ----------
    values : ndarray, shape (clips,)
    class_ids : ndarray of int, shape (clips,)
        Each clip's class, from 0.

    Returns
    -------
    list of float
        The cut points in ascending order. The list is empty if `values` has too little information about the class.
    """
    order = np.argsort(values)
    return _find_sorted_cuts(values[order], np.eye(class_ids.max() + 1)[class_ids[order]])


def _find_sorted_cuts(values: np.ndarray, one_hot: np.ndarray) -> list[float]:
    """Recursively cut the ascending `values`, whose classes are `one_hot`, where the class entropy is minimised."""
    size = len(values)
    left_sizes = np.flatnonzero(values[1:] > values[:-1]) + 1
    if not len(left_sizes):
        return []
    cumulative_counts = one_hot.cumsum(axis=0)
    counts, left_counts = cumulative_counts[-1], cumulative_counts[left_sizes - 1]
    right_counts = counts - left_counts
    entropy, left_entropies, right_entropies = map(_compute_entropy, (counts, left_counts, right_counts))
    conditional_entropies = (left_sizes * left_entropies + (size - left_sizes) * right_entropies) / size
    best = conditional_entropies.argmin()

    # The information gain must exceed the bits needed to encode the cut's position and each side's classes.
    class_count, left_classes, right_classes = map(np.count_nonzero, (counts, left_counts[best], right_counts[best]))
    saved_bits = class_count * entropy - left_classes * left_entropies[best] - right_classes * right_entropies[best]
    cut_bits = np.log2(size - 1) + np.log2(3.0**class_count - 2) - saved_bits
    if entropy - conditional_entropies[best] <= cut_bits / size:
        return []
    index = left_sizes[best]
    left_cuts = _find_sorted_cuts(values[:index], one_hot[:index])
    right_cuts = _find_sorted_cuts(values[index:], one_hot[index:])
    return [*left_cuts, (values[index - 1] + values[index]) / 2, *right_cuts]


def compute_symmetrical_uncertainty(first: np.ndarray, second: np.ndarray) -> float:
    """Compute the symmetrical uncertainty 2·I(X; Y) / (H(X) + H(Y)) of two discrete variables.

    Parameters
    ----------
    first, second : ndarray of int, shape (clips,)
        Small non-negative integers, such as bin or class indices.

    Returns
    -------
    float
        From 0, if the variables are independent, to 1, if each determines the other.
    """
    entropy_sum = _compute_entropy(np.bincount(first)) + _compute_entropy(np.bincount(second))
    joint_entropy = _compute_entropy(np.bincount(first * (second.max() + 1) + second))
    return float(2 * (entropy_sum - joint_entropy) / entropy_sum) if entropy_sum > 1e-12 else 0.0


class RankingSelector(SelectorMixin, BaseEstimator):
    """A supervised selector whose `selected_` lists the indices of the selected columns, best first."""

    selected_: np.ndarray

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the validated `X` and each label's class index."""
        values, labels = validate_data(self, X, y, dtype=float, ensure_min_samples=2)
        return values, np.unique(labels, return_inverse=True)[1]

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class Fisher(RankingSelector):
    """Select the columns with the highest Fisher score: between-class scatter divided by within-class scatter.

    The score is scikit-learn's `f_classif` without its degrees of freedom.

    Parameters
    ----------
    k : int
        The number of columns to select.

    Attributes
    ----------
    selected_ : ndarray of int
        The selected column indices, best first.
    scores_ : ndarray, shape (features,)
        Each column's Fisher score, which is 0 for a constant column.
    """

    def __init__(self, k: int = 12) -> None:
        self.k = k

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select columns of `X`, shape (clips, features), by the labels `y`, shape (clips,)."""
        values, class_ids = self._validate_training_data(X, y)
        class_count = class_ids.max() + 1
        # A column without within-class scatter divides by zero.
        with warnings.catch_warnings(action="ignore"), np.errstate(divide="ignore", invalid="ignore"):
            f_statistics, _ = f_classif(values, class_ids)
            scores = np.abs(f_statistics) * (class_count - 1) / (len(values) - class_count)  # 0 may round to −ε
        self.scores_ = np.where((np.ptp(values, axis=0) == 0) | np.isnan(scores), 0, scores)
        self.selected_ = np.argsort(-self.scores_, kind="stable")[: self.k]
        return self


class FCBF(RankingSelector):
    """The fast correlation-based filter (Yu and Liu 2003), which drops each column that a better one makes redundant.

    Parameters
    ----------
    threshold : float
        A column's symmetrical uncertainty (SU) with the class must exceed this.

    Attributes
    ----------
    selected_ : ndarray of int
        The selected column indices, best first.
    scores_ : ndarray, shape (features,)
        Each column's SU with the class.
    """

    def __init__(self, threshold: float = 0.0) -> None:
        self.threshold = threshold

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select columns of `X`, shape (clips, features), by the labels `y`, shape (clips,)."""
        values, class_ids = self._validate_training_data(X, y)
        bin_ids = [np.digitize(column, find_mdl_cuts(column, class_ids), right=True) for column in values.T]
        self.scores_ = np.array([compute_symmetrical_uncertainty(column, class_ids) for column in bin_ids]).round(12)
        selected: list[int] = []
        for column in np.argsort(-self.scores_, kind="stable"):
            relevance = self.scores_[column]
            redundancies = (compute_symmetrical_uncertainty(bin_ids[better], bin_ids[column]) for better in selected)
            if relevance > self.threshold and all(redundancy < relevance - 1e-12 for redundancy in redundancies):
                selected.append(column)
        self.selected_ = np.array(selected, int)
        return self


class Consensus(RankingSelector):
    """Select the `k` columns that both FCBF and the Fisher score rank highly (Sarker et al. 2014).

    Columns are ordered by the worse of their ranks by SU and by Fisher score, and ties by the sum of those ranks.
    The columns that FCBF selects come first. If there are fewer than `k`, the others follow in the same order.

    Parameters
    ----------
    k : int
        The number of columns to select.

    Attributes
    ----------
    selected_ : ndarray of int
        The selected column indices, best first.
    fcbf_count_ : int
        The number of columns that FCBF selected.
    """

    def __init__(self, k: int = 12) -> None:
        self.k = k

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select columns of `X`, shape (clips, features), by the labels `y`, shape (clips,)."""
        values, class_ids = self._validate_training_data(X, y)
        fcbf, fisher = FCBF().fit(values, class_ids), Fisher().fit(values, class_ids)
        ranks = rankdata([-fcbf.scores_, -fisher.scores_], method="ordinal", axis=1)
        sort_keys = [ranks.sum(axis=0), ranks.max(axis=0), ~fcbf.get_support()]  # the last is the primary key
        self.selected_, self.fcbf_count_ = np.lexsort(sort_keys)[: self.k], len(fcbf.selected_)
        return self
