"""Find the columns of a user's feature table that give the label away without describing the audio."""

import numpy as np
import pandas as pd

from sertools.errors import CorpusError

_MIN_ROW_COUNT = 12  # fewer integers can be in order by chance
_MAX_CODE_COUNT = 20
_MIN_CLIPS_PER_CODE = 4
_MIN_CODE_UAR = 0.95  # below 1, since some labels may have been corrected after the codes were written
_MIN_COPY_CORRELATION = 0.99


def check_feature_leaks(values: pd.DataFrame, labels: pd.Series, name: str) -> None:
    """Raise `CorpusError` if a column is a code for the label, or a row number, which is one in a sorted corpus.

    Parameters
    ----------
    values : DataFrame
        Floats, in the row order of the user's table.
    labels : Series
        The label, or the rating as a float, for each index value of `values`.
    name : str
        The table's name in the error message.
    """
    labels = labels.loc[values.index]
    if pd.api.types.is_float_dtype(labels):
        is_leak, cause = _find_copies(values, labels), f"is a copy of {labels.name}"
    else:
        is_leak, cause = _find_codes(values, labels), "is a code for the label"
    faults = []
    for column, cells in values.items():
        if is_leak[column]:
            faults.append(f"the column {column} {cause}")
        elif _is_row_number(cells.dropna().to_numpy()):
            faults.append(f"the column {column} is a row number")
    if faults:
        raise CorpusError(f"{name}: {'; '.join(faults[:20])}. Remove {'it' if len(faults) == 1 else 'them'}.")


def _find_copies(values: pd.DataFrame, ratings: pd.Series) -> pd.Series:
    """Return whether each column ranks the clips as `ratings` does, or in reverse, as it would after any rescaling."""
    values, ratings = values[ratings.notna()], ratings.dropna()
    with np.errstate(invalid="ignore", divide="ignore"):  # a column may be constant
        correlations = values.loc[:, values.count() >= _MIN_ROW_COUNT].rank().corrwith(ratings.rank())
    return correlations.reindex(values.columns).abs() >= _MIN_COPY_CORRELATION


def _find_codes(values: pd.DataFrame, labels: pd.Series) -> pd.Series:
    """Return whether each column is a code for `labels`."""
    label_ids, value_counts = pd.factorize(labels)[0], values.nunique()
    is_code = (values.groupby(label_ids).nunique().max() == 1) & (value_counts > 1)
    max_code_count = min(_MAX_CODE_COUNT, len(values) // _MIN_CLIPS_PER_CODE)
    for column in values.columns[value_counts <= max_code_count]:
        is_code[column] |= _is_code(values[column], label_ids)
    return is_code


def _is_code(cells: pd.Series, label_ids: np.ndarray) -> bool:
    """Return whether each value of `cells` determines the label. A merged label has several codes."""
    label_shares = pd.crosstab(pd.factorize(cells)[0], label_ids, normalize="columns")
    return label_shares.shape[1] > 1 and label_shares.max(axis="columns").sum() / label_shares.shape[1] >= _MIN_CODE_UAR


def _is_row_number(values: np.ndarray) -> bool:
    """Return whether `values` are integers that count rows, with or without gaps, restarts or a later shuffle."""
    if len(values) < _MIN_ROW_COUNT or (values % 1).any():
        return False
    steps, sorted_steps = np.diff(values), np.diff(np.sort(values))
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    is_dense = sorted_steps.min() > 0 and np.mean(sorted_steps == sorted_steps.min()) > 0.8
    return bool(is_monotonic or is_dense or np.mean(steps == 1) > 0.8)
