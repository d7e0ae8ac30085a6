"""The papers' neural network with one hidden layer. See notebook 04."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from sertools.models import scg_training
from sertools.models.base import ImputingClassifier

TRAINING, VALIDATION, TEST = 0, 1, 2
MIN_HOLDOUT_GROUPS = 5
GROUP_HOLDOUT_DRAWS = 8


class ANN(ImputingClassifier):
    """Networks with one tanh hidden layer, each with its own initial weights and data split (Özkan 2022).

    Missing values are imputed with the column's median, and columns are scaled to [−1, 1]. The papers score
    individual networks, as `predict_repeats` does. `predict` uses their ensemble.

    Parameters
    ----------
    hidden : int
        The number of hidden units.
    repeats : int
        The number of networks.
    validation_size : float
        The fraction of the clips that each network holds out for early stopping.
    test_size : float
        The fraction of the clips that each network uses for neither training nor early stopping.
    patience : int
        A network stops after this many epochs without a new minimum of the validation loss, and restores the
        weights of that minimum.
    max_epochs : int
        The maximum number of epochs.
    random_state : int or None
        Seeds the splits and the initial weights.

    Attributes
    ----------
    weights_ : list of ndarray
        The fitted weights, in the layout of `initialize_weights`.
    centre_, radius_ : ndarray, shape (features,)
        The networks' input is ``(X - centre_) / radius_``.
    subset_ids_ : ndarray, shape (repeats, clips)
        `TRAINING`, `VALIDATION` or `TEST` for each network and clip.
    best_epochs_ : ndarray, shape (repeats,)
        The epoch of each network's restored weights.
    training_loss_, validation_loss_ : ndarray, shape (repeats, epochs + 1)
        Each network's mean loss from epoch 0 until it stopped, and NaN after that.

    Examples
    --------
    >>> X, y = np.linspace(-1, 1, 40).reshape(-1, 1), np.repeat(["sad", "angry"], 20)
    >>> ANN(3, repeats=2).fit(X, y).predict_repeats([[-0.8], [0.8]]).tolist()
    [['sad', 'angry'], ['sad', 'angry']]
    """

    def __init__(
        self,
        hidden: int = 15,
        *,
        repeats: int = 20,
        validation_size: float = 0.1,
        test_size: float = 0.0,
        patience: int = 6,
        max_epochs: int = 1000,
        random_state: int | None = 0,
    ) -> None:
        self.hidden = hidden
        self.repeats = repeats
        self.validation_size = validation_size
        self.test_size = test_size
        self.patience = patience
        self.max_epochs = max_epochs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train the networks.

        Parameters
        ----------
        X : array-like, shape (clips, features)
        y : array-like, shape (clips,)
            The labels.
        groups : array-like, shape (clips,), optional
            Each clip's speaker. If there are five or more, whole speakers are held out. Without `groups`, the
            validation loss is the cross-entropy, as in MATLAB. With `groups` it is (1 − p)², where p is the true
            class's probability, because on unseen speakers a few confident errors dominate the cross-entropy and
            stop training too early.

        Returns
        -------
        self
        """
        if min(self.hidden, self.repeats, self.patience, self.max_epochs) < 1:
            raise ValueError(f"hidden, repeats, patience and max_epochs must each be at least 1: {self!r}")
        values, class_ids = self._validate_training_data(X, y, min_samples=3)
        minima, maxima = values.min(axis=0), values.max(axis=0)
        self.centre_ = (maxima + minima) / 2
        self.radius_ = np.where(maxima > minima, (maxima - minima) / 2, np.inf)  # a constant column scales to 0

        split_rng, weight_rng = np.random.default_rng(self.random_state).spawn(2)
        targets = np.eye(len(self.classes_))[class_ids]
        self.subset_ids_ = self._split_clips(targets, groups, split_rng)
        self.weights_, self.best_epochs_, self.training_loss_, self.validation_loss_ = scg_training.train_networks(
            initialize_weights(self.repeats, values.shape[1], self.hidden, len(self.classes_), weight_rng),
            (values - self.centre_) / self.radius_,
            targets,
            self.subset_ids_ == TRAINING,
            self.subset_ids_ == VALIDATION,
            max_epochs=self.max_epochs,
            patience=self.patience,
            use_squared_error=groups is not None,
        )
        return self

    def predict_proba_repeats(self, X: ArrayLike) -> np.ndarray:
        """Predict each network's class probabilities, shape (repeats, clips, classes)."""
        inputs = (self._validate_test_data(X) - self.centre_) / self.radius_
        hidden_kernel, hidden_bias, output_kernel, output_bias = self.weights_
        activations = np.tanh(hidden_kernel @ inputs.T + hidden_bias)
        return softmax(output_kernel @ activations + output_bias, axis=1).transpose(0, 2, 1)

    def predict_repeats(self, X: ArrayLike) -> np.ndarray:
        """Predict each network's labels, shape (repeats, clips)."""
        class_ids = self.predict_proba_repeats(X).argmax(axis=2)
        return self.classes_[class_ids]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict the mean of the networks' class probabilities, shape (clips, classes)."""
        return self.predict_proba_repeats(X).mean(axis=0)

    def compute_cross_entropies(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Compute each network's cross-entropy on each clip.

        Parameters
        ----------
        X : array-like, shape (clips, features)
        y : array-like, shape (clips,)
            The true labels.

        Returns
        -------
        ndarray, shape (repeats, clips)
            −ln p of the true class, divided by the number of classes as in MATLAB.
        """
        true_probabilities = self.predict_proba_repeats(X)[:, np.arange(np.size(y)), np.searchsorted(self.classes_, y)]
        return -np.log(np.maximum(true_probabilities, 1e-30)) / len(self.classes_)

    def _split_clips(self, targets: np.ndarray, groups: ArrayLike | None, rng: np.random.Generator) -> np.ndarray:
        """Compute `subset_ids_`. With too few `groups`, each clip is its own group."""
        group_ids, draw_count = np.arange(len(targets)), 1
        if groups is not None and len(np.unique(groups)) >= MIN_HOLDOUT_GROUPS:
            group_ids, draw_count = np.unique(groups, return_inverse=True)[1], GROUP_HOLDOUT_DRAWS
        class_counts = np.stack([np.bincount(group_ids, is_class) for is_class in targets.T], axis=1)
        group_parts = np.full((self.repeats, len(class_counts)), TRAINING, np.int8)
        for parts in group_parts:
            parts[_sample_holdout(class_counts, parts == TRAINING, self.validation_size, draw_count, rng)] = VALIDATION
            if self.test_size:
                parts[_sample_holdout(class_counts, parts == TRAINING, self.test_size, draw_count, rng)] = TEST
        return group_parts[:, group_ids]


def _sample_holdout(
    class_counts: np.ndarray, is_available: np.ndarray, fraction: float, draw_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample available groups that contain about `fraction` of the clips, and return their indices.

    `class_counts` has shape (groups, classes). Groups differ in size and in class proportions, so of `draw_count`
    samples the result is the one that is best stratified and least concentrated in one group.
    """
    class_sizes = class_counts.sum(axis=0)
    clip_count = class_sizes.sum()
    available_groups = np.flatnonzero(is_available)
    # A sample is a prefix of a permutation. The last group is excluded, so that one always remains for training.
    permutations = np.array([rng.permutation(available_groups)[:-1] for _ in range(draw_count)])
    counts = class_counts[permutations]  # (draws, groups, classes)
    sizes = counts.sum(axis=2)
    prefix_ends = np.abs(sizes.cumsum(axis=1) - fraction * clip_count).argmin(axis=1)
    prefixes = np.arange(draw_count), prefix_ends
    imbalance = np.square(counts.cumsum(axis=1)[prefixes] / class_sizes - fraction).mean(axis=1)
    concentration = np.square(sizes / clip_count).cumsum(axis=1)[prefixes]
    best_draw = np.argmin(imbalance + concentration)
    return permutations[best_draw, : prefix_ends[best_draw] + 1]


def initialize_weights(
    network_count: int, feature_count: int, hidden_count: int, class_count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Draw the networks' initial weights. The hidden weights are small, so that each network starts almost linear.

    Parameters
    ----------
    network_count : int
    feature_count, hidden_count, class_count : int
        The number of inputs, hidden units and outputs of each network.
    rng : numpy.random.Generator

    Returns
    -------
    list of ndarray of float32
        The hidden kernel (networks, hidden, features) and bias (networks, hidden, 1), then the output kernel
        (networks, classes, hidden) and bias (networks, classes, 1).
    """
    # The output kernel is drawn first, so that it is the same for every `feature_count` during feature selection.
    output_kernel = rng.uniform(-1, 1, (network_count, class_count, hidden_count))
    hidden_kernel = rng.uniform(-0.2, 0.2, (network_count, hidden_count, feature_count)) / np.sqrt(feature_count)
    hidden_bias, output_bias = np.zeros((network_count, hidden_count, 1)), np.zeros((network_count, class_count, 1))
    return [array.astype(np.float32) for array in (hidden_kernel, hidden_bias, output_kernel, output_bias)]
