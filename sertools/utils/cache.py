"""The on-disk cache of results, in the user's cache directory or in `$SERTOOLS_CACHE`."""

import functools
import hashlib
import os
import pickle
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import platformdirs

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_LIBRARIES = "numpy scipy pandas scikit-learn jax keras numba librosa praat-parselmouth av soxr"


def get_cache_directory() -> Path:
    """Return the absolute path of the cache, which is safe to delete."""
    return Path(os.environ.get("SERTOOLS_CACHE") or platformdirs.user_cache_path("sertools")).absolute()


def get_or_compute(key: Any, compute: Callable[[], Any], cache_directory: Path | None = None) -> Any:
    """Return the result cached under `key`, or call `compute` and cache its result.

    A corrupt entry is recomputed. A result that cannot be stored is still returned.

    Parameters
    ----------
    key : any picklable value
        Everything that the result depends on, including the fingerprint of the code.
    compute : callable
        Takes no arguments.
    cache_directory : Path, optional
        By default, `get_cache_directory()`.

    Returns
    -------
    object
        The result of `compute`.
    """
    entry_path = (cache_directory or get_cache_directory()) / "results" / f"{joblib.hash(key)}.pkl"
    with suppress(Exception), entry_path.open("rb") as file:  # missing, unreadable, or of a class that was removed
        checksum, payload = int.from_bytes(file.read(4)), file.read()
        if checksum == zlib.crc32(payload):
            return pickle.loads(payload)
    result = compute()
    with suppress(Exception):  # the disk is full or read-only, or the result is not picklable
        payload = pickle.dumps(result)
        entry_path.parent.mkdir(parents=True, exist_ok=True)
        with entry_path.open("wb") as output:  # not atomic, since a partial entry fails its checksum
            output.writelines([zlib.crc32(payload).to_bytes(4), payload])
    return result


@functools.cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of the libraries that results depend on, by distribution name."""
    return {name: version(name) for name in _LIBRARIES.split()}


def hash_files(files: Iterable[Path], *values: Any) -> str:
    """Hash files and other values, for a cache key.

    Parameters
    ----------
    files : iterable of Path
        Hashed by name and content, independently of their order. Unreadable files are skipped.
    *values
        Hashed by their `repr`.

    Returns
    -------
    str
        A SHA-256 digest in hexadecimal.
    """
    digest = hashlib.sha256(repr(values).encode())
    for path in sorted(files):
        if path.is_file() and os.access(path, os.R_OK):
            with open(path, "rb") as file:
                digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
