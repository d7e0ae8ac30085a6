"""Read a workbook, delimited text or JSON lines as numbered rows of text, and Parquet as a DataFrame."""

import csv
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import charset_normalizer
import pandas as pd
import pyarrow
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from sertools.corpora.cells import format_cell
from sertools.errors import CorpusError

MAX_BYTES = 50 * 2**20
MAX_CELLS = 25_000_000
MAX_PARQUET_ROWS = 2_000_000
_MAX_EMPTY_CELLS = 2_000_000  # in the rectangle around a sheet's cells, beyond 10 for each cell that has a value
_MAX_SHEET_BYTES = 10 * MAX_BYTES
_FILLED_CELL_PATTERN = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)>(?!</)')
UTF8_ADVICE = "Save it as UTF-8, which Excel calls “CSV UTF-8”, or as .xlsx."
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DELIMITERS = ",;\t|"
# Excel saves CSV in the locale's code page and does not record which. Text in another code page, decoded as
# Windows-1252, has non-Western characters, letters in impossible positions, or a run of accented letters.
_MOJIBAKE_PATTERN = re.compile(
    r"[^\0-\x7f\xa0àáâãäåæçèéêëìíîïñòóôõöøœùúûüß‘’„“”–—…€°]|œ(?![ui])|[ìò]\w|[à-ü]{3}", re.IGNORECASE
)
type Row = tuple[int, list[str]]


class TableReader:
    """Iterates over the candidate tables in a file: each sheet of a workbook, or a text split by each delimiter.

    Attributes
    ----------
    path : Path
    is_cp1252 : bool
        Whether the text was decoded as Windows-1252. It is set once the file has been read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_cp1252 = False

    def __iter__(self) -> Iterator[Iterator[Row]]:
        try:
            self.check_size()
            for rows in self._read_sheets() if self.path.suffix.lower() in _WORKBOOK_SUFFIXES else self._split_text():
                yield ((number, list(map(format_cell, cells))) for number, cells in rows)
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, CalamineError) as error:
            raise CorpusError(f"{self.path}: cannot be read as a table ({error})") from error

    def check_size(self) -> None:
        """Raise `CorpusError` if the file is larger than `MAX_BYTES`."""
        if (size := self.path.stat().st_size) > MAX_BYTES:
            raise CorpusError(f"{self.path}: has {size} bytes, and the limit for a table is {MAX_BYTES // 2**20} MiB")

    def check_encoding(self, row_number: int, cells: Iterable[str]) -> None:
        """Raise `CorpusError` if any of `cells` was decoded with the wrong code page."""
        if self.is_cp1252 and (cell := next(filter(_MOJIBAKE_PATTERN.search, cells), None)):
            raise CorpusError(f"{self.path}, row {row_number}: “{cell}” is not in a known encoding. {UTF8_ADVICE}")

    def check_column_encoding(self, cells: pd.Series) -> None:
        """Apply `check_encoding` to a column of text that is indexed by row number."""
        for row_number, cell in zip(cells.index, cells, strict=True) if self.is_cp1252 else ():
            self.check_encoding(row_number, [cell])

    def read_text(self) -> str:
        """Return the file's text, decoded as UTF-8, UTF-16 or Windows-1252."""
        with (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rb") as file:
            if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise CorpusError(f"{self.path}: its text exceeds the limit for a table, {MAX_BYTES // 2**20} MiB")
        matches = charset_normalizer.from_bytes(content, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"])
        if (best_match := matches.best()) is None:
            raise CorpusError(f"{self.path}: not a table, or not in a known encoding. {UTF8_ADVICE}")
        if best_match.encoding == "cp1252":  # it decodes almost any bytes, whereas UTF-8 is never valid by chance
            best_match = next((match for match in matches if match.encoding == "utf_8"), best_match)
        self.is_cp1252 = best_match.encoding == "cp1252"
        return str(best_match)

    def _read_sheets(self) -> Iterator[Iterable[tuple[int, Sequence[object]]]]:
        if zipfile.is_zipfile(self.path):
            self._check_sheet_areas()
        workbook = CalamineWorkbook.from_path(self.path)
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            check_cell_count(self.path, sheet.height, sheet.width)
            yield ((number, cells) for number, cells in enumerate(sheet.iter_rows(), 1) if set(cells) != {""})

    def _check_sheet_areas(self) -> None:
        """Raise `CorpusError` for a stray cell in an .xlsx file, since calamine allocates every cell up to it."""
        with zipfile.ZipFile(self.path) as archive:
            for member in archive.infolist():
                if member.file_size > _MAX_SHEET_BYTES:
                    raise zipfile.BadZipFile(f"it unpacks to over {_MAX_SHEET_BYTES // 2**20} MiB")
                if not member.filename.startswith("xl/worksheets/"):
                    continue
                last_row, last_column, filled_count = 0, b"", 0
                for match in _FILLED_CELL_PATTERN.finditer(archive.read(member)):
                    last_row, last_column = max(last_row, int(match[2])), max(last_column, match[1].rjust(3, b"@"))
                    filled_count += 1
                width = sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(last_column)))
                if last_row * width > _MAX_EMPTY_CELLS + 10 * filled_count:
                    raise CorpusError(
                        f"{self.path}: a sheet has only {filled_count} values, but they reach row {last_row} and "
                        f"column {last_column.decode().lstrip('@')}. Delete the stray cells outside the table."
                    )

    def _split_text(self) -> Iterator[Iterable[Row]]:
        text = self.read_text()
        lines = io.StringIO(text, newline="").readlines()
        if re.match(r'\s*\{\s*"', text):
            yield self._parse_json_lines(lines)
            return
        is_space_separated = re.match(r"\s*\w+( +\w+){2,} *[\r\n]", text)  # as in Kaldi's tables
        for delimiter in _DELIMITERS + (" " if is_space_separated else ""):
            yield enumerate(_split_lines(lines, delimiter), 1)

    def _parse_json_lines(self, lines: list[str]) -> list[Row]:
        """Return the keys as a header, and then each line's values. Numbers keep their original text."""
        records = {}
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line.strip() or "{}", parse_int=str, parse_float=str)
                record = (record.pop("custom") if isinstance(record.get("custom"), dict) else {}) | record  # lhotse's
                records[number] = {key: format_cell(value) for key, value in record.items()}
            except (ValueError, AttributeError, RecursionError) as error:
                raise CorpusError(f"{self.path}, row {number}: each line must be one complete JSON object") from error
        keys = list(dict.fromkeys(key for record in records.values() for key in record))
        check_cell_count(self.path, len(records), len(keys))
        return [(0, keys), *((number, [record.get(key, "") for key in keys]) for number, record in records.items())]


