"""The first layers of w2v-BERT 2.0 (Seamless Communication 2023), as an ONNX graph. Notebook 11 explains the choice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnxruntime import InferenceSession

from sertools.audio import SAMPLE_RATE
from sertools.recogniser.encoders.graph import INPUT_NAME, GraphBuilder

FIRST_WEIGHT = "feature_projection.projection.weight"
TENSOR_PATTERN = r"feature_projection\.|encoder\.layers\.(?P<layer_index>\d+)\."
DIRECTORY_VARIABLE = "SERTOOLS_W2V_BERT"
FRAME_LENGTH, HOP_LENGTH, FFT_LENGTH = 400, 160, 512
BAND_COUNT, MIN_FREQUENCY, PRE_EMPHASIS = 80, 20, 0.97
LOUDNESS_EXPONENT = 0.3  # Loudness grows as this power of energy (Stevens 1957).


def _make_mel_filters() -> np.ndarray:
    """Make Kaldi's filters, shape (bins, bands). They are triangles on the mel scale, whereas librosa's are in Hz."""
    mels = np.log1p(np.fft.rfftfreq(FFT_LENGTH, 1 / SAMPLE_RATE) / 700)
    min_mel = np.log1p(MIN_FREQUENCY / 700)
    positions = (mels - min_mel) / (mels[-1] - min_mel) * (BAND_COUNT + 1)
    return np.maximum(0, 1 - np.abs(positions[:, None] - np.arange(1, BAND_COUNT + 1)))


_MEL_FILTERS = _make_mel_filters()
_POVEY_WINDOW = np.hanning(FRAME_LENGTH) ** 0.85


def compute_mel_energies(signal: np.ndarray) -> np.ndarray:
    """Compute the energy in each mel band every 10 ms, shape (frames, bands), as Kaldi does.

    Each band is floored 70 dB under its peak, so that digital silence does not dominate its variance.
    """
    frames = sliding_window_view(signal, FRAME_LENGTH)[::HOP_LENGTH]
    frames = frames - frames.mean(axis=1, keepdims=True)
    emphasised = frames - PRE_EMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])
    energies = np.abs(np.fft.rfft(emphasised * _POVEY_WINDOW, FFT_LENGTH)) ** 2 @ _MEL_FILTERS
    return np.maximum(energies, 1e-7 * energies.max(axis=0) + 1e-16)


def compute_states(session: InferenceSession, signal: np.ndarray) -> np.ndarray:
    """Compute the mean state of each layer, shape (layers, width), for a `signal` at 16 kHz.

    Frames are weighted by their loudness, so the background between words contributes little.
    """
    energies = compute_mel_energies(signal)
    log_energies = np.log(energies)
    standardised = (log_energies - log_energies.mean(axis=0)) / np.sqrt(log_energies.var(axis=0, ddof=1) + 1e-7)
    pair_count = len(energies) // 2  # The model takes two frames at a time.
    pairs = standardised[: 2 * pair_count].reshape(pair_count, -1)
    loudness = energies[: 2 * pair_count].reshape(pair_count, -1).sum(axis=1) ** LOUDNESS_EXPONENT
    states = session.run(None, {INPUT_NAME: pairs.astype(np.float32)})[0]
    return np.average(states, axis=1, weights=loudness)


def build_graph(
    graph: GraphBuilder, read_tensor: Callable[[str], np.ndarray], config: dict[str, Any], layers: Sequence[int]
) -> str:
    """Add the encoder to `graph`, up to the last of `layers`, and return the output's name.

    The graph maps standardised bands, shape (frame pairs, 160), to those layers' states, shape (layers, pairs, width).
    """
    conformer = _ConformerBuilder(graph, read_tensor, config)
    x = conformer.add_norm(graph("Unsqueeze", INPUT_NAME, np.array([0])), "feature_projection.layer_norm")
    x = graph("Add", graph("MatMul", x, read_tensor(FIRST_WEIGHT).T), read_tensor("feature_projection.projection.bias"))
    distances, outputs = conformer.add_distances(), []
    for index in range(max(layers)):
        block = f"encoder.layers.{index}"
        x = graph("Add", x, conformer.add_half_feed_forward(x, f"{block}.ffn1"))
        x = graph("Add", x, conformer.add_attention(x, f"{block}.self_attn", distances))
        x = graph("Add", x, conformer.add_convolution(x, f"{block}.conv_module"))
        x = graph("Add", x, conformer.add_half_feed_forward(x, f"{block}.ffn2"))
        x = conformer.add_norm(x, f"{block}.final_layer_norm")
        if index + 1 in layers:
            outputs.append(x)
    return graph("Concat", *outputs, axis=0)


@dataclass
class _ConformerBuilder:
    """Adds the modules of a conformer block (Gulati et al. 2020). Each takes and returns shape (1, time, width)."""

    graph: GraphBuilder
    read: Callable[[str], np.ndarray]
    config: dict[str, Any]

    def add_norm(self, x: str, name: str) -> str:
        return self.graph("LayerNormalization", x, self.read(f"{name}.weight"), self.read(f"{name}.bias"), epsilon=1e-5)

    def add_linear(self, x: str, name: str, scale: float = 1) -> str:
        return self.graph.add_dense(x, scale * self.read(f"{name}.weight").T, scale * self.read(f"{name}.bias"))

    def add_swish(self, x: str) -> str:
        return self.graph("QuickGelu", x, alpha=1.0, domain="com.microsoft")  # x · sigmoid(alpha · x)

    def add_half_feed_forward(self, x: str, name: str) -> str:
        hidden = self.add_swish(self.add_linear(self.add_norm(x, f"{name}_layer_norm"), f"{name}.intermediate_dense"))
        return self.add_linear(hidden, f"{name}.output_dense", scale=0.5)

    def add_distances(self) -> str:
        """Add the index into the distance embedding of each head, query and key."""
        graph, head_count = self.graph, self.config["num_attention_heads"]
        left, right = self.config["left_max_position_embeddings"], self.config["right_max_position_embeddings"]
        times = graph("Range", np.array(0), graph("Squeeze", graph("Shape", INPUT_NAME, end=1)), np.array(1))
        offsets = graph("Sub", times, graph("Unsqueeze", times, np.array([1])))
        clipped = graph("Clip", offsets, np.array(-left), np.array(right))
        return graph("Expand", graph("Add", clipped, np.array(left)), np.array([1, head_count, 1, 1]))

    def add_attention(self, x: str, name: str, distances: str) -> str:
        """Add self-attention with relative position embeddings (Shaw et al. 2018)."""
        graph, head_count = self.graph, self.config["num_attention_heads"]
        normed = self.add_norm(x, f"{name}_layer_norm")
        query, key, value = (self.add_linear(normed, f"{name}.linear_{role}") for role in "qkv")
        embedding = self.read(f"{name}.distance_embedding.weight").T
        by_head = graph("Reshape", query, np.array([1, -1, head_count, len(embedding)]))
        scores = graph("MatMul", graph("Transpose", by_head, perm=[0, 2, 1, 3]), embedding / np.sqrt(len(embedding)))
        inputs = query, key, value, "", "", graph("GatherElements", scores, distances, axis=3)
        attended = graph("MultiHeadAttention", *inputs, num_heads=head_count, domain="com.microsoft")
        return self.add_linear(attended, f"{name}.linear_out")

    def add_convolution(self, x: str, name: str) -> str:
        """Add a gated linear unit, a causal depthwise convolution, and a pointwise convolution."""
        graph, normed = self.graph, self.add_norm(x, f"{name}.layer_norm")
        values, gates = np.split(self.read(f"{name}.pointwise_conv1.weight")[..., 0].T, 2, axis=1)
        gated = graph("Mul", graph.add_dense(normed, values), graph("Sigmoid", graph.add_dense(normed, gates)))
        # ONNX Runtime has a fast depthwise kernel only in two dimensions, so the input is an image one row high.
        image = graph("Transpose", graph("Unsqueeze", gated, np.array([0])), perm=[0, 3, 1, 2])
        taps = self.read(f"{name}.depthwise_conv.weight")[:, :, None]
        image = graph("Conv", image, taps, pads=[0, taps.shape[-1] - 1, 0, 0], group=len(taps))
        filtered = graph("Squeeze", graph("Transpose", image, perm=[0, 2, 3, 1]), np.array([0]))
        hidden = self.add_swish(self.add_norm(filtered, f"{name}.depthwise_layer_norm"))
        return graph.add_dense(hidden, self.read(f"{name}.pointwise_conv2.weight")[..., 0].T)
