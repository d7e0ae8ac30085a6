"""Read spans from RTTM files, tables, transcripts and annotation tools' files. See docs/conversations.md."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from sertools import audio
from sertools.corpora import tier_readers, tiers, times
from sertools.corpora.cells import parse_channels
from sertools.corpora.columns import SPAN_ROLES
from sertools.corpora.file_matching import RecordingLocator, normalize_file_name
from sertools.corpora.names import normalize_name
from sertools.corpora.table import NoHeaderError, Table, read_table
from sertools.corpora.table_reader import TableReader
from sertools.corpora.tiers import Segment, Tier
from sertools.errors import CorpusError

SUFFIXES = (".textgrid", ".eaf", ".srt", ".vtt")  # of the formats that are never tables
FRAME_NAME = "the segments"  # what error messages call a DataFrame
# NIST's fields are type, file, channel, start, duration, two unused ones, speaker, and two more unused ones.
# File and speaker names may contain spaces, so the unused fields serve as delimiters.
_RTTM_SPEAKER_LINE = re.compile(
    r"SPEAKER (?P<file>.+?) (?P<channel>\S+) (?P<start>\S+) (?P<duration>\S+) <?NA>? <?NA>? "
    r"(?P<speaker>.+?)(?: (?:<?NA>?|\d*\.\d+)){0,2}",
    re.IGNORECASE,
)
_RTTM_IGNORED_LINE = re.compile(
    r";|#|(SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P) "
)
_MAX_LINE_LENGTH = 1000  # This bounds the backtracking of `_RTTM_SPEAKER_LINE`.
_WHISPER_CPP_COLUMNS = {"offsets.from": "start (ms)", "offsets.to": "end (ms)"}
_FORMAT_NAMES = "RTTM, TextGrid, ELAN, WebVTT or SRT files, Whisper's JSON, or Audacity labels"
_TEXT_FIELDS = ("speaker", "file", "channel")


def is_span_file(path: Path) -> bool:
    """Return whether `path` holds spans of one recording, and has no column that names it, as a manifest has."""
    if _has_tiers(path):
        return True
    if path.is_file() and find_annotated_recording(path):
        with suppress(CorpusError):
            return "file" not in _read_span_table(path, {}, ["file"]).records
    return False


def find_annotated_recording(path: Path) -> Path | None:
    """Return the recording beside `path` that has its stem: `talk.wav` for `talk.srt` or `talk.en.srt`."""
    locator = RecordingLocator([path.absolute().parent])
    names = [path.stem, Path(path.stem).stem]
    return next(
        (file for file in map(locator.find_recording, names) if file and file.suffix.lower() in audio.SUFFIXES), None
    )


def read_labelled_spans(path: Path, *, column: Mapping[str, str] | None = None) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read a file for which `is_span_file` is true as a clip table.

    Parameters
    ----------
    path : Path
        Its recording is the one that it links to, or else the one beside it that has the same stem.
    column : dict, optional
        The tier or the heading that holds the `emotion` and the `speaker`.

    Returns
    -------
    clips : DataFrame
        One row a labelled span, with `file`, `path`, `emotion`, `start` and `end`, and any `speaker` and `channel`.
    problems : dict
        An error message for each other labelled span.

    Raises
    ------
    CorpusError
        If `path` is unreadable or has no labels, or its recording is not found.
    """
    column = column or {}
    if _has_tiers(path):
        spans = _clear_roles(tiers.select_labelled_spans(path, _read_tiers(path), column), column)
    else:
        table = _read_span_table(path, column, ["speaker", "channel", "emotion"])
        if "emotion" not in table.records:
            raise CorpusError(f"{path}: found no emotion labels. Name their column with --column emotion=HEADING")
        spans = [span for span in _parse_table(table) if span.text]
    link = spans[0].file if spans else ""
    recording = Path(link) if link else find_annotated_recording(path)
    if not recording or not recording.is_file():
        expected = link or f"a file such as {path.stem}.wav beside it"
        raise CorpusError(f"{path}: its recording is not found, expected {expected}")
    if any(span.speaker for span in spans) and (unnamed := [span for span in spans if not span.speaker]):
        raise CorpusError(f"{unnamed[0].origin}: no speaker, though other spans have one. Fill in all, or none.")
    problems = {span.origin: error for span in spans if (error := _find_time_error(span))}
    records = [
        (span.text, span.speaker or None, span.start, span.end, float(span.channel or "nan"))
        for span in spans
        if span.origin not in problems
    ]
    clips = pd.DataFrame(records, columns=["emotion", "speaker", "start", "end", "channel"])
    file = normalize_file_name(os.path.relpath(recording, path.parent))
    return clips.dropna(axis="columns", how="all").assign(file=file, path=os.path.realpath(recording)), problems


def read_segments(source: Path | pd.DataFrame, column: Mapping[str, str] | None = None) -> list[Segment]:
    """Read who speaks when. `column` gives the heading or the tier of each role, or "" to switch it off."""
    column = column or {}
    if isinstance(source, Path) and not source.is_file():
        cause = "is a directory, not a file of segments" if source.is_dir() else "no such file"
        raise CorpusError(f"{source}: {cause}")
    if isinstance(source, Path) and source.suffix.lower() == ".rttm":
        spans = _resolve_rttm_channels(_clear_roles(list(_read_rttm(TableReader(source))), column))
    elif isinstance(source, Path) and _has_tiers(source):
        spans = _clear_roles(tiers.select_turns(source, _read_tiers(source), column), column)
    else:
        spans = list(_parse_table(_read_span_table(source, column, _TEXT_FIELDS)))
    if error := next(filter(None, map(_find_time_error, spans)), None):
        raise CorpusError(error)
    return spans


