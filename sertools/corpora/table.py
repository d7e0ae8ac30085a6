"""Read a user's table, from a file or a DataFrame, with its columns matched to roles. See docs/your-corpus.md."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from sertools.corpora import times
from sertools.corpora.cells import blank_missing_values, parse_channels
from sertools.corpora.columns import LABEL_ROLES, ROLES, SPAN_ROLES, choose_columns, find_candidates, get_text
from sertools.corpora.file_matching import RecordingLocator
from sertools.corpora.headings import get_time_unit, is_time_unit
from sertools.corpora.names import normalize_name
from sertools.corpora.table_reader import UTF8_ADVICE, Row, TableReader, check_cell_count, read_parquet
from sertools.errors import CorpusError
from sertools.utils.text_format import format_first_items

log = logging.getLogger(__name__)
_MAX_TITLE_ROWS = 100
_PERSONAL_NAMES = ("Na", "Nan", "Nat", "Nil")  # no program capitalises a missing value like these


class NoHeaderError(CorpusError):
    """A table has no header row with the required columns."""


class MissingHeadingError(CorpusError):
    """A table lacks the heading that `column` gives for `role`."""

    def __init__(self, message: str, role: str = "") -> None:
        super().__init__(message)
        self.role = role


@dataclass
class Table:
    """A user's table. Both DataFrames are indexed by row number, as a spreadsheet counts rows, or else from 1.

    Attributes
    ----------
    name : str
        What error messages call the table.
    records : DataFrame
        A column of text for each role that the table has. A missing value is "", except that times keep their text
        for `parse_span`. `channel` is counted from 1.
    other_columns : DataFrame
        The columns that have no role, with their own headings and types.
    headings : dict
        The heading of each role.
    units : dict
        The unit of `start`, `end` and `duration`, as for `times.parse_time`.
    reader : TableReader or None
        None for a DataFrame.
    """

    name: str
    records: pd.DataFrame
    other_columns: pd.DataFrame
    headings: dict[str, str]
    units: dict[str, str]
    reader: TableReader | None

    def iter_records(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each row's origin, such as "clips.csv, row 2", and its text by role."""
        for row_number, *values in self.records.itertuples(name=None):
            yield f"{self.name}, row {row_number}", dict(zip(self.records.columns, values, strict=True))

    def parse_span(self, record: dict[str, str]) -> tuple[float, float]:
        """Return the start and end of a record in seconds, or raise `ValueError`, as `times.parse_span` does."""
        return times.parse_span(record, self.units)

    def log_columns(self, more_headings: Mapping[str, list[str]] | None = None) -> None:
        """Log which column has each role, which `other_columns` give each key of `more_headings`, and the rest."""
        units = {role: f" in {unit}" for role, unit in self.units.items() if unit != "clock"}
        used = [f"{role} = “{heading}”{units.get(role, '')}" for role, heading in self.headings.items()]
        used += [f"{name} = {format_headings(headings)}" for name, headings in (more_headings or {}).items()]
        used_headings = set(itertools.chain(*(more_headings or {}).values()))
        unused = format_headings(heading for heading in self.other_columns if heading not in used_headings)
        log.info("%s: columns used: %s. Unused: %s", self.name, ", ".join(used), unused)


def read_table(
    source: Path | pd.DataFrame,
    *,
    required: Sequence[str],
    roles: Collection[str] = ROLES,
    column: Mapping[str, str] | None = None,
    name: str = "the table",
    literal_labels: Collection[str] = (),
) -> Table:
    """Read a table, and match its columns to roles.

    Parameters
    ----------
    source : Path or DataFrame
        A workbook, Parquet, delimited text or JSON lines. The named levels of an index count as columns.
    required : list of str
        The roles that the header must have.
    roles : list of str
        The roles to look for, from `columns.ROLES`.
    column : dict, optional
        The heading of a role, or "" to switch the role off.
    name : str
        What error messages call a DataFrame.
    literal_labels : list of str
        Emotions that are no missing values, although they are spelt like one, as "none" is.

    Returns
    -------
    Table

    Raises
    ------
    CorpusError
        If the table is unreadable or ambiguous, or `NoHeaderError` if it lacks a `required` role.
    """
    column = dict(column or {})
    if unknown_roles := column.keys() - set(ROLES):
        raise CorpusError(f"--column has the role “{min(unknown_roles)}”, expected one of {', '.join(ROLES)}")
    reader, directories = None, [Path.cwd()]
    if isinstance(source, pd.DataFrame):
        cells = _number_rows(source)
    else:
        name, reader, directories = str(source), TableReader(source), [source.parent, source.resolve().parent]
        is_parquet = source.suffix.lower() in (".parquet", ".pq")
        cells = _number_rows(read_parquet(source)) if is_parquet else _find_cells(reader, required, column)
    _check_header(name, list(cells.columns), required, column, reader)

    roles = [role for role in ROLES if role in roles or role in times.RATE_ROLES.values()]
    try:
        columns = choose_columns(cells, roles, column, RecordingLocator(directories))
    except ValueError as error:
        raise CorpusError(f"{name}: {error}") from error
    if missing_roles := [role for role in required if role not in columns]:
        raise NoHeaderError(f"{name}: no column has usable values for {missing_roles[0]}")
    headings = {role: "/".join(cells.columns[list(indices)]) for role, indices in columns.items()}
    units = {role: get_time_unit(headings[role]) or "s" for role in SPAN_ROLES if role in columns}
    first_cells = {role: "".join(get_text(cells.head(1), columns[role])) for role in units}
    if units and all(map(is_time_unit, first_cells.values())):  # a row of units below the header
        units = {role: get_time_unit(text) or "clock" for role, text in first_cells.items()}
        cells = cells.iloc[1:]
    for unit, role in times.RATE_ROLES.items():
        if role in columns and unit not in units.values():
            del columns[role], headings[role]
    records = pd.DataFrame({role: get_text(cells, indices) for role, indices in columns.items()}, cells.index)
    used_indices = set(itertools.chain(*columns.values()))
    other_columns = cells.iloc[:, [index for index in range(cells.shape[1]) if index not in used_indices]]
    table = Table(name, records, other_columns, headings, units, reader)
    _clean_records(table, literal_labels)
    return table


