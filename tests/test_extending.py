"""Execute the code blocks of docs/extending.md and docs/api.md."""

import re
from pathlib import Path

import pytest
from sklearn.neighbors import NearestCentroid

from sertools import scoring
from sertools.evaluation import cross_validate, features_of
from sertools.models.inputs import standardised

DOCS = Path(__file__).parents[1] / "docs"


def find_code_blocks(text, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_extending_examples_run(tmp_path, monkeypatch, write_wav):
    text, pilot = (DOCS / "extending.md").read_text(encoding="utf-8"), tmp_path / "data" / "raw" / "pilot"
    for seed in range(20):
        speaker, code = ["anna", "bora", "cem", "deniz", "ece"][seed // 4], ["sad", "ang"][seed % 2]
        write_wav(pilot / f"{speaker}_{code}_{seed:02}.wav", f0=110 * (1 + seed % 2), seed=seed)
    (pilot / "corpus.toml").write_text(find_code_blocks(text, "toml")[0], encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    exec("\n".join(find_code_blocks(text)), namespace)

    assert namespace["clips"].groupby(["speaker", "emotion"]).size().tolist() == [2] * 10
    assert (namespace["problems"], features_of(namespace["both"]).shape) == ({}, (20, 96))
    assert scoring.uar(namespace["after"]) == 100  # the angry clips are an octave higher
    expected = cross_validate(standardised(NearestCentroid()), namespace["table"], "unseen_language").predictions
    assert (namespace["yours"].predicted == expected.predicted).mean() == pytest.approx(1, abs=1e-3)


def test_api_experiment_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = (DOCS / "api.md").read_text(encoding="utf-8"), {}
    exec("\n".join(find_code_blocks(text.partition("## Experiments")[2])), namespace)
    assert scoring.interval(namespace["found"].predictions).low > 25
    assert list(features_of(namespace["table"]))[-1] == "span"
