"""The options, protocols and cautions of `sertools evaluate`."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from sertools import audio, cli
from sertools.corpora import custom
from sertools.evaluate import evaluate, list_cautions
from sertools.evaluate.experiments import PretrainedExperiment
from sertools.features import FEATURE_SET_NAMES, FeatureSet
from sertools.recogniser.encoders.registry import ENCODERS
from sertools.recogniser.model import Recogniser
from sertools.splits import PROTOCOLS, get_fold_ids


@pytest.fixture
def manifest(tmp_path, pitch_manifest, monkeypatch):
    """The rows of list.csv in the working directory."""
    monkeypatch.chdir(tmp_path)
    rows = pitch_manifest.assign(Sex=np.where(pitch_manifest.speaker < "03", "F", "m"))
    rows.to_csv("list.csv", index=False)
    return rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("clips --protocol each_speaker", "two or more speakers, and there is none named"),
        ("one.csv --protocol each_speaker", "two or more speakers, and there is only one"),
        ("list.csv --protocol unseen_corpus", "two or more corpora"),
        ("list.csv --protocol given", "needs a split or fold column"),
        ("odd.csv", "has the split “spare”"),
        ("list.csv --by age", "no column “age” to group by. There are corpus, speaker, emotion, language, sex"),
        ("list.csv --features mfcc", "no such feature set or file"),
        ("list.csv --features list.csv", "never features"),
        ("list.csv --classifiers svm,forest", "forest: no such classifier"),
        ("list.csv --rename lo=sad", "no label “lo” to rename. The labels are high, low"),
        ("list.csv --drop low --protocol each_speaker", "only one emotion"),
        ("list.csv --pattern {speaker}{emotion}", "does not say where"),
        ("list.csv --pattern {speaker}_x", "no file name matches"),
        ("list.csv --test list.csv", "nothing is left to train on"),
        ("list.csv --test clips --protocol given", "--test cannot be combined with --protocol"),
        ("list.csv --model gone.npz", "no such model"),
        ("list.csv --model w2v-bert", "Fewer than two labels remain"),
    ],
)
def test_invalid_options_fail_before_decoding(manifest, options, message, capsys, monkeypatch):
    manifest.assign(speaker="me").to_csv("one.csv", index=False)
    manifest.assign(split=["train", "test", "spare"] * 8).to_csv("odd.csv", index=False)
    monkeypatch.setattr("sertools.evaluate.clips.build_dataset", None)
    assert cli.main(["evaluate", *options.split(), "-o", "out"]) == 1
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_corpus_that_ignores_pattern_is_reported_once(manifest, capsys):
    Path("clips/low/0.wav").rename("clips/low/ann_0.wav")
    shutil.copytree("clips", "other", ignore=shutil.ignore_patterns("ann*"))
    cli.main(["evaluate", "clips", "other", "--pattern", "{speaker}_*", "-o", "out"])
    assert capsys.readouterr().err.count("read without the pattern") == 1


def test_predefined_split_is_default_and_overlap_is_reported(manifest):
    shutil.copy(manifest.file[0], manifest.file[22])
    manifest.assign(Split=["Train"] * 18 + ["dev"] * 3 + ["TEST"] * 3).to_csv("list.csv", index=False)
    result = evaluate("list.csv", "out")
    assert (result.protocol, set(result.predictions.file)) == ("given", set(manifest.file[21:]))
    assert "1 of the 1 test speakers are also trained on" in result.notes[0]
    assert "1 test clips have a copy in training" in result.notes[1]
    assert "21 clips were trained on, and 3 were tested" in Path("out/index.html").read_text()


def test_predefined_folds_keep_their_names(manifest):
    folds = manifest.speaker.map({"00": "10", "01": "10", "02": "2", "03": "2"}).fillna("-1")
    manifest.assign(fold=folds).to_csv("list.csv", index=False)
    result = evaluate("list.csv", "out", classifiers="knn")
    assert dict(result.predictions[["file", "fold"]].values) == dict(zip(manifest.file[:16], folds, strict=False))
    assert not any("share" in note for note in result.notes)
    assert pd.read_csv("out/tables/folds.csv").fold.tolist() == [2, 10]


def test_test_corpus_uses_shared_labels_and_is_excluded_from_training(manifest):
    shutil.copy(manifest.file[0], manifest.file[22])
    manifest[:16].assign(emotion=[*manifest.emotion[:15], "odd"]).to_csv("a.csv", index=False)
    manifest[14:].drop(15).to_csv("b.csv", index=False)
    result = evaluate("a.csv", "out", test="b.csv")
    assert set(result.predictions.file) == set(manifest.file[14:].drop(15))
    # Of 16 clips, one has an unshared label, one is also a test clip, and one duplicates a test clip.
    assert "13 clips were trained on" in Path("out/index.html").read_text()
    assert all(text in " ".join(result.notes) for text in ("“odd”", "1 copies of test clips", "share speakers"))


@pytest.mark.parametrize(
    ("protocol", "column"), [("each_speaker", "speaker"), ("unseen_corpus", "corpus"), ("unseen_language", "language")]
)
def test_each_held_out_value_is_one_fold(manifest, protocol, column):
    corpora, languages = np.repeat(["x", "y", "z"], 8), np.tile(["de", "de", "en", "en", "it", "it"], 4)
    manifest.assign(corpus=corpora, language=languages).to_csv("list.csv", index=False)
    rows = evaluate("list.csv", "out", protocol=protocol, classifiers="knn", by=column).predictions
    assert len(rows[[column, "fold"]].drop_duplicates()) == rows[column].nunique() == rows.fold.nunique() > 2


def test_label_conflict_between_manifests_is_reported_and_excluded(manifest):
    manifest[:3].assign(emotion=["high", "high", "low"]).to_csv("other.csv", index=False)
    result = evaluate(["list.csv", "other.csv"], "out", classifiers="knn")
    assert len(result.predictions) == len(manifest) - 1
    assert [Path(problem).name for problem in result.problems] == [
        "0.wav: listed more than once, with different labels"
    ]


def test_features_are_computed_once_per_clip(manifest, tmp_path):
    call_log = str(tmp_path / "calls")

    def compute_level(signal):
        with open(call_log, "a") as file:
            file.write(".")
        return np.array([signal.std()])

    feature_set = FeatureSet("level", ["rms"], compute_level, {})
    result = evaluate("list.csv", "out", features=feature_set, classifiers=["knn", SVC(C=2)])
    assert list(result.comparison.pairs) == [("level", "knn"), ("level", "SVC")]
    assert Path(call_log).read_text() == "." * 24
    assert "; and SVC(C=2)." in Path("out/index.html").read_text()


def test_model_option_matches_predict_and_marks_training_clips(corpora, tmp_path, write_wav, load_encoder):
    load_encoder(ENCODERS["w2v-bert"])
    clips = custom.read_corpus(corpora / "emodb", keep=["angry", "sad", "boredom"])[0].groupby("emotion").head(2)
    original = clips.path[clips.emotion == "sad"].iloc[0]
    other = clips.path[clips.emotion == "angry"].iloc[0]
    trimmed = str(write_wav(tmp_path / "trimmed.wav", audio.load_audio(other)[801:]))
    unseen = str(write_wav(tmp_path / "reversed.wav", audio.load_audio(original)[::-1]))
    files = clips.path.replace({original: unseen, other: trimmed})
    clips.assign(file=files)[["file", "emotion"]].to_csv(tmp_path / "list.csv", index=False)
    result = evaluate(tmp_path / "list.csv", tmp_path / "out", model="w2v-bert")
    rows = result.predictions
    expected = Recogniser.load().predict(rows.file, emotions=["angry", "sad"])[0]
    assert rows.p_sad.tolist() == pytest.approx(expected.sad.tolist(), abs=1e-4)
    assert list(rows.file[~rows.trained_on]) == [unseen]
    assert "trained on 3 of these 4 clips" in result.notes[0]
    assert "with their 2 clips: “boredom”" in " ".join(result.notes)


def test_model_labels_match_case_insensitively(monkeypatch):
    monkeypatch.setattr(Recogniser, "load", lambda name: SimpleNamespace(classes=["High", "Low"]))
    config = SimpleNamespace(model="mine.npz", protocol=None)
    experiment = PretrainedExperiment(config, pd.DataFrame({"emotion": ["low", "HIGH", "odd"]}))
    assert list(experiment.clips.emotion) == ["Low", "High"]


@pytest.mark.parametrize(
    ("command", "option", "expected"),
    [
        ("evaluate", "--protocol", PROTOCOLS),
        ("evaluate", "--encoder", ENCODERS),
        ("train", "--encoder", ENCODERS),
        ("features", "--set", [*FEATURE_SET_NAMES, "hf:CHECKPOINT@LAYER"]),
    ],
)
def test_command_offers_every_choice(command, option, expected, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, option, "invalid"])
    choices = capsys.readouterr().err.partition("choose from ")[2].rstrip(")\n").replace("'", "")
    assert set(choices.split(", ")) == set(expected)


def test_import_does_not_load_keras_or_boosted_trees():
    code = "import sys, sertools.evaluate; print({'keras', 'jax', 'sertools.models.trees'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(("recording_count", "is_noted"), [(1, True), (5, False)])
def test_spans_of_one_recording_in_several_folds_are_noted(recording_count, is_noted):
    files = [f"{index % recording_count}.wav#t={index},{index + 1}" for index in range(20)]
    clips = pd.DataFrame({"corpus": "a", "file": files, "speaker": None, "emotion": ["sad", "angry"] * 10})
    notes = list_cautions(clips, "unseen_clips", get_fold_ids(clips, "unseen_clips"))
    assert any("spans of one recording" in note for note in notes) == is_noted
