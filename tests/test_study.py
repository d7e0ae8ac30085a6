"""`Study` loads its tables from audio or from the committed tables."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from sertools import audio, features
from sertools.errors import CorpusError, ModelError, SertoolsError
from sertools.features.feature_table import features_of
from sertools.splits import get_group_ids
from sertools.storage import tables
from sertools.study import Study
from sertools.utils import cache

THREE_EMOTIONS = ["angry", "happy", "fear"]


@pytest.fixture
def add_feature_set(monkeypatch):
    """Make a feature set of one column resolvable by name."""
    get_feature_set = features.get_feature_set

    def add(name, compute):
        feature_set = features.FeatureSet(name, ["level"], compute, {}, threads=True)
        for module in "sertools.features", "sertools.study":
            monkeypatch.setattr(
                f"{module}.get_feature_set", lambda key: feature_set if key == name else get_feature_set(key)
            )

    return add


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"emotions": THREE_EMOTIONS}, "no fear clips of EMO-DB, so they need its audio"),
        ({"corpora": ["emodb", "emdb"]}, "no corpus named 'emdb'. Choose from emodb, "),
        ({"corpora": ["keio"]}, "of Keio-ESD, so they need its audio"),
        ({"corpora": ["urdu"], "emotions": ["fear", "disgust"]}, "URDU has no fear or disgust clips"),
        ({"emotions": ["angry", "hapy"]}, "no corpus has hapy clips"),
    ],
)
def test_table_rejects_unavailable_corpus_or_emotion(tmp_path, arguments, message):
    with pytest.raises(CorpusError, match=message):
        Study(tmp_path).table("portable", **arguments)


def test_uncommitted_feature_set_needs_audio(tmp_path, write_wav, add_feature_set):
    add_feature_set("level", lambda signal: np.array([signal.std()]))
    for code in "WF":
        write_wav(tmp_path / f"data/raw/emodb/03a01{code}a.wav", seed=ord(code))
    study = Study(tmp_path)
    assert len(study.table("level", ["emodb"])) == 2
    with pytest.raises(CorpusError, match="of URDU, so they need its audio"):
        study.table("level", ["urdu"])
    with pytest.raises(SertoolsError, match="portble: no such feature set"):
        study.table("portble", ["urdu"])


def test_committed_embedding_has_feature_set_columns(tmp_path):
    table = Study(tmp_path).table("embedding", ["urdu"])
    assert list(features_of(table)) == features.get_feature_set("embedding").columns


def test_recording_ids_are_equal_in_every_call(tmp_path):
    study = Study(tmp_path)
    assert len(study.table("thesis", ["emodb"]).merge(study.table("portable"))) == 339
    table = pd.concat([study.table("thesis", ["emodb"]), study.table("thesis", ["emovo"])])
    assert len(set(get_group_ids(table, "unseen_speakers"))) == 16


def test_copy_in_own_corpus_has_id_of_original_in_every_call(tmp_path, corpora, write_wav):
    write_wav(tmp_path / "mine/angry/copy.wav", audio.load_audio(corpora / "emodb/wav/03a01Wa.flac")[1234:])
    write_wav(tmp_path / "mine/sad/other.wav")
    study = Study(tmp_path, own_corpus=str(tmp_path / "mine"))
    matches = study.table("portable", ["mine"]).merge(study.table("thesis", ["emodb"]), on="recording")
    assert matches[["file_x", "file_y"]].to_numpy().tolist() == [["angry/copy.wav", "emodb/wav/03a01Wa.flac"]]


def test_own_corpus_is_renamed_on_name_collision(tmp_path, write_wav):
    for emotion in "angry", "sad":
        write_wav(tmp_path / "home" / emotion / "1.wav")
    study = Study(tmp_path, own_corpus=str(tmp_path / "home"))
    assert study.get_title(study.corpora[-1]) == "home_own"


def test_unrecorded_emotion_is_reported(tmp_path, write_wav, caplog):
    for code in "WFA":
        write_wav(tmp_path / f"data/raw/emodb/03a01{code}a.wav", seed=ord(code))
    table = Study(tmp_path, emotions=THREE_EMOTIONS).table("facts", ["emodb", "urdu"])
    assert table.groupby("corpus").emotion.nunique().to_dict() == {"emodb": 3, "urdu": 2}
    assert "URDU has no fear clips" in caplog.text


def test_cremad_is_included_only_by_name(tmp_path, write_wav):
    for seed, code in enumerate(["ANG", "HAP", "SAD", "NEU"]):
        write_wav(tmp_path / f"data/raw/cremad/1001_DFA_{code}_XX.wav", seed=seed)
    study = Study(tmp_path)
    assert study.corpora == list(tables.CORPORA)
    assert len(study.table("facts")) == 2906
    assert study.table("facts", "cremad").source.tolist() == ["audio"] * 4


def test_own_corpus_extends_ladder(tmp_path, pitch_manifest):
    pitch_manifest.replace({"low": "Sadness", "high": "joy"}).to_csv(tmp_path / "mine.csv", index=False)
    table = Study(own_corpus=str(tmp_path / "mine.csv")).top_rung()
    assert table[1675:].groupby(["corpus", "emotion"]).size().to_dict() == {
        (tmp_path.name, "happy"): 12,
        (tmp_path.name, "sad"): 12,
    }


@pytest.fixture
def custom_study(tmp_path, write_wav):
    for seed, emotion in enumerate(["angry", "sad"]):
        write_wav(tmp_path / "mine" / emotion / "1.wav", seed=seed)
    (tmp_path / "mine/sad/broken.wav").write_text("not audio")
    return Study(tmp_path, own_corpus=str(tmp_path / "mine"))


def test_table_reports_unusable_clip_once_and_reuses_cache(custom_study, caplog, monkeypatch):
    table = custom_study.table("portable", ["mine"])
    monkeypatch.setattr("sertools.utils.cache.get_or_compute", partial(get_cached_value, cache.get_or_compute))
    assert custom_study.table("portable", ["mine"]).equals(table)
    assert (len(table), len(custom_study.problems["mine"]), caplog.text.count("Left out:")) == (2, 1, 1)


def get_cached_value(get_or_compute, key, compute):
    return get_or_compute(key, lambda: pytest.fail("the table was computed again"))


def test_load_embedding_table_computes_uncommitted_corpus(custom_study, add_feature_set):
    add_feature_set("embedding_views", lambda signal: np.array([signal.std()]))
    table = custom_study.load_embedding_table()
    assert table.source[table.corpus == "mine"].tolist() == ["audio"] * 2
    assert not custom_study.skipped_corpora


def test_load_embedding_table_skips_corpus_without_encoder(custom_study, add_feature_set, caplog):
    def compute_without_weights(signal):
        raise ModelError("no weights")

    add_feature_set("embedding_views", compute_without_weights)
    assert set(custom_study.load_embedding_table().corpus) == set(tables.CORPORA)
    assert custom_study.skipped_corpora == {"mine"}
    assert "mine is left out of the embedding. no weights" in caplog.text
