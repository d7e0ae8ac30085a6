"""Read a directory of recordings into a clip table. See docs/your-corpus.md."""

import itertools
import logging
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sertools import audio
from sertools.corpora import manifest, registry
from sertools.corpora.annotated_recordings import read_annotation_files
from sertools.corpora.names import EMOTION_NAMES, normalize_name
from sertools.corpora.predefined_splits import parse_split_name
from sertools.corpora.table import NoHeaderError
from sertools.errors import CorpusError

log = logging.getLogger(__name__)
_METADATA_FILENAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_MIN_MATCH_FRACTION = 0.9  # of the file names, for a directory to count as a known corpus


def read_directory(
    directory: Path, *, require_labels: bool = True, target: Sequence[str] = (), **manifest_options: Any
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Label the recordings in a directory from metadata or annotation files, subdirectories, or a corpus's naming.

    Parameters
    ----------
    directory : Path
        The recordings may be at any depth.
    require_labels : bool
        If false, the recordings need no emotion, since the caller will read it from their names.
    target, **manifest_options
        As for `manifest.read_manifest`.

    Returns
    -------
    clips : DataFrame
        One row a labelled clip, with `file`, `path` and `emotion`, and `speaker`, `language` and `split`
        where known.
    problems : dict
        An error message for each excluded path or manifest row.
    """
    files, problems = [], {}
    for path in audio.find_audio_files(directory):
        if not audio.is_valid_utf8_path(path):
            problems[ascii(str(path))] = f"{str(path)!a}: {audio.INVALID_NAME_MESSAGE}"
        elif audio.is_directory(path):
            problems[str(path)] = f"{path}: {audio.UNREADABLE_DIRECTORY_MESSAGE}"
        else:
            files.append(path.relative_to(directory))
    tables, label_problems = _read_metadata(directory, require_labels=require_labels, target=target, **manifest_options)
    if target and not tables:
        raise CorpusError(f"{directory}: is a directory with no metadata.csv, and --target needs a clip list")
    may_be_annotated = require_labels and not tables and not all(map(_find_emotion_directory, files))
    if may_be_annotated and not _detect_corpus(directory, files):
        tables, label_problems = read_annotation_files(directory, files, **manifest_options)
    if tables:
        clips = _join_tables(directory, tables, files)
    elif require_labels:
        clips, label_problems = _read_layout(directory, files)
    else:
        clips = _make_file_table(directory, files)
    splits = _get_split_directories(list(map(Path, clips.get("file", []))))
    if splits.notna().any() and not {"split", "fold"} & set(clips):
        clips = clips.assign(split=splits.to_numpy())
    return clips, problems | label_problems


def _make_file_table(directory: Path, files: list[Path]) -> pd.DataFrame:
    return pd.DataFrame([(file.as_posix(), str(directory / file)) for file in files], columns=["file", "path"])


def _read_metadata(directory: Path, **manifest_options: Any) -> tuple[dict[Path, pd.DataFrame], dict[str, str]]:
    """Return the clip table of the metadata file of `directory`, or else of those in its subdirectories."""
    subdirectories = [directory] if _find_metadata(directory) else sorted(directory.glob("[!.]*/"))
    tables = {}
    problems: dict[str, str] = {}
    for path in filter(None, map(_find_metadata, subdirectories)):
        try:
            tables[path], row_problems = manifest.read_manifest(path, **manifest_options)
            problems |= row_problems
        except NoHeaderError as error:
            log.warning("%s. The file is not used.", error)
    return tables, problems


def _join_tables(directory: Path, tables: dict[Path, pd.DataFrame], files: list[Path]) -> pd.DataFrame:
    """Concatenate the clip tables of metadata or annotation files, with each `file` relative to `directory`."""
    for path, table in tables.items():
        if path.parent != directory and len(table):
            table["file"] = [posixpath.join(path.parent.relative_to(directory).as_posix(), file) for file in table.file]
    clips = pd.concat(tables.values(), ignore_index=True)
    for role in "speaker", "language":
        incomplete_paths = [path for path, table in tables.items() if len(table) and role not in table]
        if role in clips and incomplete_paths:
            raise CorpusError(
                f"{incomplete_paths[0]}: has no {role}, though other files do. Fill in all, or add --column {role}="
            )
    listed_paths = set(clips.get("path", []))
    if unlisted := [directory / file for file in files if os.path.realpath(directory / file) not in listed_paths]:
        log.warning("%d recordings, such as %s, have no label in %s", len(unlisted), unlisted[0], min(tables).name)
    return clips


def _find_metadata(directory: Path) -> Path | None:
    return next(filter(os.path.isfile, (directory / name for name in _METADATA_FILENAMES)), None)


def _read_layout(directory: Path, files: list[Path]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read speakers from a known corpus's file names, and emotions from the subdirectories or else those names."""
    corpus = _detect_corpus(directory, files)
    if corpus:
        files = _drop_other_formats(corpus, files)
    parsed = [(corpus.parse_path(file.as_posix()) if corpus else None) or (None, None) for file in files]
    clips = _make_file_table(directory, files).join(pd.DataFrame(parsed, columns=["speaker", "emotion"], dtype="str"))
    clips["language"] = [corpus.get_language(file) for file in clips.file] if corpus else None

    emotion_directories = pd.Series(map(_find_emotion_directory, files), dtype="str")
    levels = _get_label_levels(files)
    label_directories = levels[0].astype("str")
    if corpus:  # ASED numbers its directories, as in 01Neutral
        unnumbered = label_directories.str.lstrip("0123456789")
        is_emotion = unnumbered.map(normalize_name, na_action="ignore").isin(EMOTION_NAMES)
        emotion_directories = emotion_directories.fillna(unnumbered.where(is_emotion))
    if not corpus or emotion_directories.notna().any() or _is_independent_of_speakers(label_directories, clips.speaker):
        if not corpus and emotion_directories.isna().all():
            _check_single_label_level(directory, levels)
        clips["emotion"] = emotion_directories.fillna(label_directories)
    has_label = clips.emotion.notna()
    if clips.speaker[has_label].isna().any():
        clips["speaker"] = None
    elif corpus and corpus.female:
        clips["sex"] = np.where(clips.speaker.str.fullmatch(corpus.female), "female", "male")
    problems = {path: f"{path}: not in a subdirectory that names its emotion" for path in clips.path[~has_label]}
    return clips[has_label], problems


def _detect_corpus(directory: Path, files: list[Path]) -> registry.Corpus | None:
    """Return the corpus that `directory` describes, or the only known one whose pattern matches `files`."""
    name = directory.name.lower()
    if (directory / registry.DESCRIPTION_FILENAME).exists():
        return registry.load_description(name, directory)
    candidates = [registry.KNOWN_CORPORA[name]] if name in registry.KNOWN_CORPORA else registry.KNOWN_CORPORA.values()
    matches = [
        corpus
        for corpus in candidates
        if sum(bool(corpus.parse_path(file.as_posix())) for file in files) > _MIN_MATCH_FRACTION * len(files)
    ]
    if len(matches) > 1 and not any(map(_find_emotion_directory, files)):
        names = " or ".join(corpus.name for corpus in matches)
        raise CorpusError(f"{directory}: the file names match more than one corpus. Name the directory {names}.")
    return matches[0] if len(matches) == 1 else None


def _drop_other_formats(corpus: registry.Corpus, files: list[Path]) -> list[Path]:
    """Keep only each clip's best format. Duplicates in that format remain, so that the audit reports them."""
    clip_ids = {file: corpus.get_clip_id(file.as_posix()) for file in audio.sort_by_format(files)}
    best_suffixes = {clip_id: file.suffix.lower() for file, clip_id in reversed(clip_ids.items())}
    return [file for file in files if file.suffix.lower() == best_suffixes[clip_ids[file]]]


def _find_emotion_directory(file: Path) -> str | None:
    """Return the innermost directory of `file` whose name is a known emotion."""
    return next((name for name in reversed(file.parts[:-1]) if normalize_name(name) in EMOTION_NAMES), None)


def _get_split_directories(files: list[Path]) -> pd.Series:
    """Return each file's outermost directory with a name such as `train`, provided that two splits are so named."""
    names = pd.Series([next(filter(parse_split_name, file.parts[:-1]), None) for file in files], dtype="str")
    return names if names.dropna().map(parse_split_name).nunique() > 1 else pd.Series(None, names.index, dtype="str")


def _get_label_levels(files: list[Path]) -> pd.DataFrame:
    """Return each file's directories other than its split, in columns numbered from 0.

    They begin at the depth where an emotion is first named, or else where the paths diverge.
    """
    splits = _get_split_directories(files)
    paths = [[name for name in file.parts[:-1] if name != split] for file, split in zip(files, splits, strict=True)]
    levels = pd.DataFrame([dict(enumerate(path)) for path in paths], dtype="str")
    emotion_depths = (path.index(name) for path in paths for name in path if normalize_name(name) in EMOTION_NAMES)
    varying_depths = (depth for depth in levels if levels[depth].nunique(dropna=False) > 1)
    depth = next(itertools.chain(emotion_depths, varying_depths), levels.shape[1])
    return levels.rename(columns=lambda level: level - depth).reindex(columns=range(max(1, levels.shape[1] - depth)))


def _check_single_label_level(directory: Path, levels: pd.DataFrame) -> None:
    """Raise `CorpusError` if the same inner directories recur in several outer ones, so that either may be labels."""
    for depth in levels.columns[1:]:
        if levels[depth].nunique() > 1 and (levels[0].groupby(levels[depth]).nunique() > 1).any():
            outer, inner = (", ".join(levels[column].dropna().unique()[:3]) for column in (0, depth))
            skipped = "*/" * (depth - 1)
            raise CorpusError(
                f"{directory}: the labels could be the outer directories ({outer}) or the inner ones ({inner}). Say "
                f"which, as in --pattern '{{speaker}}/{skipped}{{emotion}}/*' or '{{emotion}}/{skipped}{{speaker}}/*'"
            )


def _is_independent_of_speakers(directories: pd.Series, speakers: pd.Series) -> bool:
    """Return whether `directories` mix speakers, as labels do. In a corpus's original layout, they follow speakers."""
    speaker_counts = speakers.groupby(directories).nunique()
    directory_counts = directories.groupby(speakers).nunique()
    return len(speaker_counts) > 1 and bool((speaker_counts > 1).all()) and directory_counts.mean() > 1.5
