"""Framing and moments, which the feature sets and the encoders share."""

import numpy as np

HOP_LENGTH = 160  # samples: 10 ms at 16 kHz


def frame_signal(signal: np.ndarray, frame_length: int) -> np.ndarray:
    """Slice a signal into overlapping frames, one every 10 ms, without padding.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.
    frame_length : int
        In samples.

    Returns
    -------
    np.ndarray, shape (frames, frame_length)
        A read-only view of `signal`.

    Examples
    --------
    >>> frame_signal(np.zeros(16000), 480).shape
    (98, 480)
    """
    return np.lib.stride_tricks.sliding_window_view(signal, frame_length)[::HOP_LENGTH]


def compute_moments(tracks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Compute the biased mean, standard deviation, skewness and Pearson kurtosis along the last axis.

    Parameters
    ----------
    tracks : np.ndarray, shape (..., frames)

    Returns
    -------
    mean, std, skewness, kurtosis : np.ndarray, shape (...)
        A constant track has skewness and kurtosis 0, where `scipy.stats` would warn and return NaN.
    """
    mean, variance = tracks.mean(axis=-1), tracks.var(axis=-1)
    deviations = tracks - mean[..., None]
    divisor = np.where(variance > 1e-14 * mean**2, variance, np.inf)
    squares = deviations**2
    skewness = np.mean(squares * deviations, axis=-1) / divisor**1.5
    kurtosis = np.mean(squares**2, axis=-1) / divisor**2
    return mean, np.sqrt(variance), skewness, kurtosis
