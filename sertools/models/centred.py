"""A linear classifier that is fitted on within-corpus variation only. See notebook 10."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sertools.models.base import Classifier


def build_normal_equations(
    X: np.ndarray, class_ids: np.ndarray, corpora: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Build the normal equations of a ridge regression onto one-hot classes, with `X` centred within each corpus.

    Parameters
    ----------
    X : ndarray, shape (clips, features)
    class_ids : ndarray of int, shape (clips,)
        Each clip's class, from 0.
    corpora : ndarray, shape (clips,)
        Each clip's corpus.
    penalty : float
        Added to the diagonal of the covariance.

    Returns
    -------
    covariance : ndarray, shape (features, features)
    cross_covariance : ndarray, shape (features, classes)
        The coefficients solve ``covariance @ coef = cross_covariance``.
    """
    corpus_names, corpus_ids = np.unique(corpora, return_inverse=True)
    corpus_means = np.stack([X[corpus_ids == corpus_id].mean(axis=0) for corpus_id in range(len(corpus_names))])
    centred = X - corpus_means[corpus_ids]
    targets = np.eye(class_ids.max() + 1)[class_ids]
    return centred.T @ centred / len(X) + penalty * np.eye(X.shape[1]), centred.T @ targets / len(X)


class CentredRidge(Classifier):
    """Ridge regression onto one-hot classes, with each corpus centred during training. Features must be standardised.

    A test clip is centred by the overall training mean, so prediction needs no other clips of its corpus.

    Parameters
    ----------
    penalty : float
        The L2 penalty, which is added to the diagonal of the features' covariance.

    Attributes
    ----------
    coef_ : ndarray, shape (features, classes)
        The regression coefficients.
    """

    def __init__(self, penalty: float = 0.3) -> None:
        self.penalty = penalty

    def fit(self, X: ArrayLike, y: ArrayLike, corpora: np.ndarray | None = None) -> Self:
        """Fit the coefficients.

        Parameters
        ----------
        X : array-like, shape (clips, features)
        y : array-like, shape (clips,)
            The labels.
        corpora : ndarray, shape (clips,), optional
            Each clip's corpus. By default all clips belong to one corpus.

        Returns
        -------
        self
        """
        values, class_ids = self._validate_training_data(X, y)
        corpora = np.zeros(len(values)) if corpora is None else corpora
        self.mean_ = values.mean(axis=0)
        self.coef_ = np.linalg.solve(*build_normal_equations(values, class_ids, corpora, self.penalty))
        return self

    def compute_scores(self, X: ArrayLike) -> np.ndarray:
        """Compute the class scores, shape (clips, classes)."""
        return (self._validate_test_data(X) - self.mean_) @ self.coef_
