"""Atomic replacement of files and directories: write to a staging path beside the target, then rename."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sertools.errors import OutputError

STAGING_PREFIX = ".partial-"


def write_files(contents: Mapping[Path, bytes], obsolete: Iterable[Path] = ()) -> None:
    """Write a set of files atomically: either all are replaced, or none.

    Symbolic links are followed, a replaced file keeps its mode, and a device or pipe is written directly.

    Parameters
    ----------
    contents : mapping of Path to bytes
        The data of each file. Parent directories are created.
    obsolete : iterable of Path
        Files to delete in the same transaction.

    Raises
    ------
    OutputError
        If a file cannot be written.
    """
    regular_files = []
    for target in contents:
        with add_error_context(target):
            if not is_stream(target.expanduser()):
                regular_files.append(target)
    with _replace_atomically(regular_files, obsolete) as staging_paths:
        for target, data in contents.items():
            path, mode = (staging_paths[target], "wb") if target in staging_paths else (target.expanduser(), "ab")
            with add_error_context(target), open(path, mode) as file:
                file.write(data)


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a staging path for a file or directory, and rename it to `target` if the block succeeds.

    Parameters
    ----------
    target : Path
        Parent directories are created. An existing directory must be empty.

    Yields
    ------
    Path
        A path that does not exist yet, in a temporary directory that is deleted afterwards.

    Raises
    ------
    OutputError
        If `target` cannot be replaced.
    """
    with _replace_atomically([target]) as staging_paths:
        yield staging_paths[target]


@contextmanager
def _replace_atomically(targets: Sequence[Path], obsolete: Iterable[Path] = ()) -> Iterator[dict[Path, Path]]:
    """Yield a staging path for each target, then rename them all, and roll back if a rename fails."""
    with ExitStack() as cleanup, ExitStack() as rollback:

        def create_staging_path(path: Path) -> Path:
            path.parent.mkdir(parents=True, exist_ok=True)
            return Path(cleanup.enter_context(TemporaryDirectory(dir=path.parent, prefix=STAGING_PREFIX)), path.name)

        destinations, staging_paths = {}, {}
        for target in targets:
            with add_error_context(target):
                destinations[target] = resolve_path(target.expanduser())
                staging_paths[target] = create_staging_path(destinations[target])
        yield staging_paths

        for target in targets:
            with add_error_context(target):
                _sync_and_copy_permissions(staging_paths[target], destinations[target])
        # One rename is atomic. With several, the old files move away first, so that not even SIGKILL mixes two sets.
        is_set = len(targets) > 1
        for path in dict.fromkeys([*obsolete, *(path for path in destinations.values() if is_set and path.exists())]):
            with add_error_context(path):
                backup_path = path.replace(create_staging_path(path))
            rollback.callback(backup_path.replace, path)
        for target in targets:
            with add_error_context(target):
                staging_paths[target].replace(destinations[target])
            if is_set:
                rollback.callback(destinations[target].unlink, missing_ok=True)
        rollback.pop_all()


def _sync_and_copy_permissions(staging_path: Path, destination: Path) -> None:
    if staging_path.is_file():
        with open(staging_path, "ab") as file:
            os.fsync(file.fileno())  # some file systems report ENOSPC only here
    if destination.exists():
        with suppress(OSError):  # changing the owner needs privileges
            os.chown(staging_path, destination.stat().st_uid, destination.stat().st_gid)
        shutil.copymode(destination, staging_path)


def resolve_path(path: Path) -> Path:
    """Resolve the symbolic links in a path that need not exist. Raise `OSError` if it could not be created."""
    return Path(os.path.realpath(path, strict=os.path.ALLOW_MISSING))


def is_stream(path: Path) -> bool:
    """Return whether `path` is a device, a pipe, or a file descriptor, which the shell may have redirected."""
    is_descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", os.path.abspath(path))
    return bool(is_descriptor) or (path.exists() and not path.is_file())


@contextmanager
def add_error_context(target: str | Path) -> Iterator[None]:
    """Convert an `OSError` to an `OutputError` that names `target`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"{target}: cannot be written: {error.strerror}") from error
