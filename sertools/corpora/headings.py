"""Interpret a table's heading by its words: the role that it names, such as `speaker`, and its unit of time."""

import re
import unicodedata
from functools import lru_cache

from sertools.corpora.names import build_alias_map

_WORDS = build_alias_map(
    file="files path audio audios wav wavs wave sound recording recordings reco rec",
    clip="clips",
    session="video media call meeting conversation interview episode uri",
    emotion="emotions emo",
    label="labels class",
    speaker="speakers spk spkr talker",
    participant="actor subject subj person client",
    rater="raters annotator annotators coder judge listener worker labeler labeller evaluator",
    language="lang locale",
    corpus="",
    split="partition",
    set="subset usage train test",
    fold="",
    channel="chan ch",
    start="begin beginning beg onset tmin xmin",
    end="stop finish tmax xmax",
    offset="",
    duration="dur length",
    time="timestamp timecode ts t at in of position",
    span="segment seg utterance utt turn speech event",
    id="name code key",
    number="no nr num index idx",
    final="category cat categorical type major majority primary main gold true ground truth target consensus "
    "perceived intended custom",
    relative="rel absolute abs full local location",
    data="cv k",
    attribute="age sex gender intensity confidence score date",
    rate="freq frequency hz",
    sr="",
    fps="",
    h="hh hr hrs hour hours",
    min="m mm mins minute minutes",
    s="ss sec secs second seconds",
    ms="msec msecs millis millisec millisecond milliseconds mmm sss fff",
    us="μs usec microsecond microseconds",
    ns="nanosecond nanoseconds",
    samples="sample sampling",
    frames="frame",
)
_WORD_PATTERN = re.compile("|".join(sorted(_WORDS, key=len, reverse=True)))
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_BRACKETED_TEXT = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_UNIT_WORDS = {"h", "min", "s", "ms", "us", "ns", "samples", "frames"}
_COMPOUND_UNITS = {"s ms": "s"} | dict.fromkeys(["h min s", "h min s ms", "min s", "min s ms"], "clock")
_TIME_QUALIFIERS = " ".join(["time span clip offset number", *_UNIT_WORDS])
# For each role: the words that name it, the most specific first, and the words that may accompany them.
_ROLE_WORDS = {
    "file": ("file clip session", "id relative span"),
    "emotion": ("emotion label", "id number final rater"),
    "speaker": ("speaker participant", "id number label"),
    "rater": ("rater", "id number"),
    "language": ("language", "id"),
    "corpus": ("corpus", "id"),
    "split": ("split set", "id data final"),
    "fold": ("fold", "id number data set"),
    "channel": ("channel", "id number file"),
    "start": ("start", _TIME_QUALIFIERS),
    "end": ("end", _TIME_QUALIFIERS),
    "offset": ("offset", _TIME_QUALIFIERS),
    "duration": ("duration", _TIME_QUALIFIERS),
    "sample_rate": ("sr rate", "samples file"),
    "frame_rate": ("fps rate", "frames session"),
}
TIME_ROLES = ("start", "end", "offset", "duration")
GENERIC_RANK = 2


@lru_cache(maxsize=2**14)
def split_words(heading: str) -> tuple[str, ...]:
    """Return the words of `heading`, with one spelling for the synonyms of each known word.

    >>> split_words("SpkrID"), split_words("BEGINTIME (msec)"), split_words("speakerHeight")
    (('speaker', 'id'), ('start', 'time', 'ms'), ('speaker', 'height'))
    """
    words = []
    for chunk in re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", heading)):
        for part in [chunk] if _split_compound(chunk) else _CAMEL_CASE_BOUNDARY.split(chunk):
            words += _split_compound(part) or [part.casefold()]
    return tuple(words)


def _split_compound(text: str) -> list[str]:
    """Return the known words that make up all of `text`, or an empty list."""
    words = _WORD_PATTERN.findall(text.casefold())
    return [_WORDS[word] for word in words] if "".join(words) == text.casefold() else []


@lru_cache(maxsize=2**14)
def match_role(heading: str) -> tuple[str, int] | None:
    """Return the role that `heading` names, and its rank, or None.

    Rank 0 is the role's own name, 1 a synonym, and `GENERIC_RANK` or more a word that has other uses, such as `label`.

    >>> [match_role(heading) for heading in ("Speaker", "wav_filename", "class", "speaker_age", "num_speakers")]
    [('speaker', 0), ('file', 1), ('emotion', 2), None, None]
    """
    all_words = split_words(heading)
    if "attribute" in all_words or all_words[:1] == ("number",) or all_words == ("rate",):
        return None
    for role, (names, qualifiers) in _ROLE_WORDS.items():
        # Brackets hold a unit, a rater, or else a remark.
        text = heading if role in TIME_ROLES or "rater" in all_words else _BRACKETED_TEXT.sub("", heading)
        words = set(split_words(text))
        ranks = [rank for rank, name in enumerate(names.split(), 1) if name in words]
        if ranks and words <= {*names.split(), *qualifiers.split()}:
            return role, 0 if heading.casefold() == role else ranks[0]
    return None


def is_time_unit(text: str) -> bool:
    """Return whether `text` is only a unit of time, as "[ms]" is."""
    return bool(words := split_words(text)) and set(words) <= _UNIT_WORDS


def get_time_unit(heading: str) -> str | None:
    """Return the unit in a time's `heading`, as for `times.parse_time`: "s" if it has none, and None if it is unknown.

    >>> [get_time_unit(heading) for heading in ("start", "startMs", "End - ss.msec", "end [mm:ss]", "end (ticks)")]
    ['s', 'ms', 's', 'clock', None]
    """
    units = [word for word in split_words(heading) if word in _UNIT_WORDS]
    if not set(split_words(" ".join(_BRACKETED_TEXT.findall(heading)))) <= set(_TIME_QUALIFIERS.split()):
        return None
    return _COMPOUND_UNITS.get(" ".join(units)) if len(units) > 1 else next(iter(units), "s")
