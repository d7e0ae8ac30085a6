"""Validation, naming and trimming of decoded 16 kHz mono signals."""

import numpy as np

from sertools.audio.channels import SAMPLE_RATE
from sertools.errors import AudioError

MIN_SECONDS = 0.1
MAX_CLIP_SECONDS = 600
OVERRUN_SECONDS = 0.1  # how far a span may extend past the end of its recording, since annotators round times
NO_SAMPLES_MESSAGE = "contains no samples"
NON_FINITE_MESSAGE = "contains NaN or infinite samples"


def validate_signal(signal: np.ndarray) -> np.ndarray:
    """Check that a signal can be used as a clip.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.

    Returns
    -------
    np.ndarray, shape (samples,)
        `signal` as float32.

    Raises
    ------
    AudioError
        If `signal` is not mono, is shorter than 0.1 s, is constant, or is not finite.
    """
    signal = np.asarray(signal, dtype=np.float32)
    if signal.ndim != 1:
        raise AudioError(f"expected mono samples of shape (n,), got {signal.shape}")
    if not len(signal):
        raise AudioError(NO_SAMPLES_MESSAGE)
    if len(signal) < MIN_SECONDS * SAMPLE_RATE:
        raise AudioError(f"too short: {len(signal) / SAMPLE_RATE:.2f} s, expected at least {MIN_SECONDS} s")
    minimum, maximum = signal.min(), signal.max()
    if not np.isfinite([minimum, maximum]).all():
        raise AudioError(NON_FINITE_MESSAGE)
    if minimum == maximum:
        raise AudioError("is silent")
    return signal


def format_span_name(file: str, start: float, end: float, channel: float = np.nan) -> str:
    """Format a clip's name: its file, followed by its span and channel as a W3C media fragment.

    Parameters
    ----------
    file : str
    start, end : float
        In seconds, or NaN if absent.
    channel : float
        Counted from 1, or NaN if absent.

    Returns
    -------
    str

    Examples
    --------
    >>> [format_span_name("a.wav", *span) for span in [(1.5, 4), (1.5, np.nan), (np.nan, np.nan)]]
    ['a.wav#t=1.5,4', 'a.wav#t=1.5', 'a.wav']
    >>> format_span_name("a.wav", 1.5, 4, channel=2)
    'a.wav#t=1.5,4&channel=2'
    """
    if np.isnan([start, end, channel]).all():
        return file
    times = [0 if np.isnan(start) else start, end]
    fragment = ",".join(np.format_float_positional(float(time), trim="-") for time in times if not np.isnan(time))
    return f"{file}#t={fragment}" + ("" if np.isnan(channel) else f"&channel={channel:g}")


def trim_silence(signal: np.ndarray) -> np.ndarray:
    """Remove the DC offset, trim the ends that are 35 dB below the loudest 25 ms, and scale the RMS to 0.06.

    The trimming has sample resolution, so padding a signal with silence does not shift the result's frames.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.

    Returns
    -------
    np.ndarray of float32
        Padded with zeros to at least 0.1 s.
    """
    centred = signal - np.mean(signal, dtype=float)
    cumulative_energy = np.cumsum(np.pad(centred, 200) ** 2)
    loud_start, loud_stop = _find_bounds(cumulative_energy[400:] - cumulative_energy[:-400], 10**-3.5)
    # The 25 ms window overlaps the digital silence next to an abrupt onset or offset, which is trimmed too.
    nonzero_start, nonzero_stop = _find_bounds(np.abs(signal), 1e-4)
    trimmed = centred[max(loud_start, nonzero_start) : min(loud_stop, nonzero_stop)]
    gain = 0.06 / np.sqrt(np.mean(trimmed**2) + 1e-30)
    padding = max(0, int(MIN_SECONDS * SAMPLE_RATE) - len(trimmed))
    return np.pad(trimmed * gain, (0, padding)).astype(np.float32)


def _find_bounds(values: np.ndarray, relative_threshold: float) -> tuple[int, int]:
    """Return the start and stop indices that enclose all `values` of at least `relative_threshold` × their maximum."""
    is_above = values >= relative_threshold * values.max()
    return int(is_above.argmax()), len(values) - int(is_above[::-1].argmax())
