"""Altered copies and spans of one recording share a group, and different takes do not."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import soxr

from scripts import robustness_conditions
from sertools import audio
from sertools.audio.synthesis import synthesize_utterance
from sertools.corpora import custom
from sertools.dataset import build_dataset
from sertools.errors import CorpusError
from sertools.features import signal_statistics
from sertools.features.duplicates import group_overlapping_spans, identify_recordings
from sertools.recogniser import augmentation
from sertools.recogniser.corpus import find_training_duplicates
from sertools.recogniser.inference import Recogniser
from sertools.splits import get_fold_ids, get_group_ids
from sertools.storage import tables

NOISE = np.random.default_rng(0).normal(size=64000)
ALTERATIONS = {
    "shift": partial(np.pad, pad_width=(1234, 0)),
    "rotation": partial(np.roll, shift=9000),
    "trim": lambda signal: signal[7000:-7000],
    "noise": partial(augmentation.add_noise, noise=NOISE, snr_db=10),
    "mp3": partial(robustness_conditions.apply_codec, codec="mp3", kilobits=32),
    "telephone": robustness_conditions.simulate_telephone,
    "speed": partial(soxr.resample, in_rate=17000, out_rate=16000),
}


def compute_statistics(signals):
    values = [signal_statistics.FEATURES.compute(signal) for signal in signals]
    return pd.DataFrame(values, columns=signal_statistics.COLUMNS)


def make_spans(files, emotions, speakers=None):
    names = [f"{file}#t={index},{index + 1}" for index, file in enumerate(files)]
    return pd.DataFrame({"corpus": "a", "file": names, "speaker": speakers, "emotion": list(emotions)})


@pytest.mark.parametrize("name", ALTERATIONS)
def test_altered_copy_shares_id_with_original_only(name):
    signal, other = (synthesize_utterance(syllables=12, seed=seed) for seed in (0, 1))
    original_id, other_id, copy_id = identify_recordings(compute_statistics([signal, other, ALTERATIONS[name](signal)]))
    assert original_id == copy_id != other_id


def test_shared_background_noise_does_not_link_clips():
    signals = [synthesize_utterance(syllables=2, seed=seed) for seed in range(4)]
    noisy_signals = [augmentation.add_noise(np.pad(signal, 16000), NOISE, 5) for signal in signals]
    assert len(set(identify_recordings(compute_statistics(noisy_signals)))) == 4


def test_committed_corpora_have_only_their_true_copies():
    facts = tables.read_table("facts")
    facts = facts.assign(recording=identify_recordings(facts))
    # Each of these has a waveform correlation above 0.97 with an earlier clip, over a second or more, except
    # ASED's n1-01-02-01-37: it is another take of its speaker, and matches the first only in its near-silent end.
    counts = facts.corpus[facts.duplicated("recording")].value_counts().to_dict()
    assert counts == {"urdu": 9, "emovo": 1, "banglaser": 1, "ased": 3}


def test_overlapping_spans_are_grouped_by_file_and_channel():
    rows = [("a", 0, 9, 1), ("a", 1, 2, 1), ("a", 8, 10, 1), ("a", 10, 11, 1), ("a", 0, 9, 2), ("b", 0, 9, 1)]
    rows += [("c", None, None, None), ("c", 50, 51, None)]
    ids = group_overlapping_spans(pd.DataFrame(rows, columns=["path", "start", "end", "channel"]))
    assert pd.factorize(ids)[0].tolist() == [0, 0, 0, 1, 2, 3, 4, 4]


@pytest.mark.parametrize("protocol", ["unseen_clips", "unseen_speakers"])
def test_spans_of_one_file_share_a_fold(protocol):
    files = np.repeat([f"{index}.wav" for index in range(6)], 4)
    table = make_spans(files, "xy" * 12, np.arange(24) // 2)
    assert pd.Series(get_fold_ids(table, protocol)).groupby(files).nunique().max() == 1


@pytest.mark.parametrize("files", [["talk.wav"] * 8, ["x.wav", "y.wav"] * 4], ids=["one file", "one file a label"])
def test_spans_are_split_if_files_cannot_be_held_out(files):
    table = make_spans(files, "xy" * 4).assign(recording=[0, 1, 0, 2, 3, 4, 5, 6])
    assert get_group_ids(table, "unseen_clips").tolist() == [0, 1, 0, 2, 3, 4, 5, 6]
    with pytest.raises(CorpusError, match="overlapping spans"):
        get_fold_ids(table.assign(recording=0), "unseen_clips")


def test_rows_without_recording_id_are_separate_groups():
    table = pd.DataFrame({"emotion": "sad", "recording": [np.nan, 7, np.nan, 7]})
    assert get_group_ids(table, "unseen_clips").tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize(
    ("source", "pattern"),
    [("augmented-copies/corpus", r"(\w+/take\d+)"), ("overlapping-windows/windows.csv", r"(\w+)\.flac")],
)
def test_fault_has_one_id_for_each_take(corpora, source, pattern):
    if not (path := corpora.parent / "faults" / source).exists():
        pytest.skip("needs a faults directory beside the corpora")
    clips = build_dataset(custom.read_corpus(path)[0], {}).clips
    assert pd.factorize(clips.recording)[0].tolist() == pd.factorize(clips.file.str.extract(pattern)[0])[0].tolist()


def test_shipped_model_finds_altered_training_clips(corpora):
    paths = sorted((corpora / "emodb" / "wav").glob("*W?.flac"))[:: 127 // len(ALTERATIONS)]
    copies = [alter(audio.load_audio(path)) for alter, path in zip(ALTERATIONS.values(), paths, strict=False)]
    statistics = compute_statistics([*copies, audio.load_audio(corpora / "emodb" / "wav" / "03a04Lc.flac")])
    assert find_training_duplicates(Recogniser.load(), statistics).tolist() == [True] * len(copies) + [False]


def test_model_without_peaks_finds_same_waveform_only():
    signal = synthesize_utterance(syllables=12)
    sketches = compute_statistics([signal])[signal_statistics.SKETCH_COLUMNS].to_numpy(np.float16)
    model = Recogniser([], "small", {}, sketches=sketches)
    assert find_training_duplicates(model, compute_statistics([signal / 2])).all()
    assert not find_training_duplicates(model, compute_statistics([signal[1234:]])).any()


@pytest.mark.parametrize("depth", [0, 0.5])
def test_steady_and_pulsing_tones_are_not_linked(depth):
    time = np.arange(32000) / 16000
    harmonics = np.arange(1, 20)[:, None]
    envelope = 1 + depth * np.sin(2 * np.pi * 3 * time)
    tones = [envelope * (np.sin(2 * np.pi * f0 * harmonics * time) / harmonics).sum(axis=0) for f0 in (200, 207, 215)]
    assert len(set(identify_recordings(compute_statistics(tones)))) == 3
