"""Decide which tiers of an annotation hold speakers, emotions and transcripts, and derive spans from them."""

import logging
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from sertools.corpora.names import EMOTION_NAMES, build_alias_map, normalize_name
from sertools.errors import CorpusError

log = logging.getLogger(__name__)
_MIN_PAUSE_SECONDS = 0.5  # between two utterances of an aligner's words or phones
_MIN_SPANS_PER_LABEL = 3  # on average, for unknown texts to count as categories
_MAX_LABEL_COUNT = 20
_ROLES = build_alias_map(
    speaker="speakers",
    emotion="emotions emo affect mood",
    transcript="transcription text utterance utterances sentence sentences silences ortho trn",
    words="word wrd ort ort-mau kan kan-mau",
    phones="phone phoneme phonemes phn phono mau mas syllable syllables syll",
    notes="note comment comments translation arousal valence dominance intensity confidence",
    unknown="default label labels class",
)
_TURN_ROLES = ("transcript", "unknown", "emotion", "words", "phones")  # in order of preference
_SILENCE_PATTERN = re.compile(r"[<\[{(]?(sil|silent|silence|sp|pau|pause|p:|eps|h#|#|_)[>\]})]?", re.IGNORECASE)
_NAME_PATTERN = re.compile(r"(?:\w+\. )?[\w'’/+-]+(?: [\w'’/+-]+){0,2}")  # at most three words, and no sentence
_NUMBERED_LABEL = re.compile(r"(Sound|Label) ?\d+")  # from Audacity's analysers
_PARTICIPANT_PATTERN = re.compile(r"(?P<speaker>.*?)(?:(?:^|, )channel (?P<channel>\d+))?", re.DOTALL)


@dataclass(frozen=True)
class Segment:
    """An annotated span.

    Attributes
    ----------
    origin : str
        The file and line that define it, for error messages.
    start, end : float
        In seconds. An `end` of NaN means the end of the recording.
    speaker, file, channel, text : str
        As the annotation spells them, or empty. Channels count from 1.
    is_estimate : bool
        Whether a speech recogniser may have estimated the times.
    """

    origin: str
    start: float
    end: float
    speaker: str = ""
    file: str = ""
    channel: str = ""
    text: str = ""
    is_estimate: bool = False


@dataclass(frozen=True)
class Tier:
    """A named series of `segments`. Its `role` says what their texts are, and is a value of `_ROLES`."""

    name: str
    role: str
    segments: list[Segment]


def parse_tier_name(name: str) -> tuple[str, str]:
    """Return the role and the participant that a tier's name states.

    >>> [parse_tier_name(name) for name in ("phones", "Ann Lee - words", "emotion@Bo", "Speaker 1")]
    [('phones', ''), ('words', 'Ann Lee'), ('emotion', 'Bo'), ('unknown', 'Speaker 1')]
    """
    if role := _ROLES.get(normalize_name(name)):
        return role, ""
    parts = re.split(r"([\s_@:-]+)", name.strip())
    for word, participant in (parts[-1], parts[:-2]), (parts[0], parts[2:]):
        if (role := _ROLES.get(normalize_name(word))) and role != "speaker":
            return role, "".join(participant)
    return "unknown", name.strip()


def parse_participant(participant: str) -> dict[str, Any]:
    """Return the `speaker` and `channel` in a name that `predict` writes, such as "Ann, channel 2"."""
    match = _PARTICIPANT_PATTERN.fullmatch(participant)
    return match.groupdict("") if match else {}


def is_name(text: str) -> bool:
    """Return whether `text` has the form of a name or a label, as opposed to a sentence."""
    letters = "".join(character for character in text if not unicodedata.category(character).startswith("M"))
    return bool(_NAME_PATTERN.fullmatch(letters))


def are_emotions(texts: list[str]) -> bool:
    """Return whether most of `texts` are known emotions, or some are and the others have the form of labels."""
    known_count = sum(is_name(text) and normalize_name(text) in EMOTION_NAMES for text in texts)
    if 2 * known_count == len(texts):
        return known_count > 0 and all(map(is_name, texts))
    return 2 * known_count > len(texts) or (known_count > 0 and _are_categories(texts))


def select_turns(path: Path, tiers: list[Tier], column: Mapping[str, str]) -> list[Segment]:
    """Return who speaks when: the speaker tier, or else each participant's most suitable tiers."""
    tiers = _assign_roles(path, tiers, column)
    if "speaker" not in column:
        tiers = [replace(tier, role="speaker") if _has_speaker_texts(tier) else tier for tier in tiers]
    selected = _select_turn_tiers(tiers)
    _log_tiers(path, tiers, selected)
    return _extract_turns(selected)


def select_labelled_spans(path: Path, tiers: list[Tier], column: Mapping[str, str]) -> list[Segment]:
    """Return the segments whose text is an emotion. One without a speaker gets that of the turn it overlaps most."""
    tiers = _assign_roles(path, tiers, column)
    selected = [tier for tier in tiers if tier.role == "emotion"]
    if not selected:
        unknown = [tier for tier in tiers if tier.role == "unknown"]
        texts = [text for tier in unknown for text in _get_texts(tier.segments)]
        if not _are_categories(texts) or all(map(_is_proper_name, texts)):
            raise CorpusError(
                f"{path}: found no emotion labels in {_format_names(tiers)}. "
                "If a tier holds labels, name it with --column emotion=TIER, in which * matches any text."
            )
        selected = unknown
    _log_tiers(path, tiers, selected)
    turns = [turn for turn in _extract_turns(_select_turn_tiers(tiers)) if turn.speaker]
    starts, ends = np.array([turn.start for turn in turns]), np.array([turn.end for turn in turns])
    spans = []
    for span in (span for tier in selected for span in tier.segments if span.text):
        if turns and not span.speaker:
            overlaps = np.minimum(ends, span.end) - np.maximum(starts, span.start)
            span = replace(span, speaker=turns[overlaps.argmax()].speaker if overlaps.max() > 0 else "")
        spans.append(span)
    return spans


