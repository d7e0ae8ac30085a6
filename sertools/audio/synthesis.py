"""A synthetic voice, for illustrations where there is no audio. No reported score uses it."""

import numpy as np
from scipy.signal import lfilter

from sertools.audio.channels import SAMPLE_RATE

_FORMANTS_HZ = np.array([[730, 1090, 2440], [270, 2290, 3010], [570, 840, 2410], [530, 1840, 2480], [300, 870, 2240]])


def synthesize_utterance(*, f0: float = 140, syllables: int = 9, seed: int = 0) -> np.ndarray:
    """Synthesise a sequence of vowels with a source-filter model, on a random, declining F0 contour.

    Parameters
    ----------
    f0 : float
        The centre of the F0 contour, in Hz.
    syllables : int
        The number of vowels, five per second.
    seed : int
        Seeds the F0 contour, the vowels and the noise.

    Returns
    -------
    np.ndarray of float32, shape (samples,)
        At 16 kHz, with 0.2 s of near silence at each end.
    """
    rng = np.random.default_rng(seed)
    time = np.arange(syllables * SAMPLE_RATE // 5) / SAMPLE_RATE
    knot_times = np.linspace(0, time[-1], syllables + 1)

    # The source: one glottal pulse for each period of F0, low-pass filtered, plus aspiration noise.
    octaves = np.interp(time, knot_times, rng.normal(0, 0.12, len(knot_times))) + 0.15 - 0.3 * time / time[-1]
    pulses = np.diff(np.floor(np.cumsum(f0 * 2**octaves / SAMPLE_RATE)), prepend=0)
    signal = lfilter([1], [1, -0.95], pulses - pulses.mean()) + rng.normal(0, 0.01, len(time))

    # The filter: three formant resonators, interpolated between the vowels and updated every 5 ms.
    for formant in _FORMANTS_HZ[rng.integers(len(_FORMANTS_HZ), size=len(knot_times))].T:
        state = np.zeros(2)
        for start in range(0, len(signal), 80):
            angle = 2 * np.pi * np.interp(time[start], knot_times, formant) / SAMPLE_RATE
            denominator = np.array([1, -2 * 0.98 * np.cos(angle), 0.98**2])
            block = slice(start, start + 80)
            signal[block], state = lfilter([denominator.sum()], denominator, signal[block], zi=state)

    signal *= np.abs(np.sin(5 * np.pi * time)) ** 0.7  # the amplitude envelope of the syllables
    signal = np.pad(0.5 * signal / np.abs(signal).max(), SAMPLE_RATE // 5)
    return (signal + rng.normal(0, 1e-4, len(signal))).astype(np.float32)
