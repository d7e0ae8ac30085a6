"""Canonical names of emotions and languages, and their aliases."""

import re
import unicodedata

import pandas as pd

UNSTATED_LANGUAGE = "unstated"
# What differs between spellings of one id: a final ".0", leading zeros, and a separator that is not between digits.
_ID_PADDING_PATTERN = re.compile(r"(?<=\d)\.0+$|(?<![\d.])0+(?=\d)|(?<=\D)[ _-]|(?<=\d)[ _-](?=\D)")


def build_alias_map(**aliases: str) -> dict[str, str]:
    """Map each keyword in lower case, and each of its space-separated aliases, to that keyword.

    >>> build_alias_map(sad="sadness")
    {'sad': 'sad', 'sadness': 'sad'}
    """
    return {alias: name for name, text in aliases.items() for alias in (name.lower(), *text.split())}


EMOTION_NAMES = build_alias_map(
    angry="anger ang",
    happy="happiness hap joy joyful",
    sad="sadness",
    neutral="neu neutrality",
    fear="fearful afraid",
    disgust="disgusted",
    surprise="surprised",
    boredom="bored",
    calm="",
)
LANGUAGE_NAMES = build_alias_map(
    German="de deu ger deutsch",
    English="en eng",
    Italian="it ita italiano",
    Urdu="ur urd",
    Polish="pl pol polski",
    Bengali="bn ben bangla",
    Korean="ko kor",
    Japanese="ja jpn",
    Danish="da dan dk dansk",
    Amharic="am amh",
)


def normalize_name(name: str) -> str:
    """Return `name` case-folded in Unicode form NFKC, without surrounding whitespace or a trailing full stop."""
    return unicodedata.normalize("NFKC", name).strip().rstrip(".").casefold()


def unify_speaker_ids(ids: pd.Series) -> pd.Series:
    """Give the longest spelling to all ids that differ only in case, leading zeros, separators or a final ".0".

    >>> unify_speaker_ids(pd.Series(["3", "03", "30", "S_1", "s1", "1_11", "11_1"])).tolist()
    ['03', '03', '30', 'S_1', 'S_1', '1_11', '11_1']
    """
    ids = unify_spellings(ids, {})
    keys = {name: _ID_PADDING_PATTERN.sub("", normalize_name(name)) for name in ids.dropna().unique()}
    spellings = {keys[name]: name for name in sorted(keys, key=lambda name: ("." not in name, len(name), name))}
    return ids.map({name: spellings[key] for name, key in keys.items()}).astype("str")


def unify_spellings(names: pd.Series, canonical_names: dict[str, str]) -> pd.Series:
    """Give one spelling to all names that are equal after `normalize_name`.

    Parameters
    ----------
    names : Series of str
    canonical_names : dict
        Maps normalised names to their spelling. Any other name gets its alphabetically first spelling in `names`.

    Returns
    -------
    Series of str
    """
    unique_names = sorted(names.dropna().unique(), reverse=True)
    spellings = {normalize_name(name): unicodedata.normalize("NFC", name.strip()) for name in unique_names}
    spellings |= canonical_names
    return names.map({name: spellings[normalize_name(name)] for name in unique_names}).astype("str")
