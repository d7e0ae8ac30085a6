"""Download only the tensors that an encoder runs, as byte ranges of its checkpoint on Hugging Face."""

import errno
import hashlib
import json
import logging
from collections.abc import Iterable
from pathlib import Path

import huggingface_hub
from filelock import FileLock
from huggingface_hub.utils import TensorInfo

from sertools.errors import ModelError
from sertools.parallel import progress
from sertools.recogniser.encoders.config import EncoderConfig

log = logging.getLogger(__name__)
CONFIG_FILE, TENSOR_FILE = "config.json", "model.safetensors"
MAX_REQUEST_BYTES = 2**24  # An interruption loses at most one request.
_DISK_ERRORS = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES


def fetch_checkpoint(config: EncoderConfig) -> Path:
    """Return a directory with the `CONFIG_FILE` and a `TENSOR_FILE` of `config`, or raise `ModelError`.

    It is the full checkpoint if Hugging Face's cache has that. Otherwise it holds only the tensors that the encoder
    runs, which are downloaded once into Hugging Face's assets cache and verified against `config.digest`.
    """
    config_path, tensor_path = [
        huggingface_hub.try_to_load_from_cache(config.checkpoint, name, revision=config.revision)
        for name in (CONFIG_FILE, TENSOR_FILE)
    ]
    if isinstance(config_path, str) and isinstance(tensor_path, str):
        return Path(tensor_path).parent
    try:
        directory = huggingface_hub.cached_assets_path("sertools", config.checkpoint, config.digest[:16])
        if _compute_digest(directory / CONFIG_FILE, directory / TENSOR_FILE) != config.digest:
            with FileLock(directory / "download.lock"):
                # Another process may have downloaded it while this one waited.
                if _compute_digest(directory / CONFIG_FILE, directory / TENSOR_FILE) != config.digest:
                    _download_checkpoint(config, directory)
    except ModelError:
        raise
    except Exception as error:  # The client raises many types.
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            raise ModelError(
                f"cannot save {config.checkpoint} in {huggingface_hub.constants.HF_ASSETS_CACHE}: {error.strerror}. "
                "Free disk space, or set HF_HOME to another directory."
            ) from error
        raise ModelError(
            f"cannot get {config.checkpoint} from Hugging Face ({type(error).__name__}). Connect to the network, or "
            f"set {config.architecture_module.DIRECTORY_VARIABLE} to a directory with its {CONFIG_FILE} and "
            f"{TENSOR_FILE}."
        ) from error
    return directory


def _download_checkpoint(config: EncoderConfig, directory: Path) -> None:
    """Download both files into `directory`. `TENSOR_FILE` appears only once the digest is verified."""
    file_system, partial_path = huggingface_hub.HfFileSystem(), directory / f"{TENSOR_FILE}.incomplete"
    remote_directory = f"{config.checkpoint}@{config.revision}"
    (directory / TENSOR_FILE).unlink(missing_ok=True)
    (directory / CONFIG_FILE).write_bytes(file_system.read_bytes(f"{remote_directory}/{CONFIG_FILE}"))
    with file_system.open(f"{remote_directory}/{TENSOR_FILE}", cache_type="none") as remote_file:
        _append_tensors(config, remote_file, partial_path)
    if (digest := _compute_digest(directory / CONFIG_FILE, partial_path)) != config.digest:
        partial_path.unlink()
        raise ModelError(
            f"the download of {config.checkpoint} from {file_system.endpoint} has SHA-256 {digest}, "
            f"expected {config.digest}. It was deleted. Run the command again to download it again."
        )
    partial_path.replace(directory / TENSOR_FILE)


def _append_tensors(config: EncoderConfig, remote_file: huggingface_hub.HfFileSystemFile, path: Path) -> None:
    """Write a safetensors file of the tensors that `config` runs to `path`, resuming after the bytes that it has."""
    api = huggingface_hub.HfApi()
    all_tensors = api.parse_safetensors_file_metadata(config.checkpoint, TENSOR_FILE, revision=config.revision).tensors
    data_start = remote_file.size - max(tensor.data_offsets[1] for tensor in all_tensors.values())
    names = sorted(filter(config.uses_tensor, all_tensors), key=lambda name: all_tensors[name].data_offsets)
    tensors = {name: all_tensors[name] for name in names}
    header = _serialize_header(tensors)
    with open(path, "ab") as file:
        file.write(header[file.tell() :])
        ranges = _plan_ranges(tensors.values(), skipped_bytes=file.tell() - len(header))
        megabytes = sum(end - start for start, end in ranges) / 1e6
        log.info("Downloading %.0f MB of %s into %s.", megabytes, config.checkpoint, path.parent)
        for start, end in progress(ranges, "download"):
            remote_file.seek(data_start + start)
            file.write(remote_file.read(end - start))
            file.flush()


def _serialize_header(tensors: dict[str, TensorInfo]) -> bytes:
    """Return the header of a safetensors file that holds `tensors` consecutively."""
    entries, offset = {}, 0
    for name, tensor in tensors.items():
        size = tensor.data_offsets[1] - tensor.data_offsets[0]
        entries[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [offset, offset + size]}
        offset += size
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)  # aligns the tensors
    return len(text).to_bytes(8, "little") + text


def _plan_ranges(tensors: Iterable[TensorInfo], skipped_bytes: int) -> list[tuple[int, int]]:
    """Return the start and end offset of each request for the data of `tensors`, less its first `skipped_bytes`."""
    spans: list[list[int]] = []
    for tensor in tensors:
        start, end = tensor.data_offsets
        if spans and spans[-1][1] == start:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    ranges = []
    for start, end in spans:
        for offset in range(start + skipped_bytes, end, MAX_REQUEST_BYTES):
            ranges.append((offset, min(offset + MAX_REQUEST_BYTES, end)))
        skipped_bytes = max(0, skipped_bytes - (end - start))
    return ranges


def _compute_digest(*paths: Path) -> str | None:
    """Return the SHA-256 of the concatenated files, or None if one is missing."""
    digest = hashlib.sha256()
    try:
        for path in paths:
            with open(path, "rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except FileNotFoundError:
        return None
    return digest.hexdigest()
