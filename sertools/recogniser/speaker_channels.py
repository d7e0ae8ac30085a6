"""Decide which channels of a recording hold different speakers, and mute their echo of each other.

Two microphones on one voice record the same sounds, apart from gain, frequency response, delay and reverberation.
So two channels hold different speakers if each has speech whose spectrogram the other's does not cover.
"""

from functools import cached_property
from itertools import chain, combinations, permutations

import numpy as np
import scipy

from sertools.audio import SAMPLE_RATE
from sertools.recogniser import vad
from sertools.recogniser.vad import WINDOW_LENGTH

FRAME_RATE = SAMPLE_RATE / WINDOW_LENGTH
TELEPHONE_BINS = slice(300 * WINDOW_LENGTH // SAMPLE_RATE, 3400 * WINDOW_LENGTH // SAMPLE_RATE)
MAX_DELAY_FRAMES = round(0.6 * FRAME_RATE)
MIN_SPEECH_FRAMES = round(0.25 * FRAME_RATE)
MIN_SPEECH_SHARE = 0.02  # of a channel's loud speech, so that a long recording has no more false positives
MIN_EXCESS_DB, MIN_TOTAL_EXCESS_DB = 1.5, 7  # in each direction, and in both together
MAX_ECHO_DB = -6  # relative to the other channel, with each channel's loud frames at 0 dB
ECHO_MARGIN_DB = 6  # by how much a frame of echo may exceed the estimated echo level
MIN_ECHO_SIMILARITY = 0.75  # the cosine similarity of magnitude spectrograms
REVERBERATION_FRAMES, BAND_BINS = 9, 15
_EPSILON = 1e-12


class Channel:
    """One channel's `signal`, and its power spectrogram above the noise floor, with a frame for each VAD window."""

    def __init__(self, signal: np.ndarray) -> None:
        self.signal = signal
        frames = signal[: len(signal) // WINDOW_LENGTH * WINDOW_LENGTH].reshape(-1, WINDOW_LENGTH)
        window = scipy.signal.get_window("hann", WINDOW_LENGTH).astype(np.float32)
        blocks = np.array_split(frames, len(frames) // 2**12 + 1)  # This bounds the size of the temporary arrays.
        power = np.concatenate([np.abs(np.fft.rfft(block * window)[:, TELEPHONE_BINS]) ** 2 for block in blocks])
        power = scipy.ndimage.uniform_filter1d(power, 3, axis=1)
        self.power = np.maximum(power - 4 * np.quantile(power, 0.1, axis=0), 0)
        self.band_peaks = scipy.ndimage.uniform_filter1d(np.quantile(self.power, 0.99, axis=0), BAND_BINS) + _EPSILON
        energy = self.power.sum(axis=1)
        self.level = energy / (np.quantile(energy, 0.99) + _EPSILON) + _EPSILON  # relative to its loud frames

    @cached_property
    def is_speech(self) -> np.ndarray:
        """Whether each frame is speech within 15 dB of the channel's loud frames."""
        return (vad.compute_speech_probabilities(self.signal) >= vad.SPEECH_THRESHOLD) & (self.level > 10**-1.5)


def find_speaker_channels(signals: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Find one channel for each speaker.

    Parameters
    ----------
    signals : dict
        Each channel's 16 kHz samples by its number. All have the same length.

    Returns
    -------
    dict
        The signal of each such channel by its number, with the other speakers' echo muted in place.
        It is empty unless two or more channels hold different speakers.
    """
    channels = {number: Channel(signal) for number, signal in signals.items() if np.ptp(signal)}
    separations = {(a, b): _compute_separation_db(channels[a], channels[b]) for a, b in combinations(channels, 2)}
    # The best separated channels come first, so that a speaker's own channel is preferred to a mix that includes it.
    pairs = sorted(filter(separations.get, separations), key=lambda pair: -separations[pair])
    numbers: list[int] = []
    for number in dict.fromkeys(chain.from_iterable(pairs)):
        if all(separations[min(number, kept), max(number, kept)] for kept in numbers):
            numbers.append(number)
    for number, other_number in permutations(numbers, 2):
        _mute_echo(channels[number], channels[other_number])
    return {number: signals[number] for number in sorted(numbers)}


def _compute_separation_db(first: Channel, second: Channel) -> int:
    """Return the smaller excess of one channel over the other in whole dB, or 0 if they hold the same speakers."""
    excess_db = [_compute_excess_db(first, second), _compute_excess_db(second, first)]
    return round(min(excess_db)) if min(excess_db) >= MIN_EXCESS_DB and sum(excess_db) >= MIN_TOTAL_EXCESS_DB else 0


def _compute_excess_db(channel: Channel, other: Channel) -> float:
    """Return by how much the most distinct speech of `channel` exceeds the part of it that `other` covers."""
    other_power = _align_power(other, channel) * (channel.band_peaks / other.band_peaks)
    covered_energy = np.minimum(channel.power, other_power).sum(axis=1)
    excess = (channel.power.sum(axis=1) + _EPSILON) / (covered_energy + _EPSILON)
    speech_excess = np.sort(excess[channel.is_speech])
    frame_count = max(MIN_SPEECH_FRAMES, round(MIN_SPEECH_SHARE * len(speech_excess)))
    return 10 * np.log10(speech_excess[-frame_count]) if len(speech_excess) >= frame_count else 0


def _align_power(other: Channel, channel: Channel) -> np.ndarray:
    """Shift the power of `other` to match `channel`, and extend each frame a little backwards and further forwards."""
    correlation = scipy.signal.correlate(
        np.pad(np.sqrt(channel.level), MAX_DELAY_FRAMES), np.sqrt(other.level), "valid"
    )
    shifted = np.roll(other.power, correlation.argmax() - MAX_DELAY_FRAMES, axis=0)
    return scipy.ndimage.maximum_filter1d(shifted, REVERBERATION_FRAMES, axis=0, origin=REVERBERATION_FRAMES // 4)


def _mute_echo(channel: Channel, other: Channel) -> None:
    """Zero each interval of at least a pause's length in which `channel` is a quiet, delayed copy of `other`."""
    recent_level, other_recent_level = (
        scipy.ndimage.maximum_filter1d(level, MAX_DELAY_FRAMES, origin=MAX_DELAY_FRAMES // 2 - 2)
        for level in (channel.level, other.level)
    )
    echo_db = 10 * np.log10(np.quantile((recent_level / other_recent_level)[other_recent_level > 0.1], 0.25))
    if echo_db > MAX_ECHO_DB:
        return
    # Frames that are 35 dB under the loud ones count too, so that an interval continues through the other's pauses.
    max_level = np.maximum(other_recent_level * 10 ** ((echo_db + ECHO_MARGIN_DB) / 10), 10**-3.5)
    for start, end in vad.find_runs(channel.level < max_level):
        if end - start >= vad.MIN_PAUSE_SECONDS * FRAME_RATE and _is_echo(channel, other, start, end):
            channel.signal[start * WINDOW_LENGTH : end * WINDOW_LENGTH] = 0


def _is_echo(channel: Channel, other: Channel, start: int, end: int) -> bool:
    """Return whether the frames from `start` to `end` resemble those of `other`, at any delay."""
    magnitude = np.sqrt(channel.power[start:end])
    other_magnitude = np.sqrt(other.power[max(0, start - MAX_DELAY_FRAMES) : end])
    other_magnitude = np.pad(other_magnitude, [(max(0, MAX_DELAY_FRAMES - start), 0), (0, 0)])
    shifts = (other_magnitude[shift : shift + end - start] for shift in range(MAX_DELAY_FRAMES + 1))
    norm = np.linalg.norm(magnitude)
    return any(np.vdot(magnitude, shifted) > MIN_ECHO_SIMILARITY * norm * np.linalg.norm(shifted) for shifted in shifts)
