"""The corpora that `known.toml` describes, whose labels are read from their file names. See notebook 01."""

import csv
import hashlib
import logging
import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, get_origin, get_type_hints

import pandas as pd

from sertools import audio
from sertools.corpora import CLIP_COLUMNS, EMOTIONS
from sertools.corpora.names import EMOTION_NAMES, LANGUAGE_NAMES, UNSTATED_LANGUAGE, normalize_name
from sertools.errors import CorpusError

log = logging.getLogger(__name__)
DESCRIPTION_FILENAME = "corpus.toml"
_DIRECTORY_VARIABLE = "SERTOOLS_CORPORA"


@dataclass(frozen=True)
class Corpus:
    """The description of a corpus. Its fields are the keys of `known.toml` and `corpus.toml`, documented there."""

    name: str
    title: str
    pattern: str
    labels: dict[str, str]
    label_file: str | None = None
    language: str = UNSTATED_LANGUAGE
    languages: dict[str, str] = field(default_factory=dict)
    family: list[str] = field(default_factory=list)
    credit: str = "your corpus"
    terms: str = "yours"
    speakers: dict[str, str] = field(default_factory=dict)
    female: str | None = None
    per_cell: int | None = None
    per_other_cell: int | None = None
    size: int | None = None
    url: str | None = None
    checksum: str | None = None
    keep: str = ""
    by_hand: str | None = None

    def parse_path(self, file: str) -> tuple[str, str] | None:
        """Return the speaker and the emotion that `file` encodes, or None if it is not a clip of this corpus.

        >>> KNOWN_CORPORA["emodb"].parse_path("wav/03a01Wa.wav")
        ('03', 'angry')
        """
        match = self.match_path(file)
        if not match or not (emotion := _look_up_code(self.labels, match["emotion"] or "")):
            return None
        speaker = match.groupdict().get("speaker") or "1"
        return _look_up_code(self.speakers, speaker) or speaker, emotion

    def get_clip_id(self, file: str) -> str:
        """Return the id that the duplicates of a clip share: its stem, or its path if stems need not be unique.

        >>> KNOWN_CORPORA["cremad"].get_clip_id("AudioMP3/1040_ITH_SAD_XX.mp3")
        '1040_ith_sad_x'
        """
        match = self.match_path(file)
        if not match or "/" in self.pattern or self.name not in KNOWN_CORPORA:
            return os.path.splitext(file)[0]
        return (match.groupdict().get("clip") or _get_stem(file)).lower()

    def get_language(self, file: str) -> str:
        """Return the language of the clip `file`.

        >>> KNOWN_CORPORA["emotale"].get_language("wav/EN_004_A_5.wav")
        'English'
        """
        match = self.match_path(file)
        code = match.groupdict().get("language") if match else None
        return _look_up_code(self.languages, code or "") or self.language

    def match_path(self, file: str) -> re.Match[str] | None:
        """Match `pattern` against the end of `file`, without its suffix."""
        return re.search(f"(?:^|/)(?:{self.pattern})$", os.path.splitext(file)[0], re.IGNORECASE)


def _look_up_code(mapping: dict[str, str], code: str) -> str | None:
    """Return the value of `code`, ignoring case. A key such as `101-200` matches each number in that range."""
    for key, value in mapping.items():
        bounds = code.isdecimal() and re.fullmatch(r"(\d+)-(\d+)", key)
        if key.lower() == code.lower() or (bounds and int(bounds[1]) <= int(code) <= int(bounds[2])):
            return value
    return None


_DESCRIPTIONS = tomllib.loads(Path(__file__).with_name("known.toml").read_text(encoding="utf-8"))
KNOWN_CORPORA = {name: Corpus(name, **fields) for name, fields in _DESCRIPTIONS.items()}


def get_corpora_directory(root: Path) -> Path:
    """Return `$SERTOOLS_CORPORA` if it is set, and otherwise `data/raw` under the project directory `root`."""
    if configured_directory := os.environ.get(_DIRECTORY_VARIABLE):
        return Path(configured_directory).expanduser().absolute()
    return root / "data" / "raw"


