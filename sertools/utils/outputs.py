"""Validation of output paths: a command may overwrite only an earlier output of the same format."""

import csv
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from sertools.errors import OutputError
from sertools.utils.atomic_write import STAGING_PREFIX, add_error_context, is_stream, resolve_path, write_files

_MAX_HEADER_BYTES = 2**20


@dataclass(frozen=True)
class OutputFormat:
    """A format of output files.

    Parameters
    ----------
    name : str
        A noun phrase for error messages, such as "a table of features".
    matches : callable
        Takes the path of an existing file, and returns whether the file has this format.
    """

    name: str
    matches: Callable[[Path], bool]


def make_csv_format(name: str, is_header: Callable[[list[str]], bool]) -> OutputFormat:
    """Return the format of the CSV files whose list of column names satisfies `is_header`."""
    return OutputFormat(name, lambda path: is_header(next(csv.reader(_read_header(path).splitlines()), [])))


def make_page_format(name: str, title: str) -> OutputFormat:
    """Return the format of the HTML reports whose title starts with `title`."""
    pattern = rf'<!doctype html><html lang="en"><head>(<meta [^>]*>)+<title>{re.escape(title)}[^<]*</title><style>'
    return OutputFormat(name, lambda path: bool(re.match(pattern, _read_header(path))))


def _read_header(path: Path) -> str:
    with open(path, "rb") as file:
        return file.read(_MAX_HEADER_BYTES).decode("utf-8-sig", errors="replace")


def _is_model_file(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive, archive.open("about.npy") as member:
        metadata = member.read(_MAX_HEADER_BYTES).replace(b"\0", b"")  # NumPy stores strings as UTF-32
    return b'"format":' in metadata and b'"encoder":' in metadata


MODEL_FORMAT = OutputFormat("a sertools model", _is_model_file)


def check_output_path(target: str | Path, output_format: OutputFormat, inputs: Iterable[str | Path] = ()) -> None:
    """Check, before any computation, that `target` is writable and that writing it loses no data.

    Parameters
    ----------
    target : str or Path
        A new or empty file, an earlier output in `output_format`, a device or a pipe.
    output_format : OutputFormat
        The format that will be written.
    inputs : iterable of str or Path
        The files that the computation reads. `target` must not be one of them, under any name.

    Raises
    ------
    OutputError
        If `target` must not or cannot be written.
    """
    path = Path(target).expanduser()
    input_paths = filter(os.path.exists, map(os.path.expanduser, inputs))
    with add_error_context(target):
        if path.is_dir():
            raise OutputError(f"{target}: is a directory, expected a file")
        if path.is_file() and any(map(path.samefile, input_paths)):
            raise OutputError(f"{target}: is an input, and the output would overwrite it. Choose another name.")
        if path.exists() and not os.access(path, os.W_OK):
            raise OutputError(f"{target}: is read-only")
        if is_stream(path):
            return
        if path.exists() and path.stat().st_size and not _has_format(path, output_format):
            raise OutputError(
                f"{target}: exists and is not {output_format.name}, so it is not overwritten. "
                "Choose another name, or delete it."
            )
        existing_parent = next(parent for parent in resolve_path(path).parents if parent.exists())
        TemporaryDirectory(dir=existing_parent, prefix=STAGING_PREFIX).cleanup()  # os.access misses some failures


@contextmanager
def open_output(target: str | Path, output_format: OutputFormat) -> Iterator[BinaryIO]:
    """Check `target` with `check_output_path`, yield a binary buffer, and write the buffer to `target` atomically."""
    check_output_path(target, output_format)
    buffer = io.BytesIO()
    yield buffer
    write_files({Path(target): buffer.getvalue()})


def _has_format(path: Path, output_format: OutputFormat) -> bool:
    with suppress(Exception):  # a parser can raise anything on a file of another format
        return output_format.matches(path)
    return False
