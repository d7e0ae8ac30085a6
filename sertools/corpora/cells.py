"""Convert a table's cells to text, and recognise missing values and channel numbers."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from sertools.corpora.names import normalize_name

# As R, pandas, SQL, spreadsheets, Praat and people write them, after `normalize_name`.
MISSING_VALUES = frozenset(
    {"", "na", "n/a", "n.a", "#n/a", "<na>", "nan", "nat", "none", "null", "nil", "\\n", "missing", "undefined"}
    | {"--undefined--", "?", "-", "--", "–", "—", "#value!", "#ref!"}
)
_CHANNEL_NAMES = {"left": "1", "l": "1", "a": "1", "right": "2", "r": "2", "b": "2"}


def format_cell(cell: object) -> str:
    """Return the text of a cell of any type, without zero-width spaces, NUL characters or surrounding whitespace.

    >>> [format_cell(cell) for cell in (" a ", 3.0, None, pd.NaT, [0], {"path": "a.wav", "bytes": None})]
    ['a', '3', '', 'NaT', '0', 'a.wav']
    """
    match cell:
        case str():
            return cell.replace("\u200b", "").replace("\0", "").strip()
        case float() | np.floating():
            return "" if np.isnan(cell) else f"{cell:.15g}"
        case list() | np.ndarray():
            return " ".join(map(format_cell, cell))
        case dict():  # an audio column of Hugging Face's datasets
            return format_cell(cell.get("path"))
    return "" if cell is None or cell is pd.NA else str(cell)


def blank_missing_values(values: pd.Series, literal_values: Collection[str] = ()) -> pd.Series:
    """Replace each of the `MISSING_VALUES` in a column of text by "", unless it is one of `literal_values`."""
    missing_keys = MISSING_VALUES - set(map(normalize_name, literal_values))
    return values.mask(values.isin([value for value in values.unique() if normalize_name(value) in missing_keys]), "")


def parse_channels(values: pd.Series, *, is_zero_based: bool = False) -> pd.Series:
    """Convert a column of channels to the text of numbers counted from 1. An empty cell stays empty.

    Numbers are counted from 0 if `is_zero_based`, or if one of them is 0.

    Raises
    ------
    ValueError
        If a value is neither a number nor a name such as "left".

    Examples
    --------
    >>> parse_channels(pd.Series(["0", "ch1", "", "Right"])).tolist()
    ['1', '2', '', '2']
    """
    text = values.str.lower().mask(values.str.fullmatch(r"\d+( \d+)+"), "")  # several channels are mixed
    numbers = text.str.extract(r"^(?:ch|channel)?[ _]?([0-9]{1,4})(?:\.0)?$")[0].astype(float)
    if is_zero_based or (numbers == 0).any():
        numbers += 1
    channels = text.map(_CHANNEL_NAMES).astype("str").fillna(numbers.map(format_cell))
    if len(invalid := values[(channels == "") & (text != "")]):
        raise ValueError(f"row {invalid.index[0]}: channel is “{invalid.iloc[0]}”, expected 1, 2, …, left or right")
    return channels
