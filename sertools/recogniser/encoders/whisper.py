"""Whisper's encoder (Radford et al. 2022), as an ONNX graph that takes speech of any length up to 30 s."""

from collections.abc import Callable, Sequence
from typing import Any

import librosa
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnxruntime import InferenceSession

from sertools.audio import SAMPLE_RATE
from sertools.recogniser.encoders.graph import INPUT_NAME, GraphBuilder

FIRST_WEIGHT = "model.encoder.conv1.weight"
TENSOR_PATTERN = r"model\.encoder\.(conv|embed_positions|layers\.(?P<layer_index>\d+)\.)"
DIRECTORY_VARIABLE = "SERTOOLS_WHISPER"
FRAME_LENGTH, HOP_LENGTH = 400, 160


def compute_states(session: InferenceSession, signal: np.ndarray) -> np.ndarray:
    """Compute the mean state of each layer, shape (layers, width), for a `signal` at 16 kHz."""
    padded = np.pad(signal, FRAME_LENGTH // 2, mode="reflect")
    frames = sliding_window_view(padded, FRAME_LENGTH)[::HOP_LENGTH][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME_LENGTH + 1)[:-1])) ** 2
    return session.run(None, {INPUT_NAME: power.astype(np.float32)})[0]


def build_graph(
    graph: GraphBuilder, read_tensor: Callable[[str], np.ndarray], config: dict[str, Any], layers: Sequence[int]
) -> str:
    """Add the encoder to `graph`, up to the last of `layers`, and return the output's name.

    The graph maps a power spectrogram, shape (frames, 201), to those layers' states, shape (layers, width). Each
    frame's state is standardised, and the states are then averaged over time.

    A few of Whisper's channels are hundreds of times larger than the rest, which ruins plain int8 quantisation.
    So the residual stream is rotated, which spreads them out and leaves the function unchanged (Ashkboos et al. 2024,
    QuaRot), and the input of each block's last matrix is scaled per frame.
    """
    width, head_count = config["d_model"], config["encoder_attention_heads"]
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0]
    projection = (rotation - rotation.mean(axis=0)).astype(np.float32)  # subtracts a frame's mean, then rotates

    def read(name: str) -> np.ndarray:
        return read_tensor(f"model.encoder.{name}")

    def add_norm(x: str) -> str:
        return graph("SimplifiedLayerNormalization", x, np.ones(width), epsilon=1e-5)

    def add_folded_dense(x: str, norm: str, weight: np.ndarray, bias: np.ndarray) -> str:
        """Add a dense layer into which the inverse rotation and the affine part of the layer `norm` are folded."""
        folded = projection.T @ (read(f"{norm}.weight")[:, None] * weight)
        return graph.add_dense(x, folded, read(f"{norm}.bias") @ weight + bias)

    def add_residual(stream: str, x: str, name: str) -> str:
        update = graph.add_framewise_dense(x, read(f"{name}.weight").T @ projection)
        return graph("Add", stream, graph("Add", update, read(f"{name}.bias") @ projection))

    x = _add_log_mel(graph, config["num_mel_bins"])
    for name, stride in ("conv1", 1), ("conv2", 2):
        x = graph("Gelu", graph("Conv", x, read(f"{name}.weight"), read(f"{name}.bias"), pads=[1, 1], strides=[stride]))
    positions = graph("Slice", read("embed_positions.weight"), np.array([0]), graph("Shape", x, start=2))
    x = graph("MatMul", graph("Add", graph("Transpose", x, perm=[0, 2, 1]), positions), projection)
    outputs = []
    for index in range(max(layers)):
        block = f"layers.{index}"
        normed, qkv = add_norm(x), []
        for role in "qkv":
            name = f"{block}.self_attn.{role}_proj"
            bias = np.zeros(width) if role == "k" else read(f"{name}.bias")
            qkv.append(add_folded_dense(normed, f"{block}.self_attn_layer_norm", read(f"{name}.weight").T, bias))
        attended = graph("MultiHeadAttention", *qkv, num_heads=head_count, domain="com.microsoft")
        x = add_residual(x, attended, f"{block}.self_attn.out_proj")
        weight, bias = read(f"{block}.fc1.weight").T, read(f"{block}.fc1.bias")
        hidden = graph("Gelu", add_folded_dense(add_norm(x), f"{block}.final_layer_norm", weight, bias))
        x = add_residual(x, hidden, f"{block}.fc2")
        if index + 1 in layers:
            outputs.append(graph("ReduceMean", add_norm(x), np.array([1]), keepdims=0))
    return graph("MatMul", graph("Concat", *outputs, axis=0), rotation.T)


def _add_log_mel(graph: GraphBuilder, band_count: int) -> str:
    """Add Whisper's input, shape (1, bands, frames): log10 of the mel bands, floored 80 dB under the peak, rescaled."""
    mel_filters = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=FRAME_LENGTH, n_mels=band_count)
    bands = graph("Max", graph("MatMul", INPUT_NAME, mel_filters.T), np.array(1e-10))
    log_bands = graph("Div", graph("Log", bands), np.array(np.log(10)))
    floored = graph("Max", log_bands, graph("Sub", graph("ReduceMax", log_bands), np.array(8.0)))
    rescaled = graph("Add", graph("Div", floored, np.array(4.0)), np.array(1.0))
    return graph("Unsqueeze", graph("Transpose", rescaled), np.array([0]))
