import errno
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors import safe_open

from sertools.audio.synthesis import synthesize_utterance
from sertools.errors import ModelError
from sertools.recogniser.encoders import weights
from sertools.recogniser.encoders.download import fetch_checkpoint
from sertools.recogniser.encoders.registry import ENCODERS, Encoder

TINY = Encoder(
    checkpoint="openai/whisper-tiny",
    revision="169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    architecture="whisper",
    width=384,
    layers=(2, 3),
    signature=2796.86,
    digest="0c4b599dc8c4ba09d9a3ff75ee698673a7323a65a9bd3dddf2c0415dd0700a33",
)
W2V_BERT = ENCODERS["w2v-bert"]
ORACLE = json.loads(Path(__file__).with_name("reference_states.json").read_text())


@pytest.mark.parametrize(
    ("encoder", "seconds", "int8", "tolerance"),
    [(W2V_BERT, 4, True, 0.07), (W2V_BERT, 4, False, 2e-3), (TINY, 30, True, 0.08), (TINY, 30, False, 1e-3)],
)
def test_encoder_matches_transformers(load_encoder, encoder, seconds, int8, tolerance):
    """`python -m benchmarks.reference` writes the oracle, with transformers."""
    noise = np.random.default_rng(0).normal(0, 0.003, seconds * 16000)
    voice = np.resize(synthesize_utterance(), len(noise)) + noise
    expected = np.array(ORACLE[encoder.architecture])
    actual = load_encoder(replace(encoder, int8=int8)).run(voice.astype("f"))
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("encoder", [W2V_BERT, TINY])
def test_downloaded_tensors_are_those_that_the_graph_reads(load_encoder, encoder):
    """With a full checkpoint in Hugging Face's cache, no other test notices a tensor that a download would omit."""
    directory, read_names = fetch_checkpoint(load_encoder(encoder)), set()
    with safe_open(directory / "model.safetensors", "np") as tensors:

        def read_tensor(name):
            read_names.add(name)
            shape = tensors.get_slice(name).get_shape()
            return np.zeros(shape if encoder is TINY else [2] * len(shape), "f")  # w2v-BERT's graph takes any size

        hyperparameters = json.loads((directory / "config.json").read_text())
        encoder.architecture_module.build_graph(Mock(), read_tensor, hyperparameters, encoder.layers)
        assert read_names == set(filter(encoder.uses_tensor, tensors.keys()))


@pytest.fixture
def expected_embedding(tmp_path, monkeypatch, load_encoder):
    """Whisper-tiny's embedding of a voice, after which the cache is empty and nothing is loaded."""
    expected = load_encoder(TINY).embed(synthesize_utterance())
    monkeypatch.setenv("SERTOOLS_CACHE", str(tmp_path / "cache"))
    weights._load_session.cache_clear()
    return expected


def test_local_checkpoint_directory_is_used_and_verified(monkeypatch, expected_embedding):
    monkeypatch.setenv("SERTOOLS_WHISPER", str(fetch_checkpoint(TINY)))
    np.testing.assert_array_equal(
        replace(TINY, checkpoint="not/on-the-hub").embed(synthesize_utterance()), expected_embedding
    )
    with pytest.raises(ModelError, match="not the weights"):
        replace(TINY, signature=1).load()


def test_corrupt_converted_encoder_is_rebuilt(tmp_path, expected_embedding):
    TINY.load()
    weights._load_session.cache_clear()
    with open(next(tmp_path.rglob("weights.bin")), "r+b") as file:
        file.write(bytes(99999))
    np.testing.assert_array_equal(TINY.embed(synthesize_utterance()), expected_embedding)


def test_encoder_loads_with_read_only_cache(monkeypatch, expected_embedding):
    def raise_read_only(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(weights, "FileLock", raise_read_only)
    np.testing.assert_array_equal(TINY.embed(synthesize_utterance()), expected_embedding)


def test_cache_key_is_stable_and_depends_on_configuration():
    assert weights.get_cache_key(W2V_BERT) == "w2v-bert-399082be37d8e5a9"
    assert weights.get_cache_key(replace(W2V_BERT, int8=False)) != weights.get_cache_key(W2V_BERT)


def test_telemetry_is_disabled_before_onnxruntime_is_imported():
    script = (
        "import os, sys, sertools.recogniser\n"
        "assert os.environ['ORT_DISABLE_TELEMETRY'] == '1' and 'onnxruntime' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"ORT_DISABLE_TELEMETRY": "0"})
