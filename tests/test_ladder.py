"""A study with requested `corpora`, and notebook 03's random orders."""

import numpy as np
import pandas as pd
import pytest

from sertools import replication
from sertools.errors import CorpusError
from sertools.reporting.results import get_chain_directory, is_default_study
from sertools.storage import tables
from sertools.study import Study

THESIS_CORPORA = ["emodb", "tess", "emovo", "urdu", "keio"]


def test_ladder_mixes_names_and_paths_in_requested_order(tmp_path, write_wav, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, file in enumerate(["angry/1.wav", "sad/2.wav", "angry/3.wav", "sad/4.wav"]):
        write_wav(tmp_path / "clips" / file, seed=seed)
    (tmp_path / "clips/a.csv").write_text("file,emotion\nangry/1.wav,angry\nsad/2.wav,sad\n")
    (tmp_path / "clips/b.csv").write_text("file,emotion\nangry/3.wav,angry\nsad/4.wav,sad\n")
    entries = ["clips/b.csv", "EmoTale", tmp_path / "clips/a.csv", "emodb", "./clips/b.csv"]
    table = Study(corpora=entries).top_rung()
    clip_counts = table.groupby("corpus", sort=False).size()
    assert list(clip_counts.items()) == [("clips_b", 2), ("emotale", 360), ("clips_a", 2), ("emodb", 339)]
    assert set(table.language[table.corpus == "emotale"]) == {"Danish"}


def test_copy_of_ased_has_labels_and_speakers(tmp_path, write_wav):
    for file in "01Neutral/n1-01-01-01-05", "01Neutral/n1-01-01-01-13", "04Sad/s4-01-01-01-05", "04Sad/s4-01-01-01-13":
        write_wav(tmp_path / "copy" / f"{file}.wav")
    clips = Study(corpora=[tmp_path / "copy"]).clips("copy")
    assert list(clips.emotion + clips.speaker) == ["neutral05", "neutral13", "sad05", "sad13"]


@pytest.mark.parametrize(
    ("corpora", "message"),
    [("emodb", "expected a list"), (["emodb", ""], "expected a list"), (["emdb"], "'emdb'.*known names are emodb, ")],
)
def test_study_rejects_invalid_corpora(corpora, message):
    with pytest.raises(CorpusError, match=message):
        Study(corpora=corpora)


def test_audio_of_further_corpus_does_not_change_default_study(tmp_path, write_wav):
    write_wav(tmp_path / "data/raw/ased/a5-03-01-02-50.wav")
    study = Study(tmp_path)
    assert "ased" in study.corpus_directories
    assert study.corpora == list(tables.CORPORA)
    assert is_default_study(study)


def test_each_order_has_separate_results_directory():
    orders = [], ["emodb", "tess"], ["tess", "emodb"]
    assert len({get_chain_directory(Study(corpora=corpora)) for corpora in orders}) == 3


@pytest.mark.parametrize(
    ("corpora", "expected_rungs", "has_top_rung_scores"),
    [
        ([], [1, 2, 3, 4], True),
        (THESIS_CORPORA, [1, 2, 3, 4, 5], True),
        (THESIS_CORPORA[::-1], [5], True),
        ([*THESIS_CORPORA, "ased"], [1, 2, 3, 4, 5], False),
        ([*THESIS_CORPORA[:4], "emotiontts_ko"], [1, 2, 3, 4], False),
        (["ased", *THESIS_CORPORA[:4]], [], False),
    ],
)
def test_published_scores_need_thesis_corpora(tmp_path, corpora, expected_rungs, has_top_rung_scores):
    study = Study(tmp_path, corpora=corpora)
    assert replication.read_thesis_rungs(study).dropna().index.tolist() == expected_rungs
    assert replication.read_thesis_scores("thesis_accuracy", study).notna().any(axis=None) == has_top_rung_scores


@pytest.mark.parametrize(
    ("corpus_weight", "position_weight", "expected_shares", "expected_verdict"),
    [
        (1, 0, [100, 0, 0], "Mostly the corpus that is added"),
        (0, 1, [0, 100, 0], "Mostly its position"),
        (2, 1, [80, 20, 0], "Mostly the corpus that is added"),
    ],
)
def test_change_shares_recover_planted_effects(
    load_notebook, corpus_weight, position_weight, expected_shares, expected_verdict
):
    notebook = load_notebook("03_language_ladder")
    steps = notebook.list_steps(list("abcd"), 300)
    assert steps.groupby("rung").corpora.nunique().tolist() == [4, 6, 4, 1]
    change = corpus_weight * steps.added.map("abcd".index) + position_weight * steps.rung
    shares = pd.DataFrame([notebook.compute_change_shares(steps, change)])
    np.testing.assert_allclose(shares.iloc[0], expected_shares, atol=2)
    assert notebook.format_order_verdict(shares) == expected_verdict


def test_neighbour_shares_tell_corpus_clusters_from_emotion_clusters(load_notebook):
    clips = pd.DataFrame({"corpus": list("aabb"), "emotion": ["sad", "angry"] * 2})
    shares = load_notebook("10_unseen_languages").compute_neighbour_shares([[0], [1], [10], [11]], clips, 1)
    assert list(shares.values()) == pytest.approx([0, 100 / 3, 100, 100 / 3])
