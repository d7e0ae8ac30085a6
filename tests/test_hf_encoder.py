"""The feature sets `hf:CHECKPOINT@LAYER`, against transformers. Most tests skip without the extra `transformers`."""

import json
import sys

import numpy as np
import pytest

from sertools.audio.synthesis import synthesize_utterance
from sertools.errors import ModelError, SertoolsError, SetupError
from sertools.features import extract, get_feature_set

SIGNAL = synthesize_utterance(syllables=8)[:16000].astype(np.float32)


@pytest.fixture
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


@pytest.fixture
def checkpoint(transformers, tmp_path):
    """A directory with a small, randomly initialised wav2vec 2.0 of two layers."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(conv_dim=[8] * 7, **sizes)).save_pretrained(tmp_path / "a@1")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path / "a@1")
    return tmp_path / "a@1"


def embed(name, signal=SIGNAL):
    table, problems = extract((signal, 16000), name)
    assert not problems
    return table.drop(columns="file").to_numpy()[0]


@pytest.mark.parametrize("name", ["hf:", "hf:a/b", "hf:a/b@", "hf:@2", "hf:a/b@-1", "hf:a/b@last"])
def test_malformed_name_is_refused(name):
    with pytest.raises(SertoolsError, match="hf:CHECKPOINT@LAYER with LAYER counted from 0"):
        get_feature_set(name)


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "sertools.features.hf_encoder", raising=False)
    with pytest.raises(SetupError, match=r"needs torch.*\[transformers\]"):
        get_feature_set("hf:openai/whisper-tiny@2")


@pytest.mark.parametrize(("name", "frame_count"), [("openai/whisper-tiny", 50), ("facebook/wav2vec2-base-960h", 49)])
def test_features_are_mean_state_without_padding(transformers, name, frame_count):
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(SIGNAL, sampling_rate=16000, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(name).requires_grad_(False)
    states = (model.encoder if "whisper" in name else model)(**inputs, output_hidden_states=True).hidden_states
    for layer in 0, 2, len(states) - 1:
        expected = states[layer][0, :frame_count].mean(dim=0).numpy()
        np.testing.assert_allclose(embed(f"hf:{name}@{layer}"), expected, atol=2e-3)
    assert len(get_feature_set(f"hf:{name}@2").settings["revision"]) == 40
    with pytest.raises(SertoolsError, match=f"Expected 0 to {len(states) - 1}"):
        get_feature_set(f"hf:{name}@{len(states)}")


def test_long_clip_is_mean_of_its_chunks(transformers):
    halves = [np.resize(synthesize_utterance(f0=f0), 20 * 16000) for f0 in (110, 240)]
    expected = np.mean([embed("hf:openai/whisper-tiny@2", half) for half in halves], axis=0)
    np.testing.assert_allclose(embed("hf:openai/whisper-tiny@2", np.concatenate(halves)), expected, atol=2e-3)


def test_changed_weights_invalidate_cache(transformers, checkpoint):
    before = embed(f"hf:{checkpoint}@2")
    transformers.Wav2Vec2Model(transformers.AutoConfig.from_pretrained(checkpoint)).save_pretrained(checkpoint)
    assert not np.allclose(embed(f"hf:{checkpoint}@2"), before)


def test_pickled_weights_are_refused(transformers, checkpoint):
    weights = transformers.AutoModel.from_pretrained(checkpoint).state_dict()
    sys.modules["torch"].save(weights, checkpoint / "pytorch_model.bin")
    (checkpoint / "model.safetensors").unlink()
    with pytest.raises(ModelError, match=r"model\.safetensors"):
        get_feature_set(f"hf:{checkpoint}@1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "contains custom code"),
        ({"num_hidden_layers": 3}, r"lack \d+ tensors"),
    ],
)
def test_custom_code_and_incomplete_weights_are_refused(checkpoint, changes, message):
    config_path = checkpoint / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | changes))
    (checkpoint / "own.py").write_text("raise SystemExit('custom code ran')")
    with pytest.raises(ModelError, match=message):
        get_feature_set(f"hf:{checkpoint}@1")
