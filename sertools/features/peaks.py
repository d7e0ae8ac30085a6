"""An audio fingerprint: the times and frequencies of a clip's strongest spectral peaks (Wang 2003)."""

import numpy as np
import soxr
from scipy.fft import rfft
from scipy.ndimage import gaussian_filter1d, maximum_filter

from sertools.audio import SAMPLE_RATE

PEAK_COUNT = 64
PEAK_COLUMNS = [f"peak_{index}_{unit}" for index in range(PEAK_COUNT) for unit in ("ms", "cents")]
_RATE = 8000  # Hz
_FRAME_LENGTH = 384  # samples: 48 ms, which resolves the harmonics of a low voice
_HOP_LENGTH = 80  # samples: 10 ms
_FFT_LENGTH = 512
_MIN_BIN, _MAX_BIN = 16, 224  # 250 to 3,500 Hz, which a telephone keeps and most hum is below
_NEIGHBOURHOOD = (7, 7)  # in frames and bins: a peak is the maximum within 30 ms and 47 Hz
_MIN_RELATIVE_MAGNITUDE = 0.01  # 40 dB below the strongest peak


def find_spectral_peaks(signal: np.ndarray) -> np.ndarray:
    """Locate the strongest local maxima of a clip's spectrogram.

    Neither magnitudes nor phases are kept, so the speech cannot be reconstructed from the result.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.

    Returns
    -------
    np.ndarray of int32, shape (PEAK_COUNT, 2)
        Each peak's time in milliseconds and its frequency in cents above 1 Hz, strongest first. Unused rows are 0.
    """
    padded = np.pad(soxr.resample(signal.astype(np.float32), SAMPLE_RATE, _RATE), _FRAME_LENGTH)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME_LENGTH)[::_HOP_LENGTH]
    spectra = rfft(frames * np.hanning(_FRAME_LENGTH).astype(np.float32), _FFT_LENGTH)
    magnitude = gaussian_filter1d(np.abs(spectra[:, _MIN_BIN:_MAX_BIN]), 1.2, axis=0, radius=3)

    is_peak = (magnitude == maximum_filter(magnitude, _NEIGHBOURHOOD))[1:-1, 1:-1]
    indices = np.argwhere(is_peak) + 1
    heights = magnitude[*indices.T]
    order = np.argsort(-heights, kind="stable")[:PEAK_COUNT]
    indices = indices[order[heights[order] > _MIN_RELATIVE_MAGNITUDE * heights.max(initial=0)]]
    frame_indices, bin_indices = (indices + _interpolate_offsets(magnitude, indices)).T

    peaks = np.zeros((PEAK_COUNT, 2), np.int32)
    peaks[: len(indices), 0] = np.rint(1000 * frame_indices * _HOP_LENGTH / _RATE)
    peaks[: len(indices), 1] = np.rint(1200 * np.log2((bin_indices + _MIN_BIN) * _RATE / _FFT_LENGTH))
    return peaks


def _interpolate_offsets(magnitude: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the offset of each true maximum from its `indices`, by one Newton step on the log magnitude."""
    patches = np.log(np.lib.stride_tricks.sliding_window_view(magnitude, (3, 3))[*(indices - 1).T] + 1e-20)
    gradient = np.c_[patches[:, 2, 1] - patches[:, 0, 1], patches[:, 1, 2] - patches[:, 1, 0]] / 2
    hessian = np.empty((len(indices), 2, 2))
    hessian[:, 0, 0] = patches[:, :, 1] @ [1, -2, 1]
    hessian[:, 1, 1] = patches[:, 1, :] @ [1, -2, 1]
    hessian[:, 0, 1] = hessian[:, 1, 0] = patches @ [-1, 0, 1] @ [-1, 0, 1] / 4
    return np.clip(-np.matvec(np.linalg.pinv(hessian, hermitian=True), gradient), -2, 2)
