"""The four classifiers of Sarker et al. (2014), and their majority vote. See notebook 08."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sertools.models.ann import ANN
from sertools.models.base import Classifier
from sertools.models.tuning import search_grid
from sertools.splits import make_tuning_splits

UNDECIDED = "undecided"
MEMBERS = ("network", "KNN", "tree", "SVM")


def count_votes(ballots: np.ndarray, probabilities: np.ndarray | None = None) -> np.ndarray:
    """Find the class with the most votes for each clip. It needs at least two.

    Parameters
    ----------
    ballots : ndarray of int, shape (members, clips)
        The class index that each member predicts for each clip.
    probabilities : ndarray, shape (clips, classes), optional
        A tie goes to the tied class with the higher probability. Without `probabilities`, a tie is undecided.

    Returns
    -------
    ndarray of int, shape (clips,)
        The winning class index, or −1 for an undecided clip.

    Examples
    --------
    >>> count_votes(np.array([[0, 0, 0], [0, 0, 1], [1, 1, 2], [2, 1, 3]])).tolist()
    [0, -1, -1]
    """
    class_count = ballots.max() + 1 if probabilities is None else probabilities.shape[1]
    counts = np.eye(class_count)[ballots].sum(axis=0)  # (clips, classes)
    max_counts = counts.max(axis=1, keepdims=True)
    is_decided = max_counts[:, 0] >= 2
    if probabilities is None:
        is_decided &= (counts == max_counts).sum(axis=1) == 1
    else:
        counts += probabilities / 2  # less than one vote, so it only breaks ties
    return np.where(is_decided, counts.argmax(axis=1), -1)


class Vote(Classifier):
    """The majority vote of a network, distance-weighted KNN, a pruned decision tree and an RBF SVM.

    Features must be standardised. The last three members are each tuned for UAR on three inner folds.
    A clip on which no two members agree is predicted as "undecided", or as −1 if the labels are numeric.

    Parameters
    ----------
    hidden : int
        The number of hidden units in the network.
    neighbours, prunings, costs : tuple
        The candidate values of KNN's `n_neighbors`, the tree's `ccp_alpha` and the SVM's `C`. A tie goes to the
        earlier value, or to the smaller `n_neighbors`.
    soft : bool
        Whether `predict` averages the members' probabilities instead of counting votes.
    random_state : int or None
        Seeds the network and the tree.

    Attributes
    ----------
    members_ : dict
        The fitted members, keyed by the names in `MEMBERS`.
    tuning_ : DataFrame
        The inner `uar` of each `member` and candidate `value`.
    """

    def __init__(
        self,
        *,
        hidden: int = 10,
        neighbours: tuple[int, ...] = tuple(range(4, 16)),
        prunings: tuple[float, ...] = (0.04, 0.02, 0.01, 0.005),
        costs: tuple[float, ...] = (0.3, 1, 3, 10),
        soft: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.hidden = hidden
        self.neighbours = neighbours
        self.prunings = prunings
        self.costs = costs
        self.soft = soft
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Tune and fit the members.

        Parameters
        ----------
        X : array-like, shape (clips, features)
        y : array-like, shape (clips,)
            The labels.
        groups : array-like, shape (clips,), optional
            The groups that the inner folds hold out, such as speakers.

        Returns
        -------
        self
        """
        values, class_ids = self._validate_training_data(X, y, min_samples=3, min_classes=2)
        splits = make_tuning_splits(class_ids, groups)
        max_neighbours = min((len(train) for train, _ in splits), default=len(values))
        neighbour_counts = sorted({min(count, max_neighbours) for count in self.neighbours})
        network = ANN(self.hidden, repeats=1, random_state=self.random_state)
        self.members_ = {"network": network.fit(values, class_ids, groups)}
        tuning_rows: list[tuple[str, float, float]] = []

        def compute_uar(predicted_ids: np.ndarray, rows: np.ndarray) -> float:
            true_ids, class_sizes = class_ids[rows], np.bincount(class_ids)
            return 100 * np.mean(np.bincount(true_ids, predicted_ids == true_ids, len(class_sizes)) / class_sizes)

        def fit_member(name: str, member: Any, parameter: str, grid: Sequence[float], predict_member_grid: Any) -> None:
            def predict_grid(train: np.ndarray, test: np.ndarray) -> list[np.ndarray]:
                return predict_member_grid(clone(member), grid, values[train], class_ids[train], values[test])

            search = search_grid(grid, splits, predict_grid, compute_uar)
            tuning_rows.extend((name, value, uar) for value, uar in zip(grid, search.scores, strict=True))
            self.members_[name] = member.set_params(**{parameter: search.best_value}).fit(values, class_ids)

        tree = DecisionTreeClassifier(random_state=self.random_state)
        fit_member("KNN", KNeighborsClassifier(weights="distance"), "n_neighbors", neighbour_counts, _predict_knn_grid)
        fit_member("tree", tree, "ccp_alpha", self.prunings, _predict_tree_grid)
        fit_member("SVM", SVC(), "C", self.costs, _predict_svm_grid)
        self.tuning_ = pd.DataFrame(tuning_rows, columns=["member", "value", "uar"])
        return self

    def predict_all(self, X: ArrayLike) -> dict[str, np.ndarray]:
        """Predict with each member and each voting rule.

        Parameters
        ----------
        X : array-like, shape (clips, features)

        Returns
        -------
        dict of ndarray, shape (clips,)
            The labels under each name in `MEMBERS`, and under "vote", "strict vote" (in which a tie is undecided)
            and "soft vote".
        """
        values = self._validate_test_data(X)
        probabilities = [_predict_probabilities(member, values) for member in self.members_.values()]
        mean_probabilities = np.mean(probabilities, axis=0)
        class_ids = {name: member.predict(values) for name, member in self.members_.items()}
        ballots = np.array(list(class_ids.values()))
        class_ids["vote"] = count_votes(ballots, mean_probabilities)
        class_ids["strict vote"] = count_votes(ballots)
        class_ids["soft vote"] = mean_probabilities.argmax(axis=1)
        labels = np.append(self.classes_, -1 if self.classes_.dtype.kind in "iuf" else UNDECIDED)
        return {name: labels[ids] for name, ids in class_ids.items()}

    def predict(self, X: ArrayLike) -> np.ndarray:  # type: ignore[override]
        """Predict each clip's label by majority vote, or by the soft vote if `soft` is true."""
        return self.predict_all(X)["soft vote" if self.soft else "vote"]


