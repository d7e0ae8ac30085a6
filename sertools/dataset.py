"""The one path from a clip table to aligned feature tables in which duplicate recordings are marked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sertools.corpora.custom import COLUMNS, format_clip_names
from sertools.features import FeatureSet, portable, signal_statistics
from sertools.features.duplicates import group_overlapping_spans, identify_recordings
from sertools.features.feature_table import keep_features
from sertools.storage.tables import KEY_COLUMNS, compute

type FeatureSource = FeatureSet | str | pd.DataFrame


@dataclass(frozen=True)
class Dataset:
    """The usable clips and their features. `clips`, `statistics` and all `tables` have the same rows and index.

    Attributes
    ----------
    clips : DataFrame
        The clip table with all its columns, and `recording`, an id that copies and overlapping spans share.
    statistics : DataFrame
        The feature table of `signal_statistics`.
    tables : dict of DataFrame
        A feature table for each feature set, with `CLIP_COLUMNS` and `recording`.
    problems : dict
        An error message for each excluded clip, keyed by its path and span.
    reference : DataFrame or None
        The `reference` of `build_dataset`, with `recording` ids that are comparable to those of `clips`.
    """

    clips: pd.DataFrame
    statistics: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    problems: dict[str, str]
    reference: pd.DataFrame | None = None

    def select_clips(self, mask: ArrayLike) -> Self:
        """Return a dataset of the rows where the boolean `mask`, of shape (clips,), is true."""

        def select_rows(table: pd.DataFrame) -> pd.DataFrame:
            return table[np.asarray(mask)].reset_index(drop=True)

        tables = {name: select_rows(table) for name, table in self.tables.items()}
        return replace(self, clips=select_rows(self.clips), statistics=select_rows(self.statistics), tables=tables)

    def add_features(self, feature_sets: Mapping[str, FeatureSource]) -> Self:
        """Return a dataset that also has `feature_sets`, as for `build_dataset`, without the clips that one lacks."""
        dataset = self
        for name, source in feature_sets.items():
            if isinstance(source, pd.DataFrame):
                table = source
                missing = format_clip_names(dataset.clips[_find_rows(dataset.clips, table) < 0], "path")
                problems = {clip_name: f"{clip_name}: has no row in {name}, or has several" for clip_name in missing}
            else:
                table, problems = compute(dataset.clips.filter(COLUMNS), source)
            rows = _find_rows(dataset.clips, table)
            dataset = dataset.select_clips(rows >= 0)
            table = table.iloc[rows[rows >= 0]].reset_index(drop=True).assign(recording=dataset.clips.recording)
            dataset = replace(dataset, tables=dataset.tables | {name: table}, problems=dataset.problems | problems)
        return dataset


def build_dataset(
    clips: pd.DataFrame, feature_sets: Mapping[str, FeatureSource], *, reference: pd.DataFrame | None = None
) -> Dataset:
    """Compute the signal statistics and the feature tables of a clip table, and mark its duplicates.

    Parameters
    ----------
    clips : DataFrame
        One row a clip, with `CLIP_COLUMNS`, `path` and optionally `start`, `end` and `channel`.
        `KEY_COLUMNS` must be unique.
    feature_sets : dict
        Maps each table's name to a `FeatureSet`, the name of a built-in one, or a feature table with `CLIP_COLUMNS`.
        It may be empty, so that the clips can be checked before a slow `Dataset.add_features`.
    reference : DataFrame, optional
        The `signal_statistics` of other clips, among which to search for duplicates.

    Returns
    -------
    Dataset
        The clips for which every feature set has values, in their original order.
    """
    # One decoding serves both the statistics and `portable`, which the audit always needs together.
    portable_names = [name for name, source in feature_sets.items() if _is_portable(source)]
    first_pass = _STATISTICS_AND_PORTABLE if portable_names else signal_statistics.FEATURES
    table, problems = compute(clips.filter(COLUMNS), first_pass)
    precomputed = {name: keep_features(table, portable.FEATURES.columns) for name in portable_names}

    clips = clips[_find_rows(clips, table) >= 0].reset_index(drop=True)
    statistics = keep_features(table, signal_statistics.FEATURES.columns)
    reference_count = 0 if reference is None else len(reference)
    searched = pd.concat([reference, statistics.assign(recording=group_overlapping_spans(clips))])
    all_ids = identify_recordings(searched, reference_count=reference_count)
    reference_ids, recording_ids = np.split(all_ids, [reference_count])
    dataset = Dataset(
        clips=clips.assign(recording=recording_ids),
        statistics=statistics.assign(recording=recording_ids),
        tables={},
        problems=problems,
        reference=None if reference is None else reference.assign(recording=reference_ids),
    )
    return dataset.add_features({**feature_sets, **precomputed})


def _find_rows(clips: pd.DataFrame, table: pd.DataFrame) -> np.ndarray:
    """Return the position of each row of `clips` in `table`, or -1 where it is absent."""
    return pd.MultiIndex.from_frame(table[KEY_COLUMNS]).get_indexer(pd.MultiIndex.from_frame(clips[KEY_COLUMNS]))


def _is_portable(source: FeatureSource) -> bool:
    return source is portable.FEATURES or (isinstance(source, str) and source == "portable")


def _compute_statistics_and_portable(signal: np.ndarray) -> np.ndarray:
    return np.concatenate([signal_statistics.FEATURES.compute(signal), portable.FEATURES.compute(signal)])


_STATISTICS_AND_PORTABLE = FeatureSet(
    "portable",
    [*signal_statistics.FEATURES.columns, *portable.FEATURES.columns],
    _compute_statistics_and_portable,
    signal_statistics.FEATURES.settings | portable.FEATURES.settings,
)
