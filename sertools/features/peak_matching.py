"""Search for clips whose spectral peaks align, as those of two copies of one recording do.

As in Panako (Six and Leman 2014), triplets of peaks are indexed by values that a change of speed preserves, and each
pair of clips that shares triplets is verified by aligning all its peaks. The index is a k-d tree that returns a fixed
number of neighbours, so time and memory grow about linearly.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

# Different takes of a sentence by one speaker reach 8 in the development corpora.
MIN_ALIGNMENT_SCORE = 12
_TIME_SIGMA_MS, _FREQUENCY_SIGMA_CENTS = 4, 5
_TIME_SCALE_RANGE = (0.75, 1.33)
_HYPOTHESIS_COUNT = 64
# Clips that share only a background noise align in their weak peaks, so some of the strongest must align too.
_STRONG_PEAK_COUNT, _MIN_STRONG_SCORE = 10, 2
# Peaks that repeat one frequency are a hum or a test tone, which aligns with any other, so they do not count.
_TONE_TOLERANCE_CENTS, _MIN_TONE_PEAK_COUNT = 2, 3
_MIN_GAP_MS = 50  # closer peaks are harmonics of one sound, whose frequency ratios are alike in all clips
_DESCRIPTOR_TOLERANCES = np.array([400, 12, 12, 0.25, 0.06])
_NEIGHBOUR_COUNT = 6
_MIN_SHARED_TRIPLETS = 2
_BATCH_SIZE = 500  # clips


def merge_aligned_clips(peaks: np.ndarray, is_query: np.ndarray, groups: DisjointSet) -> None:
    """Merge the `groups` of each query clip and of any other clip that has the same peaks at some offset and speed.

    Parameters
    ----------
    peaks : np.ndarray, shape (clips, PEAK_COUNT, 2)
        From `find_spectral_peaks`.
    is_query : np.ndarray of bool, shape (clips,)
    groups : DisjointSet
        Of the clips' row indices. It is modified in place.
    """
    for first, second, first_points, second_points in _find_candidates(peaks, is_query):
        if not groups.connected(first, second):
            score = compute_alignment_score(peaks[first], peaks[second], first_points, second_points)
            if score >= MIN_ALIGNMENT_SCORE:
                groups.merge(first, second)


def compute_alignment_score(
    first: np.ndarray, second: np.ndarray, first_points: np.ndarray, second_points: np.ndarray
) -> float:
    """Count the peaks that two clips share, each weighted by a Gaussian of its error in time and frequency.

    Parameters
    ----------
    first, second : np.ndarray, shape (PEAK_COUNT, 2)
    first_points, second_points : np.ndarray, shape (points, 2)
        Peaks that probably correspond. They give the pitch shift, and by RANSAC the linear map between times.

    Returns
    -------
    float
        0 if the strongest peaks do not align.
    """
    first, second = first[first[:, 1] > 0], second[second[:, 1] > 0]
    pitch_shift = np.median(second_points[:, 1] - first_points[:, 1])
    frequency_errors = (second[:, 1] - first[:, None, 1] - pitch_shift) / _FREQUENCY_SIGMA_CENTS
    is_tone = (np.abs(first[:, 1] - first[:, None, 1]) <= _TONE_TOLERANCE_CENTS).sum(axis=1) >= _MIN_TONE_PEAK_COUNT
    rows, columns = np.nonzero((np.abs(frequency_errors) < 4) & ~is_tone[:, None])

    samples = np.random.default_rng(0).integers(len(first_points), size=(2, _HYPOTHESIS_COUNT, 1))
    source, target = first_points[samples, 0], second_points[samples, 0]
    scales = np.clip(np.abs(target[1] - target[0]) / np.abs(source[1] - source[0]).clip(1), *_TIME_SCALE_RANGE)
    mapped_times = target[0] + scales * (first[:, 0] - source[0])  # shape (hypotheses, peaks)
    time_errors = (second[columns, 0] - mapped_times[:, rows]) / _TIME_SIGMA_MS
    weights = np.exp(-(time_errors**2 + frequency_errors[rows, columns] ** 2).clip(max=50) / 2)
    best = weights.sum(axis=1).argmax()

    # Only the interval that both clips cover counts. Either clip's strongest peaks there may be added noise.
    strong_scores = []
    for indices, times, other_times in (
        (rows, mapped_times[best], second[:, 0]),
        (columns, second[:, 0], mapped_times[best]),
    ):
        covered = np.flatnonzero((times >= other_times.min()) & (times <= other_times.max()))
        strong_scores.append(weights[best, np.isin(indices, covered[:_STRONG_PEAK_COUNT])].sum())
    return float(weights[best].sum()) if max(strong_scores) >= _MIN_STRONG_SCORE else 0.0


def _find_candidates(peaks: np.ndarray, is_query: np.ndarray) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield a query clip's index, that of a clip with similar triplets, and the peaks of those triplets in each."""
    batches = np.array_split(np.arange(len(peaks)), len(peaks) // _BATCH_SIZE + 1)
    clip_ids, triplets = map(np.concatenate, zip(*(_select_triplets(peaks, batch) for batch in batches), strict=True))
    tree = KDTree(_describe_triplets(triplets), balanced_tree=False)
    for batch in batches:
        queries = np.flatnonzero(np.isin(clip_ids, batch[is_query[batch]]))
        _, neighbours = tree.query(tree.data[queries], _NEIGHBOUR_COUNT, distance_upper_bound=1)
        rows, columns = np.nonzero(neighbours < tree.n)  # a missing neighbour has the index `tree.n`
        votes = np.c_[queries[rows], neighbours[rows, columns]]
        pairs = pd.DataFrame(clip_ids[votes], columns=["query", "match"])
        is_candidate = pairs["query"] != pairs["match"]
        is_candidate &= pairs.groupby(["query", "match"]).transform("size") >= _MIN_SHARED_TRIPLETS
        votes = votes[is_candidate]
        for (first, second), indices in pairs[is_candidate].groupby(["query", "match"]).indices.items():
            yield first, second, *triplets[votes[indices].T].reshape(2, -1, 2)


def _select_triplets(peaks: np.ndarray, clip_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join each peak of the clips `clip_ids` to the two stronger peaks that are nearest in time.

    Unlike a fixed target zone, this gives the same triplets however many weaker peaks a trimmed or noisy copy has.
    The results are each triplet's clip id, and its peaks in time order, of shape (triplets, 3, 2).
    """
    times, peak_count = peaks[clip_ids, :, 0].astype(np.float32), peaks.shape[1]
    gaps = np.abs(times[:, :, None] - times[:, None, :])
    is_partner = (gaps >= _MIN_GAP_MS) & np.tri(peak_count, k=-1, dtype=bool)
    rows, anchors = np.nonzero((peaks[clip_ids, :, 1] > 0) & (is_partner.sum(axis=2) >= 2))
    # The fraction breaks ties in favour of the stronger peak.
    costs = np.where(is_partner, gaps + np.linspace(0, 0.9, peak_count, dtype=np.float32), np.inf)[rows, anchors]
    triplets = peaks[clip_ids[rows, None], np.c_[anchors, np.argpartition(costs, 1, axis=1)[:, :2]]]
    order = np.argsort(triplets[:, :, :1], axis=1, kind="stable")
    return clip_ids[rows], np.take_along_axis(triplets, order, axis=1)


def _describe_triplets(triplets: np.ndarray) -> np.ndarray:
    """Return each triplet's pitch, two intervals, log duration and time ratio, in units of their tolerances."""
    times, cents = triplets.T
    durations = times[2] - times[0]
    descriptors = np.c_[cents[0], (cents[1:] - cents[0]).T, np.log(durations), (times[1] - times[0]) / durations]
    return descriptors / _DESCRIPTOR_TOLERANCES
