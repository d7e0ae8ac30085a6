"""Decoding, validation, trimming and discovery of audio files."""

import re

import av
import numpy as np
import pytest
from scipy.io import wavfile
from scipy.signal import correlate

from sertools import audio
from sertools.audio.synthesis import synthesize_utterance
from sertools.errors import AudioError


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 96000])
def test_load_audio_resamples_and_averages_channels(tmp_path, write_wav, rate):
    tone = np.sin(2 * np.pi * 440 * np.arange(5 * rate) / rate)
    signal = audio.load_audio(write_wav(tmp_path / "a.wav", (np.c_[tone, 0 * tone] * 2**14).astype("i2"), rate))
    expected = 0.25 * np.sin(2 * np.pi * 440 * np.arange(80000) / 16000)
    np.testing.assert_allclose(signal[500:-500], expected[500:-500], atol=2e-4)


@pytest.mark.parametrize(
    ("signal", "cause"),
    [(np.zeros(9000), "silent"), (np.arange(99.0), "too short"), (np.full(9000, np.nan), "NaN")],
)
def test_load_audio_error_names_file_and_cause(tmp_path, write_wav, signal, cause):
    with pytest.raises(AudioError, match=f"bad.wav.*{cause}"):
        audio.load_audio(write_wav(tmp_path / "bad.wav", signal.astype("f")))


def test_duration_and_file_size_limits_are_enforced(tmp_path, monkeypatch):
    wavfile.write(tmp_path / "long.wav", 100, np.arange(61000).astype("i2"))
    with pytest.raises(AudioError, match="limit of 10 minutes"):
        audio.load_audio(tmp_path / "long.wav")
    monkeypatch.setattr("sertools.audio.files.MAX_BYTES", 1000)
    with pytest.raises(AudioError, match="larger than"):
        audio.hash_source(tmp_path / "long.wav")


def test_load_audio_rejects_playlist(tmp_path, write_wav):
    write_wav(tmp_path / "private.wav")
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(AudioError, match="not audio"):
        audio.load_audio(tmp_path / "list.wav")


def test_find_audio_files_skips_hidden_files_and_link_cycles(tmp_path):
    (tmp_path / "a").mkdir()
    for name in "a/x.WAV", "a/._x.wav", "a/notes.txt":
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert audio.find_audio_files(tmp_path) == [tmp_path / "a" / "x.WAV"]


def test_trim_silence_removes_padding_next_to_abrupt_onset():
    signal = synthesize_utterance()[5000:-5000]
    np.testing.assert_allclose(audio.trim_silence(np.pad(signal, 777)), audio.trim_silence(signal), atol=1e-4)


def test_trim_silence_is_invariant_to_gain_offset_and_padding():
    signal = synthesize_utterance()
    np.testing.assert_allclose(
        audio.trim_silence(np.pad(signal, (777, 9000)) / 8 + 0.1), audio.trim_silence(signal), atol=1e-3
    )


def test_load_audio_ignores_non_utf8_tag(tmp_path, write_wav):
    wav_bytes = write_wav(tmp_path / "plain.wav").read_bytes()
    tag = b"LIST\x10\0\0\0INFOINAM\x04\0\0\0f\xfcr\0"
    (tmp_path / "tagged.wav").write_bytes(wav_bytes[:12] + tag + wav_bytes[12:])
    np.testing.assert_array_equal(audio.load_audio(tmp_path / "tagged.wav"), audio.load_audio(tmp_path / "plain.wav"))


def compute_max_correlation(signal, reference, onset, tolerance):
    """Return the highest correlation of `reference` with `signal`, within `tolerance` of `onset` seconds."""
    start = max(0, round((onset - tolerance) * 16000))
    window = np.pad(signal, (0, 16000))[start : round((onset + tolerance) * 16000) + len(reference)]
    lag = correlate(window, reference, "valid").argmax()
    return np.corrcoef(window[lag : lag + len(reference)], reference)[0, 1]


IRREGULAR_FILES = {  # each file's duration in seconds, and its warning
    "cut-short.aac": (5.5, r"truncated at 5\.50 s"),
    "cut-short.flac": (5.47, r"truncated at 5\.47 s, and at least 1\.41 s"),
    "damaged-middle.webm": (6.88, r"0\.58 s at 3\.40 s is unreadable"),
    "flash-video.flv": (3.44, None),
    "inverted-stereo.wav": (3.44, None),
    "joined.mp3": (6.92, None),
    "old-tags.mp3": (3.44, None),
    "second-track-is-default.mka": (3.44, None),
    "zero-padded.mp3": (3.44, None),
}


