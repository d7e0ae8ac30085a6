"""Choose the column of a user's table for each role, by its heading and its values. See docs/your-corpus.md."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from sertools import audio
from sertools.corpora import headings
from sertools.corpora.cells import format_cell
from sertools.corpora.file_matching import RecordingLocator
from sertools.corpora.names import normalize_name
from sertools.corpora.predefined_splits import parse_split_name
from sertools.corpora.times import RATE_ROLES, parse_time

LABEL_ROLES = ("emotion", "speaker", "language", "corpus", "split", "fold")
SPAN_ROLES = ("start", "end", "duration")
ROLES = ("file", *LABEL_ROLES, "rater", "channel", *SPAN_ROLES, *RATE_ROLES.values())
SAMPLE_ROW_COUNT = 50
_PAIRED_HEADINGS = [("from", "to"), ("t0", "t1")]  # a start and an end only if a table has both
_TIME_TOLERANCE_SECONDS = 0.01


def find_candidates(header: Sequence[str], column: Mapping[str, str]) -> dict[str, dict[int, int]]:
    """Return, for each role, the rank of each column index whose heading names it. `column` overrides the headings.

    A column `offset` is the span's end if there is a start, and otherwise its start.

    >>> find_candidates(["Label", "File name", "Onset (ms)", "Offset (ms)", "who"], {"speaker": "Who"})
    {'emotion': {0: 2}, 'file': {1: 1}, 'start': {2: 1}, 'end': {3: 1}, 'speaker': {4: 0}}
    """
    names = list(map(normalize_name, header))
    chosen = {
        role: {index: int(header[index] != heading) for index, name in enumerate(names) if name == key}
        for role, heading in column.items()
        if (key := normalize_name(heading))
    }
    candidates: dict[str, dict[int, int]] = defaultdict(dict)
    for index, heading in enumerate(header):
        if (match := headings.match_role(heading)) and not any(index in indices for indices in chosen.values()):
            candidates[match[0]][index] = match[1]
    if "offset" in candidates:
        candidates.setdefault("end" if "start" in candidates | chosen else "start", candidates.pop("offset"))
    first_words = [next(iter(headings.split_words(heading)), "") for heading in header]
    for pair in _PAIRED_HEADINGS:
        if set(pair) <= set(first_words) and not {"start", "end"} & candidates.keys():
            for role, word in zip(("start", "end"), pair, strict=True):
                candidates[role] = {first_words.index(word): headings.GENERIC_RANK}
    return {role: indices for role, indices in candidates.items() if role not in column} | {
        role: dict.fromkeys(indices, 0) if len(indices) == 1 else indices for role, indices in chosen.items() if indices
    }


def choose_columns(
    cells: pd.DataFrame, roles: Collection[str], column: Mapping[str, str], locator: RecordingLocator
) -> dict[str, tuple[int, ...]]:
    """Return the column index of each of the `roles` that `cells` has. `file` has two for a directory and a name.

    Raises
    ------
    ValueError
        If two columns fit a role equally and differ, or a column looks like a time and cannot be used.
    """
    candidates = find_candidates(list(cells.columns), column)
    columns = {}
    for role in filter(candidates.__contains__, roles):
        ranks = {index: rank for index, rank in candidates[role].items() if _has_role(cells, index, role, rank)}
        if role in SPAN_ROLES:
            ranks = {index: rank for index, rank in ranks.items() if _has_unit(cells.columns[index], candidates)}
        if role == "file":
            columns[role] = _choose_file_columns(cells, ranks, locator)
        elif ranks:
            best_indices = [index for index in ranks if ranks[index] == min(ranks.values())]
            if role == "emotion" and 0 not in ranks.values():  # `label` may spell out what `emotion_id` codes
                best_indices += [index for index in ranks if _groups_rows_alike(cells, [best_indices[0], index])]
            if role != "duration" or ("start" in columns and "end" not in columns):
                columns[role] = (_choose_equivalent_column(cells, best_indices, role),)
    if "start" in roles:
        _check_unused_times(cells, columns, column, candidates)
    return columns


def get_text(cells: pd.DataFrame, indices: Sequence[int]) -> pd.Series:
    """Return the text of one column, or the path that the text of a directory's and a name's columns make."""
    first, *others = (cells.iloc[:, index].astype(object).map(format_cell).astype("str") for index in indices)
    for names in others:
        first = (first.str.rstrip("/\\") + "/" + names).where((first != "") & (names != ""), "")
    return first


def _has_role(cells: pd.DataFrame, index: int, role: str, rank: int) -> bool:
    """Return False if a heading with other uses, such as `set` or `from`, has values that do not fit `role`."""
    if rank < headings.GENERIC_RANK:
        return True
    if role == "split":
        return any(map(parse_split_name, get_text(cells, [index]).unique()))
    return role not in SPAN_ROLES or bool(_parse_sample_times(cells, index).notna().any())


def _has_unit(heading: str, roles: Collection[str]) -> bool:
    unit = headings.get_time_unit(heading)
    return unit is not None and (unit not in RATE_ROLES or RATE_ROLES[unit] in roles)


def _parse_sample_times(cells: pd.DataFrame, index: int, unit: str = "s") -> pd.Series:
    """Return the first times of a column in seconds, with NaN for any other text."""

    def parse_or_nan(text: str) -> float:
        try:
            return parse_time(text, unit=unit)
        except ValueError:
            return math.nan

    values = get_text(cells, [index])
    return values[values != ""].head(SAMPLE_ROW_COUNT).map(parse_or_nan)


def _choose_equivalent_column(cells: pd.DataFrame, indices: list[int], role: str) -> int:
    """Return one of several columns that have the same times, or that group the rows alike. Prefer names to codes."""
    if role in SPAN_ROLES:
        units = {index: headings.get_time_unit(cells.columns[index]) or "s" for index in indices}
        indices = [index for index in indices if units[index] not in RATE_ROLES] or indices
    else:
        indices = [index for index in indices if get_text(cells, [index]).any()] or indices
        indices.sort(key=lambda index: get_text(cells, [index]).str.fullmatch(r"[-\d.]*").all())
    for pair in itertools.pairwise(indices):
        if role in SPAN_ROLES:
            first, second = (_parse_sample_times(cells, index, units[index]) for index in pair)
            is_equivalent = first.index.equals(second.index) and np.allclose(
                first, second, rtol=0, atol=_TIME_TOLERANCE_SECONDS, equal_nan=True
            )
        else:
            is_equivalent = _groups_rows_alike(cells, pair)
        if not is_equivalent:
            raise _make_ambiguity_error(cells, pair, role)
    return indices[0]


def _groups_rows_alike(cells: pd.DataFrame, indices: Sequence[int]) -> bool:
    first, second = (get_text(cells, [index]).factorize()[0] for index in indices)
    return np.array_equal(first, second)


def _make_ambiguity_error(cells: pd.DataFrame, indices: Sequence[int], role: str) -> ValueError:
    first, second = (cells.columns[index] for index in indices)
    remedy = "Rename one" if first == second else f"Choose one, as in --column '{role}={first}'"
    return ValueError(f"the columns “{first}” and “{second}” differ, and either could be the {role}. {remedy}.")


def _choose_file_columns(cells: pd.DataFrame, ranks: dict[int, int], locator: RecordingLocator) -> tuple[int, ...]:
    """Return the column that names the recordings, or the two columns that hold their directory and name."""
    indices = sorted(ranks, key=ranks.__getitem__)[:5]  # this bounds the number of pairs
    if len(indices) == 1:
        return (indices[0],)
    scores, paths = {}, {}
    for option in [*itertools.permutations(indices, 1), *itertools.permutations(indices, 2)]:
        names = get_text(cells.head(SAMPLE_ROW_COUNT), option)
        paths[option] = [path.resolve() for path in map(locator.find_recording, names) if path]
        suffix_count = sum(name.lower().endswith(audio.SUFFIXES) for name in names)
        scores[option] = len(paths[option]), 0 if paths[option] else suffix_count, -len(option), -ranks[option[-1]]
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] and paths[best] != paths[second]:
        raise _make_ambiguity_error(cells, [best[0], second[0]], "file")
    return best


def _check_unused_times(
    cells: pd.DataFrame,
    columns: dict[str, tuple[int, ...]],
    column: Mapping[str, str],
    candidates: dict[str, dict[int, int]],
) -> None:
    """Raise `ValueError` if a time that a span needs has no column, although one looks like it."""
    used_indices = set(itertools.chain(*columns.values()))
    lookalikes: dict[str, str] = {}
    for index, heading in enumerate(cells.columns):
        words = set(headings.split_words(heading))
        if "offset" in words and not words & {"start", "end"}:
            words.add("end" if "start" in columns | lookalikes else "start")
        for role in SPAN_ROLES:
            is_named = role in words or index in candidates.get(role, ())
            is_available = "attribute" not in words and index not in used_indices and column.get(role) != ""
            if is_named and is_available and _parse_sample_times(cells, index).notna().any():
                lookalikes[role] = heading
    has_end = bool({"end", "duration"} & columns.keys())
    for role, heading in lookalikes.items():
        if role in columns or (role != "start" and has_end) or (role == "duration" and "start" not in columns):
            continue
        has_time_word = bool({"time", *RATE_ROLES} & set(headings.split_words(heading)))
        if len(columns.keys() & SPAN_ROLES | lookalikes.keys()) > 1 or has_time_word or not _has_unit(heading, ()):
            rate_role = RATE_ROLES.get(headings.get_time_unit(heading) or "")
            remedy = f"Add a {rate_role} column" if rate_role else f"Name it like “{role} (s)”, with s, ms, min or h"
            raise ValueError(
                f"the column “{heading}” looks like a time, but its length in seconds is unknown. {remedy}, "
                "or ignore the times with --column start=,end="
            )
