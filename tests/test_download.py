"""A corpus is downloaded completely or not at all."""

import hashlib
import http.server
import io
import json
import re
import threading
import zipfile
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from sertools import audio
from sertools.cli import main
from sertools.corpora import everyday, registry
from sertools.corpora.download import MAX_RETRIES, download_corpus
from sertools.errors import CorpusError


def make_archive(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for name in names:
            file.writestr(zipfile.ZipInfo(name), "samples" * 20)
    return data.getvalue()


ARCHIVE = make_archive("wav/03a01Wa.wav", "../../../08a01Fa.wav", "/root/09a01Fa.wav", "run.sh")
RESPONSES = {  # status, Content-Length and body
    "complete": (200, len(ARCHIVE), ARCHIVE),
    "unavailable": (503, 0, b""),
    "truncated": (200, len(ARCHIVE), ARCHIVE[:300]),
    "truncated with matching length": (200, 300, ARCHIVE[:300]),
    "corrupt": (200, len(ARCHIVE), ARCHIVE.replace(b"samples", b"sampels")),
    "one clip": (200, len(make_archive("03a01Wa.wav")), make_archive("03a01Wa.wav")),
    "one TESS clip": (200, len(make_archive("OAF_bar_sad.wav")), make_archive("OAF_bar_sad.wav")),
}


@pytest.fixture
def corpus_server(monkeypatch):
    """Yield EMO-DB on a local server, and the queue of responses. Like Zenodo, it rejects requests' User-Agent."""
    responses = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_rejected = self.headers["User-Agent"].startswith("python-requests")
            status, length, body = (403, 0, b"") if is_rejected else RESPONSES[responses.pop(0)]
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url, checksum = f"http://127.0.0.1:{server.server_port}/a.zip", f"md5:{hashlib.md5(ARCHIVE).hexdigest()}"
        yield replace(registry.KNOWN_CORPORA["emodb"], url=url, checksum=checksum, size=3), responses
        server.shutdown()


@pytest.mark.parametrize("failures", [[], ["unavailable", "truncated", "truncated with matching length"], ["corrupt"]])
def test_download_retries_confines_paths_and_preserves_existing_files(tmp_path, corpus_server, failures):
    corpus, responses = corpus_server
    responses += [*failures, "complete"]
    directory = tmp_path / "a" / "b" / "raw" / "emodb"
    directory.mkdir(parents=True)
    (directory / "notes.txt").touch()
    download_corpus(corpus, directory)
    assert (len(registry.read_known_corpus("emodb", directory)), responses) == (3, [])
    assert (directory / "notes.txt").exists()
    assert all(directory in path.parents for path in tmp_path.rglob("*.wav"))


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize("failure", [name for name in RESPONSES if name != "complete"])
def test_failed_download_leaves_no_directory(tmp_path, corpus_server, failure, has_checksum):
    corpus, responses = corpus_server
    responses += [failure] * (1 + MAX_RETRIES)
    with pytest.raises(CorpusError, match="cannot download"):
        download_corpus(corpus if has_checksum else replace(corpus, checksum=None), tmp_path / "emodb")
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_download_preserves_symlink(tmp_path, corpus_server):
    corpus, responses = corpus_server
    responses.append("complete")
    (tmp_path / "disk").mkdir()
    (tmp_path / "emodb").symlink_to(tmp_path / "disk")
    download_corpus(corpus, tmp_path / "emodb")
    assert (tmp_path / "emodb").is_symlink()
    assert len(registry.read_known_corpus("emodb", tmp_path / "disk")) == 3


def test_overridden_url_drops_known_checksum(tmp_path):
    assert registry.load_description("emodb", tmp_path).checksum == "md5:9d21362dbc5676ef3ab4745d83ced0db"
    (tmp_path / "corpus.toml").write_text("url = 'http://127.0.0.1/mirror.zip'")
    assert registry.load_description("emodb", tmp_path).checksum is None


@pytest.mark.parametrize("name", [name for name, corpus in registry.KNOWN_CORPORA.items() if corpus.url])
def test_downloadable_corpus_has_size_or_pinned_commit(name):
    corpus = registry.KNOWN_CORPORA[name]
    assert corpus.size or re.search("/archive/[0-9a-f]{40}.zip$", corpus.url)


@pytest.fixture
def static_server(tmp_path, monkeypatch):
    """Yield a directory, and the URL at which a local server offers its files."""
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (directory := tmp_path / "server").mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield directory, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_keeps_label_file_and_omits_augmented_copies(tmp_path, static_server):
    server_directory, url = static_server
    with zipfile.ZipFile(server_directory / "a.zip", "w") as archive:
        archive.writestr("SERTUS-1/Categorical annotation.csv", "Name,Label\nEMO1.wav,joy\n")
        for stem in "EMO1", "EMO1_aug-shift":
            archive.writestr(f"SERTUS-1/Samples/{stem}.wav", "samples")
    download_corpus(replace(registry.KNOWN_CORPORA["sertus"], url=f"{url}/a.zip"), tmp_path / "sertus")
    assert registry.read_known_corpus("sertus", tmp_path / "sertus").emotion.tolist() == ["happy"]
    assert not list(tmp_path.rglob("*_aug-*"))


def test_data_command_fetches_sample_of_everyday_speech(tmp_path, static_server, write_wav, monkeypatch):
    server_directory, url = static_server
    files = {"harper-valley": "harper-valley/ab12-7.opus", "speechocean": "speechocean/000030079.opus"}
    committed = pd.DataFrame({"corpus": list(files), "file": files.values(), "emotion": "neutral", "speaker": "0003"})
    monkeypatch.setattr("sertools.storage.tables.read_table", lambda name: committed)
    for name in files:
        monkeypatch.setitem(everyday.SPEECH_SOURCES, name, replace(everyday.SPEECH_SOURCES[name], url=url))
    monkeypatch.chdir(tmp_path)
    assert main(["data", *files]) == 1
    assert not list((tmp_path / "data" / "everyday").iterdir())

    signal = np.random.default_rng(0).uniform(-0.5, 0.5, 48000).astype(np.float32)
    write_wav(server_directory / "data" / "audio" / "agent" / "ab12.wav", signal)
    write_wav(server_directory / "WAVE" / "SPEAKER0003" / "000030079.WAV", signal)
    turn = {"index": 7, "speaker_role": "agent", "start_ms": 500, "offset_ms": 900, "duration_ms": 2000}
    (server_directory / "data" / "transcript").mkdir()
    (server_directory / "data" / "transcript" / "ab12.json").write_text(json.dumps([turn, turn | {"index": 8}]))
    assert main(["data", *files]) == main(["data", *files]) == 0
    for name, expected in {"harper-valley": signal[8000:40000], "speechocean": signal}.items():
        (clip,) = pd.read_csv(f"data/everyday/{name}.expected.csv", dtype=str).itertuples()
        assert (clip.emotion, clip.speaker) == ("neutral", "0003")
        np.testing.assert_allclose(audio.load_audio(f"data/everyday/{clip.file}"), expected, atol=0.01)


def test_download_rejects_tess_archive_with_one_clip(tmp_path, corpus_server):
    corpus, responses = corpus_server
    responses.append("one TESS clip")
    with pytest.raises(CorpusError, match="has 1 clips, expected at least 2800"):
        download_corpus(replace(registry.KNOWN_CORPORA["tess"], url=corpus.url), tmp_path / "tess")
