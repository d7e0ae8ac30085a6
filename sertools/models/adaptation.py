"""Unsupervised adaptation of class scores to a batch of clips from one new source. See notebook 11.

Both a new source and unequal class proportions shift a batch's mean score, and only the first should be corrected.
The distribution of the scores separates them: one class forms one cluster, and several classes form several.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import entr, softmax

CANDIDATE_COUNT = 300  # the number of randomly drawn candidate class proportions
UNIFORM_PRIOR = 0.3  # the prior probability that a batch has equal class proportions
CLIPS_PER_SPEAKER = 10  # a speaker's clips are correlated, which reduces a batch's effective size
MIN_EVENNESS, FULL_EVENNESS = 0.75, 0.97  # the normalised entropies at which adaptation starts and is complete
DEFAULT_MARGIN = 0.45  # the true class's mean score minus that of another class
DEFAULT_DRIFT_RATIO = 0.4  # the between-source variance of the scores, divided by the within-source variance


def normalize_rows(X: np.ndarray) -> np.ndarray:
    """Scale each row of `X` to unit length. Importing scikit-learn's `normalize` would delay `predict` by a second."""
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-12)


@dataclass(frozen=True)
class ScoreDistribution:
    """A Gaussian model of out-of-fold class scores. Each attribute has shape (classes, classes).

    Attributes
    ----------
    class_means : ndarray
        The mean scores of each class.
    within_covariance : ndarray
        The within-class, within-corpus covariance.
    between_covariance : ndarray
        The between-corpus covariance.
    """

    class_means: np.ndarray
    within_covariance: np.ndarray
    between_covariance: np.ndarray

    @classmethod
    def from_scores(cls, scores: np.ndarray, class_ids: np.ndarray, corpora: np.ndarray) -> Self:
        """Estimate the distribution from `scores`, shape (clips, classes), and each clip's class index and corpus."""
        class_masks = class_ids == np.arange(scores.shape[1])[:, None]
        centres = class_masks @ scores / np.maximum(class_masks.sum(axis=1, keepdims=True), 1)
        residuals = scores - centres[class_ids]
        corpus_names, corpus_ids = np.unique(corpora, return_inverse=True)
        shifts = np.array([residuals[corpus_ids == corpus_id].mean(axis=0) for corpus_id in range(len(corpus_names))])
        residuals -= shifts[corpus_ids]
        spread = residuals.T @ residuals / len(residuals)
        # The default drift is a prior with the weight of two corpora, since `corpora` may have only one.
        drift = (shifts.T @ shifts + 2 * DEFAULT_DRIFT_RATIO * spread) / (len(corpus_names) + 1)
        return cls(centres, spread, drift)

    @classmethod
    def make_default(cls, class_count: int, temperature: float) -> Self:
        """Make a default distribution, with `DEFAULT_MARGIN` and the covariance that `temperature` implies."""
        centres = DEFAULT_MARGIN * (np.eye(class_count) - 1 / class_count)
        return cls(centres, temperature * centres, DEFAULT_DRIFT_RATIO * temperature * centres)

    def select_classes(self, class_ids: np.ndarray) -> Self:
        """Return the distribution restricted to the classes with these indices."""
        block = np.ix_(class_ids, class_ids)
        return type(self)(self.class_means[block], self.within_covariance[block], self.between_covariance[block])


def adapt_scores(
    scores: np.ndarray,
    X: np.ndarray,
    compute_centred_scores: Callable[[], np.ndarray],
    distribution: ScoreDistribution,
    temperature: float,
) -> np.ndarray:
    """Correct a batch's scores for its source, in proportion to the evenness of its estimated class proportions.

    Parameters
    ----------
    scores : ndarray, shape (clips, classes)
    X : ndarray, shape (clips, features)
    compute_centred_scores : callable
        Returns the scores of `X` after its mean is replaced by the training mean.
    distribution : ScoreDistribution
    temperature : float
        The divisor that converts scores to logits.

    Returns
    -------
    ndarray, shape (clips, classes)
    """
    proportions, evenness = estimate_class_proportions(scores, distribution)
    if evenness <= MIN_EVENNESS:
        return scores
    centred_scores = compute_centred_scores()
    aligned_scores = centred_scores - centred_scores.mean(axis=0) + proportions @ distribution.class_means
    adapted_scores = _propagate_scores(aligned_scores, X) + 0.5 * temperature * np.log(proportions)
    weight = min(1, (evenness - MIN_EVENNESS) / (FULL_EVENNESS - MIN_EVENNESS))
    return (1 - weight) * scores + weight * adapted_scores


