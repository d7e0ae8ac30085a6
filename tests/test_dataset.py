"""`build_dataset` aligns feature tables, marks duplicates and reports unusable clips."""

import numpy as np
import pandas as pd
import pytest

from sertools.audio import SAMPLE_RATE
from sertools.audio.synthesis import synthesize_utterance
from sertools.corpora import CLIP_COLUMNS, custom
from sertools.dataset import build_dataset
from sertools.errors import AudioError
from sertools.features import FeatureSet
from sertools.features.feature_table import features_of, keep_features
from sertools.storage.tables import compute


def compute_short_duration(signal):
    if len(signal) > 2 * SAMPLE_RATE:
        raise AudioError("too long")
    return np.array([len(signal) / SAMPLE_RATE])


@pytest.fixture
def clips(tmp_path, write_wav):
    write_wav(tmp_path / "angry/a.wav", seed=1)
    write_wav(tmp_path / "angry/long.wav", syllables=10)
    write_wav(tmp_path / "sad/b.wav", seed=2)
    write_wav(tmp_path / "sad/copy.wav", synthesize_utterance(syllables=4, seed=1) / 2)
    (tmp_path / "sad/broken.wav").write_text("not audio")
    return custom.read_corpus(tmp_path)[0].assign(age=30)


def test_build_dataset_aligns_tables_and_reports_excluded_clips(clips, tmp_path):
    user_table = keep_features(clips[CLIP_COLUMNS].assign(x=range(5)), ["x"]).query("file != 'sad/b.wav'")[::-1]
    duration = FeatureSet("duration", ["duration"], compute_short_duration, {})
    dataset = build_dataset(clips, {"duration": duration, "portable": "portable", "user": user_table})

    assert dataset.clips.file.tolist() == ["angry/a.wav", "sad/copy.wav"]
    assert dataset.clips.age.tolist() == [30, 30]
    assert set(dataset.problems) == {str(tmp_path / name) for name in ("angry/long.wav", "sad/b.wav", "sad/broken.wav")}
    assert list(dataset.tables) == ["duration", "portable", "user"]
    for table in dataset.statistics, *dataset.tables.values():
        assert table[["file", "recording"]].to_dict() == dataset.clips[["file", "recording"]].to_dict()
    assert features_of(dataset.tables["user"]).to_dict("list") == {"x": [0, 4]}
    for name, table in {"portable": dataset.tables["portable"], "facts": dataset.statistics}.items():
        pd.testing.assert_frame_equal(features_of(table), features_of(compute(dataset.clips, name)[0]))


def test_build_dataset_marks_duplicates_in_clips_and_reference(clips):
    reference, _ = compute(clips[clips.file == "sad/b.wav"], "facts")
    dataset = build_dataset(clips, {}, reference=reference)
    recording_ids = dataset.clips.set_index("file").recording
    assert recording_ids.nunique() == 3
    assert recording_ids["angry/a.wav"] == recording_ids["sad/copy.wav"]
    assert dataset.reference.recording.tolist() == [recording_ids["sad/b.wav"]]


def test_build_dataset_is_empty_without_usable_clips(clips):
    dataset = build_dataset(clips[clips.file == "sad/broken.wav"], {"portable": "portable", "thesis": "thesis"})
    assert (len(dataset.clips), len(dataset.tables["thesis"]), len(dataset.problems)) == (0, 0, 1)