def _split_lines(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    """Yield each row's cells. A quote that is never closed, or that encloses other rows, ends with its line."""
    index, width = 0, 0
    while index < len(lines):
        remaining_lines = map(lines.__getitem__, range(index, len(lines)))
        reader = csv.reader(remaining_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
            row_lines = lines[index : index + reader.line_num]
            is_valid = len(row_lines) == 1 or _count_rows(row_lines, delimiter, width or len(cells)) < 2
        except csv.Error:
            is_valid = False
        if not is_valid:
            cells = _split_line(lines[index], delimiter)
        index += reader.line_num if is_valid else 1
        width = len(cells) if len(cells) > 1 else width
        yield cells


def _split_line(line: str, delimiter: str) -> list[str]:
    try:
        *cells, last_cell = next(csv.reader([line.rstrip() + "\n"], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell exceeds csv's size limit, as a wide row does under the wrong delimiter
        return line.split(delimiter)
    has_open_quote = last_cell.endswith("\n")
    return cells + (last_cell.split(delimiter) if has_open_quote else [last_cell])


def _count_rows(lines: list[str], delimiter: str, width: int) -> int:
    """Count the `lines` that have `width` cells if quotes are ignored. A comma before a space is taken for prose."""
    is_padded = lines[0].partition(delimiter)[2].startswith(" ")
    return sum((line if is_padded else line.replace(", ", "")).count(delimiter) >= width - 1 for line in lines)


def check_cell_count(path: Path, row_count: int, column_count: int) -> None:
    """Raise `CorpusError` if a table has more than `MAX_CELLS` cells."""
    if row_count * column_count > MAX_CELLS:
        raise CorpusError(f"{path}: has {row_count} rows of {column_count} cells, and the limit is {MAX_CELLS} cells")


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file of at most `MAX_PARQUET_ROWS` rows."""
    try:
        if (row_count := pyarrow.parquet.read_metadata(path).num_rows) > MAX_PARQUET_ROWS:
            raise ValueError(f"it has {row_count} rows, and the limit is {MAX_PARQUET_ROWS}")
        return pd.read_parquet(path)
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise CorpusError(f"{path}: cannot be read as a table ({error})") from error
