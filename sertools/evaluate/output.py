"""The output directory of `evaluate`, in which only the files of an earlier evaluation are ever replaced."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sertools.evaluate.run_record import RECORD_FILENAME, RECORD_FORMAT
from sertools.reporting.exports import PREDICTIONS_FORMAT
from sertools.utils.atomic_write import write_files
from sertools.utils.outputs import OutputFormat, check_output_path, make_page_format

_TABLE_NAMES = (
    "scores grid choices folds corpora subgroups speakers errors audit confusions features clips transfer "
    "agreement raters"
)
# Every file that a report may link to.
_LINKED_FILES = [
    *(f"tables/{name}.{suffix}" for name in _TABLE_NAMES.split() for suffix in ("csv", "tex")),
    "figures/grid.svg",
    "figures/confusions.svg",
    "figures/errors.svg",
    "references.bib",
]
# Matches the start of templates/report.html, and of the reports of all earlier releases.
_REPORT_FORMAT = make_page_format("an evaluation by sertools", "Evaluation of ")


def check_output_directory(directory: Path, input_paths: Sequence[str | Path]) -> None:
    """Raise `OutputError` if a file in `directory` cannot be written, is an input, or is not an earlier output."""
    directory = directory.expanduser()
    report_path = directory / "index.html"
    check_output_path(report_path, _REPORT_FORMAT, input_paths)
    earlier_report = report_path.read_bytes() if report_path.is_file() else b""
    linked_paths = {directory / name for name in _LINKED_FILES if f'href="{name}"'.encode() in earlier_report}
    linked_format = OutputFormat(f"a file that {report_path} links to", lambda path: path in linked_paths)
    for name in _LINKED_FILES:
        check_output_path(directory / name, linked_format, input_paths)
    check_output_path(directory / "predictions.csv", PREDICTIONS_FORMAT, input_paths)
    check_output_path(directory / RECORD_FILENAME, RECORD_FORMAT, input_paths)


def write_output_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    """Atomically write `files`, keyed by relative path, and delete the other files of an earlier report."""
    directory = directory.expanduser()
    obsolete_paths = [directory / name for name in _LINKED_FILES if name not in files and (directory / name).is_file()]
    write_files({directory / name: contents for name, contents in files.items()}, obsolete_paths)
