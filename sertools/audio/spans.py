"""Decoding of spans from a recording of any length, in memory that depends on the spans alone."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from sertools.audio.channels import SAMPLE_RATE, Block, downmix_stream
from sertools.audio.clips import OVERRUN_SECONDS
from sertools.audio.decoder import Decoder
from sertools.audio.io import Source, list_tracks, open_source
from sertools.audio.samples import MIN_RATE, Samples
from sertools.errors import AudioError

_BATCH_SAMPLES = 30 * 60 * SAMPLE_RATE
_MIN_SEEK_SAMPLES = 60 * SAMPLE_RATE  # A shorter interval between spans is decoded and discarded.
_DEFAULT_TRACK_WEIGHT = 4  # Another track replaces the default one in a span where it is 12 dB louder.
_SAMPLE_SIZE = np.dtype(np.float32).itemsize


class Span(NamedTuple):
    """A `start` and an `end` in seconds, and a `channel` counted from 1. NaN means no restriction."""

    start: float
    end: float
    channel: float = math.nan


class SpanReader:
    """Reads spans at the sample positions that they have when the whole recording is decoded.

    A span without a channel is the mean of one track's channels: the default track, unless another is much louder.

    Parameters
    ----------
    source : path, or (samples, rate)
    context_length : int
        Each span is preceded by this many samples, or by as many as the recording has before it.
    """

    def __init__(self, source: Source, *, context_length: int = 0) -> None:
        self._context_length = context_length
        self._mix_cursors: list[_Cursor] = []
        self._cursor_by_channel: dict[float, _Cursor] = {}
        for track_index, track in enumerate(list_tracks(source)):
            if not track.is_alternative:
                self._mix_cursors.append(_Cursor(source, track_index, slice(None), track.is_seekable))
            for index in range(track.channel_count):
                cursor = _Cursor(source, track_index, slice(index, index + 1), track.is_seekable)
                self._cursor_by_channel[self.channel_count + 1] = cursor

    @property
    def channel_count(self) -> int:
        """The number of channels in all tracks."""
        return len(self._cursor_by_channel)

    def iter_batches(self, spans: Sequence[Span], *, max_seconds: float) -> Iterator[dict[int, np.ndarray | str]]:
        """Decode `spans` in order of time. Call this once.

        Parameters
        ----------
        spans : list of Span
        max_seconds : float
            The maximum duration of one span.

        Yields
        ------
        dict
            About 30 minutes of spans by their index. Each is 16 kHz mono samples, or an error message.

        Raises
        ------
        AudioError
            If the recording is entirely unreadable.
        """
        batch: dict[int, np.ndarray | str] = {}
        sample_count = 0
        starts = np.nan_to_num([span.start for span in spans])
        with ExitStack() as stack:
            for cursor in self._list_cursors():
                stack.callback(cursor.close)
            for index in np.argsort(starts).tolist():
                batch[index] = self._read_span(spans[index]._replace(start=starts[index]), max_seconds)
                sample_count += len(batch[index])
                if sample_count >= _BATCH_SAMPLES:
                    yield batch
                    batch, sample_count = {}, 0
        yield batch

    def format_warning(self) -> str:
        """Describe the unreadable intervals among those that were decoded, or return "" if there were none."""
        return "; ".join(
            dict.fromkeys(warning for cursor in self._list_cursors() for warning in cursor.list_warnings())
        )

    def _list_cursors(self) -> list[_Cursor]:
        return [*self._mix_cursors, *self._cursor_by_channel.values()]

    def _read_span(self, span: Span, max_seconds: float) -> np.ndarray | str:
        start, end, channel = span
        length_message = f"this span is longer than the limit of {max_seconds / 60:g} minutes"
        if not math.isnan(channel) and channel not in self._cursor_by_channel:
            return f"has no channel {channel:g}, expected an integer from 1 to {self.channel_count}"
        if start < 0 or end < start:
            return "this span starts before 0 s or after its end"
        if end - start > max_seconds:
            return length_message
        cursors = self._mix_cursors if math.isnan(channel) else [self._cursor_by_channel[channel]]
        stop = start + max_seconds + 1 if math.isnan(end) else end
        start_index = round(start * SAMPLE_RATE)
        context_length = min(self._context_length, start_index)
        signals = [cursor.read(start_index - context_length, round(stop * SAMPLE_RATE)) for cursor in cursors]
        duration = max(cursor.position for cursor in cursors) / SAMPLE_RATE
        if start > duration or end > duration + OVERRUN_SECONDS:
            return f"this span reaches past the end of the recording, which lasts {duration:.2f} s"
        levels = [signal[context_length:].std() if len(signal) > context_length else 0 for signal in signals]
        signal = signals[np.argmax([_DEFAULT_TRACK_WEIGHT * levels[0], *levels[1:]])]
        return length_message if len(signal) - context_length > max_seconds * SAMPLE_RATE + 1 else signal


class _Cursor:
    """A forward-only reader of the mean of some `channels` of one track. Positions are in samples at 16 kHz."""

    def __init__(self, source: Source, track_index: int, channels: slice, is_seekable: bool) -> None:
        self._source, self._track_index, self._channels, self._is_seekable = source, track_index, channels, is_seekable
        self._chunks: Iterator[np.ndarray] | None = None
        self._recordings: list[Decoder | Samples] = []  # one reader for each seek
        self._buffer = bytearray()
        self.position = 0  # of the end of `_buffer`

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return a copy of those samples from `start` to `stop` that exist. `start` must not decrease between calls."""
        if self._chunks is None or (self._is_seekable and start > self.position + _MIN_SEEK_SAMPLES):
            self.close()
            self._chunks = self._iter_chunks(start)
        while True:
            del self._buffer[: max(0, len(self._buffer) - (self.position - start) * _SAMPLE_SIZE)]
            if self.position >= stop or (chunk := next(self._chunks, None)) is None:
                return np.frombuffer(self._buffer[: (stop - start) * _SAMPLE_SIZE], np.float32)
            self._buffer += chunk.tobytes()

    def close(self) -> None:
        """Close the file, and free the buffer."""
        self._chunks = None
        self._buffer.clear()

    def list_warnings(self) -> list[str]:
        """Return the decoders' warnings."""
        return [warning for recording in self._recordings if (warning := recording.format_warning())]

    def _iter_chunks(self, start: int) -> Iterator[np.ndarray]:
        with open_source(self._source, self._track_index, limit_size=False) as recording:
            self._recordings.append(recording)
            blocks = recording.iter_blocks(seek_seconds=start / SAMPLE_RATE if start > _MIN_SEEK_SAMPLES else 0)
            sample_count = 0
            for chunk in downmix_stream(map(self._select_channels, blocks)):
                sample_count += len(chunk)
                self.position = recording.start_second * SAMPLE_RATE + sample_count
                yield chunk

    def _select_channels(self, block: Block) -> Block:
        rate, samples = block
        if rate < MIN_RATE:  # One block would be resampled to hours of audio.
            raise AudioError(f"its sample rate is {rate} Hz, expected at least {MIN_RATE} Hz")
        if not len(samples[self._channels]):
            raise AudioError(f"its channel count changes to {len(samples)}, so it cannot be split")
        return rate, samples[self._channels]
