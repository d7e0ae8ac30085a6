"""The values of the built-in feature sets."""

import tracemalloc

import librosa
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import soxr
from hypothesis import given
from hypothesis import strategies as st

from sertools import audio, features
from sertools.audio.synthesis import synthesize_utterance
from sertools.corpora import registry
from sertools.features import is09, portable, signal_statistics, thesis
from sertools.storage import tables
from sertools.study import Study

TIME = np.arange(16000) / 16000
HARMONIC_TONE = sum(np.sin(2 * np.pi * 200 * k * TIME + 0.3) / k for k in range(1, 12)).astype("f") / 4


def compute_named_features(name, signal):
    feature_set = features.get_feature_set(name)
    return pd.Series(feature_set.compute(signal), feature_set.columns)


@pytest.mark.parametrize(("name", "columns", "groups"), [("thesis", 118, 14), ("chapter2", 164, 12), ("is09", 352, 32)])
def test_feature_set_has_published_column_and_group_counts(name, columns, groups):
    row = compute_named_features(name, synthesize_utterance())
    assert (len(row), len(set(map(thesis.get_feature_group, row.index)))) == (columns, groups)


def test_harmonic_tone_has_expected_pitch_power_and_zero_crossing_rate():
    assert compute_named_features("thesis", HARMONIC_TONE)[
        ["f0_mean", "f0_max", "band_power"]
    ].tolist() == pytest.approx([200, 200, np.mean(HARMONIC_TONE**2)], rel=1e-3)
    assert compute_named_features("is09", HARMONIC_TONE)["f0.mean"] == pytest.approx(200)
    assert compute_named_features("is09", np.sin(2 * np.pi * 1013 * TIME))["zcr.mean"] == pytest.approx(
        2 * 1013 / 16000, rel=0.01
    )
    assert compute_named_features("portable", HARMONIC_TONE)["pitch.median"] == pytest.approx(
        12 * np.log2(200 / 27.5), abs=0.05
    )


def test_mfccs_and_moments_match_librosa_and_scipy():
    signal = synthesize_utterance()
    mel = librosa.feature.melspectrogram(
        y=signal,
        sr=16000,
        n_fft=480,
        hop_length=160,
        window="hamming",
        center=False,
        power=1,
        n_mels=40,
        fmin=133.33,
        fmax=6855.5,
    )
    expected = librosa.feature.mfcc(S=np.log10(mel), n_mfcc=13)
    np.testing.assert_allclose(thesis.compute_mfcc(signal)[1:], expected, atol=1e-3)
    c2 = expected[2]
    expected_statistics = [
        c2.mean(),
        c2.max(),
        c2.min(),
        c2.std(ddof=1),
        scipy.stats.skew(c2),
        scipy.stats.kurtosis(c2, fisher=False),
    ]
    expected_statistics += [np.abs(np.diff(c2)).mean(), np.abs(np.diff(c2, 2)).mean()]
    assert compute_named_features("thesis", signal).filter(like=".c2").tolist() == pytest.approx(
        expected_statistics, abs=1e-3
    )


def test_sketch_is_invariant_to_trailing_silence():
    signal = np.sin(np.arange(16000) * np.pi / 40)
    short, long = (
        signal_statistics.compute_signal_statistics(np.pad(signal, (0, seconds * 16000)))[3:] for seconds in (1, 20)
    )
    np.testing.assert_array_equal(short, long)


def test_functionals_of_linear_and_constant_tracks():
    line, constant = is09.compute_functionals(np.array([[3, 5, 7, 9, 11], [0.1] * 5]))
    assert line == pytest.approx([11, 3, 8, 4, 0, 7, 2, 3, 8**0.5, 0, 1.7])
    assert constant[-2:].tolist() == [0, 0]


def test_is09_is_robust_to_rounding_errors(monkeypatch):
    signal = HARMONIC_TONE[:560] * np.linspace(1, 2, 560, dtype="f")  # two frames
    monkeypatch.setattr("sertools.audio.clips.MIN_SECONDS", 0)
    expected = is09.compute_is09(signal)
    monkeypatch.setattr(is09, "_LIFTER_WEIGHTS", np.nextafter(is09._LIFTER_WEIGHTS, 99))
    np.testing.assert_array_equal(is09.compute_is09(signal), expected)


@pytest.mark.parametrize(("name", "pitch"), [("thesis", "^f0"), ("is09", "^f0"), ("portable", "^pitch")])
def test_unvoiced_signal_gives_nan_pitch(name, pitch):
    random_walk = np.cumsum(np.random.default_rng(0).normal(size=16002))
    assert (
        compute_named_features(name, (random_walk[2:] - random_walk[:-2]).astype("f") / 20)
        .filter(regex=pitch)
        .isna()
        .all()
    )


