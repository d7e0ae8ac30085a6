"""Times and channels: tracks that start late, and spans of recordings of any length."""

import struct
import tracemalloc

import av
import numpy as np
import pandas as pd
import pytest
import soxr
from scipy.signal import correlate

from sertools import audio, features
from sertools.audio.synthesis import synthesize_utterance
from sertools.errors import AudioError
from sertools.storage import tables

SPEECH = synthesize_utterance()
MEAN = features.FeatureSet("mean", ["mean"], lambda signal: [signal.mean()], {}, "v1")


def encode_file(path, codec, signal, rate=16000, *, audio_start=0, video_start=None):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        if video_start is not None:
            video = container.add_stream("mpeg4", rate=5, width=16, height=16)
            for index in range(25):
                picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), "u1"))
                picture.pts = 5 * video_start + index
                container.mux(video.encode(picture))
            container.mux(video.encode())
        frame = av.AudioFrame.from_ndarray(signal[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, round(audio_start * rate)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def read_spans(source, spans, max_seconds=600):
    batches = audio.SpanReader(source).iter_batches([audio.Span(*span) for span in spans], max_seconds=max_seconds)
    clips = {index: clip for batch in batches for index, clip in batch.items()}
    return [clips[index] for index in range(len(spans))]


@pytest.mark.parametrize(
    ("name", "codec", "audio_start", "video_start", "expected_delay"),
    [
        ("a.mkv", "libopus", 2.6, 0, 2.6),
        ("a.mp4", "aac", 2.6, 0, 2.6),
        ("a.ts", "aac", 902.6, 900, 2.6),
        ("a.ts", "aac", 900, None, 0),
        ("a.mkv", "flac", 0, 1, 0),
        ("a.mp3", "mp3", 0, None, 0),
        ("a.opus", "libopus", 0, None, 0),
    ],
)
def test_times_count_from_earliest_track(tmp_path, caplog, name, codec, audio_start, video_start, expected_delay):
    path = encode_file(tmp_path / name, codec, SPEECH, audio_start=audio_start, video_start=video_start)
    signal = audio.load_audio(path)
    delay = (correlate(signal, SPEECH).argmax() - len(SPEECH) + 1) / 16000
    assert delay == pytest.approx(expected_delay, abs=0.07 if name == "a.ts" else 0.04)  # MPEG-TS keeps AAC's priming
    assert audio.get_duration(path) == pytest.approx(len(signal) / 16000, abs=0.001)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("a.wav", "pcm_s24le", 11025), ("a.flac", "flac", 11025), ("a.aiff", "pcm_s16be", 8000), ("a.mp3", "mp3", 8000)],
)
@pytest.mark.parametrize("kept_fraction", [1, 0.8], ids=["intact", "truncated"])
def test_spans_equal_slices_of_whole_recording(tmp_path, name, codec, rate, kept_fraction):
    path = encode_file(tmp_path / name, codec, soxr.resample(np.resize(SPEECH, 200 * 16000), 16000, rate), rate)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    signal = audio.load_audio(path)
    duration = len(signal) / 16000
    spans = [(150.123, 153), (70.5, 72), (71, 71.5), (1, 2), (duration - 1, duration)]
    for (start, end), clip in zip(spans, read_spans(path, spans), strict=True):
        np.testing.assert_allclose(clip, signal[round(start * 16000) : round(end * 16000)], atol=1e-5)
    for start in duration + 5, 9000:
        assert read_spans(path, [(start, start + 1)])[0].endswith(f"which lasts {duration:.2f} s")
    assert audio.get_duration(path) == pytest.approx(duration, abs=0.001)
    assert 100 <= audio.get_duration(path, until=100) < 110


def test_span_of_file_over_4_gib_needs_little_memory(tmp_path):
    samples, size = (SPEECH * 2**15).astype("<i2"), 40 * 3600 * 32000
    with open(tmp_path / "long.wav", "wb") as file:  # RF64, and sparse
        file.write(b"RF64\xff\xff\xff\xffWAVEds64" + struct.pack("<IQQQI", 28, size + 72, size, size // 2, 0))
        file.write(b"fmt " + struct.pack("<IHHIIHH", 16, 1, 1, 16000, 32000, 2, 16) + b"data\xff\xff\xff\xff")
        file.seek(size - 10 * 32000, 1)
        file.write(samples)
        file.truncate(size + 80)
    tracemalloc.start()
    [clip] = read_spans(file.name, [(40 * 3600 - 10, 40 * 3600 - 8)])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(clip, SPEECH[:32000], atol=1e-4)
    assert peak_bytes < 5_000_000
    assert audio.get_duration(file.name) == 40 * 3600
    with pytest.raises(AudioError, match="limit of 4 GiB"):
        audio.load_audio(file.name)


def test_compute_obeys_channel_column(tmp_path, write_wav):
    path = str(write_wav(tmp_path / "a.wav", np.c_[SPEECH + 0.1, SPEECH + 0.3]))
    clips = pd.DataFrame({"path": path, "start": [0, 0, 0, None, 0, 0], "channel": [1, 2, None, 2, 3, 0]})
    table, problems = tables.compute(clips.assign(file=range(6)), MEAN)
    np.testing.assert_allclose(table, [[0, 0.1], [1, 0.3], [2, 0.2], [3, 0.3]], atol=0.001)
    assert list(problems) == [f"{path}#t=0&channel=3", f"{path}#t=0&channel=0"]
    assert all("expected an integer from 1 to 2" in message for message in problems.values())


def test_read_channels_limit_counts_channels():
    with pytest.raises(AudioError, match="limit of 30 minutes for a channel count of 8"):
        audio.read_channels((np.broadcast_to(0.0, (3600 * 8000, 8)), 8000), max_seconds=audio.MAX_SECONDS)
