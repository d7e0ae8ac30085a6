"""Assign annotated segments to the recordings that they describe, and validate them before any is embedded."""

import logging
import math
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sertools import audio
from sertools.corpora import annotations
from sertools.corpora.annotations import Segment
from sertools.corpora.file_matching import RecordingLocator, match_file_names, normalize_file_name
from sertools.errors import AudioError, CorpusError
from sertools.parallel import parallel_map

log = logging.getLogger(__name__)
_MAX_ESTIMATE_OVERRUN_SECONDS = 2  # Whisper's last segment often ends after the recording does.
type Segments = str | Path | pd.DataFrame


def assign_segments(
    segments: Segments,
    sources: Sequence[audio.Source],
    *,
    column: Mapping[str, str] | None = None,
) -> tuple[dict[str, list[Segment]], dict[str, str]]:
    """Find each recording's segments.

    Parameters
    ----------
    segments : path or DataFrame
        It may also hold segments of other recordings, which are ignored.
    sources : list
        From `audio.normalize_sources`.
    column : dict, optional
        The heading, or the name of the tier, for each role. An empty one switches the role off.

    Returns
    -------
    segments_by_file : dict
        The segments of each recording that has any. Each has a finite `end`, and a `channel` of digits or none.
    problems : dict
        An error message for each other recording.

    Raises
    ------
    CorpusError
        If the segments are unreadable, match none of the recordings, or extend past the end of one.
    """
    path = None if isinstance(segments, pd.DataFrame) else Path(segments).expanduser()
    name, all_segments = str(path or annotations.FRAME_NAME), annotations.read_segments(path or segments, column)
    if not all_segments:
        raise CorpusError(f"{name}: holds no spans")
    source_by_file = {str(source): source for source in sources}
    if path and len(sources) == 1 and "file" not in (column or {}) and not all_segments[0].file:
        _check_annotated_recording(path, str(sources[0]))
    matches = _match_segments(path, all_segments, source_by_file)
    problems = {file: f"{file}: has no spans in {name}" for file in source_by_file if file not in matches}
    durations = parallel_map(lambda file: _measure_duration(source_by_file[file], matches[file]), list(matches))
    segments_by_file = {}
    for (file, file_segments), duration in zip(matches.items(), durations, strict=True):
        if isinstance(duration, AudioError):
            problems[file] = str(duration)
        else:
            segments_by_file[file] = [_validate_segment(segment, file, duration) for segment in file_segments]
    return segments_by_file, problems


def _match_segments(
    path: Path | None, segments: list[Segment], sources: Mapping[str, audio.Source]
) -> dict[str, list[Segment]]:
    """Return the segments of each of the `sources` that has any. `path` is the segments' file, if they have one."""
    name, files = str(path or annotations.FRAME_NAME), list(sources)
    file_names = [segment.file for segment in segments]
    if not any(file_names):
        if len(files) > 1:
            raise CorpusError(f"{name}: does not say which recording each span is of, so pass one recording at a time")
        return dict.fromkeys(files, segments)
    if not all(file_names):
        origin = segments[file_names.index("")].origin
        raise CorpusError(f"{origin}: no file, though other spans have one. Fill in all, or none.")

    base_directories = [path.parent] if path else []
    rows_by_file, ambiguities = match_file_names(file_names, files, base_directories=base_directories)
    if ambiguities:
        raise CorpusError(f"{name}: {next(iter(ambiguities.values()))}. Pass one recording at a time.")
    if rows_by_file or not files:
        return {file: [segments[row] for row in rows] for file, rows in rows_by_file.items()}

    locator = RecordingLocator([*base_directories, Path(), Path(files[0]).parent])
    distinct_names = list(dict.fromkeys(file_names))
    examples = ", ".join(str(locator.find_recording(file) or file) for file in distinct_names[:3])
    # A recording may have been renamed since it was annotated, unless the old name has a directory or still exists.
    may_be_renamed = "/" not in normalize_file_name(file_names[0]) and not locator.find_recording(file_names[0])
    if len(files) > 1 or len(distinct_names) > 1:
        ellipsis, others = ", …" * (len(distinct_names) > 3), " or the others" * (len(files) > 1)
        raise CorpusError(f"{name}: has spans of {examples}{ellipsis}, but none of {files[0]}{others}")
    if not may_be_renamed and isinstance(sources[files[0]], str | Path):
        raise CorpusError(
            f"{name}: has spans of {examples}, but none of {files[0]}. If it is the same recording, add --column file="
        )
    log.info("%s: its spans of “%s” are taken to be those of %s", name, examples, files[0])
    return {files[0]: segments}


def _check_annotated_recording(path: Path, file: str) -> None:
    """Raise `CorpusError` if `path` lies beside a recording that has the name of `file`, in another directory."""
    recording = annotations.find_annotated_recording(path)
    if recording and recording.stem == Path(file).stem and not match_file_names([str(recording)], [file])[0]:
        raise CorpusError(
            f"{path}: has spans of {path.with_name(recording.name)}, but none of {file}. "
            "If it is the same recording, add --column file="
        )


def _measure_duration(source: audio.Source, segments: list[Segment]) -> float | AudioError:
    """Return the duration of `source`, or a lower bound of it that all `segments` are within."""
    try:
        return audio.get_duration(
            source, until=max(math.inf if math.isnan(span.end) else span.end for span in segments)
        )
    except AudioError as error:
        return error


def _validate_segment(segment: Segment, file: str, duration: float) -> Segment:
    end = duration if math.isnan(segment.end) else segment.end
    if segment.is_estimate and audio.OVERRUN_SECONDS < end - duration <= _MAX_ESTIMATE_OVERRUN_SECONDS:
        end = duration
    if segment.start > duration or end > duration + audio.OVERRUN_SECONDS:
        raise CorpusError(
            f"{segment.origin}: the span from {segment.start:g} to {end:g} s reaches past the end of {file}, "
            f"which lasts {duration:.2f} s"
        )
    return replace(segment, end=end, speaker=unicodedata.normalize("NFC", segment.speaker))
