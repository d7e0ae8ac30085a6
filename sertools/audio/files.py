"""Discovery and validation of audio files, without decoding them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from sertools.errors import AudioError

MAX_BYTES = 4 * 2**30
INVALID_NAME_MESSAGE = "its name is not valid UTF-8, so rename it"
UNREADABLE_DIRECTORY_MESSAGE = "this directory cannot be read, or is a broken link"
_EXTENSIONS = (  # lossless formats first, and video last
    "wav wave flac w64 wv aif aiff aifc au snd caf sph mp3 m4a m4b aac ogg oga opus weba mka wma amr "
    "webm mp4 m4v mov mkv avi 3gp flv ts mts m2ts mpg mpeg wmv ogv"
)
SUFFIXES = tuple(f".{extension}" for extension in _EXTENSIONS.split())


def find_audio_files(directory: Path) -> list[Path]:
    """List the audio files under a directory recursively, without hidden files and macOS's resource forks.

    Parameters
    ----------
    directory : Path
        Symbolic links in it are followed, unless they form a cycle.

    Returns
    -------
    list of Path
        Sorted. Unreadable subdirectories are included, so that they are reported instead of being treated as empty.
    """
    audio_paths: list[Path] = []

    def record_unreadable_directory(error: OSError) -> None:
        if os.path.lexists(error.filename):
            audio_paths.append(Path(error.filename))

    for parent, subdirectories, filenames in os.walk(directory, onerror=record_unreadable_directory, followlinks=True):
        ancestors = {os.path.realpath(path) for path in [Path(parent), *Path(parent).parents]}
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "__MACOSX")) and os.path.realpath(Path(parent, name)) not in ancestors
        ]
        paths = [Path(parent, name) for name in filenames if not name.startswith(".")]
        audio_paths += [path for path in paths if path.suffix.lower() in SUFFIXES or is_directory(path)]
    return sorted(audio_paths)


def expand_directories(paths: Iterable[Path]) -> tuple[list[Path], list[str]]:
    """Replace each directory in `paths` by its audio files, and return an error message for each that has none."""
    files_by_path = {path: find_audio_files(path) if path.is_dir() else [path] for path in paths}
    problems = [f"{path}: no audio files in this directory" for path, files in files_by_path.items() if not files]
    return [file for files in files_by_path.values() for file in files], problems


def is_directory(path: str | Path) -> bool:
    """Return whether `path` is a directory, or a broken link without a suffix, which presumably pointed to one."""
    return os.path.isdir(path) or (not Path(path).suffix and os.path.islink(path) and not os.path.exists(path))


def is_valid_utf8_path(path: str | Path) -> bool:
    """Return whether `path` is valid UTF-8. A name from a foreign archive may not be, and no table can store it."""
    return not re.search("[\ud800-\udfff]", str(path))


def sort_by_format(paths: Iterable[Path]) -> list[Path]:
    """Sort audio files in the order of `SUFFIXES`, so that a recording's WAV precedes its MP3 and its video."""
    return sorted(paths, key=lambda path: (SUFFIXES.index(path.suffix.lower()), path))


def check_audio_file(path: str, *, limit_size: bool = True) -> None:
    """Raise `AudioError` unless `path` is a non-empty file with a valid name, within `MAX_BYTES` if `limit_size`."""
    if not is_valid_utf8_path(path):
        raise AudioError(INVALID_NAME_MESSAGE)
    if is_directory(path):
        is_readable = os.access(path, os.R_OK)
        raise AudioError("is a directory, expected a recording" if is_readable else UNREADABLE_DIRECTORY_MESSAGE)
    if not os.path.isfile(path):
        is_parent_unreadable = Path(path).parent.is_dir() and not os.access(Path(path).parent, os.X_OK)
        raise AudioError("its directory cannot be read" if is_parent_unreadable else "no such file")
    if not os.path.getsize(path):
        raise AudioError("the file is empty")
    if limit_size and os.path.getsize(path) > MAX_BYTES:
        raise AudioError(f"larger than the limit of {MAX_BYTES // 2**30} GiB")
