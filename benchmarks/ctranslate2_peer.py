"""The fastest other way to run Whisper turbo's first 20 layers: CTranslate2 in int8, unpadded, a clip to each core.

As a script, `DIRECTORY FILE...` embeds the files. It finds no speech and applies no classifier, which favours it.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np


def convert(checkpoint, revision, directory):
    """Done once, outside the clock."""
    import ctranslate2
    import transformers

    with TemporaryDirectory() as truncated:
        options = {"revision": revision, "encoder_layers": 20, "decoder_layers": 1}
        model = transformers.WhisperForConditionalGeneration.from_pretrained(checkpoint, **options)
        model.generation_config.alignment_heads = [[0, 0]]
        model.save_pretrained(truncated)
        transformers.WhisperTokenizer.from_pretrained(checkpoint, revision=revision).save_pretrained(truncated)
        ctranslate2.converters.TransformersConverter(truncated).convert(str(directory), quantization="int8")
    np.save(directory / "mel.npy", transformers.WhisperFeatureExtractor(feature_size=128).mel_filters)


def main(directory, *files):
    sys.modules["torch"] = sys.modules["transformers"] = None  # its converters would import them, and we need neither
    import ctranslate2
    import soundfile
    import soxr

    cores, mel = len(os.sched_getaffinity(0)), np.load(Path(directory, "mel.npy"))
    workers = min(cores, len(files))
    model = ctranslate2.models.Whisper(
        directory, compute_type="int8", inter_threads=workers, intra_threads=cores // workers
    )

    def embed(file):
        signal = soxr.resample(*soundfile.read(file, dtype="float32"), 16000)
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(signal, 200, "reflect"), 400)[::160][:-1]
        logs = np.log10(np.maximum(np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2 @ mel, 1e-10))
        inputs = np.ascontiguousarray((np.maximum(logs, logs.max() - 8).T[None] + 4) / 4, np.float32)
        return np.asarray(model.encode(ctranslate2.StorageView.from_array(inputs)))[0].mean(axis=0)

    with ThreadPoolExecutor(workers) as pool:
        print(np.array(list(pool.map(embed, files))).shape)


if __name__ == "__main__":
    main(*sys.argv[1:])
