"""Match the file names in a user's table to recordings.

A name may use either slash and any Unicode normalisation form, and may omit its audio suffix.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath

from sertools import audio

_SPAN_MARKER = "#t="  # as in `audio.format_span_name`
_SAME_FILE_SCORE = float("inf")


def normalize_file_name(name: str) -> str:
    """Return `name` in Unicode form NFC, with forward slashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/")


class RecordingLocator:
    """Resolves file names to paths on disk. A relative name is tried in each of `base_directories` in order."""

    def __init__(self, base_directories: Iterable[Path]) -> None:
        self.base_directories = list(base_directories)
        self._listings: dict[Path, dict[str, Path]] = {}

    def find_recording(self, name: str) -> Path | None:
        """Return the file that `name` refers to, or None. A name without a suffix gets the best audio format."""
        name = name.replace("\\", "/")
        spellings = dict.fromkeys([unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name), name])
        paths = [base / os.path.expanduser(spelling) for base in self.base_directories for spelling in spellings]
        if exact_path := next(filter(os.path.isfile, paths), None):
            return exact_path
        return next(filter(None, (self._list_by_stem(path.parent).get(path.name) for path in paths)), None)

    def _list_by_stem(self, directory: Path) -> dict[str, Path]:
        if directory not in self._listings:
            names = os.listdir(directory) if os.path.isdir(directory) and os.access(directory, os.R_OK) else []
            paths = [directory / name for name in names if Path(name).suffix.lower() in audio.SUFFIXES]
            self._listings[directory] = {path.stem: path for path in reversed(audio.sort_by_format(paths))}
        return self._listings[directory]


def match_file_names(
    names: Iterable[str], paths: Iterable[str], *, base_directories: Sequence[Path] = ()
) -> tuple[dict[str, list[int]], dict[str, str]]:
    """Find the rows of a table that refer to each recording.

    A name that resolves to a file on disk refers to that recording alone, in any format. Any other relative name must
    equal the end of the recording's path, so `call` and `day1/call.wav` match `/data/day1/call.wav`, and
    `day2/call.wav` does not. An absolute name that does not exist comes from another machine, and matches the path
    with the longest common end, unless it names a sibling of that path's directory. Where several names match one
    recording, the most specific wins.

    Parameters
    ----------
    names : iterable of str
        The table's file column. Names may repeat.
    paths : iterable of str
        The recordings. A span in a path or a name, as in `talk.wav#t=1.5,4`, must be equal in both.
    base_directories : list of Path
        Where to resolve relative names before the working directory, usually the table's directory.

    Returns
    -------
    rows : dict
        For each path with an unambiguous match, in the order of `paths`, its ascending indices in `names`.
    ambiguities : dict
        An error message for each path whose best name fits another path equally, or that has two best names.

    Examples
    --------
    >>> match_file_names(["b/x", "day1/y.wav", "b/x.wav"], ["/data/a/x.wav", "/data/b/x.wav", "/data/day2/y.wav"])
    ({'/data/b/x.wav': [0, 2]}, {})
    >>> match_file_names(["x"], ["/a/x.wav", "/b/x.wav"])[1]["/a/x.wav"]
    '“x” could mean /a/x.wav or /b/x.wav'
    """
    rows_by_name = defaultdict(list)
    for row, name in enumerate(names):
        rows_by_name[name].append(row)
    index = _PathIndex(list(dict.fromkeys(paths)), RecordingLocator([*base_directories, Path.cwd()]))
    matches = {name: index.find_paths(name) for name in rows_by_name}
    scores_by_path: dict[str, dict[str, float]] = defaultdict(dict)
    for name, (matching_paths, score) in matches.items():
        for path in matching_paths:
            scores_by_path[path][name] = score

    rows, ambiguities = {}, {}
    for path in filter(scores_by_path.__contains__, index.paths):
        best_score = max(scores_by_path[path].values())
        best_names = [name for name, score in scores_by_path[path].items() if score == best_score]
        matching_paths, _ = matches[best_names[0]]
        if best_score < _SAME_FILE_SCORE and len(matching_paths) > 1:
            ambiguities[path] = f"“{best_names[0]}” could mean {matching_paths[0]} or {matching_paths[1]}"
        elif best_score < _SAME_FILE_SCORE and len(set(map(_split_path, best_names))) > 1:
            ambiguities[path] = f"{path} could be “{best_names[0]}” or “{best_names[-1]}”"
        else:
            rows[path] = sorted(row for name in best_names for row in rows_by_name[name])
    return rows, ambiguities


class _PathIndex:
    """Recordings, indexed by their real path and by every trailing sequence of their path's components."""

    def __init__(self, paths: list[str], locator: RecordingLocator) -> None:
        self.paths = paths
        self._locator = locator
        self._by_real_path: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._by_tail: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for path in paths:
            file, _, span = path.partition(_SPAN_MARKER)
            self._by_real_path[os.path.realpath(file), span].append(path)
            components = _split_path(os.path.abspath(path))
            for start in range(len(components)):
                self._by_tail[components[start:]].append(path)

    def find_paths(self, name: str) -> tuple[list[str], float]:
        """Return the paths that match `name` best, and a score that grows with the specificity of the match."""
        file, marker, span = name.partition(_SPAN_MARKER)
        resolved = self._locator.find_recording(file)
        if resolved and (paths := self._by_real_path.get((os.path.realpath(resolved), span))):
            return paths, _SAME_FILE_SCORE
        components = _split_path(name)
        if resolved:
            paths = self._by_tail.get(_split_path(os.path.abspath(resolved) + marker + span), [])
            return paths, len(components)
        for start in range(len(components) if PureWindowsPath(file).root else 1):
            if paths := self._by_tail.get(components[start:]):
                if start and len(paths) == 1 and self._is_sibling(components, len(components) - start, paths[0]):
                    break
                return paths, len(components) - start
        return [], 0

    def _is_sibling(self, components: tuple[str, ...], common_count: int, path: str) -> bool:
        """Return whether a foreign name that ends in `common_count` components of `path` is of another recording.

        The first directories that differ may be the roots of two copies of one corpus. They are not if only their
        digits differ, if they hold the recordings and their parents are equal, or if the foreign one exists here too.
        """
        local_components = _split_path(os.path.abspath(path))
        foreign, local = components[:-common_count], local_components[:-common_count]
        if len(foreign) < 2 or len(local) < 2:
            return False
        is_numbered = re.sub(r"\d+", "0", foreign[-1]) == re.sub(r"\d+", "0", local[-1])
        foreign_tail = "/".join(components[-common_count - 1 :]).partition(_SPAN_MARKER)[0]
        local_file = os.path.abspath(path.partition(_SPAN_MARKER)[0])
        others = (self._locator.find_recording(str(parent / foreign_tail)) for parent in Path(local_file).parents)
        exists_here = any(other and os.path.realpath(other) != os.path.realpath(local_file) for other in others)
        return is_numbered or exists_here or (common_count == 1 and len(foreign) > 2 and foreign[-2] == local[-2])


def _split_path(name: str) -> tuple[str, ...]:
    """Return the directories of `name`, and then its stem with any span."""
    file, marker, span = normalize_file_name(name).partition(_SPAN_MARKER)
    path = PurePosixPath(file)
    stem = path.stem if path.suffix.lower() in audio.SUFFIXES else path.name
    return *(part for part in path.parent.parts if part != ".."), stem + marker + span