def _get_texts(segments: list[Segment]) -> list[str]:
    return [span.text for span in segments if span.text]


def _is_proper_name(text: str) -> bool:
    """Return whether `text` is a name whose first and last words have a capital or a digit."""
    words = text.split()
    return is_name(text) and all(word != word.lower() or re.search(r"\d", word) for word in (words[0], words[-1]))


def _are_categories(texts: list[str]) -> bool:
    max_count = min(_MAX_LABEL_COUNT, len(texts) / _MIN_SPANS_PER_LABEL)
    return 0 < len(set(map(normalize_name, texts))) <= max_count and all(map(is_name, texts))


def _has_speaker_texts(tier: Tier) -> bool:
    """Return whether an anonymous tier holds proper names, or a few words that recur, as "agent" and "customer" do."""
    texts = _get_texts(tier.segments)
    if tier.role != "unknown" or tier.segments[0].speaker or not texts or any(map(_NUMBERED_LABEL.fullmatch, texts)):
        return False
    is_recurring = len(set(texts)) < len(texts) and (len(set(texts)) <= 2 or _are_categories(texts))
    return all(_is_proper_name(text) or (is_recurring and is_name(text) and " " not in text) for text in texts)


def _assign_roles(path: Path, tiers: list[Tier], column: Mapping[str, str]) -> list[Tier]:
    """Apply the user's `column`, recognise emotions by their values, and drop the intervals that mark silence."""
    patterns = {
        role: normalize_name(column[role]).replace("[", "[[]") for role in ("speaker", "emotion") if role in column
    }
    requested_roles: dict[str, str] = {}
    for role, pattern in patterns.items():
        names = [tier.name for tier in tiers if pattern and fnmatchcase(normalize_name(tier.name), pattern)]
        if pattern and not names:
            raise CorpusError(f"{path}: has no tier “{column[role]}” for {role}, only {_format_names(tiers)}")
        requested_roles |= dict.fromkeys(names, role)

    spoken_segments = [[span for span in tier.segments if not _SILENCE_PATTERN.fullmatch(span.text)] for tier in tiers]
    texts_by_tier = list(map(_get_texts, spoken_segments))
    # Tiers of labels are also judged together, since one speaker may have only labels that are not known emotions.
    label_tiers = [
        texts
        for tier, texts in zip(tiers, texts_by_tier, strict=True)
        if tier.role == "unknown" and all(map(is_name, texts))
    ]
    share_emotions = are_emotions([text for texts in label_tiers for text in texts])

    assigned = []
    for tier, spoken, texts in zip(tiers, spoken_segments, texts_by_tier, strict=True):
        has_emotions = are_emotions(texts) or (share_emotions and texts and texts in label_tiers)
        role = "emotion" if tier.role == "unknown" and has_emotions else tier.role
        role = requested_roles.get(tier.name, "transcript" if role in patterns else role)
        segments = tier.segments if role == "speaker" else spoken
        # A name such as `valence` is no participant's if the user gave it for a role.
        if normalize_name(tier.name) in patterns.values():
            segments = [replace(span, speaker="") if span.speaker == tier.name else span for span in segments]
        if segments:
            assigned.append(Tier(tier.name, role, segments))
    return assigned


def _select_turn_tiers(tiers: list[Tier]) -> list[Tier]:
    if speaker_tiers := [tier for tier in tiers if tier.role == "speaker"]:
        return speaker_tiers
    tiers_by_participant: dict[tuple[str, str], list[Tier]] = {}
    for tier in (tier for role in _TURN_ROLES for tier in tiers if tier.role == role):
        tiers_by_participant.setdefault((tier.segments[0].speaker, tier.segments[0].channel), []).append(tier)
    if len(tiers_by_participant) > 1:
        tiers_by_participant.pop(("", ""), None)
    return [tier for group in tiers_by_participant.values() for tier in group if tier.role == group[0].role]


def _extract_turns(tiers: list[Tier]) -> list[Segment]:
    """Return the segments of `tiers` in order of time, with words and phones joined into utterances."""
    turns: list[Segment] = []
    for tier in tiers:
        for index, span in enumerate(sorted(tier.segments, key=lambda span: span.start)):
            if index and tier.role in ("words", "phones") and span.start - turns[-1].end < _MIN_PAUSE_SECONDS:
                turns[-1] = replace(turns[-1], end=span.end)
            else:
                turns.append(replace(span, speaker=span.text) if tier.role == "speaker" else span)
    # Two tiers, such as those of a transcript and its orthography, may mark the same span.
    unique_turns = {(turn.start, turn.end, turn.speaker, turn.channel): turn for turn in turns}
    return sorted(unique_turns.values(), key=lambda turn: turn.start)


def _log_tiers(path: Path, tiers: list[Tier], selected: list[Tier]) -> None:
    if len(tiers) > 1:
        unused = [tier for tier in tiers if tier not in selected]
        log.info("%s: spans are read from %s. Unused: %s", path, _format_names(selected), _format_names(unused))


def _format_names(tiers: list[Tier]) -> str:
    return ", ".join(dict.fromkeys(f"“{tier.name}”" for tier in tiers)) or "no tier"
