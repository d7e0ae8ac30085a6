"""In-memory samples, separate channels and streams decode to the same values as the equivalent file."""

import io
import os
import signal
import struct
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import soxr
from distributed import Client, LocalCluster

from sertools import audio, features
from sertools.audio.synthesis import synthesize_utterance
from sertools.errors import AudioError

LEFT, RIGHT = (soxr.resample(synthesize_utterance(seed=seed), 16000, 44100)[:70000] for seed in (0, 1))
STEREO = np.c_[LEFT, RIGHT]


@pytest.mark.parametrize(
    "samples",
    [
        STEREO,
        STEREO.astype(float),
        (STEREO * 2**15).astype("i2"),
        (STEREO * 2**31).astype("i4"),
        (STEREO * 128 + 128).astype("u1"),
        LEFT,
        np.c_[LEFT, -LEFT],
        np.tile(STEREO, 5),
    ],
)
def test_load_audio_gives_same_signal_for_samples_and_file(tmp_path, write_wav, samples):
    expected = audio.load_audio(write_wav(tmp_path / "a.wav", samples, 44100))
    for layout in samples, samples.T:
        np.testing.assert_allclose(audio.load_audio((layout, 44100)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (LEFT, "without their rate"),
        (STEREO.T, "without their rate"),
        ([LEFT, RIGHT], "without their rate"),
        ((44100, LEFT), "in that order"),
        ((LEFT, 44.1), "samples 1: the rate must be in Hz"),
        ((LEFT, np.nan), "the rate must be in Hz"),
        (((LEFT * 2**15).astype("i8"), 44100), "got int64"),
        ((LEFT.reshape(100, -1), 44100), r"got \(100, 700\)"),
        (([LEFT, RIGHT[1:]], 44100), "differ in length"),
        ((LEFT * 0, 44100), "is silent"),
        ((LEFT * np.nan, 44100), "NaN"),
        ((LEFT[:0], 44100), "no samples"),
        ((np.tile(LEFT, 9), 1000), "limit of 10 minutes"),
    ],
)
def test_load_audio_error_names_cause_for_invalid_samples(source, cause):
    with pytest.raises(AudioError, match=cause):
        audio.load_audio(audio.normalize_sources(source)[0])


def test_extract_accepts_samples_among_paths(tmp_path, write_wav):
    path = write_wav(tmp_path / "a.wav", LEFT, 44100)
    table, problems = features.extract([path, (LEFT, 44100), (LEFT * 0, 44100), (LEFT, 22050)], "facts")
    assert table.file.tolist() == [str(path), "samples 2", "samples 4"]
    assert problems == {"samples 3": "samples 3: is silent"}
    pd.testing.assert_series_equal(table.iloc[0, 1:], table.iloc[1, 1:], check_names=False)
    assert table.seconds.tolist() == pytest.approx([70000 / 44100, 70000 / 44100, 70000 / 22050], abs=1e-3)
    span_table = features.extract([(LEFT, 44100)] * 2, "facts", spans=[(0, 0.5), (0.5, 1.5)])[0]
    assert dict(zip(span_table.file, span_table.seconds, strict=True)) == {
        "samples 1#t=0,0.5": 0.5,
        "samples 1#t=0.5,1.5": 1,
    }


def test_extract_on_dask_matches_local_for_files_samples_and_spans(tmp_path, write_wav, monkeypatch):
    sources = [write_wav(tmp_path / "a.wav", STEREO, 44100), (LEFT, 44100), (RIGHT, 44100), (RIGHT, 44100), "gone.wav"]
    spans = [(np.nan, np.nan), (np.nan, np.nan), (0, 1), (0.5, 1.5), (np.nan, np.nan)]
    local_table, problems = features.extract(sources, "is09", spans=spans)
    monkeypatch.setenv("SERTOOLS_CACHE", str(tmp_path / "cold"))
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster):
        monkeypatch.setenv("SERTOOLS_DASK", cluster.scheduler_address)
        dask_table, dask_problems = features.extract(sources, "is09", spans=spans)
        assert cluster.scheduler.n_tasks >= 4
    assert (len(local_table), problems) == (4, dask_problems)
    pd.testing.assert_frame_equal(local_table, dask_table, check_exact=True)


