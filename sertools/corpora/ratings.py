"""Numeric ratings, and tables with a row or a column for each rater. See docs/your-corpus.md.

Until `combine_raters`, a clip has a row for each `rater`, whose answer for a column `name` is in `rated.name`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sertools.corpora import CLIP_COLUMNS
from sertools.corpora.headings import split_words
from sertools.corpora.labels import list_labels, rename_labels
from sertools.corpora.names import normalize_name
from sertools.errors import CorpusError
from sertools.utils.text_format import format_first_items, format_list

RATED_PREFIX = "rated."
RESERVED_COLUMNS = (
    *CLIP_COLUMNS,
    "path",
    "start",
    "end",
    "channel",
    "split",
    "fold",
    "recording",
    "predicted",
    "rater",
)
_DIMENSIONS = ("arousal", "valence", "dominance", "activation")
_RATING_WORDS = {*_DIMENSIONS, "rating", "score", "intensity"}
_LABEL_HEADINGS = ("emotion", "label", "category")
_MAX_CODE_COUNT = 8  # more integer labels than this are taken for a rating scale


def list_target_columns(target: str | Sequence[str] | None) -> dict[str, str]:
    """Map the clip table's column for each `target` to that target. They differ only for a reserved name.

    >>> list_target_columns(["Arousal", "emotion"])
    {'Arousal': 'Arousal', 'emotion_rating': 'emotion'}
    """
    names = {normalize_name(name): name for name in list_labels(target or [])}
    return {f"{name}_rating" if key in RESERVED_COLUMNS else name: name for key, name in names.items()}


def parse_ratings(text: pd.Series) -> pd.Series:
    """Convert text to finite floats, or NaN. A decimal comma and a typographic minus sign are accepted."""
    numbers = pd.to_numeric(text.astype("str").str.replace(",", ".").str.replace("−", "-"), errors="coerce")
    return numbers.astype(float).replace([np.inf, -np.inf], np.nan)


def find_rater_columns(
    header: Sequence[str], name: str | None, rater_names: Sequence[str] = (), *, allow_bare: bool = False
) -> dict[str, int]:
    """Return the index of each rater's column for one question, or nothing unless there are two or more.

    Parameters
    ----------
    header : list of str
    name : str or None
        The question, which a heading has before or after its rater. None stands for the emotion.
    rater_names : list of str
        The raters. By default they are numbered or lettered, as in `2`, `a2`, `rater_2` or `Annotator B`.
    allow_bare : bool
        Whether to fall back on headings that are only a rater.

    Examples
    --------
    >>> find_rater_columns(["a1_A", "a1_V", "a2_A", "arousal_sd"], "arousal")
    {'a1': 0, 'a2': 2}
    """
    names = [name] if name else _LABEL_HEADINGS
    if name and normalize_name(name) in _DIMENSIONS:
        names = [name, name[:3], name[0]]
    question = "|".join(re.escape(_tokenize(text)) for text in names)
    explicit = "|".join(re.escape(_tokenize(text)) for text in rater_names)
    rater = explicit or r"(?:rater |[a-z]{1,3} )?\d+|rater [a-z]"
    patterns = [f"(?:{question}) ({rater})", f"({rater}) (?:{question})"]
    bare_patterns = [rf"({explicit or r'(?:rater|r) \d+|rater [a-z]'})"] if allow_bare else []
    headings = list(map(_tokenize, header))
    for pattern in *patterns, *bare_patterns:
        matches = [(match[1], index) for index, text in enumerate(headings) if (match := re.fullmatch(pattern, text))]
        if len(matches) == len(dict(matches)) > 1:
            return {rater.replace(" ", ""): index for rater, index in matches}
    return {}


def _tokenize(heading: str) -> str:
    """Return the words and numbers of `heading`, separated by spaces."""
    return " ".join(split_words(re.sub(r"\d+", r" \g<0> ", heading)))


def combine_raters(
    rows: pd.DataFrame, clip_names: pd.Series, rename: Mapping[str, str] | None
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame], dict[str, str]]:
    """Give all the rows of a clip its raters' most frequent emotion and mean ratings, unless it has its own.

    Parameters
    ----------
    rows : DataFrame
        One row for each clip and `rater`.
    clip_names : Series
        Identifies each row's clip.
    rename : dict, optional
        Labels are merged by it before they are counted. The results keep their old names.

    Returns
    -------
    rows : DataFrame
        Without the `rated.` columns. The emotion of a tied clip is missing.
    ratings : dict
        For each question, the individual answers, with the columns of `rows`, `value` and `is_tied`.
    ties : dict
        A message for each tied clip, keyed by its name.
    """
    ratings, ties = {}, {}
    rated_columns = [column for column in rows if column.startswith(RATED_PREFIX)]
    for column in rated_columns:
        name = column.removeprefix(RATED_PREFIX)
        answers = rows.assign(clip=clip_names, value=rows[column]).dropna(subset="value")
        if name == "emotion":
            answers["label"] = rename_labels(answers.value, rename)
            answers = _select_modes(answers, ["clip", "rater"]).drop_duplicates(["clip", "rater"], keep=False)
            modes = _select_modes(answers, ["clip"])
            is_tied = modes.duplicated("clip", keep=False)
            combined = modes[~is_tied].set_index("clip").value
            for clip, labels in modes[is_tied].groupby("clip").label:
                ties[str(clip)] = f"{clip}: its raters are tied between {format_list(sorted(labels))}"
        else:
            answers["value"] = answers.groupby(["clip", "rater"]).value.transform("mean")
            answers = answers.drop_duplicates(["clip", "rater"])
            combined = answers.groupby("clip").value.mean()
        values = clip_names.map(combined)
        rows = rows.assign(**{name: rows[name].astype(values.dtype).fillna(values) if name in rows else values})
        ratings[name] = answers.assign(is_tied=~answers["clip"].isin(combined.index))
    return rows.drop(columns=rated_columns), ratings, ties


def _select_modes(answers: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Return one row for each of the most frequent values of `label` in each group."""
    counts = answers.groupby([*keys, "label"]).label.transform("size")
    is_mode = counts == counts.groupby([answers[key] for key in keys]).transform("max")
    return answers[is_mode].drop_duplicates([*keys, "label"])


def check_labels_are_classes(labels: pd.Series, source: str | Path, heading: str | None) -> None:
    """Raise `CorpusError` if `labels` are plainly ratings. `heading` is their column, if the user named it."""
    numbers = parse_ratings(labels)
    if not numbers.notna().mean() > 0.9 or numbers.nunique() < 3:
        return
    is_named_rating = bool(_RATING_WORDS & set(split_words(heading or "")))
    may_be_scale = not heading and not Path(source).expanduser().is_dir() and not labels.str.match(r"0\d").any()
    is_scale = may_be_scale and (numbers.nunique() > _MAX_CODE_COUNT or numbers.min() < -1)
    if is_named_rating or is_scale or (numbers % 1).any():
        values = format_first_items([f"{value:g}" for value in np.unique(numbers.dropna())], 10)
        remedy = "give their column as --column emotion=HEADING" if is_scale else "name them with --rename"
        raise CorpusError(
            f"{source}: the labels ({values}) look like ratings, which are not scored as classes. To predict them, "
            f"add --target {heading or 'HEADING'}. If they are classes, {remedy}."
        )
