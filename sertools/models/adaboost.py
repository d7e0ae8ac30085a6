"""AdaBoost.M2, MATLAB's default boosting method for more than two classes. See notebook 05."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sertools.models import trees
from sertools.models.base import ImputingClassifier


class AdaBoostM2(ImputingClassifier):
    """AdaBoost.M2 (Freund and Schapire 1996) over small Gini trees.

    Missing values are imputed with the column's median. Fitting is deterministic.

    Parameters
    ----------
    n_estimators : int
        The number of boosting rounds, each of which adds one tree.
    leaves : int
        The maximum number of leaves in a tree.
    bins : int
        The number of quantile bins per column, from 2 to 256. The bin edges are the candidate thresholds.

    Attributes
    ----------
    estimator_weights_ : ndarray, shape (n_estimators,)
        Each tree's weight, ln(1/β). Boosting stops at a tree that is perfect or no better than chance, and the
        remaining rounds have weight 0.

    Examples
    --------
    >>> AdaBoostM2(3).fit([[90], [110], [240], [260]], ["sad", "sad", "angry", "angry"]).predict([[230]]).tolist()
    ['angry']
    """

    def __init__(self, n_estimators: int = 100, *, leaves: int = 5, bins: int = 64) -> None:
        self.n_estimators = n_estimators
        self.leaves = leaves
        self.bins = bins

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the trees to `X`, shape (clips, features), and the labels `y`, shape (clips,)."""
        if not (2 <= self.bins <= 256 and self.leaves >= 2 and self.n_estimators >= 1):
            raise ValueError(f"bins must be from 2 to 256, leaves at least 2, and n_estimators at least 1: {self!r}")
        values, class_ids = self._validate_training_data(X, y, min_classes=2)
        bin_ids, self.bin_edges_ = trees.bin_columns(np.ascontiguousarray(values), self.bins)
        self.splits_, self.leaf_values_, self.estimator_weights_ = trees.boost_trees(
            bin_ids, class_ids, len(self.classes_), self.bins, self.n_estimators, self.leaves
        )
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict each class's share of the weighted votes, shape (clips, classes). These are not calibrated."""
        votes = self._sum_votes(self._validate_test_data(X), slice(None)) + 1e-300  # uniform if every weight is 0
        return votes / votes.sum(axis=1, keepdims=True)

    def staged_predict(self, X: ArrayLike) -> Iterator[np.ndarray]:
        """Predict after each boosting round.

        Parameters
        ----------
        X : array-like, shape (clips, features)

        Yields
        ------
        ndarray, shape (clips,)
            The labels after each of the `n_estimators` rounds.
        """
        values = self._validate_test_data(X)
        votes = np.zeros((len(values), len(self.classes_)))
        for index in range(len(self.estimator_weights_)):
            votes += self._sum_votes(values, slice(index, index + 1))
            yield self.classes_[votes.argmax(axis=1)]

    def _sum_votes(self, X: np.ndarray, rounds: slice) -> np.ndarray:
        splits, leaf_values, tree_weights = (
            self.splits_[rounds],
            self.leaf_values_[rounds],
            self.estimator_weights_[rounds],
        )
        return trees.sum_votes(np.ascontiguousarray(X), self.bin_edges_, splits, leaf_values, tree_weights)
