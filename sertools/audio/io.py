"""Decoding of files, streams and in-memory samples to 16 kHz. Notebook 02 shows the result."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sertools.audio import channels
from sertools.audio.clips import MAX_CLIP_SECONDS, NO_SAMPLES_MESSAGE, NON_FINITE_MESSAGE, validate_signal
from sertools.audio.decoder import Decoder, DurationError, Track
from sertools.audio.files import check_audio_file
from sertools.audio.samples import Samples, is_samples_pair
from sertools.errors import AudioError

logger = logging.getLogger(__name__)
Source = str | Path | tuple[Any, float] | Samples  # a file, or in-memory samples with their rate in Hz
MAX_SECONDS = 2 * 3600
MAX_CHANNEL_SECONDS = 2 * MAX_SECONDS  # the duration times the channel count, where channels are not mixed


def load_audio(source: Source, *, max_seconds: float = MAX_CLIP_SECONDS) -> np.ndarray:
    """Decode a recording to mono, and log a warning if part of it is unreadable.

    Parameters
    ----------
    source : path, or (samples, rate)
        An audio or video file, whose default audio track is read. Or samples and their rate in Hz: floats with
        full scale at 1 or integers of up to 32 bits, of shape (n,), (n, channels) or (channels, n).
    max_seconds : float
        The maximum duration.

    Returns
    -------
    np.ndarray of float32, shape (samples,)
        The mean of the channels at 16 kHz. An unreadable interval becomes silence, which preserves later times.

    Raises
    ------
    AudioError
        If the recording is entirely unreadable, silent, too short or too long.

    Examples
    --------
    >>> load_audio((np.sin(np.arange(44100) / 9), 44100)).shape
    (16000,)
    """
    signal, warning = read_audio(source, max_seconds=max_seconds)
    if warning:
        logger.warning("%s: %s", source, warning)
    return signal


def read_audio(source: Source, *, max_seconds: float = MAX_CLIP_SECONDS) -> tuple[np.ndarray, str]:
    """Decode a recording as `load_audio` does, but return the warning instead of logging it.

    Parameters
    ----------
    source, max_seconds
        As for `load_audio`.

    Returns
    -------
    signal : np.ndarray of float32, shape (samples,)
    warning : str
        The unreadable intervals, or "" if there are none.
    """
    with open_source(source) as recording:
        signal = channels.downmix(lambda: recording.iter_blocks(max_seconds))
        return validate_signal(signal), recording.format_warning()


def read_channels(source: Source, *, max_seconds: float = MAX_CLIP_SECONDS) -> tuple[np.ndarray, str]:
    """Decode a recording as `read_audio` does, but return each channel of each track without mixing them.

    Parameters
    ----------
    source, max_seconds
        As for `load_audio`.

    Returns
    -------
    signals : np.ndarray of float32, shape (channels, samples)
        At 16 kHz, with the default track first. Some channels may be silent, but not all.
    warning : str
        The unreadable intervals, or "" if there are none.

    Raises
    ------
    AudioError
        As `load_audio` does, or if the channels last more than `MAX_CHANNEL_SECONDS` in total.

    Examples
    --------
    >>> left, right = np.sin(np.arange(8000) / 9), np.zeros(8000)
    >>> read_channels((np.c_[left, right], 8000))[0].shape
    (2, 16000)
    """
    tracks = list_tracks(source)
    channel_count = sum(track.channel_count for track in tracks)
    max_seconds = min(max_seconds, MAX_CHANNEL_SECONDS / max(1, channel_count))
    track_signals, warnings = [], []
    for track_index in range(len(tracks)):
        with open_source(source, track_index) as recording:
            try:
                track_signals.append(channels.resample_and_concatenate(recording.iter_blocks(max_seconds)))
            except DurationError as error:
                remedy = "Give the spans to use as segments, or save it with fewer channels or in parts."
                raise DurationError(f"{error} for a channel count of {channel_count}. {remedy}") from None
            warnings.append(recording.format_warning())
    signals = channels.stack_tracks(track_signals)
    with open_source(source):
        # The channel with the largest range is silent only if all are. `argmax` selects any channel with a NaN.
        validate_signal(signals[np.ptp(signals, axis=1).argmax() if signals.size else 0])
    return signals, "; ".join(dict.fromkeys(filter(None, warnings)))


def list_tracks(source: Source) -> list[Track]:
    """Describe a recording's audio tracks, the default one first. Channels are counted through them in this order."""
    with open_source(source, limit_size=False) as recording:
        return recording.list_tracks()


