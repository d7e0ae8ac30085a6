"""Read a manifest, which the user docs call a clip list, into a clip table. See docs/your-corpus.md."""

import logging
import math
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

import pandas as pd

from sertools import audio
from sertools.corpora.answer_columns import AnswerColumns
from sertools.corpora.columns import LABEL_ROLES, SAMPLE_ROW_COUNT, get_text
from sertools.corpora.file_matching import RecordingLocator, normalize_file_name
from sertools.corpora.headings import match_role
from sertools.corpora.names import normalize_name
from sertools.corpora.ratings import RATED_PREFIX, RESERVED_COLUMNS, list_target_columns
from sertools.corpora.table import MissingHeadingError, NoHeaderError, Table, read_table
from sertools.errors import CorpusError

log = logging.getLogger(__name__)
_AUDIO_DIRECTORY_ROLES = [("file", 1), ("file", 2)]  # names such as `wav` and `clips`


def read_manifest(
    path: Path,
    *,
    require_labels: bool = True,
    column: Mapping[str, str] | None = None,
    literal_labels: Collection[str] = (),
    target: Sequence[str] = (),
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read a manifest.

    Parameters
    ----------
    path : Path
        A table with columns for the recordings and their emotions.
    require_labels : bool
        If false, the emotion column is optional.
    column, literal_labels
        As for `table.read_table`. The role `rater` may also list raters that have a column each, as in "ana+ben".
    target : list of str
        The columns of ratings. With them, the emotion column is optional.

    Returns
    -------
    clips : DataFrame
        One row for each usable row, with `file`, `path` and `emotion`, and whichever of `speaker`, `language`,
        `start`, `end` and `channel` the manifest has. Its other columns follow as text, with normalised names.
        Each target is a column of floats. The answers of raters are as `ratings.combine_raters` takes them.
    problems : dict
        An error message for each other row, keyed by `path` and the row number.
    """
    targets = list_target_columns(target)
    require_labels = require_labels and not targets
    table, answers = _read_columns(path, require_labels, dict(column or {}), literal_labels, targets)
    table.log_columns(answers.headings)
    # A rater may skip a clip, so a clip without any answer is found only after its raters are combined.
    required_roles = ["file", "emotion"] if require_labels and not answers.has_raters else ["file"]
    locator, ignore_suffix = _locate_recordings(path, list(table.records.file.drop_duplicates()[:SAMPLE_ROW_COUNT]))

    rows, problems = {}, {}
    for row_number, (origin, record) in zip(table.records.index, table.iter_records(), strict=True):
        location = _resolve_file_name(record["file"], locator, ignore_suffix)
        # The name of a file that exists was decoded correctly, whatever characters it has.
        if table.reader and not os.path.exists(location["path"]):
            table.reader.check_encoding(row_number, [location["file"]])
        try:
            if empty_roles := [role for role in required_roles if not record[role]]:
                raise ValueError(f"no {empty_roles[0]}")
            if row_number in answers.errors:
                raise ValueError(answers.errors[row_number])
            start, end = table.parse_span(record)
        except ValueError as error:
            problems[origin] = f"{origin}: {error}"
            continue
        labels = {role: record.get(role) or None for role in LABEL_ROLES}
        channel = float(record.get("channel") or math.nan)
        rows[row_number] = labels | location | {"start": start, "end": end, "channel": channel}

    clips = pd.DataFrame(rows.values(), index=list(rows))
    extra_columns = {
        name: get_text(table.other_columns, [index]).replace("", None).loc[clips.index]
        for index, name in enumerate(map(normalize_name, table.other_columns.columns))
        if name not in ("", *RESERVED_COLUMNS, *map(normalize_name, targets)) and not name.startswith(RATED_PREFIX)
    }
    if "rater" in table.records:  # it can define subgroups under its own heading
        extra_columns[normalize_name(table.headings["rater"])] = table.records.rater.replace("", None)
    clips = clips.join(pd.DataFrame(extra_columns)).dropna(axis="columns", how="all")
    for role in "speaker", "language":
        if role in clips and clips[role].isna().any():
            raise CorpusError(
                f"{path}, row {clips[role].isna().idxmax()}: no {role}, though other rows have one. A value such as "
                f"NA or None counts as missing. Fill in all, or ignore the column with --column {role}="
            )
    return answers.attach(clips).reset_index(drop=True), problems


def _read_columns(
    path: Path, require_labels: bool, column: dict[str, str], literal_labels: Collection[str], targets: dict[str, str]
) -> tuple[Table, AnswerColumns]:
    """Read the table. A column of labels for each rater can take the place of a required emotion column."""
    rater_names: list[str] | None = None if column.get("rater") == "" else []
    if "+" in column.get("rater", ""):
        rater_names, column["rater"] = [name for name in column["rater"].split("+") if name.strip()], ""
    if any((match_role(heading) or [None])[0] == "emotion" for heading in targets.values()):
        column.setdefault("emotion", "")
    read = partial(read_table, path, literal_labels=literal_labels)
    try:
        table = read(required=["file", "emotion"] if require_labels else ["file"], column=column)
    except (NoHeaderError, MissingHeadingError) as error:
        with suppress(NoHeaderError, MissingHeadingError):
            table = read(required=["file"], column=column | {"emotion": ""})
            answers = AnswerColumns(table, targets, rater_names, column.get("emotion"), literal_labels)
            if "emotion" in answers.headings:
                return table, answers
        raise error
    label_heading = "" if column.get("emotion") == "" else None
    return table, AnswerColumns(table, targets, rater_names, label_heading, literal_labels)


def _locate_recordings(path: Path, names: list[str]) -> tuple[RecordingLocator, bool]:
    """Return a locator, and whether `names` exist only with another suffix, as after a corpus was converted."""
    locator = _choose_locator(path, names)
    if any(map(locator.find_recording, names)):
        return locator, False
    stems = list(map(_remove_audio_suffix, names))
    stem_locator = _choose_locator(path, stems)
    if not (example := next(filter(None, map(stem_locator.find_recording, stems)), None)):
        return locator, False
    log.warning("%s: its recordings exist only in another format, such as %s, which is used", path, example.name)
    return stem_locator, True


def _remove_audio_suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in audio.SUFFIXES else name


def _choose_locator(path: Path, names: list[str]) -> RecordingLocator:
    """Return a locator for the manifest's directory, unless `names` exist only relative to a nearby one.

    EmoBox's paths start at a directory above its manifests. MSP-Podcast and Common Voice list bare names, and keep
    the recordings in a directory such as `Audios` or `clips`. `predict` writes paths from the working directory.
    """
    default = RecordingLocator(dict.fromkeys([path.parent, path.resolve().parent]))  # the manifest may be a symlink
    if any(map(default.find_recording, names)):
        return default
    nested_names = [name for name in names if "/" in normalize_file_name(name)]
    directories = [parent for parent in path.parents[1:4] if _has_recording(parent, nested_names)][:1]
    for parent in path.parents[:2]:
        nearby = [child for child in sorted(parent.glob("*/")) if match_role(child.name) in _AUDIO_DIRECTORY_ROLES]
        directories = directories or [child for child in nearby if _has_recording(child, names)]
    if not directories and _has_recording(Path.cwd(), names):
        directories = [Path.cwd()]
    if len(directories) > 1:
        raise CorpusError(f"{path}: its recordings could be in {directories[0]} or {directories[1]}. Give their paths.")
    if directories:
        log.warning("%s: its recordings are not beside it, so its paths are read from %s", path, directories[0])
    return RecordingLocator(directories) if directories else default


def _has_recording(directory: Path, names: list[str]) -> bool:
    return any(map(RecordingLocator([directory]).find_recording, names))


def _resolve_file_name(name: str, locator: RecordingLocator, ignore_suffix: bool) -> dict[str, str]:
    """Return the clip's `file`, with any omitted suffix restored, and its real `path`, which may not exist."""
    file = normalize_file_name(name)
    path = locator.find_recording(name) or (ignore_suffix and locator.find_recording(_remove_audio_suffix(name)))
    if path and normalize_file_name(path.stem) == PurePosixPath(file).name:
        file += path.suffix
    return {"file": file, "path": os.path.realpath(path or locator.base_directories[0] / os.path.expanduser(file))}