@given(st.integers(-6, 1), st.integers(0, 99))
def test_gain_changes_only_level_features(exponent, seed):
    signal = synthesize_utterance(seed=seed, syllables=3)
    for name, level_pattern in ("portable", "^$"), ("thesis", r"(mean|max|min)\.(energy|c0)$|band_power"):
        first, second = (compute_named_features(name, signal * np.float32(gain)) for gain in (1, 2.0**exponent))
        is_invariant = ~first.index.str.fullmatch(f".*(?:{level_pattern.replace('(', '(?:')})")
        np.testing.assert_allclose(second[is_invariant], first[is_invariant], atol=2e-3, rtol=1e-3)


def test_is09_trims_silence():
    signal = np.pad(synthesize_utterance(), 1600)
    np.testing.assert_allclose(is09.compute_is09(np.pad(signal, 8000)), is09.compute_is09(signal), rtol=1e-4, atol=1e-4)


def test_assign_recording_ids_groups_resampled_duplicate():
    signal = synthesize_utterance()
    copy = soxr.resample(soxr.resample(signal / 3, 16000, 44100), 44100, 16000)
    sketches = np.array(
        [signal_statistics.compute_signal_statistics(clip)[3:] for clip in (signal, synthesize_utterance(seed=1), copy)]
    )
    original_id, other_id, duplicate_id = signal_statistics.assign_recording_ids(sketches)
    assert original_id == duplicate_id != other_id


@pytest.mark.parametrize("name", ["facts", "thesis", "is09", "portable", "chapter2"])
def test_features_from_audio_match_committed_table(corpora, name):
    assert tables.read_metadata(name)["settings"] == features.get_feature_set(name).settings
    committed = tables.read_table(name).set_index("file")
    emotions = committed.groupby("corpus").emotion.agg(set)
    clips = pd.concat(
        registry.read_known_corpus(corpus, corpora / corpus, emotions=corpus_emotions)
        for corpus, corpus_emotions in emotions.items()
    )
    assert sorted(clips.file) == sorted(committed.index)
    computed = tables.compute(clips[::41], name)[0].set_index("file")[features.get_feature_set(name).columns]
    is_close = np.isclose(
        computed, committed.loc[computed.index, computed.columns], rtol=1e-3, atol=2e-3, equal_nan=True
    )
    assert is_close.mean() > 0.999  # another processor may break a tie for a maximum's position


def test_study_prefers_audio_to_committed_table(corpora, tmp_path, monkeypatch):
    (tmp_path / "emodb").symlink_to(corpora / "emodb")
    monkeypatch.setenv("SERTOOLS_CORPORA", str(tmp_path))
    table = Study().table("thesis", ["emodb", "urdu"])
    assert table.groupby("corpus").source.first().tolist() == ["audio", "committed table"]


def test_is09_agrees_with_opensmile(corpora):
    pytest.importorskip("opensmile")
    from benchmarks.parity import compute_correlations

    paths = sorted(corpora.rglob("*.flac"))[::30]  # openSMILE rounds to 16 bits, which changes a lossy file's silence
    agreement = compute_correlations([audio.load_audio(path) for path in paths])
    assert (agreement[["energy", "mfcc", "zcr"]] >= 0.99).all()


def test_portable_blocks_bound_memory_without_changing_values(monkeypatch):
    signal = np.concatenate([synthesize_utterance(seed=seed) for seed in range(4)])
    monkeypatch.setattr(portable, "_FRAMES_PER_BLOCK", 10**6)
    unblocked = portable.compute_portable_features(signal)
    monkeypatch.setattr(portable, "_FRAMES_PER_BLOCK", len(signal) // 160 // 29)  # as many blocks as ten minutes have
    tracemalloc.start()
    blocked = portable.compute_portable_features(signal)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(blocked, unblocked)
    assert peak_bytes * 600 * 16000 / len(signal) < 600e6


def test_egemaps_measures_pitch_and_clips_overload():
    pytest.importorskip("opensmile")
    table = features.extract(
        [(HARMONIC_TONE, 16000), (3 * HARMONIC_TONE, 16000), ((3 * HARMONIC_TONE).clip(-1, 0.99997), 16000)], "egemaps"
    )[0]
    assert table.shape == (3, 89)
    assert table["F0semitoneFrom27.5Hz_sma3nz_amean"][0] == pytest.approx(12 * np.log2(200 / 27.5), abs=0.1)
    assert table["loudness_sma3_amean"][1] == pytest.approx(table["loudness_sma3_amean"][2], rel=1e-3)