def _find_time_error(span: Segment) -> str:
    if span.start < 0:
        return f"{span.origin}: starts at {span.start:g} s, before the recording does"
    if span.end < span.start:
        return f"{span.origin}: it ends at {span.end:g} s, which is before its start at {span.start:g} s"
    return ""


def _clear_roles(spans: list[Segment], column: Mapping[str, str]) -> list[Segment]:
    """Empty the fields that `column` switches off."""
    empty_fields: dict[str, Any] = {role: "" for role in _TEXT_FIELDS if column.get(role) == ""}
    return [replace(span, **empty_fields) for span in spans]


def _has_tiers(path: Path) -> bool:
    if path.suffix.lower() in (".txt", ".tsv") and path.is_file():
        return bool(tier_readers.AUDACITY_LINE.match(TableReader(path).read_text()))
    return path.suffix.lower() in SUFFIXES and path.is_file()


def _read_tiers(path: Path) -> list[Tier]:
    reader, suffix = TableReader(path), path.suffix.lower()
    reader.check_size()
    if suffix == ".textgrid":
        return tier_readers.read_textgrid(path)
    if suffix == ".eaf":
        return tier_readers.read_eaf(path)
    parse_text = tier_readers.read_subtitles if suffix in SUFFIXES else tier_readers.read_audacity_labels
    return parse_text(path, reader.read_text())


def _read_span_table(source: Path | pd.DataFrame, column: Mapping[str, str], roles: Sequence[str]) -> Table:
    name = str(source) if isinstance(source, Path) else FRAME_NAME
    if isinstance(source, Path) and source.suffix.lower() == ".json":
        with suppress(ValueError, TypeError, RecursionError):  # `read_table` reads JSON lines, and reports invalid JSON
            match json.loads(TableReader(source).read_text()):
                case {"segments": list(records)} | {"transcription": list(records)} | list(records):
                    source = pd.json_normalize(records, max_level=1).rename(columns=_WHISPER_CPP_COLUMNS)
    try:
        table = read_table(source, required=["start"], roles=[*roles, *SPAN_ROLES], column=column, name=name)
    except NoHeaderError as error:
        raise CorpusError(f"{error}. Besides tables, spans may come from {_FORMAT_NAMES}.") from error
    if not {"end", "duration"} & set(table.records):
        raise CorpusError(f"{name}: needs the columns start and end, or start and duration")
    return table


def _parse_table(table: Table) -> Iterator[Segment]:
    is_transcript = "text" in map(normalize_name, table.other_columns.columns)
    if is_transcript and _has_whisper_milliseconds(table):
        table = replace(table, units=dict.fromkeys(table.units, "ms"))
    table.log_columns()
    for origin, record in table.iter_records():
        try:
            if math.isnan(times.parse_time(record["start"])):
                raise ValueError("no start")
            if is_transcript and record["start"] == record.get("end"):  # Whisper writes some empty segments.
                start = end = times.parse_time(record["start"], unit=table.units["start"])
            else:
                start, end = table.parse_span(record)
            if math.isnan(end) and not record.get("end"):
                raise ValueError("a start, but no end")
        except ValueError as error:
            raise CorpusError(f"{origin}: {error}") from error
        speaker, file, channel, text = (record.get(role, "") for role in (*_TEXT_FIELDS, "emotion"))
        yield Segment(origin, 0.0 if math.isnan(start) else start, end, speaker, file, channel, text, is_transcript)


def _has_whisper_milliseconds(table: Table) -> bool:
    """Return whether `start` and `end` are integers without a unit, and a span would be too long in seconds."""
    if any(normalize_name(table.headings.get(role, "")) != role for role in ("start", "end")):
        return False
    starts, ends = (pd.to_numeric(table.records[role], errors="coerce") for role in ("start", "end"))
    are_integers = ((starts % 1 == 0) & (ends % 1 == 0)).all()
    return bool(are_integers and (ends - starts).max() > audio.MAX_CLIP_SECONDS)


def _resolve_rttm_channels(spans: list[Segment]) -> list[Segment]:
    """Number the channels from 1. A recording whose lines all have one channel gets none, since that is a default."""
    table = pd.DataFrame([(span.file, span.channel) for span in spans], columns=["file", "channel"], dtype="str")
    channels = table.channel.where(table.groupby("file").channel.transform("nunique") > 1, "")
    try:
        numbers = parse_channels(channels.set_axis(range(1, len(spans) + 1)))
    except ValueError as error:
        raise CorpusError(f"{spans[0].origin.rpartition(', ')[0]}, {error}") from error
    return [replace(span, channel=channel) for span, channel in zip(spans, numbers, strict=True)]


def _read_rttm(reader: TableReader) -> Iterator[Segment]:
    for line_number, raw_line in enumerate(reader.read_text().splitlines(), 1):
        origin, line = f"{reader.path}, line {line_number}", " ".join(raw_line.split())
        if not line or _RTTM_IGNORED_LINE.match(line):
            continue
        try:
            if len(line) > _MAX_LINE_LENGTH or not (match := _RTTM_SPEAKER_LINE.fullmatch(line)):
                raise ValueError("not a line such as SPEAKER meeting 1 2.50 1.25 <NA> <NA> Ann <NA> <NA>")
            start = times.parse_time(match["start"])
            end = round(start + times.parse_time(match["duration"]), 6)
            if math.isnan(end):
                raise ValueError("needs both a start and a duration")
        except ValueError as error:
            raise CorpusError(f"{origin}: {error}") from error
        reader.check_encoding(line_number, [match["speaker"]])
        speaker, file, channel = ("" if match[role] == "<NA>" else match[role] for role in _TEXT_FIELDS)
        yield Segment(origin, start, end, speaker, file, channel)