def _clean_records(table: Table, literal_labels: Collection[str]) -> None:
    """Check the encoding of the labels, blank the missing values, and number the channels."""
    records = table.records
    for role in records.columns.intersection(["file", "channel", "rater", *LABEL_ROLES]):
        values = blank_missing_values(records[role], literal_labels if role == "emotion" else ())
        is_name = records[role].isin(_PERSONAL_NAMES if role in ("speaker", "rater", "file") else ())
        records[role] = records[role].where(is_name, values)
        if table.reader and role != "file":
            table.reader.check_column_encoding(records[role])
    if "channel" in records:
        is_lhotse = table.headings.get("file") == "recording_id" and ".json" in Path(table.name).name
        try:
            records["channel"] = parse_channels(records.channel, is_zero_based=is_lhotse)
        except ValueError as error:
            raise CorpusError(f"{table.name}, {error}. If it is no audio channel, add --column channel=") from error


def _number_rows(frame: pd.DataFrame) -> pd.DataFrame:
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    frame = pd.DataFrame(frame).reset_index(levels) if levels else pd.DataFrame(frame)
    return frame.set_axis(range(1, len(frame) + 1)).set_axis(list(map(str, frame.columns)), axis="columns")


def _find_cells(reader: TableReader, required: Sequence[str], column: Mapping[str, str]) -> pd.DataFrame:
    """Return the rows below the first header that has the `required` roles, or else only the likeliest header."""
    best_score, best_header = (False, 0, 0), []
    best_rows: Iterable[Row] = []
    for rows in reader:
        filled_rows = (row for row in rows if any(row[1]))
        first_rows = list(itertools.islice(filled_rows, _MAX_TITLE_ROWS))
        for index, (_, header) in enumerate(first_rows):
            candidates, width = find_candidates(header, column), sum(map(bool, header))
            is_complete = set(required) <= candidates.keys()
            if (score := (is_complete, min(width, 2), len(candidates))) > best_score:
                best_score, best_header = score, header
                best_rows = itertools.chain(first_rows[index + 1 :], filled_rows) if is_complete else []
            if is_complete and width > 1:  # a single cell may be a title
                return _build_cells(reader, best_header, best_rows)
    return _build_cells(reader, best_header, best_rows)


def _build_cells(reader: TableReader, header: list[str], rows: Iterable[Row]) -> pd.DataFrame:
    """Return the data rows, padded to the width of `header`, without comments and repeated headers."""
    header_keys, body = list(map(normalize_name, header)), {}
    for number, cells in rows:
        is_comment = cells[0].startswith(("#", "```")) and not any(cells[1:])
        if is_comment or all(normalize_name(cell) == key for cell, key in zip(cells, header_keys, strict=False)):
            continue
        if any(cells[len(header) :]):
            raise CorpusError(f"{reader.path}, row {number}: more cells than the header. Is a quote missing?")
        body[number] = cells[: len(header)] + [""] * (len(header) - len(cells))
        check_cell_count(reader.path, len(body), len(header))
    return pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=object)


def _check_header(
    name: str, header: list[str], required: Sequence[str], column: Mapping[str, str], reader: TableReader | None
) -> None:
    candidates = find_candidates(header, column)
    details = f"Its headings are: {format_headings(header)}."
    if reader and reader.is_cp1252:
        details += f" {UTF8_ADVICE}"
    for role, heading in column.items():
        if heading and role not in candidates:
            message = f"{name}: has no column “{heading}”, which --column gives for {role}. {details}"
            raise MissingHeadingError(message, role)
    if missing_roles := [role for role in required if role not in candidates]:
        example = ",".join(f"{role}=HEADING" for role in missing_roles)
        alternative = ", or a column of ratings with --target HEADING" * (missing_roles == ["emotion"])
        raise NoHeaderError(
            f"{name}: found no header that names {' and '.join(missing_roles)}. {details} "
            f"Name the column with --column {example}{alternative}"
        )


def format_headings(header: Iterable[str]) -> str:
    """Quote the first headings of `header`, for a message."""
    return format_first_items([f"“{heading[:60]}”" for heading in header if heading]) or "none"
