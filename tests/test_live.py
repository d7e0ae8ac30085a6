"""Live speech: a stream must get the whole file's predictions, soon after each pause and in bounded memory."""

import io
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import soxr
from scipy.io import wavfile

from benchmarks.live import count_agreement, join_clips
from sertools import audio, cli
from sertools.audio.synthesis import synthesize_utterance
from sertools.corpora import registry
from sertools.errors import AudioError
from sertools.recogniser import live, vad
from sertools.recogniser.encoders.registry import ENCODERS
from sertools.recogniser.live import Listener
from sertools.recogniser.model import Recogniser

SIGNAL = np.concatenate([np.pad(synthesize_utterance(f0=f0, syllables=8), (0, 16000)) for f0 in (110, 260, 170)])[
    :-18000
]


@pytest.fixture
def default_model(load_encoder):
    load_encoder(ENCODERS["w2v-bert"])
    return Recogniser.load()


def encode_wav(samples, rate=16000):
    wavfile.write(file := io.BytesIO(), rate, samples)
    return file.getvalue()


def test_listener_matches_timeline_with_bounded_delay(default_model):
    options = {"emotions": "all", "baseline": (synthesize_utterance(seed=9), 16000)}
    expected = default_model.predict((SIGNAL, 16000), timeline=True, **options)[0].drop(columns="file")
    listener, rows, delays = Listener(default_model, **options), [], []
    for start in range(0, len(SIGNAL), 333):
        rows += (new_rows := listener.feed(SIGNAL[start : start + 333]))
        delays += [(start + 333) / 16000 - row["end"] for row in new_rows]
    rows += listener.finish()
    assert len(delays) == 2 and all(0.5 < delay < 0.7 for delay in delays)
    pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, atol=0.03)
    assert listener.feed(SIGNAL) + listener.finish() == rows  # a new stream, in one chunk


def test_listener_accepts_stereo_integers_at_any_rate(default_model):
    stereo = (soxr.resample(SIGNAL, 16000, 44100)[:, None].repeat(2, axis=1) * 2**15).astype("i2")
    listener = Listener(default_model, rate=44100)
    rows = [row for chunk in [[], *np.array_split(stereo, 50)] for row in listener.feed(chunk)] + listener.finish()
    expected = default_model.predict((stereo, 44100), timeline=True)[0].drop(columns="file")
    pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, atol=0.03)
    with pytest.raises(AudioError, match="NaN or infinity"):
        listener.feed([0.1, np.nan])
    with pytest.raises(AudioError, match="must be in Hz"):
        Listener(default_model, rate=44.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_speech", [True, False], ids=["speech with no pause", "silence"])
def test_segmenter_uses_bounded_memory_and_emits_all_speech(has_speech):
    chunk = synthesize_utterance(syllables=10)[3200:-3200] * has_speech  # 2 s
    # The VAD stops detecting a long synthetic voice, so its probabilities are replaced by ones.
    segmenter = live.StreamingSegmenter(
        lambda signal, probabilities: vad.find_utterances(signal, np.ones_like(probabilities))
    )
    spans, memory_sizes = [], []
    tracemalloc.start()
    for _ in range(45):
        spans += [span for span, _, _ in segmenter.feed(chunk)]
        memory_sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    spans += [span for span, _, _ in segmenter.flush()]
    assert max(memory_sizes[30:]) < max(memory_sizes[:30]) + 500_000  # the last 30 s take 2 MB
    lengths = np.diff(np.reshape(spans, (-1, 2))) / 16000
    assert lengths.sum() == pytest.approx(90 * has_speech, abs=0.2) and (lengths <= 15).all()


def test_listener_agrees_with_predict_on_real_speech(corpora, default_model):
    counts = count_agreement(
        default_model, join_clips(registry.read_known_corpus("emovo", corpora / "emovo").path[::17])
    )
    assert counts["same"] >= 0.95 * counts["utterances"] >= 19 and counts["only live"] <= 1


def test_predict_command_prints_row_before_stdin_closes(default_model):
    data = encode_wav((SIGNAL * 2**15).astype("i2"))
    arguments = [sys.executable, "-m", "sertools", "predict", "-", "--timeline", "--csv"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(data[:96000])  # 3 s
        process.stdin.flush()
        first = process.stdout.readline() + process.stdout.readline()
        process.stdin.write(data[96000:])
        process.stdin.close()
        table = pd.read_csv(io.BytesIO(first + process.stdout.read()))
    expected = default_model.predict((SIGNAL, 16000), timeline=True)[0].assign(file="-")
    pd.testing.assert_frame_equal(table, expected, atol=0.03)
    assert process.returncode == 0


class ShortReadPipe(io.BytesIO):
    """A pipe that gives an odd number of bytes at a time."""

    def seekable(self):
        return False

    def read1(self, size):
        return self.read(min(size, 333))


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4"])
def test_stream_audio_reads_wav_incrementally_and_ignores_trailing_chunks(dtype):
    samples = ((SIGNAL[:24000] + (dtype == "u1")) * 2.0 ** (8 * int(dtype[1]) - 1)).astype(dtype)
    data, tag = encode_wav(samples, 8000), b"LIST" + struct.pack("<I", 5) + b"INFOx\0"
    pipe = ShortReadPipe(data[:36] + tag + data[36:] + tag)
    chunks = audio.stream_audio(pipe)
    first = next(chunks)
    assert pipe.tell() < 0.2 * 8000 * samples.itemsize
    np.testing.assert_allclose(np.concatenate([first, *chunks]), audio.load_audio((samples, 8000)), atol=1e-5)


def test_predict_command_aligns_streamed_rows_with_header(default_model, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(encode_wav((SIGNAL * 2**15).astype("i2")))))
    assert cli.main(["predict", "-", "--timeline"]) == 0
    header, *rows = capsys.readouterr().out.splitlines()
    assert header == "file    start      end emotion angry happy neutral  sad"
    assert [len(row) for row in rows] == [len(header)] * 3
