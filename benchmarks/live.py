"""Live speech. The `live` row is the longest wait for a label, from an utterance's last sound to its printed line.

`python -m benchmarks.live` prints how often a stream gets the labels that the whole file gets.
"""

import io
import subprocess
import threading
import time
import wave
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import COMMAND
from scripts.tables import read_all_clips
from sertools import audio
from sertools.audio import SAMPLE_RATE
from sertools.corpora import registry

CHUNK = SAMPLE_RATE // 50  # 20 ms, as a sound card gives


def join_clips(paths, seed=0):
    """Clips one after another, with 0.6 to 1.5 s of faint noise after each."""
    rng = np.random.default_rng(seed)
    signal = np.concatenate(
        [np.pad(audio.load_audio(path), (0, int(rng.uniform(0.6, 1.5) * SAMPLE_RATE))) for path in paths]
    )
    return (signal + rng.normal(0, 1e-4, len(signal))).astype("f").clip(-1, 1)


def load_meetings():
    """The excerpts of meetings that lie beside the corpora, if they do."""
    return [
        audio.load_audio(path)
        for path in audio.find_audio_files(registry.get_corpora_directory(Path()).parent / "everyday" / "meetings")
    ]


def measure_latencies(signal):
    """Play samples into `sertools predict -` as 16-bit WAV at their own pace, and time the line for each pause."""
    with wave.open(stream := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((signal * (2**15 - 1)).astype("<i2").tobytes())
    stream.seek(0)

    def write_stream():
        with command.stdin as pipe:
            pipe.write(stream.read(44))
            for number, chunk in enumerate(iter(lambda: stream.read(2 * CHUNK), b""), 1):
                time.sleep(max(0, started + number * CHUNK / SAMPLE_RATE - time.perf_counter()))
                pipe.write(chunk)
                pipe.flush()

    line = [*COMMAND, "predict", "-", "--timeline", "--csv"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        command.stdout.readline()  # the header says that it is listening
        started = time.perf_counter()
        threading.Thread(target=write_stream).start()
        rows = [(*map(float, row.split(b",")[1:3]), time.perf_counter() - started) for row in command.stdout]
    starts = {start for start, _, _ in rows}
    # Long speech comes in parts, of which only the last has a pause after it.
    return [printed - end for _, end, printed in rows if end not in starts]


def measure_max_latency(size, directory):
    """`clips` are 20 acted sentences. `monologue` is the slowest case: 29 s without a pause, heard all at once."""
    paths = read_all_clips(["emodb"]).path[::13][:20]
    if size == "clips":
        return max(measure_latencies(join_clips(paths))), False
    monologue = np.concatenate([audio.trim_silence(audio.load_audio(path)) for path in paths])[: 29 * SAMPLE_RATE]
    return max(measure_latencies(np.pad(monologue, (0, 3 * SAMPLE_RATE)))), False


def count_agreement(model, signal):
    """Count a file's utterances, those to which a stream gives the same label, and those that only the stream finds."""
    from sertools.recogniser.live import Listener

    whole, _ = model.predict((signal, SAMPLE_RATE), timeline=True)
    listener = Listener(model)
    live = pd.DataFrame(listener.feed(signal) + listener.finish(), columns=listener.columns)
    overlap_seconds = np.minimum.outer(whole.end.to_numpy(float), live.end.to_numpy(float))
    overlap_seconds -= np.maximum.outer(whole.start.to_numpy(float), live.start.to_numpy(float))
    matches = [
        overlaps.max(initial=0) > 0 and live.emotion[overlaps.argmax()] == emotion
        for overlaps, emotion in zip(overlap_seconds, whole.emotion, strict=True)
    ]
    return {"utterances": len(whole), "same": sum(matches), "only live": int((overlap_seconds <= 0).all(axis=0).sum())}


def main():
    from sertools.recogniser.model import Recogniser

    model = Recogniser.load()
    by_corpus = read_all_clips().groupby("corpus").path
    sources = {
        "meetings": load_meetings(),
        "clips": [join_clips(paths.sample(15, random_state=0)) for _, paths in by_corpus],
    }
    for name, signals in sources.items():
        print(name, pd.DataFrame([count_agreement(model, signal) for signal in signals]).sum().to_dict())


ROWS = {"live": ({"ours": measure_max_latency}, ["clips", "monologue"])}

if __name__ == "__main__":
    main()
