"""The cache's keys, and its tolerance of corruption, full disks and killed processes."""

import errno
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from sertools.evaluation import cross_validate
from sertools.features import FeatureSet, extract
from sertools.models.adaboost import AdaBoostM2
from sertools.reporting import exports
from sertools.utils import cache


@pytest.fixture
def counting_feature_set(tmp_path, monkeypatch):
    """A feature set with an empty cache, and a list that grows with each call of its function."""
    monkeypatch.setenv("SERTOOLS_CACHE", str(tmp_path / "cache"))
    calls = []
    return FeatureSet("head", list("abcd"), lambda signal: calls.append(1) or signal[4000:4004], {"size": 1}), calls


def test_cache_key_depends_on_content_and_settings(tmp_path, write_wav, counting_feature_set):
    feature_set, calls = counting_feature_set
    files = [write_wav(tmp_path / f"{seed}.wav", seed=seed) for seed in range(3)]
    initial_table = extract(files, feature_set)[0]
    files[0] = files[0].rename(tmp_path / "renamed.wav")
    write_wav(files[1], seed=9)
    assert (extract(files, feature_set)[0].a == initial_table.a).tolist() == [True, False, True]
    assert len(calls) == 4
    extract(files, replace(feature_set, settings={"size": 2}))
    assert len(calls) == 7


@pytest.mark.filterwarnings("error")
def test_corrupt_entry_never_gives_wrong_values(tmp_path, write_wav, counting_feature_set):
    files = [write_wav(tmp_path / "a.wav")]
    expected = extract(files, counting_feature_set[0])[0]
    (entry,) = (tmp_path / "cache").rglob("*.pkl")
    entry_bytes = entry.read_bytes()
    for offset in range(0, len(entry_bytes), 3):
        for corrupt_bytes in (
            entry_bytes[:offset],
            entry_bytes[:offset] + bytes([entry_bytes[offset] ^ 16]) + entry_bytes[offset + 1 :],
        ):
            entry.write_bytes(corrupt_bytes)
            pd.testing.assert_frame_equal(extract(files, counting_feature_set[0])[0], expected)


def test_extract_works_when_cache_directory_cannot_be_created(tmp_path, write_wav, counting_feature_set, capfd):
    (tmp_path / "cache").write_text("a file, so that not even root can create a directory here")
    assert len(extract([write_wav(tmp_path / "a.wav")], counting_feature_set[0])[0]) == 1
    assert capfd.readouterr() == ("", "")


def test_truncated_entries_are_recomputed_silently(tmp_path, write_wav, counting_feature_set, capfd, caplog):
    feature_set, calls = counting_feature_set
    files = [write_wav(tmp_path / f"{seed}.wav", seed=seed) for seed in range(4)]
    expected = extract(files, feature_set)[0]
    for path in filter(Path.is_file, (tmp_path / "cache").rglob("*")):
        path.write_bytes(path.read_bytes()[:-2])
    for _ in range(2):
        pd.testing.assert_frame_equal(extract(files, feature_set)[0], expected)
    assert len(calls) == 8
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


def test_killed_extraction_resumes_in_two_concurrent_runs(tmp_path, write_wav):
    rng = np.random.default_rng(0)
    files = [
        write_wav(tmp_path / "in" / f"{index:03}.wav", rng.normal(0, 0.1, 48000).astype("f")) for index in range(120)
    ]

    def start_extraction(name):
        command = [sys.executable, "-m", "sertools", "features", tmp_path / "in", "-o", tmp_path / name]
        return subprocess.Popen(command, env=os.environ | {"SERTOOLS_CACHE": str(tmp_path / "cache")})

    process = start_extraction("killed.csv")
    entries = []
    while process.poll() is None and len(entries) < 5:
        time.sleep(0.01)
        entries = [path for path in (tmp_path / "cache").rglob("*.pkl") if path.stat().st_size]
    process.kill()
    process.wait()
    assert not (tmp_path / "killed.csv").exists()
    modification_times = [path.stat().st_mtime_ns for path in entries]
    assert [run.wait() for run in [start_extraction("a.csv"), start_extraction("b.csv")]] == [0, 0]
    assert [path.stat().st_mtime_ns for path in entries] == modification_times
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text() == exports.format_csv(extract(files)[0])


def test_changed_parameter_or_data_invalidates_fitted_model(blobs):
    def fit_votes(model, table):
        return cross_validate(model, table).models[0].estimator_weights_.tolist()

    assert fit_votes(AdaBoostM2(3), blobs) != fit_votes(AdaBoostM2(3, leaves=2), blobs)
    assert fit_votes(AdaBoostM2(3), blobs) != fit_votes(AdaBoostM2(3), blobs.assign(signal=blobs.noise0))


@pytest.mark.filterwarnings("error")
def test_get_or_compute_returns_result_when_disk_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "open", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    assert cache.get_or_compute("key", lambda: 7, tmp_path) == 7
    assert not list(tmp_path.rglob("*.pkl"))
