"""Forward and backward selection over groups of columns. See notebooks 06 and 09."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection import cross_val_predict
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sertools.models.ann import ANN, TEST
from sertools.parallel import parallel_map
from sertools.splits import inner_splits

type Criterion = Callable[[Any, np.ndarray, np.ndarray, np.ndarray | None], float]


def compute_cv_error(model: BaseEstimator, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> float:
    """Compute the error rate of 4-fold cross-validation, which is the thesis's criterion for AdaBoost.

    Parameters
    ----------
    model : classifier
        It is cloned for each fit.
    X : ndarray, shape (clips, features)
        The candidate's columns.
    y : ndarray, shape (clips,)
        The labels.
    groups : ndarray of shape (clips,), or None
        The groups to hold out, such as speakers.

    Returns
    -------
    float
        The percentage of misclassified clips.
    """
    predicted = cross_val_predict(model, X, y, cv=inner_splits(y, groups, fold_count=4))
    return 100 * np.sum(predicted != y) / len(y)


def compute_held_out_entropy(model: ANN, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> float:
    """Compute the networks' mean cross-entropy, each on the 10% of the clips that it holds out for testing.

    The parameters are those of `compute_cv_error`.
    """
    networks = clone(model).set_params(test_size=0.1).fit(X, y, groups)
    return float(networks.compute_cross_entropies(X, y).mean(axis=1, where=networks.subset_ids_ == TEST).mean())


def compute_all_clips_entropy(model: ANN, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> float:
    """Compute the published criterion: the mean cross-entropy on all clips, of which each network trains on 80%.

    The parameters are those of `compute_cv_error`, but `groups` is ignored, as in the thesis.
    """
    networks = clone(model).set_params(test_size=0.1).fit(X, y)
    return float(networks.compute_cross_entropies(X, y).mean())


class SequentialSelector(SelectorMixin, BaseEstimator):
    """Greedily remove or add the group of columns that lowers `criterion` most, until none lowers it (Özkan 2022).

    Every candidate is evaluated with the same seed and splits. As a step of a cross-validated `Pipeline`, the search
    is repeated in each fold and uses no test clip.

    Parameters
    ----------
    estimator : classifier
        The model that the columns are selected for.
    criterion : callable
        ``criterion(estimator, X, y, groups)`` returns the loss of the columns in `X`. Lower is better.
    feature_groups : sequence of str, optional
        Each column's group. By default each column is its own group.
    direction : {"backward", "forward"}
        Start with all groups and remove one per step, or start with none and add one per step.
    max_steps : int, optional
        The maximum number of groups to remove or add. By default there is no limit.

    Attributes
    ----------
    selected_ : list
        The selected groups. In forward selection they are in the order of addition.
    loss_ : float
        The criterion for `selected_`.
    history_ : DataFrame
        One row a candidate, with its `step`, `group` and `loss`, and whether it was `taken`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> feature_groups = ["sepal", "sepal", "petal", "petal"]
    >>> selector = SequentialSelector(GaussianNB(), feature_groups=feature_groups, direction="forward", max_steps=1)
    >>> selector.fit(*load_iris(return_X_y=True)).selected_
    ['petal']
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        criterion: Criterion = compute_cv_error,
        feature_groups: Sequence[str] | None = None,
        direction: str = "backward",
        max_steps: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.criterion = criterion
        self.feature_groups = feature_groups
        self.direction = direction
        self.max_steps = max_steps

    def fit(self, X: ArrayLike, y: ArrayLike, groups: np.ndarray | None = None) -> Self:
        """Select the groups of columns.

        Parameters
        ----------
        X : array-like, shape (clips, features)
        y : array-like, shape (clips,)
            The labels.
        groups : ndarray, shape (clips,), optional
            Each clip's speaker, which is passed to `criterion`.

        Returns
        -------
        self
        """
        if self.max_steps is not None and self.max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, or None for no limit, not {self.max_steps!r}")
        if self.direction not in ("forward", "backward"):
            raise ValueError(f"direction must be forward or backward, not {self.direction!r}")
        values, labels = validate_data(self, X, y, ensure_all_finite="allow-nan", ensure_min_samples=2)
        column_groups = np.arange(values.shape[1]) if self.feature_groups is None else np.asarray(self.feature_groups)
        names = list(dict.fromkeys(column_groups.tolist()))

        def compute_loss(subset: list[Any]) -> float:
            return self.criterion(self.estimator, values[:, np.isin(column_groups, subset)], labels, groups)

        is_forward = self.direction == "forward"
        selected, loss = ([], np.inf) if is_forward else (names, compute_loss(names))
        history = [] if is_forward else [(0, "none", loss, True)]
        step_count = len(names) if is_forward else len(names) - 1  # the last group is never removed
        for step in range(1, min(self.max_steps or step_count, step_count) + 1):
            if is_forward:
                candidates = {name: [*selected, name] for name in names if name not in selected}
            else:
                candidates = {name: [other for other in selected if other != name] for name in selected}
            losses = dict(zip(candidates, parallel_map(compute_loss, list(candidates.values())), strict=True))
            best_name = min(losses, key=losses.__getitem__)
            has_improved = losses[best_name] < loss
            history += [(step, name, losses[name], has_improved and name == best_name) for name in candidates]
            if not has_improved:
                break
            selected, loss = candidates[best_name], losses[best_name]
        self.selected_, self.loss_, self.support_ = selected, loss, np.isin(column_groups, selected)
        self.history_ = pd.DataFrame(history, columns=["step", "group", "loss", "taken"])
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        tags.target_tags.required = True
        return tags
