"""The 118 features of Özkan (2022), in 14 groups. Notebook 02 explains them."""

from functools import partial

import librosa
import numpy as np
import scipy.fft

from sertools.audio import SAMPLE_RATE, validate_signal
from sertools.features.feature_set import FeatureSet
from sertools.features.pitch import track_pitch
from sertools.features.spectral import compute_moments, frame_signal

FRAME_LENGTH = 480
BAND_COUNT = 40
MIN_HZ, MAX_HZ = 133.33, 6855.5
MEL_FILTERS = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=FRAME_LENGTH, n_mels=BAND_COUNT, fmin=MIN_HZ, fmax=MAX_HZ)
MFCC_STATISTICS = ("mean", "max", "min", "std", "skewness", "kurtosis", "delta", "ddelta")
_WINDOW = librosa.filters.get_window("hamming", FRAME_LENGTH).astype(np.float32)


def get_feature_group(column: str) -> str:
    """Return a column's group, which is the unit of feature selection.

    >>> get_feature_group("mfcc_std.c3"), get_feature_group("f0_max")
    ('mfcc_std', 'f0_max')
    """
    return column.partition(".")[0]


def compute_mfcc(signal: np.ndarray, *, coefficients: int = 14) -> np.ndarray:
    """Compute mel-frequency cepstral coefficients with MATLAB's defaults.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz, and at least 30 ms long.
    coefficients : int
        The number of tracks, including log energy.

    Returns
    -------
    np.ndarray, shape (coefficients, frames)
        Log energy, then c0 onwards, for a 30 ms frame every 10 ms.
    """
    frames = frame_signal(signal, FRAME_LENGTH)
    # float64, since the last bit of a float32 matrix product depends on the number of BLAS threads.
    magnitude = np.abs(scipy.fft.rfft(frames * _WINDOW)).astype(float)
    log_mel = np.log10(np.maximum(MEL_FILTERS @ magnitude.T, 1e-10))
    log_energy = np.log(np.maximum(np.square(frames).sum(axis=1), 1e-10), dtype=float)
    return np.vstack([log_energy, scipy.fft.dct(log_mel, axis=0, norm="ortho")[: coefficients - 1]])


def compute_thesis_features(signal: np.ndarray, *, coefficients: int = 14, range_and_power: bool = True) -> np.ndarray:
    """Compute one clip's features (Özkan 2022).

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.
    coefficients : int
        The number of MFCC tracks, each of which gives eight statistics.
    range_and_power : bool
        Whether to append the range of F0 and the mean power.

    Returns
    -------
    np.ndarray of float32, shape (118,) by default
        In the order of `FEATURES.columns`. F0 is in Hz, over voiced frames, and NaN if there are none.

    Examples
    --------
    >>> tone = np.sin(2 * np.pi * 200 * np.arange(16000) / 16000)
    >>> round(compute_thesis_features(tone)[FEATURES.columns.index("f0_mean")])
    200
    """
    signal = validate_signal(signal)
    mfcc = compute_mfcc(signal, coefficients=coefficients)
    mean, _, skewness, kurtosis = compute_moments(mfcc)
    deltas = [np.abs(np.diff(mfcc, order)).mean(axis=1) for order in (1, 2)]
    spectral = [mean, mfcc.max(axis=1), mfcc.min(axis=1), mfcc.std(axis=1, ddof=1), skewness, kurtosis, *deltas]
    f0 = track_pitch(signal).selected_array["frequency"]
    f0 = f0[f0 > 0] if f0.any() else np.array([np.nan])
    prosodic = [f0.mean(), f0.max(), f0.min(), f0.std(ddof=1) if len(f0) > 1 else np.nan]
    if range_and_power:
        prosodic += [np.ptp(f0), np.mean(np.square(signal, dtype=float))]
    return np.concatenate([*spectral, prosodic], dtype=np.float32)


def make_feature_set(name: str, *, coefficients: int, range_and_power: bool) -> FeatureSet:
    """Create a variant of the thesis's feature set.

    Parameters
    ----------
    name : str
    coefficients, range_and_power
        As for `compute_thesis_features`.

    Returns
    -------
    FeatureSet
        Its columns are named by group and track, such as `mfcc_std.c3`.
    """
    track_names = ["energy", *(f"c{index}" for index in range(coefficients - 1))]
    columns = [f"mfcc_{statistic}.{track}" for statistic in MFCC_STATISTICS for track in track_names]
    columns += ["f0_mean", "f0_max", "f0_min", "f0_std"]
    if range_and_power:
        columns += ["f0_range", "band_power"]
    compute = partial(compute_thesis_features, coefficients=coefficients, range_and_power=range_and_power)
    settings = {"window": FRAME_LENGTH, "bands": BAND_COUNT, "band_edges_hz": [MIN_HZ, MAX_HZ], "f0_hz": [75, 600]}
    return FeatureSet(name, columns, compute, compute.keywords | settings)


FEATURES = make_feature_set("thesis", coefficients=14, range_and_power=True)
