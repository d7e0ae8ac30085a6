"""Resampling of decoded blocks to 16 kHz, and downmixing with polarity correction."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import numpy as np
import soxr

from sertools.errors import AudioError

SAMPLE_RATE = 16_000
type Block = tuple[float, np.ndarray]  # a sample rate, and float32 samples of shape (channels, n)
# Channels cancel if the power of their sum is below this fraction of their total power. Uncorrelated ones give 1.
_CANCELLATION_THRESHOLD = 0.2


class ChannelCountError(AudioError):
    """A track's channel count changes, as where a mono and a stereo file were concatenated."""


def convert_to_float(samples: np.ndarray) -> np.ndarray:
    """Return a float32 copy of integer or float `samples`, with full scale at 1."""
    converted = samples.astype(np.float32, order="C")
    if samples.dtype.kind in "iu":
        converted *= 2.0 ** (1 - 8 * samples.itemsize)
    if samples.dtype.kind == "u":
        converted -= 1
    return converted


def downmix(read_blocks: Callable[[], Iterable[Block]]) -> np.ndarray:
    """Return the mean of the channels at 16 kHz. If they cancel, call `read_blocks` again and correct the polarity."""
    mixer = _Mixer()
    signal = resample_and_concatenate(map(mixer.mix, mixer.observe(read_blocks())))
    if mixer.correct_polarity():
        del signal  # frees its memory before the second pass
        signal = resample_and_concatenate(map(mixer.mix, read_blocks()))
    return signal[0]


def downmix_stream(blocks: Iterable[Block]) -> Iterator[np.ndarray]:
    """Yield the mean of the channels at 16 kHz, with the polarity estimated from the blocks so far."""

    def mix_blocks() -> Iterator[Block]:
        mixer = _Mixer()
        for block in mixer.observe(blocks):
            mixer.correct_polarity()
            yield mixer.mix(block)

    return (samples[0] for samples in _resample_blocks(mix_blocks()) if samples.size)


def resample_and_concatenate(blocks: Iterable[Block]) -> np.ndarray:
    """Return `blocks` as one 16 kHz array of shape (channels, n)."""
    buffer, channel_count = bytearray(), 0  # unlike `np.concatenate`, this never holds a long recording twice
    for samples in _resample_blocks(blocks):
        if channel_count not in (0, len(samples)):
            raise ChannelCountError(
                f"its channel count changes from {channel_count} to {len(samples)}, so it cannot be split"
            )
        channel_count = len(samples)
        buffer += samples.T.tobytes()
    return np.frombuffer(buffer, np.float32).reshape(-1, channel_count or 1).T


def stack_tracks(tracks: list[np.ndarray]) -> np.ndarray:
    """Join arrays of shape (channels, n) on their first axis, padding the shorter ones with silence."""
    if len(tracks) == 1:
        return tracks[0]
    signals = [signal for track in tracks for signal in track]
    stacked = np.zeros((len(signals), max(map(len, signals))), np.float32)
    for row, signal in zip(stacked, signals, strict=True):
        row[: len(signal)] = signal
    return stacked


def _resample_blocks(blocks: Iterable[Block]) -> Iterator[np.ndarray]:
    """Yield the samples at 16 kHz. The rate and the channel count can change where two files were concatenated."""
    for (rate, channel_count), group in groupby(blocks, lambda block: (block[0], len(block[1]))):
        if rate == SAMPLE_RATE:
            yield from (samples for _, samples in group)
            continue
        resampler = soxr.ResampleStream(rate, SAMPLE_RATE, channel_count)
        for _, samples in group:
            yield resampler.resample_chunk(np.ascontiguousarray(samples.T)).T
        yield resampler.resample_chunk(np.empty((0, channel_count), np.float32), last=True).T


class _Mixer:
    """Averages channels, and detects those with inverted polarity. Its state is keyed by the channel count."""

    def __init__(self) -> None:
        self._scatter_matrices: dict[int, np.ndarray] = {}
        self._signs: dict[int, np.ndarray] = {}

    def observe(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield `blocks` unchanged, and accumulate the scatter matrix of their channels from every seventh sample."""
        for rate, samples in blocks:
            if (channel_count := len(samples)) > 1:
                centred = samples[:, ::7].astype(float)
                centred -= centred.mean(axis=1, keepdims=True)
                previous_scatter = self._scatter_matrices.get(channel_count, 0)
                self._scatter_matrices[channel_count] = previous_scatter + centred @ centred.T
            yield rate, samples

    def correct_polarity(self) -> bool:
        """Set each channel's sign from the observed blocks, and return whether the channels cancel without it."""
        self._signs = {}
        for channel_count, scatter in self._scatter_matrices.items():
            if np.isfinite(scatter).all() and scatter.sum() < _CANCELLATION_THRESHOLD * scatter.trace():
                reference_channel = np.argmax(scatter.diagonal() > scatter.diagonal().max() / 4)  # the first loud one
                self._signs[channel_count] = np.where(scatter[reference_channel] < 0, -1, 1).astype(np.float32)
        return bool(self._signs)

    def mix(self, block: Block) -> Block:
        """Return the mono block that is the signed mean of the channels."""
        rate, samples = block
        if len(samples) in self._signs:
            samples = samples * self._signs[len(samples)][:, None]
        return rate, samples.mean(axis=0, keepdims=True)
