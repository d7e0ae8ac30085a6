"""`train` with `start_from` accepts corrections that all have one label."""

import logging

import numpy as np
import pytest

from sertools.errors import CorpusError
from sertools.features.feature_table import features_of
from sertools.recogniser import training
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER, ENCODERS
from sertools.recogniser.inference import Recogniser
from sertools.storage import tables


@pytest.mark.parametrize("label", ["sad", "fear", "tired"])
def test_single_label_corrections_change_those_clips_and_few_others(label):
    table = tables.read_table("embedding").query("corpus == 'emodb' and emotion in ['angry', 'happy', 'neutral']")
    is_corrected = table.index.isin(table.query("speaker == '03' and emotion == 'neutral'").index[:4])
    model = training.extend_recogniser(Recogniser.load(), table[is_corrected].assign(emotion=label))
    head, X = model.heads[0], features_of(table).filter(like="clean.").to_numpy()
    predicted = head.classes[head.predict_proba(X).argmax(axis=1)]
    assert predicted[is_corrected].tolist() == [label] * 4
    assert np.mean((predicted == table.emotion)[~is_corrected]) > 0.95


def test_train_needs_two_labels_only_without_start_from(tmp_path, write_wav, load_encoder, caplog):
    clip = write_wav(tmp_path / "a.wav", syllables=9)
    (tmp_path / "clips.csv").write_text("file,verdict\na.wav,happy\n")
    options = {"column": {"emotion": "verdict"}}
    with pytest.raises(CorpusError, match="two or more emotions"), caplog.at_level(logging.INFO, "sertools"):
        training.train(tmp_path / "clips.csv", **options)
    assert "1 label: happy 1" in caplog.text

    load_encoder(ENCODERS[DEFAULT_ENCODER])
    base = Recogniser.load()
    model, _ = training.train(tmp_path / "clips.csv", start_from=base, **options)
    assert base.predict(clip)[0].emotion[0] != model.predict(clip)[0].emotion[0] == "happy"
    assert len(model.peaks) == len(model.sketches) == len(base.sketches) + 1