def _predict_probabilities(member: Any, X: np.ndarray) -> np.ndarray:
    """Return a member's `predict_proba`, or for the SVM, which has none, the softmax of its one-vs-rest scores."""
    if not isinstance(member, SVC):
        return member.predict_proba(X)
    scores = member.decision_function(X)
    return softmax(scores if scores.ndim == 2 else np.c_[-scores, scores], axis=1)


# Each function below returns the class indices that its member would predict for `X_test` with each value of a grid,
# at about the cost of one fit. Only an exact tie, such as between equidistant neighbours, may be broken differently.


def _predict_knn_grid(
    knn: KNeighborsClassifier, neighbour_counts: Sequence[int], X: np.ndarray, y: np.ndarray, X_test: np.ndarray
) -> list[np.ndarray]:
    """Predict with each `n_neighbors`, from one neighbour search."""
    distances, neighbour_rows = knn.fit(X, y).kneighbors(X_test, max(neighbour_counts))
    weights = 1 / np.maximum(distances, 1e-100)  # a neighbour at distance 0 outweighs all others
    votes = weights[..., None] * np.eye(y.max() + 1)[y[neighbour_rows]]  # (clips, neighbours, classes)
    return [votes[:, :count].sum(axis=1).argmax(axis=1) for count in neighbour_counts]


def _predict_svm_grid(
    svm: SVC, costs: Sequence[float], X: np.ndarray, y: np.ndarray, X_test: np.ndarray
) -> list[np.ndarray]:
    """Predict with each `C`, from one kernel matrix."""
    gamma = 1 / (X.shape[1] * X.var()) if X.var() else 1  # SVC's gamma="scale"
    train_kernel, test_kernel = rbf_kernel(X, gamma=gamma), rbf_kernel(X_test, X, gamma=gamma)
    return [svm.set_params(C=cost, kernel="precomputed").fit(train_kernel, y).predict(test_kernel) for cost in costs]


def _predict_tree_grid(
    tree: DecisionTreeClassifier, alphas: Sequence[float], X: np.ndarray, y: np.ndarray, X_test: np.ndarray
) -> list[np.ndarray]:
    """Predict with each `ccp_alpha`, by pruning one full tree."""
    leaf_ids = tree.fit(X, y).apply(X_test)
    node_classes = tree.classes_[tree.tree_.value[:, 0].argmax(axis=1)]
    return [node_classes[_prune_tree(tree.tree_, alpha)[leaf_ids]] for alpha in alphas]


def _prune_tree(tree: Any, alpha: float) -> np.ndarray:
    """Map each node to itself, or to the leaf that replaces it after minimal cost-complexity pruning with `alpha`."""
    left, right = tree.children_left, tree.children_right
    internal_nodes = np.flatnonzero(left >= 0)  # a parent precedes its children
    leaf_costs = tree.impurity * tree.n_node_samples / tree.n_node_samples[0] + alpha
    subtree_costs = leaf_costs.copy()
    for node in internal_nodes[::-1]:
        subtree_costs[node] = min(leaf_costs[node], subtree_costs[left[node]] + subtree_costs[right[node]])

    replacements = np.arange(tree.node_count)
    for node in internal_nodes:
        if replacements[node] != node or subtree_costs[node] == leaf_costs[node]:
            replacements[left[node]] = replacements[right[node]] = replacements[node]
    return replacements
