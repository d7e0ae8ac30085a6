"""Read recordings whose labelled spans are in annotation files, such as TextGrids. See docs/your-corpus.md."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from sertools.corpora import annotations
from sertools.corpora.cells import blank_missing_values
from sertools.errors import CorpusError

log = logging.getLogger(__name__)


def read_annotation_file(
    path: Path, *, column: Mapping[str, str] | None = None, literal_labels: Collection[str] = ()
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return `annotations.read_labelled_spans`, with each span whose label is a missing value as a problem."""
    clips, problems = annotations.read_labelled_spans(path, column=column)
    has_label = blank_missing_values(clips.get("emotion", pd.Series(dtype="str")), literal_labels) != ""
    origins = [f"{path}, at {clips.start[index]:g} s" for index in clips.index[~has_label]]
    return clips[has_label], problems | {origin: f"{origin}: no emotion" for origin in origins}


def read_annotation_files(
    directory: Path,
    files: list[Path],
    *,
    column: Mapping[str, str] | None = None,
    literal_labels: Collection[str] = (),
) -> tuple[dict[Path, pd.DataFrame], dict[str, str]]:
    """Read the annotation files in a directory that have labels.

    Parameters
    ----------
    directory : Path
    files : list of Path
        The recordings, relative to `directory`.
    column, literal_labels
        As for `table.read_table`.

    Returns
    -------
    tables : dict
        The clip table of each labelled file.
    problems : dict
        An error message for each excluded span, and for each other file unless its recording is labelled anyway.
        It is empty if `tables` is.
    """
    stems = {directory / file.with_suffix("") for file in files}
    tables, errors = {}, {}
    problems: dict[str, str] = {}
    for path in sorted(directory.rglob("[!.]*")):
        may_be_annotation = path.suffix.lower() in annotations.SUFFIXES or path.with_suffix("") in stems
        if not may_be_annotation or any(name.startswith(".") for name in path.relative_to(directory).parts):
            continue
        try:
            if annotations.is_span_file(path):
                tables[path], span_problems = read_annotation_file(path, column=column, literal_labels=literal_labels)
                problems |= span_problems
        except CorpusError as error:
            errors[path] = str(error)
    if not tables:
        if errors:
            log.warning("None of the %d annotation files is used. %s", len(errors), next(iter(errors.values())))
        return {}, {}
    labelled_recordings = set(map(annotations.find_annotated_recording, tables)) - {None}
    for path, message in errors.items():
        if annotations.find_annotated_recording(path) not in labelled_recordings:
            problems[str(path)] = message
    return tables, problems
