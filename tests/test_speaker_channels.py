"""`predict` keeps speakers on different channels or tracks apart, and weights a file's utterances by length."""

import av
import numpy as np
import pandas as pd
import pytest
from scipy.signal import fftconvolve

from sertools import audio
from sertools.audio.synthesis import synthesize_utterance
from sertools.recogniser.corpus import label_clips
from sertools.recogniser.encoders.registry import ENCODERS
from sertools.recogniser.model import Recogniser
from sertools.recogniser.speaker_channels import find_speaker_channels

DEFAULT_EMOTIONS = ["angry", "happy", "neutral", "sad"]
FIRST = np.pad(synthesize_utterance(f0=110), (0, 48000))  # speaks until 2 s
SECOND = np.pad(synthesize_utterance(f0=220, seed=1), (40000, 8000))  # speaks from 2.7 s
NOISE = np.random.default_rng(0).normal(0, 0.01, len(FIRST))
REVERBERANT = fftconvolve(FIRST, 5 * NOISE[:12000] * np.logspace(0, -3, 12000))[: len(FIRST)]


@pytest.fixture
def default_model(load_encoder):
    load_encoder(ENCODERS["w2v-bert"])
    return Recogniser.load()


@pytest.fixture
def faults(corpora):
    if not (corpora.parent / "faults").is_dir():
        pytest.skip("needs a faults directory beside the corpora")
    return corpora.parent / "faults"


def separate_speakers(*signals):
    return find_speaker_channels(dict(enumerate(np.array(signals, "f"), 1)))


@pytest.mark.parametrize(
    "other",
    [FIRST, -FIRST, np.roll(FIRST, 4000) / 9, REVERBERANT, FIRST + NOISE, NOISE, 0 * FIRST],
    ids=["duplicate", "inverted", "delayed", "reverberant", "noisy", "noise", "silence"],
)
def test_one_voice_is_not_separated(other):
    assert not separate_speakers(FIRST, other)


@pytest.mark.parametrize(("gain", "delay"), [(0, 0), (0.1, 0), (0.2, 4000)], ids=["clean", "crosstalk", "echo"])
def test_call_is_separated_and_echo_is_muted(gain, delay):
    signals = separate_speakers(FIRST + gain * np.roll(SECOND, delay), SECOND + gain * np.roll(FIRST, delay))
    np.testing.assert_allclose(signals[1][48000:], 0, atol=0.002)
    np.testing.assert_allclose(signals[2][:32000], 0, atol=0.002)
    np.testing.assert_allclose(signals[1][8000:24000], FIRST[8000:24000], atol=0.002)


def test_each_speaker_gets_one_channel_among_mixes_and_duplicates():
    assert list(separate_speakers(FIRST + SECOND, FIRST, FIRST / 2, 0 * FIRST, SECOND, SECOND)) == [2, 5]


@pytest.mark.parametrize(
    ("tracks", "languages", "expected_channels"),
    [
        ([FIRST, SECOND], ["eng", "und"], [1, 2]),
        ([FIRST, SECOND], ["eng", "deu"], None),
        ([FIRST, FIRST], ["und", "und"], None),
        ([0 * FIRST, SECOND], ["und", "und"], [2]),
    ],
    ids=["call", "translation", "duplicate", "silent default"],
)
def test_predict_separates_tracks_unless_alternative(tmp_path, default_model, tracks, languages, expected_channels):
    with av.open(tmp_path / "a.mka", "w") as container:
        streams = [container.add_stream("flac", rate=16000, layout="mono") for _ in tracks]
        for stream, language in zip(streams, languages, strict=True):
            stream.metadata["language"] = language
        for stream, signal in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(signal[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    table, problems = default_model.predict(tmp_path / "a.mka")
    assert table.to_dict("list").get("channel") == expected_channels
    assert len(table) == len(expected_channels or [1]) and not problems


def test_predict_labels_each_side_of_call(recordings, faults, default_model):
    call, ordinary = recordings / "call/neutral-left-angry-right.wav", recordings / "ordinary/STUDIO-24BIT.WAV"
    table, _ = default_model.predict([call, faults / "multi-track/call.mkv", ordinary])
    assert table.emotion.tolist() == ["neutral", "angry", "neutral", "angry", "angry"]
    assert table.channel.tolist() == [1, 2, 1, 2, pd.NA]
    pd.testing.assert_frame_equal(table[:2], default_model.predict(call, channels=True)[0], check_dtype=False)
    assert "baseline describes one" in default_model.predict(call, baseline=ordinary)[1][str(call)]


def test_predict_takes_segments_from_their_time_channel_and_track(recordings, faults, default_model):
    for path, segments in [
        (recordings / "call/neutral-left-angry-right.wav", faults / "segments-channel/channel-segments.csv"),
        (faults / "audio-start-offset/interview.mkv", faults / "audio-start-offset/turns.csv"),
        (faults / "multi-track/call.mkv", pd.DataFrame({"start": [0, 2.4], "end": [1.5, 4]})),
    ]:
        assert default_model.predict(path, segments=segments)[0].emotion.tolist() == ["neutral", "angry"]


def test_file_probabilities_are_mean_of_utterances_by_length(faults, default_model):
    signal = audio.load_audio(faults / "outburst/outburst.opus")[14 * 16000 : 29 * 16000]
    timeline, _ = default_model.predict((signal, 16000), timeline=True)
    expected = np.average(timeline[DEFAULT_EMOTIONS], axis=0, weights=timeline.end - timeline.start)
    np.testing.assert_allclose(default_model.predict((signal, 16000))[0][DEFAULT_EMOTIONS], [expected], atol=1e-5)
    assert 0.25 < expected[0] < 0.4
    clips = pd.DataFrame({"path": [str(faults / "outburst/outburst.opus")], "start": 14, "end": 29})
    np.testing.assert_allclose(label_clips(default_model, clips)[0].filter(like="p_"), [expected], atol=1e-5)
