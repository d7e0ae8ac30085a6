"""Read TextGrids, ELAN files, subtitles and Audacity labels as tiers."""

import html
import os
import re
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import parselmouth
import pysubs2
from parselmouth.praat import call
from pympi import Elan

from sertools import audio
from sertools.corpora import times
from sertools.corpora.file_matching import RecordingLocator, normalize_file_name
from sertools.corpora.tiers import Segment, Tier, are_emotions, is_name, parse_participant, parse_tier_name
from sertools.errors import CorpusError
from sertools.parallel import PRAAT_LOCK

AUDACITY_LINE = re.compile(r"\s*-?\d+(?:[.,]\d+)?\t-?\d+(?:[.,]\d+)?(?:\t|\r|$)", re.MULTILINE)
_TEXT_TIER = "text"  # the name of the tier in a format that has no tier names
_TIMING_LINE = re.compile(r"\d\s*-+>\s*\d|^\s*[\d:]+[.,]\d+\s*-+>")
_TIMESTAMP_WITHOUT_HOURS = re.compile(r"(?<![\d:])(?=\d+:\d+[.,]\d)")
_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]+)>")
_SPEAKER_PREFIX = re.compile(r"\[(?P<bracketed>[^\]]+)\]:|(?P<plain>[^:]+):\s")  # from WhisperX, and from Zoom
_PREDICTION_CUE = re.compile(r"(?:(?P<participant>.+): )?(?P<label>.*?)(?P<probability> ?\(\d+ ?%\))?")


def read_textgrid(path: Path) -> list[Tier]:
    """Read the intervals that have text from each interval tier."""
    with PRAAT_LOCK:
        try:
            grid = parselmouth.read(str(path.absolute()))
        except parselmouth.PraatError as error:
            raise CorpusError(f"{path}: not a TextGrid, or damaged ({str(error).splitlines()[0]})") from error
        if not isinstance(grid, parselmouth.TextGrid):
            raise CorpusError(f"{path}: not a TextGrid")
        numbers = range(1, call(grid, "Get number of tiers") + 1)
        names = {tier: call(grid, "Get tier name", tier) for tier in numbers if call(grid, "Is interval tier", tier)}
        tiers = []
        for number, name in names.items():
            role, participant = parse_tier_name(_strip_overlap_number(name, names.values()))
            spans = [replace(span, **parse_participant(participant)) for span in _read_intervals(path, grid, number)]
            tiers.append(Tier(name, role, spans))
    return tiers


def read_eaf(path: Path) -> list[Tier]:
    """Read an ELAN file. Each segment's `file` is the linked recording, and its times are that recording's."""
    try:
        document = Elan.Eaf(str(path.absolute()), suppress_version_warning=True)
        file, offset_ms = _find_linked_recording(path, document)
        tiers = []
        for name, (_, _, attributes, _) in document.tiers.items():
            role, participant = parse_tier_name(_strip_overlap_number(name, document.tiers))
            if parent := attributes.get("PARENT_REF"):  # A dependent tier describes its parent's participant.
                participant = document.tiers[parent][2].get("PARTICIPANT") or parse_tier_name(parent)[1]
            location = parse_participant((attributes.get("PARTICIPANT") or participant).strip())
            spans = [
                replace(span, file=file, **location) for span in _read_eaf_annotations(path, document, name, offset_ms)
            ]
            is_gloss = parent and role == "unknown" and not are_emotions([span.text for span in spans if span.text])
            tiers.append(Tier(name, "notes" if is_gloss else role, spans))
    except Exception as error:  # pympi raises the base class for invalid XML
        raise CorpusError(f"{path}: not an ELAN file, or damaged ({error})") from error
    return tiers


def read_subtitles(path: Path, text: str) -> list[Tier]:
    """Read SRT or WebVTT as one tier. The cues are transcripts, unless they are `predict`'s labels."""
    cues = list(_read_cues(path, text))
    matches = [_PREDICTION_CUE.fullmatch(cue.text) for cue in cues]
    fields = [match.groupdict("") for match in matches if match]
    has_probabilities = 2 * sum(bool(field["probability"]) for field in fields) > len(cues)
    if is_labelled := has_probabilities or are_emotions([field["label"] for field in fields]):
        cues = [
            replace(cue, text=field["label"], **parse_participant(field["participant"] or cue.speaker))
            for cue, field in zip(cues, fields, strict=True)
        ]
    else:
        prefixes = [match.groupdict("") if (match := _SPEAKER_PREFIX.match(cue.text)) else {} for cue in cues]
        # A sentence may have a colon too, so a plain prefix is a speaker only if every cue has one.
        has_names = len(cues) > 1 and all(is_name(prefix.get("plain", "")) for prefix in prefixes)
        cues = [
            replace(cue, speaker=cue.speaker or prefix.get("plain" if has_names else "bracketed", ""), is_estimate=True)
            for cue, prefix in zip(cues, prefixes, strict=True)
        ]
    role = "emotion" if is_labelled else "transcript"
    return [Tier(_TEXT_TIER, role, cues)]