def find_corpora(root: Path) -> dict[str, Path]:
    """Find the corpora whose audio is in `get_corpora_directory(root)`.

    A corpus's directory may be a symlink, and a known name may be in any case. Any other directory with audio
    causes a warning.

    Parameters
    ----------
    root : Path
        The project directory.

    Returns
    -------
    dict
        Each corpus's directory by name: the known corpora first, then those that have a `corpus.toml`.

    Raises
    ------
    CorpusError
        If `$SERTOOLS_CORPORA` is not a directory, or a subdirectory is unreadable.
    """
    corpora_directory = get_corpora_directory(root)
    if os.environ.get(_DIRECTORY_VARIABLE) and not corpora_directory.is_dir():
        raise CorpusError(f"{_DIRECTORY_VARIABLE} is {corpora_directory}, which is not a directory")
    directories = {}
    for path in filter(audio.is_directory, sorted(corpora_directory.glob("[!.]*"))):
        name = path.name.lower() if path.name.lower() in KNOWN_CORPORA else path.name
        if not os.access(path, os.R_OK | os.X_OK):
            raise CorpusError(f"{path}: {audio.UNREADABLE_DIRECTORY_MESSAGE}")
        if (name in KNOWN_CORPORA and any(path.glob("[!.]*"))) or (path / DESCRIPTION_FILENAME).exists():
            directories[name] = path
        elif name not in KNOWN_CORPORA and audio.find_audio_files(path):
            log.warning("%s has neither a known name nor a corpus.toml, so it is used only as own_corpus", path)
    return {name: directories[name] for name in [*KNOWN_CORPORA, *directories] if name in directories}


def load_description(name: str, directory: Path) -> Corpus:
    """Load a corpus's description from `known.toml`, overridden by the `corpus.toml` in its directory.

    Parameters
    ----------
    name : str
        One of `KNOWN_CORPORA`, or any name if `directory` has a `corpus.toml`.
    directory : Path

    Returns
    -------
    Corpus

    Raises
    ------
    CorpusError
        If the `corpus.toml` is invalid.
    """
    path = directory / DESCRIPTION_FILENAME
    if name in KNOWN_CORPORA and not path.exists():
        return KNOWN_CORPORA[name]
    try:
        overrides = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        fields = _DESCRIPTIONS.get(name, {"title": directory.name}) | overrides
        _validate_description(fields)
    except (OSError, ValueError, re.error) as error:
        raise CorpusError(f"{path}: {error}") from error
    if "url" in overrides:  # the known checksum is that of the known archive
        fields["checksum"] = overrides.get("checksum")
    if language := fields.get("language"):
        fields["language"] = LANGUAGE_NAMES.get(normalize_name(language), language)
    labels = {code: EMOTION_NAMES.get(normalize_name(label), label) for code, label in fields.pop("labels").items()}
    return Corpus(name, labels=labels, **fields)


def _validate_description(fields: dict[str, Any]) -> None:
    """Raise `ValueError` if a field of `Corpus` is unknown, missing or of the wrong type."""
    field_types = get_type_hints(Corpus)
    del field_types["name"]
    for key, value in fields.items():
        if key not in field_types:
            raise ValueError(f"{key} is not one of {', '.join(field_types)}")
        origin = get_origin(field_types[key])
        entries = value.values() if isinstance(value, dict) else []
        is_valid = isinstance(value, origin if origin in (list, dict) else field_types[key])
        if not is_valid or not all(isinstance(entry, str) for entry in entries):
            raise ValueError(f"{key} has the wrong type: {value!r}. Write it as in sertools/corpora/known.toml")
    if "pattern" not in fields or "emotion" not in re.compile(f"(?:{fields['pattern']})").groupindex:
        raise ValueError("it needs a pattern with a group (?P<emotion>...)")
    if "labels" not in fields:
        raise ValueError('it needs labels, such as { ang = "angry" }')


def list_recordings(directory: Path) -> list[Path]:
    """Return a corpus's audio files. An unreadable subdirectory raises `CorpusError`, as it would change the sample."""
    paths = audio.find_audio_files(directory)
    if unreadable_path := next(filter(audio.is_directory, paths), None):
        raise CorpusError(f"{unreadable_path}: {audio.UNREADABLE_DIRECTORY_MESSAGE}")
    return paths


