"""`evaluate --target`, `--seed`, `run.json` and `compare`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestClassifier

from sertools import cli, scoring
from sertools.errors import CorpusError
from sertools.evaluate import compare_runs, evaluate
from sertools.evaluate.classifiers import build_pipeline
from sertools.evaluate.config import assign_names


def test_ratings_run_and_compare_across_copies(pitch_manifest, tmp_path, tmp_path_factory, capsys):
    arousal = np.where(pitch_manifest.emotion == "high", 4.0, 1.0)
    manifest = pitch_manifest.drop(columns="emotion").assign(arousal_1=arousal, arousal_2=arousal + 1)
    manifest = manifest.assign(noise=np.r_[np.nan, np.random.default_rng(0).normal(size=23)])
    manifest.to_csv(tmp_path / "clips.csv", index=False)
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "=other name")
    first, second = tmp_path / "first", tmp_path / "second"

    arguments = ["--target", "arousal,noise", "--protocol", "unseen_speakers", "--seed", "3"]
    assert cli.main(["evaluate", str(tmp_path / "clips.csv"), "-o", str(first), *arguments]) == 0
    rows = pd.read_csv(first / "predictions.csv")
    assert list(rows) == ["corpus", "file", "speaker", "fold", "target", "rating", "predicted"]
    assert rows.target.value_counts().to_dict() == {"arousal": 24, "noise": 23}
    assert set(rows[rows.target == "arousal"].rating) == {1.5, 4.5}
    score, noise_score = (scoring.interval(table) for _, table in rows.groupby("target"))
    assert score.low > 0.3 > noise_score.value
    assert f"CCC {score} for arousal" in (first / "index.html").read_text()
    record = json.loads((first / "run.json").read_text())
    assert record["command"].endswith(" ".join(arguments))

    regressors = {"mean": DummyRegressor(), "median": DummyRegressor(strategy="median")}
    result = evaluate(copy / "clips.csv", second, target=["arousal", "noise"], classifiers=regressors, by="speaker")
    assert result.agreement.loc["arousal", "one rater against the others"].value == pytest.approx(2 / 2.5)
    assert json.loads((second / "run.json").read_text())["checksum"] == record["checksum"]
    assert cli.main(["compare", str(first), str(second)]) == 0
    assert f"A - B  {score.value - result.score.value:+.2f} [" in capsys.readouterr().out


def write_run(directory, **changes):
    rows = {"corpus": directory.name, "file": list("abcd"), "speaker": "", "fold": 0, "emotion": list("xxyy")}
    rows = pd.DataFrame(rows | {"predicted": list("xxyy"), "checksum": list("1234")} | changes)
    directory.mkdir()
    rows.drop(columns="checksum").to_csv(directory / "predictions.csv", index=False)
    test_clips = {directory.name: dict(zip(rows.file, rows.checksum, strict=True))}
    record = {"options": {"target": []}, "versions": {}, "checksum": "", "protocol": "given", "test_clips": test_clips}
    (directory / "run.json").write_text(json.dumps(record))
    return directory


def test_compare_pairs_renamed_files_by_audio(tmp_path):
    second = write_run(tmp_path / "b", file=["NA", "3", "2", "1"], checksum=list("2143"), predicted=list("xxxy"))
    assert compare_runs(write_run(tmp_path / "a"), second).difference.iloc[0].value == 25


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"checksum": list("1235")}, "different clips: 4 and 4, of which 3 are the same, and d "),
        ({"emotion": list("xyyy")}, "different labels for 1 clips, such as b: x and y"),
    ],
)
def test_compare_rejects_other_clips_and_labels(tmp_path, changes, message):
    with pytest.raises(CorpusError, match=message):
        compare_runs(write_run(tmp_path / "a"), write_run(tmp_path / "b", **changes))


@pytest.mark.parametrize(
    ("model", "expected"), [("head", 7), (RandomForestClassifier(), 7), (RandomForestClassifier(random_state=1), 1)]
)
def test_seed_reaches_models_that_have_none_of_their_own(model, expected):
    assert build_pipeline(model, seed=7)[0][-1].random_state == expected
    assert getattr(model, "random_state", None) != 7


def test_checkpoint_keeps_its_whole_name():
    assert list(assign_names(["hf:Org/Model@2"])) == ["hf:Org/Model@2"]