def estimate_class_proportions(scores: np.ndarray, distribution: ScoreDistribution) -> tuple[np.ndarray, float]:
    """Estimate a batch's class proportions, as the posterior mean over a fixed set of candidates.

    Parameters
    ----------
    scores : ndarray, shape (clips, classes)
    distribution : ScoreDistribution

    Returns
    -------
    proportions : ndarray, shape (classes,)
    evenness : float
        The posterior mean of the proportions' entropy, normalised to lie between 0 and 1.
    """
    clip_count, class_count = scores.shape
    random_candidates = np.random.default_rng(0).dirichlet([0.5] * class_count, CANDIDATE_COUNT)
    candidates = np.vstack([np.full(class_count, 1 / class_count), random_candidates])
    log_prior = np.log(np.r_[UNIFORM_PRIOR, np.full(CANDIDATE_COUNT, (1 - UNIFORM_PRIOR) / CANDIDATE_COUNT)])

    # Each candidate implies a shift of the source, which is Gaussian.
    shifts = scores.mean(axis=0) - candidates @ distribution.class_means
    shift_whitening = _compute_whitening(distribution.between_covariance + distribution.within_covariance / clip_count)
    shift_log_likelihood = -np.sum((shifts @ shift_whitening) ** 2, axis=1) / 2

    # Given the shift, the clips follow a Gaussian mixture. The squared distances are (clips, classes, candidates).
    whitening = _compute_whitening(distribution.within_covariance)
    residuals, shifts = (scores[:, None] - distribution.class_means) @ whitening, shifts @ whitening
    distances = np.sum(residuals**2, axis=2, keepdims=True) - 2 * residuals @ shifts.T + np.sum(shifts**2, axis=1)
    clip_log_likelihood = np.logaddexp.reduce(np.log(candidates.T + 1e-12) - distances / 2, axis=1).sum(axis=0)

    posterior = softmax(log_prior + shift_log_likelihood + clip_log_likelihood / (1 + clip_count / CLIPS_PER_SPEAKER))
    evenness = entr(candidates).sum(axis=1) / np.log(class_count)
    return posterior @ candidates, float(posterior @ evenness)


def _compute_whitening(covariance: np.ndarray) -> np.ndarray:
    """Compute the whitening matrix for scores with this `covariance`, ignoring an offset common to all classes."""
    centring = np.eye(len(covariance)) - 1 / len(covariance)
    variances, axes = np.linalg.eigh(centring @ covariance @ centring)
    return centring @ axes[:, 1:] / np.sqrt(np.maximum(variances[1:], 1e-9))


def _propagate_scores(scores: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Add to `scores` the leave-one-out predictions of a ridge regression from `X` onto the batch's pseudo-labels."""
    rows = normalize_rows((X - X.mean(axis=0)) / (X.std(axis=0) + 1e-6))
    inverse_gram = np.linalg.inv(rows @ rows.T + 0.5 * np.eye(len(rows)))
    weight = 1.5 * len(rows) / (len(rows) + 30)  # the regression is less reliable on a small batch
    propagated = scores
    for _ in range(2):  # the second iteration takes its pseudo-labels from the first
        scale = (propagated - propagated.mean(axis=0)).std() + 1e-12
        pseudo_labels = softmax(2 * propagated / scale, axis=1)
        pseudo_labels -= pseudo_labels.mean(axis=0)
        leave_one_out = pseudo_labels - inverse_gram @ pseudo_labels / np.diag(inverse_gram)[:, None]  # closed form
        propagated = scores + weight * scale * leave_one_out / (leave_one_out.std() + 1e-12)
    return propagated
