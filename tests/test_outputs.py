"""Outputs are written atomically, and overwrite only earlier outputs of the same format."""

import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from sertools import cli
from sertools.errors import OutputError
from sertools.evaluate import compute_transfer_scores, evaluate
from sertools.recogniser.model import Recogniser
from sertools.reporting import render
from sertools.study import Study
from sertools.utils import outputs
from sertools.utils.atomic_write import atomic_path, write_files


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def workspace(tmp_path, write_wav, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_wav(tmp_path / f"{name}.wav")
    Path("list.csv").write_text("file,emotion\na.wav,angry\nb.wav,sad\n")
    Path("link.csv").symlink_to("list.csv")
    for name, text in {"site/index.html": "<title>Evaluation of mine</title>", "run/predictions.csv": "a,b"}.items():
        Path(name).parent.mkdir()
        Path(name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("features -o a.wav b.wav", "a.wav: exists and is not a table of features"),
        ("features a.wav -o site/../a.wav", "is an input"),
        ("features a.wav -o list.csv", "not a table of features"),
        ("features a.wav -o site", "is a directory"),
        ("features a.wav -o b.wav/out.csv", "cannot be written"),
        ("train list.csv -o link.csv", "link.csv: is an input"),
        ("train list.csv -o a.wav", "not a sertools model"),
        ("train list.csv -o w2v-bert", "w2v-bert: is the name of the shipped model"),
        ("evaluate list.csv -o site", "index.html: exists and is not an evaluation"),
        ("evaluate list.csv -o run", "not a table of predictions"),
        ("evaluate run/predictions.csv -o run", "is an input"),
        ("evaluate list.csv -o list.csv", "cannot be written"),
    ],
)
def test_command_rejects_output_path_before_computing(command, cause, workspace, capsys, monkeypatch):
    monkeypatch.setenv("SERTOOLS_CACHE", str(workspace / "cache"))  # any computation would create files here
    before = read_files(workspace)
    assert cli.main(command.split()) == 1
    assert cause in capsys.readouterr().err
    assert read_files(workspace) == before


def test_features_command_follows_link_and_preserves_mode(workspace):
    Path("out.csv").symlink_to("target/real.csv")
    assert cli.main(["features", "a.wav", "--set", "is09", "-o", "out.csv"]) == 0
    Path("target/real.csv").chmod(0o640)
    assert cli.main(["features", "a.wav", "b.wav", "-o", "out.csv"]) == 0
    assert Path("out.csv").is_symlink()
    assert stat.S_IMODE(Path("target/real.csv").stat().st_mode) == 0o640
    assert list(pd.read_csv("target/real.csv").file) == ["a.wav", "b.wav"]


def test_features_command_writes_to_pipe_and_redirected_stdout(workspace):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_text)
        assert cli.main(["features", "a.wav", "--set", "is09", "-o", "pipe"]) == 0
    assert Path("pipe").is_fifo()
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        command = [sys.executable, "-m", "sertools", "features", "a.wav", "--set", "is09", "-o", "/dev/stdout"]
        subprocess.run(command, stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + received.result()
    assert "\na.wav," in received.result()


def test_model_overwrites_only_model_file(workspace):
    model = Recogniser.load()
    model.heads = [replace(head, landmarks=head.landmarks[:9], coef=head.coef[:9]) for head in model.heads]
    model.regressor = model.peaks = model.sketches = None  # a small model saves faster
    for _ in range(2):
        model.save("model.npz")
    assert Recogniser.load("model.npz").classes == model.classes
    with pytest.raises(OutputError, match="not a sertools model"):
        model.save("list.csv")


def test_model_format_matches_released_models(corpora):
    for name in "small", "turbo":
        if not (path := corpora.parent / "released" / f"format-1-{name}.npz").exists():
            pytest.skip("needs the released models beside the corpora")
        assert outputs.MODEL_FORMAT.matches(path)


@pytest.mark.parametrize(("function_name", "call_count"), [("fsync", 2), ("replace", 4)])
def test_write_files_rolls_back_after_failure_at_any_step(function_name, call_count, tmp_path, monkeypatch):
    files, original_function = [tmp_path / "a", tmp_path / "b"], getattr(os, function_name)
    write_files(dict.fromkeys(files, b"old"))
    for failing_index in range(call_count):
        calls = iter(range(99))

        def fail_once(*arguments, calls=calls, failing_index=failing_index):
            if next(calls) == failing_index:
                raise OSError(errno.ENOSPC, "No space left on device")
            return original_function(*arguments)

        monkeypatch.setattr(os, function_name, fail_once)
        with pytest.raises(OutputError, match=r"[ab]: cannot be written: No space"):
            write_files(dict.fromkeys(files, b"new"))
        assert read_files(tmp_path) == dict.fromkeys(files, b"old")


def test_write_files_deletes_obsolete_files_only_on_success(tmp_path):
    obsolete_path = tmp_path / "obsolete"
    obsolete_path.write_bytes(b"old")
    with pytest.raises(OutputError, match="missing: cannot be written"):
        write_files({tmp_path / "a": b"new"}, obsolete=[obsolete_path, tmp_path / "missing"])
    assert read_files(tmp_path) == {obsolete_path: b"old"}
    write_files({tmp_path / "a": b"new"}, obsolete=[obsolete_path])
    assert read_files(tmp_path) == {tmp_path / "a": b"new"}


def test_atomic_path_preserves_target_after_error(tmp_path):
    target = tmp_path / "table.csv"
    target.write_text("old")
    with pytest.raises(OSError, match="No space"), atomic_path(target) as staging_path:
        staging_path.write_text("new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "old")


def test_evaluate_replaces_its_files_atomically_and_preserves_labels(tmp_path, pitch_manifest, monkeypatch):
    labels = {"low": "怒り 기쁨 দুঃখ", "high": "<b>" + "very " * 60 + "long"}
    pitch_manifest.replace(labels).drop(columns="speaker").to_csv(tmp_path / "list.csv", index=False)
    for _ in range(2):
        evaluate(tmp_path / "list.csv", tmp_path / "out")
    page = BeautifulSoup((tmp_path / "out" / "index.html").read_text(), "html.parser")
    headings = page.select("th")
    assert labels["low"] in [heading.get_text() for heading in headings]
    assert any(heading.get_text().startswith("<b>very") and labels["high"][3:] in str(heading) for heading in headings)
    assert page.get_text().count("NOT CHECKED") == 2
    assert "The audit could not check: speaker confound, swapped labels." in page.get_text()

    before = read_files(tmp_path / "out")
    pitch_manifest.to_csv(tmp_path / "list.csv", index=False)
    monkeypatch.setattr(render, "format_table", None)
    with pytest.raises(TypeError):
        evaluate(tmp_path / "list.csv", tmp_path / "out")
    assert read_files(tmp_path / "out") == before


def test_transfer_scores_exclude_labels_absent_from_training():
    table = Study().table("portable")
    test_table, training_table = table[table.corpus == "emodb"], table[table.corpus.isin(["emovo", "urdu"])]
    scores = compute_transfer_scores(
        test_table, training_table[(training_table.corpus == "urdu") | training_table.emotion.isin(["angry", "sad"])]
    )
    assert list(scores.chance) == [25, 50, 25]
    assert scores.labels.iloc[1] == "angry, sad"
    assert scores.UAR.iloc[1].value > 75  # with happy and neutral counted, 50 would be the maximum
