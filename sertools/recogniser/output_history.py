"""Record the checksums of timelines in the cache, so that a rerun never overwrites a user's corrections.

CSV and SRT have no room for a checksum. The cache may be deleted, so a file without a record is backed up instead.
"""

import hashlib
import itertools
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sertools.errors import OutputError
from sertools.utils.atomic_write import write_files
from sertools.utils.cache import get_cache_directory
from sertools.utils.outputs import OutputFormat, check_output_path

log = logging.getLogger(__name__)


def check_unedited(path: Path, output_format: OutputFormat, inputs: Iterable[str | Path]) -> None:
    """Raise `OutputError` if `check_output_path` does, or if `path` has changed since `write_output` wrote it."""
    recorded_digest = _read_content(_get_record_path(path))
    check_output_path(
        path, replace(output_format, matches=lambda _: True) if recorded_digest else output_format, inputs
    )
    if recorded_digest and (content := _read_content(path)) and hashlib.sha256(content).digest() != recorded_digest:
        raise OutputError(
            f"{path}: was edited after sertools wrote it, so it is not overwritten. "
            "Choose another name, or delete it to discard the edits."
        )


def write_output(path: Path, content: bytes) -> None:
    """Write `content` atomically, and record it. Different content that has no record is kept in a backup."""
    previous_content, record_path = _read_content(path), _get_record_path(path)
    if previous_content not in (b"", content) and not _read_content(record_path):
        backup_paths = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
        backup_path = next(itertools.filterfalse(os.path.lexists, backup_paths))
        write_files({backup_path: previous_content})
        log.warning("%s: may have been edited, so its previous content is kept in %s", path, backup_path.name)
    write_files({path: content})
    with suppress(OSError):  # the cache is read-only or full
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.write_bytes(hashlib.sha256(content).digest())


def _read_content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _get_record_path(path: Path) -> Path:
    return get_cache_directory() / "timelines" / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
