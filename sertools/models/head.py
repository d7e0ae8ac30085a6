"""The recogniser's classifier: calibrated kernel ridge regression. See notebook 11."""

import math
from copy import copy
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import check_is_fitted

from sertools.models.adaptation import ScoreDistribution
from sertools.models.base import Classifier
from sertools.models.kernel_ridge import FeatureTransform, KernelRidgeModel, solve_kernel_ridge
from sertools.models.tuning import fit_temperature, search_grid
from sertools.splits import inner_splits

MAX_TEMPERATURE = np.exp(2)


class Head(Classifier):
    """Class-balanced kernel ridge regression, with calibrated probabilities.

    The penalty and the softmax temperature are chosen on inner folds that hold `groups` out, so the
    probabilities are calibrated for unseen groups.

    Parameters
    ----------
    views : int
        With 2, the columns of `X` are two equal blocks: the clean clip, and the mean of the clip and its augmented
        copies. Training uses the second block, and prediction needs only the first.
    sharpness : float
        The kernel of two clips at an angle θ is exp(`sharpness` · (cos θ − 1)).
    rare_boost : float
        Each class's score is multiplied by (mean class size / its size) to this power.
    penalties : tuple of float
        The candidate ridge penalties.
    everyday_weight : float
        The sample weight of a clip whose corpus has only one class, as a corpus of everyday speech does.
    lean : float
        A bias that is added to the score of the class "neutral".
    inner_folds : int
        The maximum number of inner folds. With one penalty, it affects only the probabilities and the time.
    part : int
        The maximum number of clips in one fit. A larger training set is divided into equal partitions, whose
        scores are averaged (Zhang et al. 2013).
    random_state : int or None
        Seeds the partitioning.

    Attributes
    ----------
    model_ : KernelRidgeModel
        The fitted model.
    penalty_ : float
        The chosen penalty.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> Head().fit(*load_iris(return_X_y=True)).predict([[5.0, 3.4, 1.5, 0.2]]).tolist()
    [0]
    """

    _dtype = np.float32

    def __init__(
        self,
        *,
        views: int = 1,
        sharpness: float = 3.0,
        rare_boost: float = 0.0,
        penalties: tuple[float, ...] = (0.1, 0.3, 1.0),
        everyday_weight: float = 1.0,
        lean: float = 0.0,
        inner_folds: int = 5,
        part: int = 5000,
        random_state: int | None = 0,
    ) -> None:
        self.views = views
        self.sharpness = sharpness
        self.rare_boost = rare_boost
        self.penalties = penalties
        self.everyday_weight = everyday_weight
        self.lean = lean
        self.inner_folds = inner_folds
        self.part = part
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, corpora: ArrayLike | None = None
    ) -> Self:
        """Choose the penalty, calibrate the probabilities, and fit the regression.

        Parameters
        ----------
        X : array-like, shape (clips, views * features)
        y : array-like, shape (clips,)
            The labels.
        groups : array-like, shape (clips,), optional
            The groups that the inner folds hold out.
        corpora : array-like, shape (clips,), optional
            Each clip's corpus. By default all clips share one.

        Returns
        -------
        self
        """
        values, class_ids = self._validate_training_data(X, y, min_samples=2)
        clean_view, *augmented_views = np.split(values, self.views, axis=1)
        training_view = augmented_views[0] if augmented_views else clean_view
        corpora = np.zeros(len(values)) if corpora is None else np.asarray(corpora)
        is_everyday = _has_single_class(corpora, class_ids)
        weights = compute_sample_weight("balanced", class_ids) * np.where(is_everyday, self.everyday_weight, 1)
        targets, bias = self._make_targets(class_ids, is_everyday)
        transform = FeatureTransform.fit(training_view, self.sharpness)
        partitions = self._partition_rows(class_ids)

        def tune(rows: np.ndarray, unit_rows: np.ndarray, kernel: np.ndarray) -> tuple[float, ScoreDistribution]:
            """Set `penalty_` from one partition, and return the temperature and the score distribution."""
            clean_unit_rows = transform.transform_rows(clean_view[rows])
            is_scored = ~is_everyday | is_everyday[rows].all()

            def predict_grid(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
                test_kernel = transform.compute_kernel(clean_unit_rows[test], unit_rows[train])
                train_kernel = kernel.take(train, axis=0).take(train, axis=1)
                train_targets, train_weights = targets[rows[train]], weights[rows[train]]
                return [
                    test_kernel @ solve_kernel_ridge(train_kernel.copy(), train_targets, penalty / train_weights) + bias
                    for penalty in self.penalties
                ]

            def compute_log_likelihood(scores: np.ndarray, test: np.ndarray) -> float:
                return -fit_temperature(scores, class_ids[rows[test]], max_temperature=MAX_TEMPERATURE)[1]

            partition_groups = None if groups is None else np.asarray(groups)[rows]
            splits = inner_splits(class_ids[rows], partition_groups, fold_count=self.inner_folds)
            splits = [(train, test[is_scored[rows[test]]]) for train, test in splits]
            search = search_grid(self.penalties, splits, predict_grid, compute_log_likelihood)
            self.penalty_, scores, test_rows = search.best_value, search.predictions, rows[search.rows]
            temperature, _ = fit_temperature(scores, class_ids[test_rows], max_temperature=MAX_TEMPERATURE)
            return temperature, ScoreDistribution.from_scores(scores, class_ids[test_rows], corpora[test_rows])

        coef = np.zeros(targets.shape)
        for rows in partitions:
            unit_rows = transform.transform_rows(training_view[rows])
            kernel = transform.compute_kernel(unit_rows, unit_rows)
            if rows is partitions[0]:
                temperature, distribution = tune(rows, unit_rows, kernel)
            coef[rows] = solve_kernel_ridge(kernel, targets[rows], self.penalty_ / weights[rows]) / len(partitions)
            del kernel  # frees it before the next partition's is allocated
        landmarks = training_view.copy()  # a view would keep all of `X` in memory
        self.model_ = KernelRidgeModel(transform, landmarks, coef, bias, self.classes_, temperature, distribution)
        return self

    def compute_scores(self, X: ArrayLike) -> np.ndarray:
        """Compute the class scores, shape (clips, classes). `X` has all the views, or only the first."""
        clean_view = self._get_clean_view(X)
        # A KernelRidgeModel caches a large array when it scores. Copying stops each fold's Head from retaining one.
        return copy(self.model_).compute_scores(clean_view)

    def predict_proba(self, X: ArrayLike, *, adapt: bool = False) -> np.ndarray:
        """Predict the class probabilities, shape (clips, classes). With `adapt`, `X` is a batch from one source."""
        clean_view = self._get_clean_view(X)
        return copy(self.model_).predict_proba(clean_view, adapt=adapt)

    def _get_clean_view(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        feature_count = len(self.model_.transform.mean)
        if self.views > 1 and np.shape(X)[-1] == feature_count:
            return np.asarray(X, self._dtype)
        return self._validate_test_data(X)[:, :feature_count]

    def _make_targets(self, class_ids: np.ndarray, is_everyday: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the regression targets, shape (clips, classes), and the bias that is added to the predictions."""
        class_count = len(self.classes_)
        class_sizes = np.maximum(np.bincount(class_ids[~is_everyday], minlength=class_count), 1)
        class_gains = (class_sizes.mean() / class_sizes) ** self.rare_boost
        targets = (np.eye(class_count)[class_ids] - 1 / class_count) * class_gains
        return targets, (class_gains - 1) / class_count + self.lean * (self.classes_.astype(str) == "neutral")

    def _partition_rows(self, class_ids: np.ndarray) -> list[np.ndarray]:
        """Divide the row indices into class-stratified partitions of at most `part` rows."""
        partition_count = math.ceil(len(class_ids) / self.part)
        shuffled_rows = np.random.default_rng(self.random_state).permutation(len(class_ids))
        rows_by_class = shuffled_rows[np.argsort(class_ids[shuffled_rows], kind="stable")]
        return [np.sort(rows_by_class[start::partition_count]) for start in range(partition_count)]


def _has_single_class(groups: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """Return a mask of the clips whose group has only one class."""
    return pd.Series(class_ids).groupby(groups, dropna=False).transform("nunique").to_numpy() == 1
