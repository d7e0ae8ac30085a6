import errno
import hashlib
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import HfFileSystem, constants
from safetensors.numpy import load_file

from sertools.errors import ModelError
from sertools.recogniser.encoders import download
from sertools.recogniser.encoders.registry import Encoder

REVISION = "a" * 40
LAYER_NAMES = [f"encoder.layers.{index}.weight" for index in (0, 1, 10, 2, 3)]  # in the order of a real checkpoint
NAMES = [*LAYER_NAMES, "feature_projection.weight", "masked_spec_embed"]
TENSORS = {name: np.random.default_rng(seed).random(250, "f") for seed, name in enumerate(NAMES)}  # 1000 bytes each
USED_NAMES = [NAMES[index] for index in (0, 1, 3, 5)]


def serialize_tensors(names):
    entries = {
        name: {"dtype": "F32", "shape": [250], "data_offsets": [1000 * index, 1000 * (index + 1)]}
        for index, name in enumerate(names)
    }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + b"".join(TENSORS[name].tobytes() for name in names)


FILES = {"config.json": b"{}", "model.safetensors": serialize_tensors(NAMES)}
DIGEST = hashlib.sha256(FILES["config.json"] + serialize_tensors(USED_NAMES)).hexdigest()
ENCODER = Encoder("test/encoder", REVISION, "w2v-bert", 250, (2, 3), 0, DIGEST)


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` at `REVISION`, and truncates each range of tensor data after `server.max_range_count`."""

    def do_GET(self):
        files, range_sizes = self.server.files, self.server.range_sizes
        listing = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
        routes = {f"/test/encoder/resolve/{REVISION}/{name}": data for name, data in files.items()} | {
            f"/api/models/test/encoder/revision/{REVISION}": b'{"id": "test/encoder"}',
            f"/api/models/test/encoder/tree/{REVISION}": json.dumps(listing).encode(),
        }
        if (body := routes.get(self.path.partition("?")[0])) is None:
            return self.send_error(404)
        start, end = map(int, self.headers.get("Range", f"0-{len(body)}").removeprefix("bytes=").split("-"))
        body = body[start : end + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if start > 0 and len(range_sizes) >= self.server.max_range_count:
            body = body[:10]
        elif start > 0:
            range_sizes.append(len(body))
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """A local Hugging Face endpoint, with empty caches. huggingface_hub reads its variables only on import."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files, server.range_sizes, server.max_range_count = dict(FILES), [], np.inf
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
        monkeypatch.setattr(HfFileSystem, "cachable", False)
        monkeypatch.setattr(download, "MAX_REQUEST_BYTES", 700)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def assert_has_used_tensors(directory):
    np.testing.assert_equal(load_file(directory / "model.safetensors"), {name: TENSORS[name] for name in USED_NAMES})


def test_only_used_tensors_are_downloaded_once_by_concurrent_callers(server):
    with ThreadPoolExecutor(3) as executor:
        (directory,) = set(executor.map(download.fetch_checkpoint, [ENCODER] * 3))
    assert_has_used_tensors(directory)
    assert server.range_sizes == [700, 700, 600, 700, 300, 700, 300]  # The first two tensors are adjacent.


@pytest.mark.parametrize(("lost_bytes", "expected_bytes"), [(0, 1300), (701, 2001), (2750, 4000)])
def test_interrupted_download_resumes(server, tmp_path, monkeypatch, lost_bytes, expected_bytes):
    """`lost_bytes` simulates a process that is killed during a write. 2750 bytes reach into the header."""
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between retries
    server.max_range_count = 4
    with pytest.raises(ModelError, match=r"cannot get test/encoder.*Connect to the network.*SERTOOLS_W2V_BERT"):
        download.fetch_checkpoint(ENCODER)
    (partial_path,) = tmp_path.rglob("model.safetensors*")
    assert partial_path.suffix == ".incomplete"
    os.truncate(partial_path, partial_path.stat().st_size - lost_bytes)
    server.range_sizes, server.max_range_count = [], np.inf
    assert_has_used_tensors(download.fetch_checkpoint(ENCODER))
    assert sum(server.range_sizes) == expected_bytes


@pytest.mark.parametrize(
    ("name", "old"), [("config.json", b"}"), ("model.safetensors", TENSORS[NAMES[3]][:1].tobytes())]
)
def test_download_with_wrong_digest_is_deleted(server, tmp_path, name, old):
    server.files[name] = FILES[name].replace(old, bytes(len(old)))
    with pytest.raises(ModelError, match=f"SHA-256 .*, expected {DIGEST}"):
        download.fetch_checkpoint(ENCODER)
    assert not list(tmp_path.rglob("model.safetensors*"))
    server.files = FILES
    assert_has_used_tensors(download.fetch_checkpoint(ENCODER))


def test_corrupt_download_is_replaced():
    with open(download.fetch_checkpoint(ENCODER) / "model.safetensors", "r+b") as file:
        file.seek(1000)
        file.write(bytes(4))
    assert_has_used_tensors(download.fetch_checkpoint(ENCODER))


def test_offline_mode_uses_only_completed_downloads(monkeypatch):
    directory = download.fetch_checkpoint(ENCODER)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download.fetch_checkpoint(ENCODER) == directory
    with pytest.raises(ModelError, match=r"cannot get.*OfflineModeIsEnabled"):
        download.fetch_checkpoint(replace(ENCODER, digest="0" * 64))


def test_full_checkpoint_in_hub_cache_is_used(server, tmp_path):
    snapshot_directory = tmp_path / "hub" / "models--test--encoder" / "snapshots" / REVISION
    snapshot_directory.mkdir(parents=True)
    (snapshot_directory / "config.json").write_bytes(FILES["config.json"])
    assert download.fetch_checkpoint(ENCODER) != snapshot_directory
    (snapshot_directory / "model.safetensors").write_bytes(FILES["model.safetensors"])
    assert download.fetch_checkpoint(ENCODER) == snapshot_directory


def test_full_disk_is_reported(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(download, "_append_tensors", raise_disk_full)
    with pytest.raises(ModelError, match=r"No space left.*Free disk space"):
        download.fetch_checkpoint(ENCODER)