@pytest.mark.parametrize("name", IRREGULAR_FILES)
def test_load_audio_decodes_irregular_file(recordings, caplog, name):
    seconds, warning = IRREGULAR_FILES[name]
    signal = audio.load_audio(recordings / "awkward" / name)
    reference = audio.load_audio(recordings / "ordinary" / "reference.wav")
    assert len(signal) / 16000 == pytest.approx(seconds, abs=0.07)
    assert compute_max_correlation(signal, reference[:48000], onset=0, tolerance=0.1) > 0.9
    assert len(caplog.messages) == bool(warning)
    assert not warning or re.search(f"{name}: .*{warning}", caplog.text)


def test_load_audio_preserves_times_after_corruption(recordings):
    signal = audio.load_audio(recordings / "awkward" / "damaged-middle.webm")
    reference = audio.load_audio(recordings / "ordinary" / "reference.wav")
    assert (
        compute_max_correlation(signal, reference[16000:48000], onset=len(reference) / 16000 + 1, tolerance=0.01) > 0.9
    )


def test_load_audio_logs_no_warning_for_intact_files(recordings, caplog):
    lengths = [len(audio.load_audio(path)) for path in audio.find_audio_files(recordings / "ordinary")]
    assert (len(lengths), caplog.messages) == (16, [])


def encode_tracks(path, codec, *tracks, default=None):
    with av.open(path, "w") as container:
        streams = [container.add_stream(codec, rate=16000, layout="mono") for _ in tracks]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default
        for stream, signal in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(signal[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    return path


LONG_SIGNAL = np.concatenate([synthesize_utterance(seed=seed) for seed in range(6)]).astype("f")


@pytest.mark.parametrize("use_noise", [False, True])
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.flac", "flac"), ("a.mka", "flac"), ("a.ogg", "libopus"), ("a.ts", "aac"), ("a.m4a", "aac"), ("a.mp3", "mp3")],
)
def test_load_audio_reports_corrupt_interval_and_preserves_times(tmp_path, caplog, name, codec, use_noise):
    path = encode_tracks(tmp_path / name, codec, LONG_SIGNAL)
    intact_signal = audio.load_audio(path)
    assert not caplog.messages
    data = bytearray(path.read_bytes())
    size = len(data) // 15
    data[5 * size : 6 * size] = np.random.default_rng(0).bytes(size) if use_noise else bytes(size)
    path.write_bytes(data)
    assert (
        compute_max_correlation(
            audio.load_audio(path), intact_signal[-24000:-8000], onset=len(intact_signal) / 16000 - 1.5, tolerance=0.08
        )
        > 0.99
    )
    assert re.search(f"{name}: .* unreadable", caplog.text)


def test_load_audio_reads_default_track(tmp_path):
    tracks = synthesize_utterance(seed=1).astype("f"), synthesize_utterance(seed=2).astype("f")
    for default in None, 1:
        signal = audio.load_audio(encode_tracks(tmp_path / "a.mka", "flac", *tracks, default=default))
        np.testing.assert_allclose(signal, tracks[default or 0], atol=1e-4)


@pytest.mark.parametrize("gain", [-1, -0.9])
def test_load_audio_corrects_inverted_polarity(tmp_path, write_wav, gain):
    utterance = synthesize_utterance()
    signal = audio.load_audio(write_wav(tmp_path / "a.wav", np.c_[utterance, gain * utterance]))
    np.testing.assert_allclose(signal, utterance * (1 - gain) / 2, atol=1e-6)


def test_find_audio_files_includes_video_and_follows_links(tmp_path):
    for name in "all/x/1.flv", "all/x/2.TS", "sad/3.wav":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sad" / "more").symlink_to(tmp_path / "all" / "x")
    (tmp_path / "happy").symlink_to(tmp_path / "unplugged")
    relative_paths = [path.relative_to(tmp_path).as_posix() for path in audio.find_audio_files(tmp_path)]
    assert relative_paths == ["all/x/1.flv", "all/x/2.TS", "happy", "sad/3.wav", "sad/more/1.flv", "sad/more/2.TS"]
    with pytest.raises(AudioError, match="happy: this directory cannot be read"):
        audio.load_audio(tmp_path / "happy")
