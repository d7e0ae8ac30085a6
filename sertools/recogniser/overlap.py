"""Measure how much of each row another speaker talks over. A label of overlapped speech describes the mixture."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sertools.corpora.tiers import Segment


def add_overlap(table: pd.DataFrame, segments_by_file: Mapping[str, Sequence[Segment]]) -> pd.DataFrame:
    """Insert the column `overlap` after `end`: the share of each row that other speakers' segments cover.

    Parameters
    ----------
    table : DataFrame
        With `file`, `speaker`, `start` and `end`.
    segments_by_file : dict
        All the segments of each file, including those that have no row.

    Returns
    -------
    DataFrame
        `overlap` is from 0 to 1, or NaN for a row with no `speaker`.
    """
    overlap = pd.Series(np.nan, table.index)
    for (file, speaker), rows in table.groupby(["file", "speaker"]):
        spans = [(other.start, other.end) for other in segments_by_file[file] if other.speaker not in ("", speaker)]
        covered_seconds = _count_seconds_before(rows.end, spans) - _count_seconds_before(rows.start, spans)
        overlap[rows.index] = covered_seconds / (rows.end - rows.start)
    table = table.copy()
    table.insert(list(table).index("end") + 1, "overlap", overlap.round(9))  # so that full overlap is exactly 1
    return table


def _count_seconds_before(times: pd.Series, spans: list[tuple[float, float]]) -> np.ndarray:
    """Return the length of the union of `spans` up to each of `times`."""
    starts, ends = np.array(sorted([(0.0, 0.0), *spans])).T
    ends = np.maximum.accumulate(ends)
    starts = np.maximum(starts, [0, *ends[:-1]])  # The spans are now disjoint.
    totals = np.cumsum(ends - starts)
    return np.interp(times, np.ravel([starts, ends], "F"), np.ravel([totals - (ends - starts), totals], "F"))
