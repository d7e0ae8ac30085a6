"""The 352 features of Sarker et al. (2014), after the INTERSPEECH 2009 set. Notebook 08 explains them."""

import numpy as np
import scipy.fft

from sertools.audio import SAMPLE_RATE, validate_signal
from sertools.features.feature_set import FeatureSet
from sertools.features.spectral import compute_moments, frame_signal

FRAME_LENGTH, FFT_LENGTH, BAND_COUNT, LIFTER = 400, 512, 26, 22
PRE_EMPHASIS, VOICING_CUTOFF, MAX_F0 = 0.97, 0.55, 500
DESCRIPTORS = ["energy", *(f"mfcc{index}" for index in range(1, 13)), "zcr", "voicing", "f0"]
FUNCTIONALS = ["max", "min", "range", "maxpos", "minpos", "mean", "slope", "offset", "std", "skewness", "kurtosis"]
COLUMNS = [
    f"{name}{delta}.{functional}" for delta in ("", "_delta") for name in DESCRIPTORS for functional in FUNCTIONALS
]
_FRAMES_PER_BLOCK = 256  # bounds the memory that the spectra of a long clip take
_WINDOW = np.hamming(FRAME_LENGTH).astype(np.float32)
_LIFTER_WEIGHTS = 1 + LIFTER / 2 * np.sin(np.pi * np.arange(1, 13) / LIFTER)
# HTK's filters, of shape (bins, bands), are triangular on the mel scale. librosa's are triangular in Hz.
_BIN_MELS = np.log1p(np.fft.rfftfreq(FFT_LENGTH, 1 / SAMPLE_RATE) / 700)
_BIN_BAND_INDICES = _BIN_MELS / _BIN_MELS[-1] * (BAND_COUNT + 1)
_MEL_FILTERS = np.maximum(0, 1 - np.abs(_BIN_BAND_INDICES[:, None] - np.arange(1, BAND_COUNT + 1)))


def compute_descriptors(signal: np.ndarray) -> np.ndarray:
    """Compute the 16 low-level descriptors every 10 ms, before smoothing.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.

    Returns
    -------
    np.ndarray, shape (16, frames)
        In the order of `DESCRIPTORS`. F0 is in Hz, and 0 in unvoiced frames.
    """
    frames = frame_signal(signal, FRAME_LENGTH)
    blocks = np.array_split(frames, len(frames) // _FRAMES_PER_BLOCK + 1)
    return np.hstack([_compute_block_descriptors(block) for block in blocks])


def _compute_block_descriptors(frames: np.ndarray) -> np.ndarray:
    # As in HTK, pre-emphasis restarts in each frame.
    windowed = np.zeros((len(frames), FFT_LENGTH), np.float32)
    windowed[:, 0] = frames[:, 0] * ((1 - PRE_EMPHASIS) * _WINDOW[0])
    windowed[:, 1:FRAME_LENGTH] = (frames[:, 1:] - PRE_EMPHASIS * frames[:, :-1]) * _WINDOW[1:]
    energy = np.sqrt(np.square(windowed).sum(axis=1) / FRAME_LENGTH)

    magnitude = np.abs(scipy.fft.rfft(windowed))
    log_mel = np.log(np.maximum(magnitude @ _MEL_FILTERS, 2**-15))
    # A clip of two voiced frames has exact ties and zeros. Rounding keeps them independent of the processor.
    mfcc = (scipy.fft.dct(log_mel, norm="ortho")[:, 1:13] * _LIFTER_WEIGHTS).round(10)

    # As in the 2009 set, a sample of 0 is a crossing unless its neighbours have the same sign.
    previous, current, following = frames[:, :-2], frames[:, 1:-1], frames[:, 2:]
    is_crossing = (previous * current < 0) | ((current == 0) & (previous * following <= 0))
    return np.vstack([energy, mfcc.T, is_crossing.sum(axis=1) / FRAME_LENGTH, *_estimate_voicing_and_f0(magnitude**2)])


def _estimate_voicing_and_f0(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's normalised autocorrelation peak, and its F0 in Hz from the cepstral peak."""
    lags = slice(SAMPLE_RATE // MAX_F0, FFT_LENGTH // 2)
    autocorrelation = scipy.fft.irfft(power)
    voicing = np.abs(autocorrelation[:, lags]).max(axis=1) / np.maximum(autocorrelation[:, 0], 1e-20)
    is_voiced = voicing >= VOICING_CUTOFF
    # Flooring the spectrum at its mean keeps the harmonics and removes the noise between them.
    cepstrum = scipy.fft.irfft(np.log1p(power[is_voiced] / autocorrelation[is_voiced, :1]))
    f0 = np.zeros(len(power))
    f0[is_voiced] = SAMPLE_RATE / (lags.start + cepstrum[:, lags].argmax(axis=1))
    return voicing, f0


def compute_functionals(tracks: np.ndarray) -> np.ndarray:
    """Summarise each track by 11 statistics.

    Parameters
    ----------
    tracks : np.ndarray, shape (tracks, frames)

    Returns
    -------
    np.ndarray, shape (tracks, 11)
        In the order of `FUNCTIONALS`. Positions are frame indices, and slopes are per frame.
    """
    maximum, minimum = tracks.max(axis=1), tracks.min(axis=1)
    extrema = maximum, minimum, maximum - minimum, tracks.argmax(axis=1), tracks.argmin(axis=1)
    mean, std, skewness, kurtosis = compute_moments(tracks)
    centre_index = (tracks.shape[1] - 1) / 2
    time = np.arange(tracks.shape[1]) - centre_index
    slope = tracks @ time / max(time @ time, 1e-12)
    return np.column_stack([*extrema, mean, slope, mean - slope * centre_index, std, skewness, kurtosis])


def compute_is09(signal: np.ndarray, *, trim: bool = True) -> np.ndarray:
    """Compute one clip's features.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.
    trim : bool
        Whether to use only the frames from the first voiced frame to the last.

    Returns
    -------
    np.ndarray of float32, shape (352,)
        In the order of `COLUMNS`. A clip with no voiced frame is not trimmed, and its F0 columns are NaN.
    """
    tracks = compute_descriptors(validate_signal(signal))
    voiced_indices = np.flatnonzero(tracks[-1])
    if trim and len(voiced_indices):
        tracks = tracks[:, voiced_indices[0] : voiced_indices[-1] + 1]
    # As in the 2009 set, the moving average extends one frame past the end. Its order of summation breaks the ties
    # in `maxpos` and `minpos`, so the filters of `scipy.ndimage` would give other values.
    padded = np.pad(tracks, [(0, 0), (1, 2)], "edge")
    smoothed = (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / 3
    padded = np.pad(smoothed, [(0, 0), (2, 2)], "edge")
    deltas = (padded[:, 3:-1] - padded[:, 1:-3] + 2 * (padded[:, 4:] - padded[:, :-4])) / 10
    values = compute_functionals(np.vstack([smoothed, deltas])).astype(np.float32).ravel()
    values[np.abs(values) < 1e-11] = 0
    if not len(voiced_indices):
        values[np.strings.startswith(COLUMNS, "f0")] = np.nan
    return values


SETTINGS = {"window": FRAME_LENGTH, "bands": BAND_COUNT, "lifter": LIFTER, "voicing_cutoff": VOICING_CUTOFF}
FEATURES = FeatureSet("is09", COLUMNS, compute_is09, SETTINGS | {"trim": True})
