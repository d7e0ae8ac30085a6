"""The feature sets `hf:CHECKPOINT@LAYER`: the mean state of one layer of a speech encoder. See notebook 13."""

import functools
import hashlib
import math
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np

from sertools.audio import SAMPLE_RATE
from sertools.errors import ModelError, import_optional
from sertools.features.feature_set import FeatureSet
from sertools.utils import cache

torch = import_optional("torch", extra="transformers", needed_for="A feature set hf:CHECKPOINT@LAYER")
transformers = import_optional("transformers", extra="transformers", needed_for="A feature set hf:CHECKPOINT@LAYER")
CHUNK_SAMPLES = 30 * SAMPLE_RATE  # Whisper's limit. For other encoders, it bounds the memory of attention.
_CODE_VERSION = f"revision 1, transformers {transformers.__version__}"
_MODEL_LOCK = threading.Lock()  # One forward pass already uses every core, or the GPU.


@dataclass(frozen=True)
class Checkpoint:
    """A hub repository and its commit, or a directory's absolute path and the hash of its files."""

    location: str
    revision: str

    def compute_layer_means(self, signal: np.ndarray) -> np.ndarray:
        """Return each layer's mean state over the frames of `signal`, with shape (layers + 1, width)."""
        chunks = np.array_split(signal, math.ceil(len(signal) / CHUNK_SAMPLES))
        chunk_means = []
        with _MODEL_LOCK, torch.inference_mode():
            extractor, encoder = _load_encoder(self)
            for chunk in chunks:
                inputs = extractor(chunk, sampling_rate=SAMPLE_RATE, return_attention_mask=True, return_tensors="pt")
                signal_share = inputs["attention_mask"].double().mean().item()  # Whisper pads every chunk to 30 s.
                states = encoder(**inputs.to(encoder.device), output_hidden_states=True).hidden_states
                means = [state[0, : math.ceil(signal_share * state.shape[1])].mean(dim=0) for state in states]
                chunk_means.append(torch.stack(means).cpu().numpy())
        return np.mean(chunk_means, axis=0)

    def embed_clip(self, layer: int, signal: np.ndarray) -> np.ndarray:
        """Return one layer's mean state. All layers are cached, so a sweep over them runs the encoder once."""
        key = repr((self, _CODE_VERSION, hashlib.sha256(signal.tobytes()).hexdigest()))
        return cache.get_or_compute(key, lambda: self.compute_layer_means(signal))[layer]


def make_feature_sets(name: str) -> list[FeatureSet]:
    """Make a feature set for each layer of a speech encoder.

    Parameters
    ----------
    name : str
        A repository on the Hugging Face Hub, such as "openai/whisper-tiny", or a directory from `save_pretrained`.
        Its weights must be safetensors, and no code that it holds is run.

    Returns
    -------
    list of FeatureSet
        Indexed by layer. Layer 0 is the input of the first transformer layer.

    Raises
    ------
    ModelError
        If the checkpoint cannot be loaded, or is not a speech encoder.
    """
    try:
        checkpoint = _resolve_checkpoint(name)
        probe = np.sin(np.arange(SAMPLE_RATE, dtype=np.float32))
        state_count, width = cache.get_or_compute(
            repr((checkpoint, _CODE_VERSION)), lambda: checkpoint.compute_layer_means(probe).shape
        )
    except Exception as error:  # transformers raises many types for a model of another kind
        raise ModelError(
            f"hf:{name}: expected a speech encoder for 16 kHz audio, with safetensors weights and no custom code. "
            f"{type(error).__name__}: {' '.join(str(error).split())}"
        ) from error
    return [
        FeatureSet(
            f"hf:{name}@{layer}",
            [f"hf.{layer}.{channel}" for channel in range(width)],
            functools.partial(checkpoint.embed_clip, layer),
            {"checkpoint": checkpoint.location, "revision": checkpoint.revision, "layer": layer},
            code=_CODE_VERSION,
            threads=True,
        )
        for layer in range(state_count)
    ]


def _resolve_checkpoint(name: str) -> Checkpoint:
    directory = Path(name).expanduser()
    if directory.is_dir():
        return Checkpoint(str(directory.absolute()), cache.hash_files(directory.iterdir()))
    snapshot_directory = Path(huggingface_hub.hf_hub_download(name, "config.json")).parent  # named after the commit
    return Checkpoint(name, snapshot_directory.name)


@functools.lru_cache(maxsize=1)
def _load_encoder(checkpoint: Checkpoint) -> tuple[Any, Any]:
    """Return the checkpoint's feature extractor, and its encoder on the GPU if there is one."""
    options = {"revision": checkpoint.revision, "trust_remote_code": False}
    extractor = transformers.AutoFeatureExtractor.from_pretrained(checkpoint.location, **options)
    model, report = transformers.AutoModel.from_pretrained(
        checkpoint.location, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **options
    )
    # transformers would fill these with random values. The decoder and the mask's embedding are never used.
    if missing_keys := [key for key in report["missing_keys"] if not key.startswith(("decoder.", "masked_spec_embed"))]:
        raise ValueError(f"its weights lack {len(missing_keys)} tensors, such as {min(missing_keys)}")
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    return extractor, encoder.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
