"""Verify an encoder's checkpoint, convert it for ONNX Runtime, and cache the result."""

import functools
import hashlib
import json
import logging
import os
import shutil
import threading
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock
from onnxruntime import InferenceSession, SessionOptions
from safetensors import SafetensorError, safe_open

from sertools.errors import ModelError
from sertools.recogniser.encoders.config import EncoderConfig
from sertools.recogniser.encoders.download import CONFIG_FILE, TENSOR_FILE, fetch_checkpoint
from sertools.recogniser.encoders.graph import GraphBuilder
from sertools.utils.atomic_write import atomic_path
from sertools.utils.cache import get_cache_directory

log = logging.getLogger(__name__)
GRAPH_REVISION = 2  # Increment it when graph.py, whisper.py or w2vbert.py builds a different graph.
_SESSION_LOCK = threading.Lock()


def get_session(config: EncoderConfig, thread_count: int = 1) -> InferenceSession:
    """Return the encoder's session, which is loaded once per process. Each run of it uses `thread_count` threads."""
    local_directory = os.environ.get(config.architecture_module.DIRECTORY_VARIABLE)
    with _SESSION_LOCK:
        return _load_session(config, local_directory, thread_count)


def get_cache_key(config: EncoderConfig) -> str:
    """Return the name of the cache directory that holds the converted encoder."""
    description = json.dumps(config.to_dict() | {"graph_revision": GRAPH_REVISION}, sort_keys=True)
    return f"{config.architecture}-{hashlib.sha256(description.encode()).hexdigest()[:16]}"


@functools.cache
def _load_session(config: EncoderConfig, local_directory: str | None, thread_count: int) -> InferenceSession:
    source = _verify_checkpoint(config, Path(local_directory).expanduser()) if local_directory else None
    target = get_cache_directory() / "encoders" / get_cache_key(config)
    if _has_valid_checksum(target):
        return _open_session(target, thread_count)
    if source is None:
        log.info("Fetching and converting %s. This happens once.", config.checkpoint)
        source = _verify_checkpoint(config, fetch_checkpoint(config))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not _has_valid_checksum(target):  # Another process may have converted it while this one waited.
                shutil.rmtree(target, ignore_errors=True)
                with atomic_path(target) as temporary_path:
                    _convert_checkpoint(config, source, temporary_path)
        return _open_session(target, thread_count)
    except OSError as error:
        log.warning("cannot cache the encoder in %s (%s), so each run converts it.", target.parent, error.strerror)
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        _convert_checkpoint(config, source, Path(directory))
        return _open_session(Path(directory), thread_count)


def _open_session(directory: Path, thread_count: int) -> InferenceSession:
    options = SessionOptions()
    options.enable_mem_pattern = False  # It would keep an allocation plan for every input length.
    options.intra_op_num_threads = thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")  # No busy-waiting between runs.
    return InferenceSession(directory / "encoder.onnx", options, providers=["CPUExecutionProvider"])


def _read_tensor(directory: Path, name: str) -> np.ndarray:
    """Read one tensor. The file is mapped again for each, so that it is never all resident in memory."""
    with safe_open(directory / TENSOR_FILE, "np") as tensors:
        return tensors.get_tensor(name).astype(np.float32, copy=False)


def _verify_checkpoint(config: EncoderConfig, directory: Path) -> Path:
    """Return `directory` if it holds the checkpoint of `config`, or raise `ModelError`."""
    try:
        (directory / CONFIG_FILE).stat()
        signature = np.abs(_read_tensor(directory, config.architecture_module.FIRST_WEIGHT)).sum(dtype=float)
    except (OSError, SafetensorError) as error:
        raise ModelError(
            f"{directory}: needs {CONFIG_FILE} and {TENSOR_FILE} of {config.checkpoint} ({error})"
        ) from error
    if not np.isclose(signature, config.signature, rtol=1e-4):
        raise ModelError(
            f"{directory}: these are not the weights of {config.checkpoint}, which this model was trained on "
            f"(signature {signature:.2f}, expected {config.signature})"
        )
    return directory


def _convert_checkpoint(config: EncoderConfig, source: Path, target: Path) -> None:
    hyperparameters = json.loads((source / CONFIG_FILE).read_text(encoding="utf-8"))
    read_tensor = functools.partial(_read_tensor, source)
    target.mkdir(exist_ok=True)
    with open(target / "weights.bin", "wb") as file:
        graph = GraphBuilder(file, int8=config.int8)
        output = config.architecture_module.build_graph(graph, read_tensor, hyperparameters, config.layers)
    (target / "encoder.onnx").write_bytes(graph.serialize(output))
    _get_checksum_path(target).touch()


def _has_valid_checksum(directory: Path) -> bool:
    try:
        return _get_checksum_path(directory).exists()
    except OSError:
        return False


def _get_checksum_path(directory: Path) -> Path:
    """Return the path of the empty file whose name is the CRC-32 of the converted encoder in `directory`."""
    checksum = 0
    for name in "encoder.onnx", "weights.bin":
        with open(directory / name, "rb") as file:
            while block := file.read(2**20):
                checksum = zlib.crc32(block, checksum)
    return directory / f"crc-{checksum}"
