"""The description of an encoder: a pinned checkpoint, and the layers that are read from it."""

import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from sertools.recogniser.encoders import w2vbert, whisper

ARCHITECTURES = {"w2v-bert": w2vbert, "whisper": whisper}


@dataclass(frozen=True)
class EncoderConfig:
    """A pretrained network, and the layers whose mean states form an embedding.

    Parameters
    ----------
    checkpoint, revision : str
        The repository's name on Hugging Face, and the commit.
    architecture : {"w2v-bert", "whisper"}
    width : int
        The number of channels in each layer.
    layers : tuple of int
        The layers that are read, counted from 1.
    signature : float
        The sum of the absolute values of the first weight matrix. It distinguishes checkpoints of one shape.
    digest : str
        The SHA-256 of a download: `config.json`, then a safetensors file of the tensors up to the last of `layers`.
    int8 : bool
        Multiply in 8-bit integers, which is three times faster than float32.
    """

    checkpoint: str
    revision: str
    architecture: str
    width: int
    layers: tuple[int, ...]
    signature: float
    digest: str
    int8: bool = True

    @property
    def architecture_module(self) -> ModuleType:
        """The module that builds this architecture's graph and computes its input."""
        return ARCHITECTURES[self.architecture]

    @property
    def size(self) -> int:
        """The length of an embedding."""
        return self.width * len(self.layers)

    def uses_tensor(self, name: str) -> bool:
        """Return whether the graph reads the checkpoint's tensor `name`."""
        match = re.match(self.architecture_module.TENSOR_PATTERN, name)
        return match is not None and int(match["layer_index"] or 0) < max(self.layers)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that identifies the encoder in model files and cache keys. Its keys never change."""
        return {
            "checkpoint": self.checkpoint,
            "revision": self.revision,
            "architecture": self.architecture,
            "width": self.width,
            "layers": list(self.layers),
            "signature": self.signature,
            "int8": self.int8,
        }
