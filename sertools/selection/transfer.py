"""Selection of the features that transfer to a held-out language. See notebook 10."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sertools.models.centred import CentredRidge, build_normal_equations
from sertools.models.tuning import search_grid
from sertools.selection.filters import RankingSelector
from sertools.splits import inner_splits


class TransferSelector(RankingSelector):
    """Recursive feature elimination with a `CentredRidge`, until `k` columns remain. Columns must be standardised.

    Since each corpus is centred, only within-corpus variation counts towards a column's coefficients. The ridge
    penalty is the one whose selection gives the best mean accuracy on held-out `groups`.

    Parameters
    ----------
    k : int
        The number of columns to select.
    penalties : tuple of float
        The candidate ridge penalties.

    Attributes
    ----------
    selected_ : ndarray of int
        The selected column indices, best first.
    penalty_ : float
        The chosen penalty.
    """

    def __init__(self, k: int = 40, *, penalties: tuple[float, ...] = (0.1, 0.3, 1.0)) -> None:
        self.k = k
        self.penalties = penalties

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: np.ndarray | None = None, corpora: np.ndarray | None = None
    ) -> Self:
        """Choose the penalty, and select the columns.

        Parameters
        ----------
        X : array-like, shape (clips, features)
        y : array-like, shape (clips,)
            The labels.
        groups : ndarray, shape (clips,), optional
            The groups that the inner folds hold out, usually languages.
        corpora : ndarray, shape (clips,), optional
            Each clip's corpus. By default all clips belong to one corpus.

        Returns
        -------
        self
        """
        values, class_ids = self._validate_training_data(X, y)
        corpus_ids = np.zeros(len(values)) if corpora is None else corpora
        splits = inner_splits(class_ids, groups, fold_count=10)
        fold_starts = np.cumsum([len(test) for _, test in splits])[:-1]

        def predict_grid(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
            predictions = []
            for penalty in self.penalties:
                columns = self._eliminate_columns(values[train], class_ids[train], corpus_ids[train], penalty)
                model = CentredRidge().fit(values[train][:, columns], class_ids[train], corpus_ids[train])
                predictions.append(model.predict(values[test][:, columns]))
            return predictions

        def compute_mean_accuracy(predicted_ids: np.ndarray, rows: np.ndarray) -> float:
            is_correct_by_fold = np.split(predicted_ids == class_ids[rows], fold_starts)
            return np.mean([is_correct.mean() for is_correct in is_correct_by_fold])

        self.penalty_ = search_grid(self.penalties, splits, predict_grid, compute_mean_accuracy).best_value
        self.selected_ = self._eliminate_columns(values, class_ids, corpus_ids, self.penalty_)
        return self

    def _eliminate_columns(
        self, X: np.ndarray, class_ids: np.ndarray, corpora: np.ndarray, penalty: float
    ) -> np.ndarray:
        """Return the indices of the `k` remaining columns, in descending order of their coefficients' norm."""
        covariance, cross_covariance = build_normal_equations(X, class_ids, corpora, penalty)
        columns = np.arange(X.shape[1])
        while True:
            coef = np.linalg.solve(covariance[np.ix_(columns, columns)], cross_covariance[columns])
            norms = np.linalg.norm(coef, axis=1)
            if len(columns) <= self.k:
                return columns[np.argsort(-norms, kind="stable")]
            columns = np.delete(columns, norms.argmin())
