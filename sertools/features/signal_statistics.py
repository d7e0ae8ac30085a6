"""The feature set "facts": a recording's duration, level and clipping, and two fingerprints that identify copies."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sertools.audio import SAMPLE_RATE
from sertools.features.feature_set import FeatureSet
from sertools.features.peaks import PEAK_COLUMNS, PEAK_COUNT, find_spectral_peaks
from sertools.features.spectral import frame_signal

SKETCH_COLUMNS = [f"sketch_{index}" for index in range(32)]
_MAX_DUPLICATE_DISTANCE = 0.1  # between unit sketches: their difference is 20 dB below the signal


def compute_signal_statistics(signal: np.ndarray) -> np.ndarray:
    """Measure a recording's duration, level and clipping, and compute its sketch.

    The sketch is a random projection of the waveform (a count sketch), scaled to unit norm. It is robust to a
    change of gain, sample rate or format, and the speech cannot be recovered from it.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.

    Returns
    -------
    np.ndarray of float32, shape (35,)
        The duration in seconds, the level of the loudest 25 ms in dBFS, the fraction of clipped samples,
        and the sketch.
    """
    amplitude = np.abs(signal)
    is_peak = amplitude >= 0.98 * np.percentile(amplitude, 99.95)
    clipped_fraction = np.mean(is_peak[1:] & is_peak[:-1] & (np.abs(np.diff(signal)) < 0.01 * amplitude.max()))
    centred = signal - signal.mean()
    loudest_db = 10 * np.log10(np.square(frame_signal(centred, 400)).mean(axis=1).max() + 1e-20)
    # A bucket is a sketch element and a sign. With the fixed seed, it depends only on the sample's index.
    bucket_count = 2 * len(SKETCH_COLUMNS)
    buckets = np.random.default_rng(0).integers(bucket_count, size=len(signal))
    positive, negative = np.bincount(buckets, centred, bucket_count).reshape(2, -1)
    sketch = (positive - negative) / np.linalg.norm(positive - negative)
    return np.array([len(signal) / SAMPLE_RATE, loudest_db, clipped_fraction, *sketch.round(3)], dtype=np.float32)


def assign_recording_ids(sketches: np.ndarray) -> np.ndarray:
    """Group the clips that have the same waveform. `duplicates.identify_recordings` also finds altered copies.

    Parameters
    ----------
    sketches : np.ndarray, shape (clips, 32)
        The `SKETCH_COLUMNS` from `compute_signal_statistics`.

    Returns
    -------
    np.ndarray of int, shape (clips,)
        An id that two clips share if and only if their sketches match.
    """
    unique_sketches, inverse_indices = np.unique(sketches, axis=0, return_inverse=True)
    # A k-d tree on all 32 dimensions would take quadratic time, so it only finds candidates.
    pairs = KDTree(unique_sketches[:, :8]).query_pairs(_MAX_DUPLICATE_DISTANCE, output_type="ndarray")
    distances = np.linalg.norm(unique_sketches[pairs[:, 0]] - unique_sketches[pairs[:, 1]], axis=1)
    edges = pairs[distances <= _MAX_DUPLICATE_DISTANCE]
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(unique_sketches),) * 2)
    return connected_components(graph, directed=False)[1][inverse_indices]


def _compute_statistics_and_peaks(signal: np.ndarray) -> np.ndarray:
    return np.concatenate([compute_signal_statistics(signal), find_spectral_peaks(signal).ravel()], dtype=np.float32)


COLUMNS = ["seconds", "loudest_db", "clipped", *SKETCH_COLUMNS, *PEAK_COLUMNS]
_SETTINGS = {"sketch": len(SKETCH_COLUMNS), "peaks": PEAK_COUNT}
FEATURES = FeatureSet("facts", COLUMNS, _compute_statistics_and_peaks, _SETTINGS)