def test_read_channels_separates_channels_and_allows_one_silent(tmp_path, write_wav):
    samples = np.c_[0 * LEFT, LEFT, RIGHT]
    for source in write_wav(tmp_path / "a.wav", samples, 44100), (samples, 44100):
        signals, warning = audio.read_channels(source)
        np.testing.assert_allclose(signals, soxr.resample(samples, 44100, 16000).T, atol=1e-5)
        assert not warning
    with pytest.raises(AudioError, match=r"b\.wav: is silent"):
        audio.read_channels(write_wav(tmp_path / "b.wav", 0 * samples))
    with pytest.raises(AudioError, match="NaN"):
        audio.read_channels((samples * [np.nan, 1, 1], 44100))


class ChunkedStream(io.RawIOBase):
    """A non-seekable stream that returns at most `chunk_size` bytes from each read."""

    def __init__(self, data, chunk_size=640):
        self.data, self.chunk_size = io.BytesIO(data), chunk_size

    def read(self, size):
        return self.data.read(min(size, self.chunk_size))


def make_wav_bytes(samples, rate, declared_size):
    channel_count = 1 if samples.ndim == 1 else samples.shape[1]
    format_chunk = struct.pack("<IHHIIHH", 16, 1, channel_count, rate, 2 * channel_count * rate, 2 * channel_count, 16)
    size = struct.pack("<I", declared_size)
    return b"RIFF" + size + b"WAVEfmt " + format_chunk + b"data" + size + (samples * 2**15).astype("<i2").tobytes()


@pytest.mark.parametrize(
    "declared_size", [0xFFFFFFFF, 0x7FFFF000, 0x80000000, 0], ids=["ffmpeg", "sox", "arecord", "zero"]
)
@pytest.mark.parametrize("samples", [STEREO, np.c_[LEFT, -LEFT]], ids=["stereo", "inverted"])
def test_stream_audio_decodes_wav_of_unknown_length(declared_size, samples, caplog):
    chunks = list(audio.stream_audio(ChunkedStream(make_wav_bytes(samples, 44100, declared_size))))
    np.testing.assert_allclose(np.concatenate(chunks), audio.load_audio((samples, 44100)), atol=1e-4)
    assert not caplog.messages


@pytest.mark.parametrize("name", ["browser.webm", "messenger.ogg", "song-rate.mp3", "öfke 怒り 01.flac", "float.wav"])
def test_stream_audio_decodes_other_formats(recordings, name):
    path = recordings / "ordinary" / name
    streamed, expected = (
        np.concatenate(list(audio.stream_audio(ChunkedStream(path.read_bytes())))),
        audio.load_audio(path),
    )
    assert len(streamed) == pytest.approx(len(expected), abs=800)  # an MP3's padding is known only from its size
    np.testing.assert_allclose(streamed[:50000], expected[:50000], atol=1e-5)


def test_stream_audio_has_low_latency_and_constant_memory():
    stream = ChunkedStream(make_wav_bytes(np.tile(LEFT, 40), 44100, 0xFFFFFFFF), chunk_size=4096)
    decoded_seconds, latencies = 0.0, []
    tracemalloc.start()
    for chunk in audio.stream_audio(stream):
        decoded_seconds += len(chunk) / 16000
        if decoded_seconds > 1:
            latencies.append(stream.data.tell() / 88200 - decoded_seconds)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(latencies) < 0.2
    assert peak_bytes < 500_000  # the samples take 4 MB


@pytest.mark.parametrize("sent_byte_count", [10, 99_000], ids=["in the header", "in the samples"])
def test_sigint_interrupts_blocked_stream(sent_byte_count):
    reader, writer = os.pipe()

    def send_and_interrupt():
        os.write(writer, make_wav_bytes(LEFT, 44100, 0)[:sent_byte_count])
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        os.close(writer)

    with open(reader, "rb") as stream, pytest.raises(KeyboardInterrupt):
        threading.Thread(target=send_and_interrupt).start()
        list(audio.stream_audio(stream))


@pytest.mark.parametrize("data", [b"", b"<html>" * 99, make_wav_bytes(LEFT[:0], 16000, 0)])
def test_stream_audio_rejects_stream_without_audio(data):
    with pytest.raises(AudioError, match=r"^standard input: (not audio|contains no samples)"):
        list(audio.stream_audio(ChunkedStream(data)))
