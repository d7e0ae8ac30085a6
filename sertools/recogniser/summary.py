"""Summarise a timeline by speaker, for `sertools predict --summary`. Notebook 12 demonstrates it."""

import pandas as pd

from sertools.recogniser.turns import LOCATION_COLUMNS, find_probability_columns


def summarize_timeline(table: pd.DataFrame) -> pd.DataFrame:
    """Reduce a timeline to one row for each file, channel and speaker.

    Parameters
    ----------
    table : DataFrame
        From `Recogniser.predict` with `timeline=True`. Rows with no prediction are ignored.

    Returns
    -------
    DataFrame
        `file`, then `channel` and `speaker` if `table` has them, `speech_seconds` and `utterance_count`. Each
        emotion's column has the share of `speech_seconds` with that label. A rating, such as `arousal`, is its
        mean weighted by duration.

    Examples
    --------
    >>> table = pd.DataFrame({"file": "a", "start": [0, 5], "end": [3, 6], "emotion": ["sad", "angry"]})
    >>> summarize_timeline(table.assign(angry=[0.1, 0.6], sad=[0.9, 0.4], arousal=[0.2, 0.6]))
      file  speech_seconds  utterance_count  angry   sad  arousal
    0    a               4                2   0.25  0.75      0.3
    """
    values = table.drop(columns=[*LOCATION_COLUMNS, "emotion"], errors="ignore")
    values = values.select_dtypes("number") if len(table) else values  # An empty table has no numeric types.
    has_prediction = table.emotion.notna() if "emotion" in table else values.notna().any(axis=1)
    table, values = table[has_prediction], values[has_prediction]
    for column in find_probability_columns(table) if "emotion" in table else []:
        values[column] = table.emotion.isin([column, column.removeprefix("p_")])

    seconds = table.end - table.start
    keys = [table[name] for name in ("file", "channel", "speaker") if name in table]
    summary = seconds.groupby(keys, dropna=False).agg(speech_seconds="sum", utterance_count="size")
    weighted_sums = values.mul(seconds, axis=0).groupby(keys, dropna=False).sum()
    return pd.concat([summary, weighted_sums.div(summary.speech_seconds, axis=0)], axis=1).reset_index()