def read_audacity_labels(path: Path, text: str) -> list[Tier]:
    """Read an exported label track, without its point labels and the lines that give a label's frequencies."""
    spans = []
    for line_number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.startswith("\\"):
            continue
        origin = f"{path}, line {line_number}"
        start_text, end_text, label = f"{line}\t\t".split("\t", 2)
        if not AUDACITY_LINE.match(line) or "-" in start_text + end_text:
            raise CorpusError(f"{origin}: expected a start, an end and a label, separated by tabs")
        start, end = times.parse_time(start_text), times.parse_time(end_text)
        if start != end:
            spans.append(Segment(origin, start, end, text=label.strip()))
    return [Tier(_TEXT_TIER, "unknown", spans)]


def _strip_overlap_number(name: str, names: Container[str]) -> str:
    """Return "Ann" for "Ann (2)", which is the tier that `predict` adds where Ann's spans overlap."""
    base_name = re.sub(r" \(\d+\)$", "", name)
    return base_name if base_name in names else name


def _read_intervals(path: Path, grid: parselmouth.TextGrid, tier: int) -> Iterator[Segment]:
    for interval in range(1, call(grid, "Get number of intervals", tier) + 1):
        if label := call(grid, "Get label of interval", tier, interval).strip():
            start, end = (call(grid, f"Get {edge} time of interval", tier, interval) for edge in ("start", "end"))
            yield Segment(f"{path}, tier {tier}, interval {interval}", start, end, text=label)


def _read_eaf_annotations(path: Path, document: Elan.Eaf, tier: str, offset_ms: int) -> Iterator[Segment]:
    """Yield the annotations that have times, of their own or through the annotation that they refer to."""
    aligned, references, *_ = document.tiers[tier]
    values = {key: fields[2] for key, fields in aligned.items()} | {
        key: fields[1] for key, fields in references.items()
    }
    for key, value in values.items():
        # pympi's own lookup fails if the aligned tier has a parent, and never ends if the references form a cycle.
        aligned_key = key
        for _ in document.tiers:
            if not (reference := document.tiers[document.annotations[aligned_key]][1].get(aligned_key)):
                break
            aligned_key = reference[0]
        slots = document.tiers[document.annotations[aligned_key]][0][aligned_key][:2]
        start, end = (document.timeslots[slot] for slot in slots)
        if start is not None and end is not None:
            origin = f"{path}, tier {tier}, annotation {key}"
            yield Segment(origin, (start + offset_ms) / 1000, (end + offset_ms) / 1000, text=value.strip())


def _find_linked_recording(path: Path, document: Elan.Eaf) -> tuple[str, int]:
    """Return the best linked recording and its time origin in ms. If none exists, return the first link as it is."""
    locator = RecordingLocator([path.absolute().parent])
    offsets_by_path, links = {}, []
    for media in document.media_descriptors:
        relative, absolute = (
            normalize_file_name(unquote(re.sub(r"^file:(//(?=/))?(/(?=\w:))?", "", media.get(key, ""))))
            for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
        )
        links.append((absolute or relative, int(media.get("TIME_ORIGIN", 0))))
        names = filter(None, [relative, absolute, PurePosixPath(absolute).name, PurePosixPath(absolute).stem])
        recording = next(filter(None, map(locator.find_recording, names)), None)
        if recording and recording.suffix.lower() in audio.SUFFIXES:
            offsets_by_path[recording] = links[-1][1]
    if offsets_by_path:
        best = audio.sort_by_format(offsets_by_path)[0]
        return os.path.normpath(best), offsets_by_path[best]
    link, offset_ms = links[0] if links else ("", 0)
    return "" if locator.find_recording(path.stem) else link, offset_ms


def _read_cues(path: Path, text: str) -> Iterator[Segment]:
    """Yield each cue with its plain text, once for each voice in it."""
    # pysubs2 takes any line with two timestamps for a cue's timing. Its SRT parser accepts every form but mm:ss.
    lines, line_numbers = [], []
    for line_number, line in enumerate(text.splitlines(), 1):
        if _TIMING_LINE.search(line):
            lines.append(_TIMESTAMP_WITHOUT_HOURS.sub("0:", line))
            line_numbers.append(line_number)
            if len(pysubs2.time.TIMESTAMP.findall(lines[-1])) != 2:
                raise CorpusError(f"{path}, line {line_number}: expected times such as 00:00:01,500 --> 00:00:04,000")
        else:
            lines.append(pysubs2.time.TIMESTAMP.sub("", line).strip())
    cues = pysubs2.SSAFile.from_string("\n".join(lines), "srt", keep_html_tags=True)
    for line_number, cue in zip(line_numbers, cues, strict=True):
        payload = cue.plaintext.partition("\n\n")[0]  # What follows is a note, or the next cue's identifier.
        plain_text = " ".join(html.unescape(re.sub(r"<[^<>]*>", "", payload)).split())
        for voice in dict.fromkeys(_VOICE_TAG.findall(payload) or [""]):
            speaker = html.unescape(voice).strip()
            yield Segment(f"{path}, line {line_number}", cue.start / 1000, cue.end / 1000, speaker, text=plain_text)