def get_duration(source: Source, *, until: float = np.inf) -> float:
    """Measure a recording of any length by decoding, since its header can be wrong.

    Of uncompressed audio and FLAC, only the last second is decoded.

    Parameters
    ----------
    source : path, or (samples, rate)
    until : float
        Stop at this many seconds, such as the end of the last span. The result is then at least `until`.

    Returns
    -------
    float
        The duration of the longest track, in seconds.

    Examples
    --------
    >>> get_duration((np.zeros(12000), 8000))
    1.5
    """
    durations = []
    for track_index in range(len(list_tracks(source))):
        with open_source(source, track_index, limit_size=False) as recording:
            decoded_seconds = 0.0
            for rate, block in recording.iter_blocks(seek_seconds=until):
                decoded_seconds += block.shape[1] / rate
                if recording.start_second + decoded_seconds >= until:
                    break
            durations.append(recording.start_second + decoded_seconds)
    return round(max(durations), 6)


def stream_audio(file: BinaryIO) -> Iterator[np.ndarray]:
    """Decode audio as it arrives, in constant memory and with no limit on its duration.

    Parameters
    ----------
    file
        A binary stream such as `sys.stdin.buffer`, in a format that needs no seeking: WAV with any declared
        length, FLAC, Ogg, WebM, MP3 or AAC, among others. Messages name it "standard input", and a warning is
        logged at the end if part of it was unreadable.

    Yields
    ------
    np.ndarray of float32, shape (samples,)
        The next 16 kHz mono samples, usually less than 0.1 s. WAV has the lowest latency; FLAC and Ogg add about 1 s.

    Raises
    ------
    AudioError
        If the stream is not audio, is empty, or contains non-finite samples.
    """
    decoder = Decoder(file)
    with _add_error_context("standard input"):
        for chunk in channels.downmix_stream(decoder.iter_blocks()):
            if not np.isfinite(chunk).all():
                raise AudioError(NON_FINITE_MESSAGE)
            yield chunk
        if not decoder.decoded_seconds:
            raise AudioError(NO_SAMPLES_MESSAGE)
    if warning := decoder.format_warning():
        logger.warning("standard input: %s", warning)


def normalize_sources(sources: Source | Iterable[Source]) -> list[str | Samples]:
    """Convert one recording, or an iterable of them, to a list.

    Parameters
    ----------
    sources
        A path, a pair `(samples, rate)`, or an iterable of either.

    Returns
    -------
    list
        Paths with `~` expanded, and `Samples` named by their 1-based index. `str` gives each element's name.

    Raises
    ------
    AudioError
        If an element is neither, such as an array without its rate.

    Examples
    --------
    >>> normalize_sources(Path("a.wav"))
    ['a.wav']
    >>> [str(source) for source in normalize_sources(["a.wav", (np.zeros(8000), 8000)])]
    ['a.wav', 'samples 2']
    """
    is_single = isinstance(sources, str | bytes) or is_samples_pair(sources) or not isinstance(sources, Iterable)
    elements: Any = [sources] if is_single else sources
    normalized_sources = []
    samples_by_identity: dict[tuple[int, float], Samples] = {}
    for index, element in enumerate(elements, 1):
        source = _normalize_source(element, f"samples {index}")
        if isinstance(source, Samples):  # like a repeated path, a repeated array is one recording
            source = samples_by_identity.setdefault((id(source.values), source.rate), source)
        normalized_sources.append(source)
    return normalized_sources


def hash_source(source: Source, *, limit_size: bool = True) -> str:
    """Hash a file's bytes or in-memory samples, for a cache key that depends on content and not on names.

    Parameters
    ----------
    source : path, or (samples, rate)
    limit_size : bool
        Refuse a file that is too large to be decoded whole.

    Returns
    -------
    str
        A SHA-256 digest in hexadecimal.

    Raises
    ------
    AudioError
        If the file is missing, empty, too large or unreadable.
    """
    source = _normalize_source(source)
    with _add_error_context(str(source)):
        if isinstance(source, Samples):
            return source.compute_digest()
        check_audio_file(source, limit_size=limit_size)
        try:
            with open(source, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise AudioError(error.strerror) from error


def _normalize_source(source: Any, samples_name: str = "samples") -> str | Samples:
    if isinstance(source, str | os.PathLike):
        return os.path.expanduser(source)
    if isinstance(source, Samples):
        return source
    if is_samples_pair(source):
        return Samples(source[0], source[1], samples_name)
    raise AudioError(
        f"expected a path, or a pair (samples, rate) in that order, such as (signal, 16000), got a value of type "
        f"{type(source).__name__}. Samples cannot be used without their rate."
    )


@contextmanager
def open_source(source: Source, track_index: int = 0, *, limit_size: bool = True) -> Iterator[Decoder | Samples]:
    """Yield a reader of one track of `source`, and prefix any `AudioError` in the block with the source's name."""
    source = _normalize_source(source)
    with _add_error_context(str(source)):
        if isinstance(source, Samples):
            yield source
        else:
            check_audio_file(source, limit_size=limit_size)
            yield Decoder(source, track_index)


@contextmanager
def _add_error_context(source_name: str) -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        raise type(error)(f"{source_name}: {error}") from error.__cause__
