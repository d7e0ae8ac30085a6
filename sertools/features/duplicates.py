"""Give each clip a `recording` id, which it shares with its copies and with the spans that overlap it."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from sertools.features.peak_matching import merge_aligned_clips
from sertools.features.peaks import PEAK_COLUMNS, PEAK_COUNT
from sertools.features.signal_statistics import SKETCH_COLUMNS, assign_recording_ids

_OVERLAP_TOLERANCE_SECONDS = 0.001  # adjacent spans may overlap by a rounding error


def identify_recordings(statistics: pd.DataFrame, *, reference_count: int = 0) -> np.ndarray:
    """Group the clips that share audio, directly or through other clips.

    Two clips share audio if their sketches show the same waveform, or if their spectral peaks align, as they do after
    a shift, trimming, added noise, encoding or a change of speed.

    Parameters
    ----------
    statistics : DataFrame
        The clips' `signal_statistics`. A row without peaks is matched by its sketch alone. Rows with the same value
        in an optional column `recording` stay together.
    reference_count : int
        The number of leading rows whose peaks are not compared with each other, which saves time.

    Returns
    -------
    ndarray of int64, shape (clips,)
        A hash of the sketch of each group's first row. It has 52 bits, so conversion to float preserves it.
    """
    sketches = pd.DataFrame(statistics[SKETCH_COLUMNS], dtype=np.float32)
    rows, waveform_ids = pd.Series(range(len(statistics))), assign_recording_ids(sketches.to_numpy())
    peaks = get_peaks(statistics)
    # Only one clip of each waveform is indexed, so that identical clips do not crowd out other neighbours.
    has_peaks = peaks.any(axis=(1, 2))
    indexed_rows = rows[has_peaks].groupby(waveform_ids[has_peaks]).last().to_numpy(int)
    aligned = DisjointSet(range(len(indexed_rows)))
    merge_aligned_clips(peaks[indexed_rows], indexed_rows >= reference_count, aligned)

    groups = DisjointSet(rows)
    aligned_ids = pd.Series([aligned[index] for index in aligned], indexed_rows, float).reindex(rows)
    for ids in waveform_ids, aligned_ids, statistics.reindex(columns=["recording"]).recording:
        for row, first_row in rows.groupby(np.asarray(ids)).transform("first").dropna().items():
            groups.merge(row, int(first_row))
    hashes = pd.Series(pd.util.hash_pandas_object(sketches, index=False).to_numpy() >> 12, dtype=np.int64)
    return hashes.groupby(np.array([groups[row] for row in rows])).transform("first").to_numpy()


def get_peaks(statistics: pd.DataFrame) -> np.ndarray:
    """Return the spectral peaks in `statistics`, shape (clips, PEAK_COUNT, 2). They are 0 where a row has none."""
    return statistics.reindex(columns=PEAK_COLUMNS).fillna(0).to_numpy(np.int32).reshape(-1, PEAK_COUNT, 2)


def group_overlapping_spans(clips: pd.DataFrame) -> np.ndarray:
    """Return an id for each row of a clip table, which the spans that overlap in one channel of a file share.

    Examples
    --------
    >>> group_overlapping_spans(pd.DataFrame({"path": "a.wav", "start": [3, 0, 1], "end": [4, 2, 3]})).tolist()
    [2, 1, 1]
    """
    spans = clips.reindex(columns=["path", "channel", "start", "end"]).reset_index(drop=True)
    spans = spans.fillna({"channel": 0, "start": 0, "end": np.inf}).sort_values(["path", "channel", "start"])
    tracks = [spans.path, spans.channel]
    previous_ends = spans.end.astype(float).groupby(tracks).cummax().groupby(tracks).shift(fill_value=-np.inf)
    return (spans.start >= previous_ends - _OVERLAP_TOLERANCE_SECONDS).cumsum().sort_index().to_numpy()
