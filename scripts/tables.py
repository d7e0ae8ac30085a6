"""Inputs and output of the scripts that rebuild the tables under `data/features/`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sertools.corpora import CLIP_COLUMNS, EMOTIONS, everyday, registry
from sertools.errors import CorpusError
from sertools.storage import tables
from sertools.utils import cache
from sertools.utils.atomic_write import write_files

FORMAT_VERSION = 1
_COMMON_VOICE_LANGUAGES = {"pt": "Portuguese", "zh-HK": "Cantonese"}  # by the code in the file name


def read_all_clips(names: Sequence[str] = tables.CORPORA, emotions: Sequence[str] = EMOTIONS) -> pd.DataFrame:
    """Return the clip table of `emotions` in the corpora `names`. Raise `CorpusError` if any audio is absent."""
    directory = registry.get_corpora_directory(Path.cwd())
    if missing_names := [name for name in names if not (directory / name).is_dir()]:
        raise CorpusError(f"{directory} lacks the audio of {', '.join(missing_names)}. `make data` says how to get it.")
    clip_tables = [registry.read_known_corpus(name, directory / name, emotions=emotions) for name in names]
    return pd.concat(clip_tables, ignore_index=True)


def read_everyday_clips(directory: Path) -> pd.DataFrame:
    """Read the clips of all `everyday.SOURCES`.

    Parameters
    ----------
    directory : Path
        For each source, it has a manifest `<name>.expected.csv` with the columns `file`, `emotion` and `speaker`.

    Returns
    -------
    DataFrame
        A clip table. For a non-speech sound, `speaker` is its category.
    """
    paths = {name: directory / f"{name}.expected.csv" for name in everyday.SOURCES}
    if missing_names := [path.name for path in paths.values() if not path.is_file()]:
        raise CorpusError(f"{directory} lacks {', '.join(missing_names)}. docs/data.md describes them.")
    manifests = [pd.read_csv(path, dtype=str).assign(corpus=name) for name, path in paths.items()]
    clips = pd.concat(manifests, ignore_index=True)
    language_codes = clips.file.str.extract("common_voice_([^_]+)_", expand=False)
    languages = language_codes.map(_COMMON_VOICE_LANGUAGES).where(clips.corpus == "home", "English")
    clips["language"] = languages.mask(clips.corpus == everyday.NON_SPEECH_SOURCE, "none")
    return clips[CLIP_COLUMNS].assign(path=[str(directory / file) for file in clips.file])


def write_table(name: str, table: pd.DataFrame, settings: dict[str, Any]) -> None:
    """Write a table and its metadata to `data/features/`.

    Parameters
    ----------
    name : str
        The files are `<name>.parquet` and `<name>.json`.
    table : DataFrame
        Each value of its `corpus` column must be one of `tables.SOURCES`.
    settings : dict
        The settings that computed it.
    """
    sources = {corpus: tables.SOURCES[corpus] for corpus in table.corpus.unique()}
    metadata = {
        "format": FORMAT_VERSION,
        "settings": settings,
        "libraries": cache.get_library_versions(),
        "corpora": {corpus: f"{source.credit} ({source.terms})" for corpus, source in sources.items()},
    }
    if "features" in table.attrs:
        metadata["features"] = [column for column in table.attrs["features"] if column in table]
    # These options keep the committed tables within their limit of 50 MB.
    dictionary_columns = [column for column in table if table[column].nunique() < len(table) / 4]
    parquet = table.to_parquet(
        index=False, compression="zstd", use_dictionary=dictionary_columns, write_statistics=False, store_schema=False
    )
    write_files(
        {
            tables.FEATURES_DIRECTORY / f"{name}.parquet": parquet,
            tables.FEATURES_DIRECTORY / f"{name}.json": (json.dumps(metadata, indent=2) + "\n").encode(),
        }
    )
