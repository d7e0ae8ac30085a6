"""Format values as plain text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

MISSING_CELL = "–"


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula.

    >>> escape_formula("=1+1"), escape_formula("-1"), escape_formula(-1.5)
    ("'=1+1", '-1', -1.5)
    """
    return f"'{value}" if isinstance(value, str) and re.match(r"(?!-\d*$)[=+\-@\t\r]", value) else value


def format_cell(value: Any, digits: int = 1) -> str:
    """Format a table's cell, with `digits` decimals for a float and a dash for a missing value.

    >>> [format_cell(value) for value in (-0.01, 3, None)]
    ['0.0', '3', '–']
    """
    if pd.isna(value) is True:
        return MISSING_CELL
    return f"{value:z.{digits}f}" if pd.api.types.is_float(value) else str(value)


def truncate_label(label: Any, width: int = 40) -> str:
    """Shorten a label to a display width of at most `width`, by replacing its middle with an ellipsis.

    >>> truncate_label("angry"), truncate_label("angry, but only a little", 12)
    ('angry', 'angry…ittle')
    """
    text = " ".join(str(label).split())
    if get_display_width(text) <= width:
        return text
    candidates = (f"{text[:length]}…{text[-length:]}" for length in range(width // 2, 0, -1))
    return next(candidate for candidate in candidates if get_display_width(candidate) <= width)


def get_display_width(text: str) -> int:
    """Count the columns that `text` occupies. A wide East Asian character occupies two."""
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def format_first_items(items: Sequence[str], max_count: int = 20) -> str:
    """Join at most `max_count` items with commas, followed by an ellipsis if there are more.

    >>> format_first_items(["a", "b", "c"], 2)
    'a, b, …'
    """
    return ", ".join([*items[:max_count], "…"] if len(items) > max_count else items)


def format_list(items: Iterable[Any]) -> str:
    """Join items as a list in an English sentence.

    >>> format_list(["a", "b", "c"]), format_list([])
    ('a, b and c', 'nothing')
    """
    *leading, last = [str(item) for item in items] or ["nothing"]
    return f"{', '.join(leading)} and {last}" if leading else last
