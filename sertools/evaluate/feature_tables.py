"""The values of `--features`: a built-in feature set, a `FeatureSet`, or a table that the user computed."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from sertools import audio
from sertools.corpora import CLIP_COLUMNS, custom
from sertools.corpora.file_matching import match_file_names, normalize_file_name
from sertools.corpora.headings import match_role
from sertools.corpora.names import normalize_name
from sertools.corpora.table import MissingHeadingError, NoHeaderError, Table, read_table
from sertools.errors import CorpusError, SertoolsError
from sertools.evaluate.config import HF_PREFIX
from sertools.evaluate.feature_leaks import check_feature_leaks
from sertools.features import FEATURE_SET_NAMES, FeatureSet, get_feature_set
from sertools.features.feature_table import METADATA_COLUMNS, keep_features

log = logging.getLogger(__name__)
_MISSING_VALUES = ["", "na", "n/a", "#n/a", "nan", "none", "null", "?", "--undefined--", "inf", "-inf"]
_ROW_NUMBER_HEADINGS = ["", "unnamed: 0", "index", "id"]


def resolve_feature_source(
    source: Any, name: str, clips: pd.DataFrame, column: Mapping[str, str] | None = None, targets: Sequence[str] = ()
) -> FeatureSet | pd.DataFrame:
    """Look up a feature set, or read a user's table and match its rows to `clips`. No audio is opened.

    Parameters
    ----------
    source : str, Path, FeatureSet or DataFrame
    name : str
        The name of a DataFrame in error messages.
    clips : DataFrame
        A clip table.
    column : dict, optional
        The heading of each role in the manifest.
    targets : list of str
        The columns of `clips` that are predicted instead of `emotion`.

    Returns
    -------
    FeatureSet or DataFrame
        A source for `Dataset.add_features`. A table has the clips that match exactly one of the user's rows.
    """
    if isinstance(source, FeatureSet):
        return source
    if isinstance(source, pd.DataFrame):
        return _build_feature_table(source, name, clips, column, targets)
    if isinstance(source, str) and (source in FEATURE_SET_NAMES or source.startswith(HF_PREFIX)):
        return get_feature_set(source)
    if not isinstance(source, str | Path) or not (path := Path(source).expanduser()).is_file():
        names = ", ".join(FEATURE_SET_NAMES)
        raise SertoolsError(f"{source}: no such feature set or file. The sets are {names} and hf:CHECKPOINT@LAYER.")
    return _build_feature_table(path, str(source), clips, column, targets)


def _read_table(source: Path | pd.DataFrame, name: str, clips: pd.DataFrame, column: Mapping[str, str]) -> Table:
    """Read the roles that identify `clips`, under the manifest's `column` headings if the table has them too."""
    roles = [role for role in ("file", "start", "end", "channel") if clips[role].notna().any()]
    read = partial(read_table, source, required=["file"], roles=roles, name=name)
    try:
        with suppress(MissingHeadingError):
            return read(column={role: heading for role, heading in column.items() if role in roles})
        return read()
    except NoHeaderError as error:
        raise CorpusError(f"{name}: a table of features needs a column named file") from error


def _list_clip_names(table: Table) -> list[str]:
    """Return each row's file, followed by any span and channel."""
    names = []
    for origin, record in table.iter_records():
        try:
            span = table.parse_span(record)
        except ValueError as error:
            raise CorpusError(f"{origin}: {error}") from error
        channel = float(record.get("channel") or np.nan)
        names.append(audio.format_span_name(normalize_file_name(record["file"].removeprefix("'")), *span, channel))
    return names


def _build_feature_table(
    source: Path | pd.DataFrame,
    name: str,
    clips: pd.DataFrame,
    column: Mapping[str, str] | None,
    targets: Sequence[str],
) -> pd.DataFrame:
    """Convert a user's table to a feature table of `clips`."""
    if isinstance(source, Path):
        directory, declared_features = source.absolute().parent, None
    else:
        directory, declared_features = Path.cwd(), source.attrs.get("features")
    user_table = _read_table(source, name, clips, column or {})
    files, table = _list_clip_names(user_table), user_table.other_columns
    if duplicate_headings := set(table.columns[table.columns.duplicated()]) - {""}:
        raise CorpusError(f"{name}: more than one column is named {min(duplicate_headings)}")
    row_indices = _match_rows(files, name, directory, clips)
    clips = clips.loc[row_indices.index]

    # No column that a manifest may have, or that this one has, is a feature.
    metadata = {*METADATA_COLUMNS, *_ROW_NUMBER_HEADINGS, *map(normalize_name, [*clips, *(column or {}).values()])}
    columns = declared_features or [
        heading for heading in table if normalize_name(heading) not in metadata and not _is_manifest_heading(heading)
    ]
    row_indices = row_indices.sort_values()
    values = _parse_numbers(table.set_axis(files)[list(columns)].iloc[row_indices], name).set_axis(row_indices.index)
    for label_column in targets or ["emotion"]:
        check_feature_leaks(values, clips[label_column], name)
    if unused_columns := [heading for heading in table if heading not in (*values, "")]:
        log.info("%s: these columns are not used as features: %s", name, ", ".join(unused_columns[:20]))
    return keep_features(pd.concat([clips[CLIP_COLUMNS], values.loc[clips.index]], axis="columns"), values.columns)


def _is_manifest_heading(heading: str) -> bool:
    """Return whether `heading` names a role. A qualified duration, such as `speech_duration`, is a feature."""
    role, _ = match_role(heading) or (None, None)
    return normalize_name(heading).startswith("dur") if role == "duration" else role is not None


def _match_rows(files: list[str], name: str, directory: Path, clips: pd.DataFrame) -> pd.Series:
    """Return the index in `files` of each clip that has exactly one: by path or, if no path matches, by base name."""
    paths = pd.Series(custom.format_clip_names(clips, "path"), clips.index)
    rows, _ = match_file_names(files, paths, base_directories=[directory])
    if not rows:
        rows, _ = match_file_names([PurePosixPath(file).name for file in files], paths)
    unique_rows = {path: indices[0] for path, indices in rows.items() if len(indices) == 1}
    if len(unique_rows) < 2:
        example = f"such as {files[0]}" if files else "of which there are none"
        raise CorpusError(f"{name}: its files, {example}, do not identify the corpus's, such as {clips.file.iloc[0]}")
    return paths.map(unique_rows).dropna().astype(int)


def _parse_numbers(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Convert a table indexed by file to floats. A text column is dropped, and text among numbers is an error."""
    columns = {}
    for column, cells in table.items():
        if pd.api.types.is_numeric_dtype(cells):
            columns[column] = cells
            continue
        text = cells.astype("str").str.replace("−", "-").str.removeprefix("'")
        text = text.mask(text.str.lower().isin(_MISSING_VALUES))
        if not text.str.contains(".", regex=False).any():
            text = text.str.replace(",", ".")  # a decimal comma
        numbers = pd.to_numeric(text, errors="coerce")
        invalid = text[numbers.isna() & text.notna()]
        if invalid.empty:
            columns[column] = numbers
        elif len(invalid) < numbers.count() or invalid.str.match(r"[-+\d]").all():
            file = invalid.index[0]
            raise CorpusError(f"{name}: “{cells[file]}” is not a number, in the column {column} of {file}")
    if not columns:
        raise CorpusError(f"{name}: has no numeric column besides those of the clip list, which are never features")
    return pd.DataFrame(columns).astype(float).replace([np.inf, -np.inf], np.nan)
