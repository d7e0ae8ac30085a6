"""The encoders as transformers computes them in float32. It writes the oracle for the tests, and prints our errors."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers

from scripts.tables import read_all_clips
from sertools import audio
from sertools.audio.synthesis import synthesize_utterance
from sertools.recogniser.encoders.registry import ENCODERS


def compute_whisper_states(checkpoint, layers, signal):
    """Each layer's standardised states, averaged over 30 s of samples."""
    encoder = transformers.WhisperModel.from_pretrained(checkpoint, dtype=torch.float32).encoder.eval()
    inputs = transformers.WhisperFeatureExtractor.from_pretrained(checkpoint)(signal, sampling_rate=audio.SAMPLE_RATE)
    hidden = encoder(torch.tensor(np.array(inputs.input_features)), output_hidden_states=True).hidden_states
    states = torch.stack([hidden[layer][0] for layer in layers])
    return torch.nn.functional.layer_norm(states, states.shape[-1:]).mean(dim=1).numpy()


def compute_w2v_bert_states(checkpoint, layers, signal):
    """Each layer's states, averaged with each frame weighted by its energy to the power 0.3."""
    model = transformers.Wav2Vec2BertModel.from_pretrained(checkpoint, num_hidden_layers=max(layers) + 1).eval()
    extractor = transformers.SeamlessM4TFeatureExtractor()
    options = {"sampling_rate": audio.SAMPLE_RATE, "return_tensors": "pt", "pad_to_multiple_of": None}
    hidden = model(extractor(signal, **options).input_features, output_hidden_states=True).hidden_states
    energy = extractor(signal, do_normalize_per_mel_bins=False, **options).input_features[0].exp().sum(dim=1)
    return np.stack([np.average(hidden[layer][0], axis=0, weights=energy**0.3) for layer in layers])


def make_test_signal(seconds):
    """The tests' signal: a synthetic voice over faint noise."""
    samples = seconds * audio.SAMPLE_RATE
    return (np.resize(synthesize_utterance(), samples) + np.random.default_rng(0).normal(0, 0.003, samples)).astype("f")


@torch.inference_mode()
def main():
    shipped = ENCODERS["w2v-bert"]
    oracle = {
        "whisper": compute_whisper_states("openai/whisper-tiny", (2, 3), make_test_signal(30)),
        "w2v-bert": compute_w2v_bert_states(shipped.checkpoint, shipped.layers, make_test_signal(4)),
    }
    rounded = {name: states.astype(float).round(5).tolist() for name, states in oracle.items()}
    Path("tests/reference_states.json").write_text(json.dumps(rounded) + "\n")
    speech = np.concatenate([audio.load_audio(path) for path in read_all_clips(["emodb"]).path[:20]])[
        : 30 * audio.SAMPLE_RATE
    ]
    for name, encoder in ENCODERS.items():
        reference = compute_w2v_bert_states if encoder.architecture == "w2v-bert" else compute_whisper_states
        expected = reference(encoder.checkpoint, encoder.layers, speech)
        error = np.linalg.norm(encoder.run(speech) - expected, axis=1) / np.linalg.norm(expected, axis=1)
        print(f"{name} in int8, relative error of each layer: {error.round(3)}", flush=True)


if __name__ == "__main__":
    main()