def read_known_corpus(name: str, directory: Path, *, emotions: Sequence[str] = EMOTIONS) -> pd.DataFrame:
    """Read the study's sample of a corpus.

    Parameters
    ----------
    name : str
        One of `KNOWN_CORPORA`, or any name if `directory` has a `corpus.toml`.
    directory : Path
        The clips may be at any depth. A clip in several formats is read once, from its WAV file if it has one.
    emotions : list of str
        The emotions to include.

    Returns
    -------
    DataFrame
        One row a clip: `corpus, file, speaker, emotion, language, path`.
    """
    corpus = load_description(name, directory)
    if corpus.label_file:
        corpus = replace(corpus, labels=_read_label_file(corpus, directory))
    rows: dict[str, tuple[str, ...]] = {}
    for path in audio.sort_by_format(list_recordings(directory)):
        file = f"{name}/{path.relative_to(directory).as_posix()}"
        if speaker_and_emotion := corpus.parse_path(file):
            row = (name, file, *speaker_and_emotion, corpus.get_language(file), str(path))
            rows.setdefault(corpus.get_clip_id(file), row)
    if not rows:
        raise CorpusError(
            f"{directory}: no audio file matches the pattern of {corpus.title}, {corpus.pattern}. "
            "Set `pattern` and `labels` in a corpus.toml there."
        )
    if corpus.size and len(rows) > corpus.size:
        log.warning("%s: %d clips, but the release that the papers used has %d", directory, len(rows), corpus.size)
    clips = pd.DataFrame(rows.values(), columns=[*CLIP_COLUMNS, "path"])
    clips = clips[clips.emotion.isin(emotions)]
    default_limit = corpus.per_cell or len(clips)
    limits = clips.emotion.isin(EMOTIONS).map({True: default_limit, False: corpus.per_other_cell or default_limit})
    clips = clips[_rank_clips(clips) < limits]
    return clips.sort_values("file", key=lambda files: files.map(_get_stem), kind="stable", ignore_index=True)


def _read_label_file(corpus: Corpus, directory: Path) -> dict[str, str]:
    """Return the emotion of each stem, from `label_file` at any depth or else from `<directory>.expected.csv`."""
    paths = [*sorted(directory.rglob(str(corpus.label_file))), directory.parent / f"{directory.name}.expected.csv"]
    if not (path := next(filter(Path.is_file, paths), None)):
        raise CorpusError(f"{directory} lacks “{corpus.label_file}”, which holds the labels of {corpus.title}")
    try:
        table = pd.read_csv(path, sep=None, engine="python", header=None, usecols=[0, 1], dtype=str).dropna()
    except (OSError, ValueError, csv.Error) as error:
        raise CorpusError(f"{path}: expected a file name and then a label in each row ({error})") from error
    labels = {emotion: emotion for emotion in corpus.labels.values()} | corpus.labels
    emotions = {_get_stem(file): _look_up_code(labels, code.strip()) for file, code in table.to_numpy()}
    if not any(emotions.values()):
        raise CorpusError(f"{path}: its second column has none of the labels {', '.join(corpus.labels)}")
    return {stem: emotion for stem, emotion in emotions.items() if emotion}


def sample_round_robin(clips: pd.DataFrame, count_per_emotion: int) -> pd.DataFrame:
    """Sample each emotion deterministically, taking the speakers in turn, as for the thesis's sample of TESS.

    Parameters
    ----------
    clips : DataFrame
        One corpus's clips, with `file`, `speaker` and `emotion`.
    count_per_emotion : int

    Returns
    -------
    DataFrame
        The sampled rows, in their original order.
    """
    ranked = clips[["speaker", "emotion"]].assign(rank=_rank_clips(clips)).sort_values(["rank", "speaker"])
    return clips[clips.index.isin(ranked.groupby("emotion").head(count_per_emotion).index)]


def _get_stem(file: str) -> str:
    return PurePosixPath(file).stem


def _rank_clips(clips: pd.DataFrame) -> pd.Series:
    """Rank the clips of each speaker and emotion by the hash of their stem, which no layout or format changes."""
    digests = clips.file.map(lambda file: hashlib.sha256(_get_stem(file).encode()).hexdigest())
    return clips.loc[digests.sort_values().index].groupby(["speaker", "emotion"]).cumcount().loc[clips.index]
