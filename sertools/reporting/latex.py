"""Format a table as LaTeX that fits the text area of an A4 article, and needs only the booktabs package."""

import re
import textwrap
from collections.abc import Iterator, Sequence

import pandas as pd

from sertools.utils.text_format import MISSING_CELL, get_display_width

# The capacity of the article class's 345 × 598 pt text area at \footnotesize, with room for a caption.
MAX_CHARACTERS, MAX_LINES = 80, 44
COLUMN_GAP = 1.4  # characters
WRAP_WIDTHS = (60, 45, 32, 24, 18, 13)  # characters, tried in this order
_NO_BREAK_SPACE = "\xa0"
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # at the start of a row, these would be options of the line break
    | {character: f"${character}$" for character in "<>|"}
    | {"−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$", "√": r"$\surd$", "Δ": r"$\Delta$"}
    | {"α": r"$\alpha$", "β": r"$\beta$", "ε": r"$\varepsilon$", "λ": r"$\lambda$", "σ": r"$\sigma$"}
)
WrappedColumn = list[list[str]]  # the lines of the heading, then those of each cell


def format_latex(cells: pd.DataFrame, caption: str, label_count: int) -> str:
    """Typeset a table of strings. One that exceeds a page is split into several `table` environments.

    Parameters
    ----------
    cells : DataFrame of str
        Its index is ignored.
    caption : str
    label_count : int
        The number of leading columns that label the rows. Every part repeats them.

    Returns
    -------
    str
    """
    for wrap_width in WRAP_WIDTHS:
        columns = [_wrap_column([heading, *column], wrap_width) for heading, column in cells.items()]
        if sum(map(_get_width, columns)) <= MAX_CHARACTERS:
            break
    labels, values = columns[:label_count], columns[label_count:]
    environments: list[str] = []
    for column_slice in _partition(list(map(_get_width, values)), MAX_CHARACTERS - sum(map(_get_width, labels))):
        header, *rows = zip(*labels, *values[column_slice], strict=True) if columns else [()]
        heights = [max(map(len, row)) for row in rows]
        for row_slice in _partition(heights, MAX_LINES - max(map(len, header), default=0)):
            part_caption = "Continued from the previous table." if environments else caption
            environments.append(_format_environment(header, rows[row_slice], part_caption))
    # LaTeX can defer only a few dozen floats.
    return "% Needs \\usepackage{booktabs}\n" + ("\\clearpage\n" if len(environments) > 8 else "").join(environments)


def _wrap_column(texts: list[str], wrap_width: int) -> WrappedColumn:
    """Wrap cells at `wrap_width`, and the heading, which comes first, at the cells' width. Intervals stay whole."""
    heading, *cells = (re.sub(r"(?<=\d,) (?=-?\d)", _NO_BREAK_SPACE, " ".join(text.split())) for text in texts)
    wrapped_cells = [textwrap.wrap(cell, max(wrap_width, 14 * ("[" in cell))) or [""] for cell in cells]
    lengths = [len(line) for lines in wrapped_cells for line in lines]
    heading_width = max([1, *lengths, *(min(len(word), wrap_width) for word in heading.split())])
    return [textwrap.wrap(heading, heading_width) or [""], *wrapped_cells]


def _get_width(column: WrappedColumn) -> float:
    """The width in characters. A capital letter is half as wide again as a digit."""
    widths = (get_display_width(line) + sum(map(str.isupper, line)) / 2 for lines in column for line in lines)
    return COLUMN_GAP + max(widths)


def _partition(sizes: Sequence[float], capacity: float) -> Iterator[slice]:
    """Split `sizes` into consecutive runs that each sum to at most `capacity`, or hold a single item."""
    start = 0
    for index in range(1, len(sizes)):
        if sum(sizes[start : index + 1]) > capacity:
            yield slice(start, index)
            start = index
    yield slice(start, None)


def _format_environment(header: Sequence[list[str]], rows: Sequence[Sequence[list[str]]], caption: str) -> str:
    columns = [" ".join(line for row in rows for line in row[index]) for index in range(len(header))]
    alignments = ["r" if re.fullmatch(rf"[-+\d.,\[\]\s{MISSING_CELL}]*", text) else "l" for text in columns]
    headings = [_format_lines(lines, alignment, "b") for lines, alignment in zip(header, alignments, strict=True)]
    body = pd.DataFrame([list(map(_format_lines, row, alignments, strict=True)) for row in rows], columns=headings)
    styler = body.style.hide(axis="index")
    styler.set_table_styles([{"selector": "footnotesize", "props": r":\setlength{\tabcolsep}{3pt};"}])
    return styler.to_latex(
        column_format="".join(alignments) or "l", caption=_escape(caption), position_float="centering", hrules=True
    )


def _format_lines(lines: list[str], alignment: str, anchor: str = "t") -> str:
    """A cell of one line, or a nested tabular whose top or bottom line, by `anchor`, is on the row's baseline."""
    text = r" \\ ".join(map(_escape, lines))
    return text if len(lines) == 1 else rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"


def _escape(text: str) -> str:
    with_minus_signs = re.sub(r"(?<![\w-])-(?=\d)", "−", " ".join(text.split()))
    return with_minus_signs.translate(_ESCAPES)
