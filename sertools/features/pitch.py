"""Pitch tracking with Praat."""

import numpy as np
import parselmouth

from sertools.audio import SAMPLE_RATE
from sertools.features.spectral import HOP_LENGTH
from sertools.parallel import PRAAT_LOCK


def track_pitch(signal: np.ndarray, ceiling: float = 600) -> parselmouth.Pitch:
    """Track F0 by Praat's autocorrelation method (Boersma 1993). Notebook 02 explains it.

    Parameters
    ----------
    signal : np.ndarray, shape (samples,)
        At 16 kHz.
    ceiling : float
        The highest F0 candidate, in Hz. The lowest is 75.

    Returns
    -------
    parselmouth.Pitch
        One frame every 10 ms. Its `selected_array["frequency"]` is in Hz, and 0 in unvoiced frames.
    """
    with PRAAT_LOCK:
        sound = parselmouth.Sound(signal, SAMPLE_RATE)
        return sound.to_pitch_ac(time_step=HOP_LENGTH / SAMPLE_RATE, pitch_floor=75, pitch_ceiling=ceiling)
