"""Export tables as CSV, LaTeX and HTML. Users' text is never interpreted."""

import re
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.io.formats.style import Styler

from sertools.reporting.latex import format_latex
from sertools.scoring import has_ratings
from sertools.utils import outputs
from sertools.utils.atomic_write import write_files
from sertools.utils.text_format import escape_formula, format_cell

PREDICTION_COLUMNS = ["corpus", "file", "speaker", "fold", "emotion", "predicted", "repeat"]
RATING_PREDICTION_COLUMNS = ["corpus", "file", "speaker", "fold", "target", "rating", "predicted"]
PREDICTIONS_FORMAT = outputs.make_csv_format(
    "a table of predictions", lambda header: header[:6] in (PREDICTION_COLUMNS[:6], RATING_PREDICTION_COLUMNS[:6])
)


def format_csv(frame: pd.DataFrame, *, header: bool = True) -> str:
    """Format `frame` as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.

    >>> format_csv(pd.DataFrame({"file": ["=1+1"], "x": [-1]})).split()
    ['file,x', "'=1+1,-1"]
    """
    escaped = frame.rename(columns=escape_formula)
    for index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped.isetitem(index, frame.iloc[:, index].astype(object).map(escape_formula))
    return escaped.to_csv(index=False, header=header, lineterminator="\n")


def encode_csv(frame: pd.DataFrame) -> bytes:
    """Return `format_csv(frame)` in UTF-8."""
    return format_csv(frame).encode(errors="surrogateescape")


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write `format_csv(frame)` to `path` atomically."""
    write_files({path: encode_csv(frame)})


def select_prediction_columns(predictions: pd.DataFrame) -> pd.DataFrame:
    """Select the columns of a prediction table from which a score can be recomputed."""
    names = RATING_PREDICTION_COLUMNS if has_ratings(predictions) else PREDICTION_COLUMNS
    return predictions[[name for name in names if name in predictions]]


def count_label_levels(table: pd.DataFrame) -> int:
    """Count the index levels that label the rows: 0 for a default `RangeIndex`."""
    is_default = table.index.name is None and table.index.equals(pd.RangeIndex(len(table)))
    return 0 if is_default else table.index.nlevels


def flatten_table(table: pd.DataFrame) -> pd.DataFrame:
    """Convert a table to one row of headings, and one value in each cell.

    Parameters
    ----------
    table : DataFrame
        Its cells are numbers, text or `Estimate` objects.

    Returns
    -------
    DataFrame
        The row labels come first. A column with an `Estimate` is followed by its `low` and `high` bounds.

    Examples
    --------
    >>> from sertools.scoring import Estimate
    >>> flatten_table(pd.DataFrame({"UAR": [Estimate(61.25, 58, 64.5), 90]}, index=["ours", "published"]))
           index    UAR  UAR low  UAR high
    0       ours  61.25     58.0      64.5
    1  published  90.00      NaN       NaN
    """
    columns = []
    for name, cells in _flatten_axes(table).items():
        if not any(hasattr(cell, "low") for cell in cells):
            columns.append(cells)
            continue
        columns.append(pd.Series([getattr(cell, "value", cell) for cell in cells], name=name))
        for bound in "low", "high":
            columns.append(
                pd.Series([getattr(cell, bound, None) for cell in cells], name=f"{name} {bound}", dtype=float)
            )
    return pd.concat(columns, axis=1) if columns else pd.DataFrame()


def _flatten_axes(table: pd.DataFrame) -> pd.DataFrame:
    """Move the row labels into columns, and join the levels of each column label."""
    headings = [
        ": ".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)
        for label in table.columns
    ]
    flat = pd.DataFrame(table).set_axis(headings, axis="columns")
    return flat.reset_index(drop=not count_label_levels(table), allow_duplicates=True)


def style_table(table: pd.DataFrame, digits: int = 1) -> Styler:
    """Make a `Styler` that escapes all text for HTML, and shows floats with `digits` decimals."""

    def format_label(label: Any) -> str:
        return escape(str(label))

    def format_value(value: Any) -> str:
        text = escape(format_cell(value, digits))
        return re.sub(r"\[[-\d., ]+\]", r'<span style="white-space:nowrap">\g<0></span>', text)

    styler = Styler(table, uuid="", cell_ids=False).format(format_value)
    for axis in "index", "columns":
        styler.format_index(format_label, axis=axis).format_index_names(format_label, axis=axis, na_rep="")
    return styler if count_label_levels(table) else styler.hide(axis="index")


def export_table(
    table: pd.DataFrame, caption: str, digits: int = 1, *, max_rows: int | None = None
) -> dict[str, bytes]:
    """Export a table as CSV with every digit, and as LaTeX with `digits` decimals and at most `max_rows` rows.

    Returns
    -------
    dict
        The contents of each file, by suffix.
    """
    label_count = count_label_levels(table)
    cells = _flatten_axes(table).iloc[:max_rows].astype(object).map(format_cell, digits=digits)
    cells.columns = [*(str(name or "") for name in table.index.names[:label_count]), *cells.columns[label_count:]]
    latex = format_latex(cells, caption, label_count)
    return {"csv": encode_csv(flatten_table(table)), "tex": latex.encode(errors="replace")}
