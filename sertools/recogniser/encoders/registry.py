"""The supported encoders, which map speech to the mean states of a pretrained network's layers. See notebook 11."""

import math

import numpy as np

from sertools import audio
from sertools.errors import ModelError
from sertools.recogniser.encoders import weights
from sertools.recogniser.encoders.config import EncoderConfig

MAX_CHUNK_SAMPLES = 20 * audio.SAMPLE_RATE
DEFAULT_ENCODER = "w2v-bert"


class Encoder(EncoderConfig):
    """An encoder that runs on ONNX Runtime. It takes the parameters of `EncoderConfig`."""

    def embed(self, signal: np.ndarray, *, thread_count: int = 1) -> np.ndarray:
        """Embed a signal, independently of its level and of silence at its ends.

        Parameters
        ----------
        signal : ndarray, shape (samples,)
            At 16 kHz.
        thread_count : int
            More threads lower the latency of one signal. A batch is faster with one thread per signal.

        Returns
        -------
        ndarray, shape (size,)
            The concatenated mean states of `layers`.
        """
        signal = audio.trim_silence(signal)
        chunks = np.array_split(signal, math.ceil(len(signal) / MAX_CHUNK_SAMPLES))
        return quantize_embedding(np.mean([self.run(chunk, thread_count).ravel() for chunk in chunks], axis=0))

    def run(self, signal: np.ndarray, thread_count: int = 1) -> np.ndarray:
        """Compute the mean states, shape (layers, width), of a `signal` of at most 30 s."""
        return self.architecture_module.compute_states(self.load(thread_count), signal)

    def load(self, thread_count: int = 1) -> weights.InferenceSession:
        """Return the ONNX Runtime session. The first call downloads and converts the weights."""
        return weights.get_session(self, thread_count)


def quantize_embedding(embedding: np.ndarray) -> np.ndarray:
    """Round to multiples of 1/128, which is below the noise of int8 inference and lets tables and models compress."""
    return np.rint(128 * embedding) / 128


def check_encoder_name(name: str) -> None:
    """Raise `ModelError` unless `name` is a key of `ENCODERS`."""
    if name not in ENCODERS:
        raise ModelError(f"{name}: no such encoder. Expected one of {', '.join(ENCODERS)}.")


ENCODERS = {
    "w2v-bert": Encoder(
        checkpoint="facebook/w2v-bert-2.0",
        revision="da985ba0987f70aaeb84a80f2851cfac8c697a7b",
        architecture="w2v-bert",
        width=1024,
        layers=(5,),
        signature=9138.81,
        digest="83fbf8934dd2e80e31df5891e0d6b78f8df738fa59ab753d7946b11653516058",
    ),
    "turbo": Encoder(
        checkpoint="openai/whisper-large-v3-turbo",
        revision="41f01f3fe87f28c78e2fbf8b568835947dd65ed9",
        architecture="whisper",
        width=1280,
        layers=(12, 20),
        signature=4699.89,
        digest="49601b54fcf4d3b2283092472d7c09ae08dbbdcdcb82c72aaa7e3fcd991aec45",
    ),
    "small": Encoder(
        checkpoint="openai/whisper-small",
        revision="973afd24965f72e36ca33b3055d56a652f456b4d",
        architecture="whisper",
        width=768,
        layers=(5, 7),
        signature=3459.92,
        digest="4ec8630f171b03e7bc05f83835c45487087ef825e0ab63f0023e7c22d8d08345",
    ),
}
