"""Fault-tolerant decoding through FFmpeg: unreadable packets become silence, so that times match a player's."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from sertools.audio.channels import Block, convert_to_float
from sertools.audio.stream import StreamReader
from sertools.errors import AudioError

BLOCK_LENGTH = 2**16  # samples
# FFmpeg also opens playlists, through which a file could reference other files or URLs.
_ALLOWED_FORMATS = "wav,w64,flac,mp3,mov,aac,ogg,matroska,avi,aiff,au,caf,asf,amr,nistsphere,wv,flv,mpegts,mpeg"
_ELEMENTARY_FORMATS = ("mp3", "aac")  # these have no timestamps, and their declared duration is often an estimate
_SAMPLE_EXACT_FORMATS = ("wav", "w64", "flac", "aiff", "au", "caf", "nistsphere")  # if their codec is PCM or FLAC
_ALTERNATIVE_DISPOSITIONS = Disposition.dub | Disposition.comment | Disposition.visual_impaired
_DTYPE_BY_SAMPLE_FORMAT = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_MAX_JITTER_SECONDS = 0.1  # the tolerance for the timestamps of an intact file
_MIN_REPORTED_SECONDS = 0.05  # a tag or padding decodes as one invalid packet, which is shorter than this
# By default, FFmpeg probes a WAV file's samples for another codec, and analyses 5 s of a stream before decoding.
_WAV_OPTIONS = {"max_probe_packets": "1"}
_STREAM_OPTIONS = _WAV_OPTIONS | {"analyzeduration": "1"}


class DurationError(AudioError):
    """A recording exceeds the limit on its duration."""


def check_duration(seconds: float, max_seconds: float) -> None:
    """Raise `DurationError` if `seconds` exceeds `max_seconds`."""
    if seconds > max_seconds:
        raise DurationError(f"longer than the limit of {max_seconds / 60:.3g} minutes")


class Track(NamedTuple):
    """An audio track, as its header describes it."""

    channel_count: int
    is_seekable: bool = False  # whether a seek gives the same samples and positions as decoding from the start
    is_alternative: bool = False  # a translation or a commentary, which a player offers instead of the default track


class Decoder:
    """Decodes one audio track of a file or of a live stream.

    Parameters
    ----------
    source : str or binary file object
        A path, or a stream that may still be growing.
    track_index : int
        0 is the default track, and the others follow in the file's order.
    """

    def __init__(self, source: str | BinaryIO, track_index: int = 0) -> None:
        self._is_live = not isinstance(source, str)
        self._source = source if isinstance(source, str) or source.seekable() else StreamReader(source)
        self._track_index = track_index

    def list_tracks(self) -> list[Track]:
        """Describe each of the file's audio tracks, in the order of `track_index`."""
        with self._open_container() as container:
            streams = _list_streams(container)
            return [
                Track(stream.cctx.channels, _is_seekable(container, stream), _is_alternative(stream, streams[0]))
                for stream in streams
            ]

    def iter_blocks(self, max_seconds: float = np.inf, *, seek_seconds: float = 0) -> Iterator[Block]:
        """Decode the track. Raise `AudioError` if none of it is readable or it exceeds `max_seconds`.

        A seekable track starts shortly before `seek_seconds`, at the integer `start_second`. Any other starts at 0.
        """
        self.start_second = 0
        self.decoded_seconds = 0.0  # the position in the track, including the gaps
        self._max_seconds = max_seconds
        self._gaps: list[tuple[float, float]] = []  # the start and duration of each, in seconds
        self._truncated_seconds = 0.0
        self._has_demux_error = False
        try:
            if isinstance(self._source, StreamReader) and (pcm_blocks := self._source.open_pcm_wav()):
                for rate, samples in pcm_blocks:
                    self._advance_position(samples.shape[1] / rate)
                    yield rate, samples
            else:
                yield from self._decode_container(seek_seconds)
        finally:
            if isinstance(self._source, StreamReader) and self._source.pending_exception:
                raise self._source.pending_exception

    def format_warning(self) -> str:
        """Describe the intervals that were unreadable in the last decoding, or return "" if there were none."""
        clauses = []
        if (gap_seconds := sum(duration for _, duration in self._gaps)) >= _MIN_REPORTED_SECONDS:
            location = "at" if len(self._gaps) == 1 else f"in {len(self._gaps)} gaps from"
            clauses.append(
                f"{gap_seconds:.2f} s {location} {self._gaps[0][0]:.2f} s is unreadable, replaced by silence"
            )
        if self._truncated_seconds >= _MIN_REPORTED_SECONDS or self._has_demux_error:
            amount = f"at least {self._truncated_seconds:.2f} s" if self._truncated_seconds else "the rest"
            clauses.append(f"truncated at {self.decoded_seconds:.2f} s, and {amount} is unreadable")
        return "; ".join(clauses)

    def _advance_position(self, seconds: float) -> None:
        self.decoded_seconds += seconds
        check_duration(self.decoded_seconds, self._max_seconds)

    @contextmanager
    def _open_container(self) -> Iterator[InputContainer]:
        file: Any = self._source
        options = _STREAM_OPTIONS
        if not self._is_live:
            file, options = Path(file).absolute(), _WAV_OPTIONS if file.lower().endswith(".wav") else {}
        try:
            with av.open(file, "r", options={"format_whitelist": _ALLOWED_FORMATS} | options) as container:
                yield container
        except av.FFmpegError as error:
            remedy = ". Pass an M4A or MP4 file by its path, not through a pipe." if self._is_live else ""
            raise AudioError(f"not audio, or damaged ({error.strerror}){remedy}") from error

    def _decode_container(self, seek_seconds: float) -> Iterator[Block]:
        with self._open_container() as container:
            stream = _list_streams(container)[self._track_index]
            if seek_seconds and _is_seekable(container, stream):
                self.decoded_seconds = self.start_second = _seek_container(container, stream, seek_seconds)
            is_elementary = container.format.name in _ELEMENTARY_FORMATS
            # The header allows an early refusal. It can be wrong, so `_advance_position` checks the samples too.
            check_duration((container.duration or 0) / av.time_base / (10 if is_elementary else 1), self._max_seconds)
            yield from map(_convert_to_block, self._merge_frames(self._fill_gaps(container, stream)))
            missing_seconds = _get_declared_duration(container, stream) - self.decoded_seconds
            if not is_elementary and not self._is_live and missing_seconds > 2 * _MAX_JITTER_SECONDS:
                self._truncated_seconds = missing_seconds

    def _decode_frames(
        self, container: InputContainer, stream: av.AudioStream
    ) -> Iterator[tuple[av.AudioFrame, float]]:
        """Yield each decodable frame, with the duration of the invalid packets that directly precede it."""
        invalid_packets: list[av.Packet] = []
        last_error = None
        try:
            for packet in container.demux(stream):
                try:
                    frames = stream.decode(packet)
                except av.FFmpegError as error:
                    invalid_packets.append(packet)
                    last_error = error
                    continue
                for frame in frames:
                    yield frame, sum(_estimate_gap_duration(invalid, container, stream) for invalid in invalid_packets)
                    invalid_packets = []
        except av.FFmpegError as error:
            self._has_demux_error, last_error = True, error
        if last_error and not self.decoded_seconds:
            raise last_error
        self._truncated_seconds = sum(map(_get_packet_duration, invalid_packets))

    def _fill_gaps(self, container: InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
        """Yield the frames, with silence inserted for a jump in the timestamps or for invalid packets."""
        declared_seconds = (container.duration or np.inf) / av.time_base
        expected_time = None  # the timestamp that the next frame should have
        for frame, skipped_seconds in self._decode_frames(container, stream):
            if expected_time is None and frame.time is not None:  # A track may start after the video or another track.
                delay_seconds = frame.time - _get_clock_origin(container) - self.decoded_seconds - skipped_seconds
                if (0 if self.start_second else _MAX_JITTER_SECONDS) < delay_seconds <= declared_seconds:
                    self._advance_position(delay_seconds)
                    yield from _generate_silence(delay_seconds, frame.sample_rate, frame.layout.name)
            jump_seconds = 0.0 if expected_time is None or frame.time is None else frame.time - expected_time
            is_plausible = _MAX_JITTER_SECONDS < jump_seconds <= declared_seconds - self.decoded_seconds
            if gap_seconds := jump_seconds if is_plausible else skipped_seconds:
                self._gaps.append((self.decoded_seconds, gap_seconds))
                self._advance_position(gap_seconds)
                yield from _generate_silence(gap_seconds, frame.sample_rate, frame.layout.name)
            frame_seconds = frame.samples / frame.sample_rate
            if frame.time is not None:
                expected_time = frame.time + frame_seconds
            elif expected_time is not None:
                expected_time += gap_seconds + frame_seconds
            self._advance_position(frame_seconds)
            yield frame

    def _merge_frames(self, frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        """Merge a file's frames into ones of `BLOCK_LENGTH` samples. A live stream's frames are not buffered."""
        for _, group in groupby(frames, lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name)):
            fifo = av.AudioFifo()
            for frame in group:
                frame.pts = None  # the FIFO rejects discontinuous timestamps
                fifo.write(frame)
                if (self._is_live or fifo.samples >= BLOCK_LENGTH) and (merged_frame := fifo.read()):
                    yield merged_frame
            if last_frame := fifo.read():
                yield last_frame


def _convert_to_block(frame: av.AudioFrame) -> Block:
    dtype, channel_count = _DTYPE_BY_SAMPLE_FORMAT[frame.format.packed.name], frame.layout.nb_channels
    planes: list[Any] = list(frame.planes)  # they support the buffer protocol, which their type stubs omit
    if frame.format.is_planar:
        samples = np.array([np.frombuffer(plane, dtype, frame.samples) for plane in planes])
    else:
        samples = np.frombuffer(planes[0], dtype, frame.samples * channel_count).reshape(-1, channel_count).T
    return frame.sample_rate, convert_to_float(samples)


def _list_streams(container: InputContainer) -> list[av.AudioStream]:
    """Return the audio tracks that FFmpeg has a decoder for, with the default one first."""
    streams = [stream for stream in container.streams.audio if stream.cctx]
    if not streams:
        raise AudioError("has no audio track")
    return sorted(streams, key=lambda stream: Disposition.default not in stream.disposition)


def _is_seekable(container: InputContainer, stream: av.AudioStream) -> bool:
    return container.format.name in _SAMPLE_EXACT_FORMATS and stream.cctx.name.startswith(("pcm_", "flac"))


def _is_alternative(stream: av.AudioStream, default_stream: av.AudioStream) -> bool:
    languages = {stream.language, default_stream.language} - {None, "und"}
    return stream is not default_stream and (len(languages) > 1 or bool(stream.disposition & _ALTERNATIVE_DISPOSITIONS))


def _get_clock_origin(container: InputContainer) -> float:
    """Return the timestamp that a player shows as 0 s, which is that of the earliest track."""
    return (container.start_time or 0) / av.time_base


def _seek_container(container: InputContainer, stream: av.AudioStream, seconds: float) -> int:
    """Seek to a frame before `seconds`, and return its time rounded down. A truncated file is rewound to 0."""
    origin = _get_clock_origin(container)
    seconds = max(0, min(seconds, _get_declared_duration(container, stream)) - 1)  # 1 s settles the resampler
    timestamp = int((origin + seconds) * av.time_base)
    with suppress(av.FFmpegError):
        container.seek(timestamp)
        frame = next(container.decode(stream), None)
        if frame and frame.time is not None and frame.time <= origin + seconds + _MAX_JITTER_SECONDS:
            container.seek(timestamp)
            return math.floor(frame.time - origin)
    container.seek(container.start_time or 0)
    return 0


def _get_declared_duration(container: InputContainer, stream: av.AudioStream) -> float:
    """Return the track's duration in seconds from the header, or 0. The container's may be that of a video track."""
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if container.duration and len(container.streams) == 1:
        return container.duration / av.time_base - _get_clock_origin(container)
    return 0.0


def _get_packet_duration(packet: av.Packet) -> float:
    return float((packet.duration or 0) * (packet.time_base or 0))


def _estimate_gap_duration(packet: av.Packet, container: InputContainer, stream: av.AudioStream) -> float:
    """Estimate the seconds of audio in an invalid packet. In an elementary stream, only the bit rate gives them."""
    is_tag = bytes(packet).startswith((b"ID3", b"TAG", b"APETAGEX"))  # occurs where two files were concatenated
    if container.format.name in _ELEMENTARY_FORMATS and (bit_rate := stream.cctx.bit_rate) and not is_tag:
        return 8 * packet.size / bit_rate
    return _get_packet_duration(packet)


def _generate_silence(seconds: float, rate: int, layout: str) -> Iterator[av.AudioFrame]:
    """Yield silent frames of at most one second each."""
    sample_count = round(seconds * rate)
    for start in range(0, sample_count, rate):
        frame = av.AudioFrame(format="flt", layout=layout, samples=min(rate, sample_count - start))
        frame.sample_rate = rate
        frame.planes[0].update(bytes(frame.planes[0].buffer_size))
        yield frame
