"""Decode files, streams and arrays to 16 kHz samples."""

from sertools.audio.channels import SAMPLE_RATE
from sertools.audio.clips import (
    MAX_CLIP_SECONDS,
    MIN_SECONDS,
    OVERRUN_SECONDS,
    format_span_name,
    trim_silence,
    validate_signal,
)
from sertools.audio.files import (
    INVALID_NAME_MESSAGE,
    MAX_BYTES,
    SUFFIXES,
    UNREADABLE_DIRECTORY_MESSAGE,
    expand_directories,
    find_audio_files,
    is_directory,
    is_valid_utf8_path,
    sort_by_format,
)
from sertools.audio.io import (
    MAX_SECONDS,
    Source,
    get_duration,
    hash_source,
    list_tracks,
    load_audio,
    normalize_sources,
    read_audio,
    read_channels,
    stream_audio,
)
from sertools.audio.spans import Span, SpanReader

__all__ = [
    "INVALID_NAME_MESSAGE",
    "MAX_BYTES",
    "MAX_CLIP_SECONDS",
    "MAX_SECONDS",
    "MIN_SECONDS",
    "OVERRUN_SECONDS",
    "SAMPLE_RATE",
    "SUFFIXES",
    "UNREADABLE_DIRECTORY_MESSAGE",
    "Source",
    "Span",
    "SpanReader",
    "expand_directories",
    "find_audio_files",
    "format_span_name",
    "get_duration",
    "hash_source",
    "is_directory",
    "is_valid_utf8_path",
    "list_tracks",
    "load_audio",
    "normalize_sources",
    "read_audio",
    "read_channels",
    "sort_by_format",
    "stream_audio",
    "trim_silence",
    "validate_signal",
]
