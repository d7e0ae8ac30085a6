import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from scripts import build_recogniser, external_test, robustness_conditions
from scripts.tables import read_everyday_clips
from sertools import audio, cli, features
from sertools.audio.synthesis import synthesize_utterance
from sertools.corpora import registry
from sertools.dataset import build_dataset
from sertools.errors import AudioError, ModelError
from sertools.evaluation import features_of, fit_table
from sertools.models.head import Head
from sertools.recogniser import augmentation, training, vad
from sertools.recogniser.corpus import find_training_duplicates, label_clips
from sertools.recogniser.embedding import TRAINING_FEATURES
from sertools.recogniser.encoders.registry import ENCODERS
from sertools.recogniser.model import Recogniser, train
from sertools.recogniser.speech_classifier import SpeechClassifier
from sertools.recogniser.utterances import UtteranceEmbeddings
from sertools.storage import tables

DEFAULT_EMOTIONS = ["angry", "happy", "neutral", "sad"]


@pytest.fixture
def default_model(load_encoder):
    load_encoder(ENCODERS["w2v-bert"])
    return Recogniser.load()


def find_utterance_times(signal):
    signal = signal.astype("f")
    return np.array(vad.find_utterances(signal, vad.compute_speech_probabilities(signal))) / 16000


def test_find_utterances_locates_speech_in_silence_and_noise():
    clip = synthesize_utterance()[3200:-3200] / 50
    signal = np.concatenate([np.zeros(32000), clip, np.zeros(24000), clip, np.zeros(8000)])
    np.testing.assert_allclose(find_utterance_times(signal), [[2, 3.8], [5.3, 7.1]], atol=0.3)
    np.testing.assert_allclose(
        find_utterance_times(robustness_conditions.pad_with_room_noise(clip)), [[3, 4.8]], atol=0.3
    )
    assert not len(find_utterance_times(np.random.default_rng(0).normal(size=48000)))


def test_gate_applies_only_where_vad_is_not_confident():
    rng = np.random.default_rng(0)
    gate = training.fit_speech_classifier(rng.normal(10, 1, (400, 300)), rng.normal(6, 1, (100, 300)))
    utterances = UtteranceEmbeddings(
        np.arange(6).reshape(3, 2), np.repeat([[10.0], [6], [6]], 300, axis=1), np.array([0, 0, 2])
    )
    assert gate.filter_speech(utterances).spans[:, 0].tolist() == [0, 4]
    undecided = SpeechClassifier(np.zeros(300), -3.0, confidence_weight=10)
    assert undecided.predict(utterances.embeddings, np.array([0, 0.25, 0.35])).tolist() == [False, False, True]


def test_augmentations_have_specified_snr_and_band():
    signal, noise = synthesize_utterance(), np.random.default_rng(0).normal(size=16000)
    assert 20 * np.log10(signal.std() / (augmentation.add_noise(signal, noise, 15) - signal).std()) == pytest.approx(15)
    spectrum = np.abs(np.fft.rfft(robustness_conditions.simulate_telephone(noise), 16000))
    assert max(spectrum[:100].mean(), spectrum[4200:].mean()) < spectrum[500:3000].mean() / 10
    for codec in robustness_conditions.CODECS:
        assert np.corrcoef(robustness_conditions.apply_codec(signal, codec, 48)[: len(signal)], signal)[0, 1] > 0.9


def test_shipped_head_equals_recipe_refitted_on_committed_table():
    table = tables.read_table("embedding").query("emotion in @DEFAULT_EMOTIONS")
    head = build_recogniser.make_shipped_head().set_params(inner_folds=2)  # the folds change only the temperature
    X = features_of(table).to_numpy()[::20, :1024] + 0.05
    refitted = fit_table(head, table, None)
    np.testing.assert_allclose(refitted.compute_scores(X), Recogniser.load().heads[0].compute_scores(X), atol=0.02)


def test_external_test_scores_every_test_clip_and_counts_refusals(corpora, default_model, tmp_path, write_wav):
    predictions = tables.read_table("external_test").query("option == 'default'")
    for name in "ased", "emotale", "sertus":
        expected_files = pd.read_csv(corpora / f"{name}.expected.csv").file
        assert sorted(predictions.file[predictions.corpus == name]) == sorted(expected_files)
    clips = registry.read_known_corpus("emodb", corpora / "emodb").query("emotion == 'angry'")[:2]
    clips = clips.assign(path=[str(write_wav(tmp_path / "silent.wav", np.zeros(16000))), clips.path.iloc[1]])
    assert external_test.predict_clips(default_model, clips).predicted.tolist() == ["none", "angry"]


def test_notebook_11_uses_parameters_of_shipped_heads():
    cells = json.loads((tables.BUNDLE_DIRECTORY / "notebooks" / "11_recogniser.ipynb").read_bytes())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    names = {"Head": Head, "all_emotions_head": build_recogniser.make_shipped_head()}
    exec(code[0], names)
    exec(next(cell for cell in code if cell.startswith("head = ")), names)
    exec(next(line for cell in code for line in cell.splitlines() if line.startswith("all_emotions_head.set")), names)
    assert names["head"].get_params() == build_recogniser.make_shipped_head().get_params()
    assert names["all_emotions_head"].get_params() == build_recogniser.make_all_emotions_head().get_params()


def test_training_features_match_committed_embedding(corpora, default_model):
    clips = registry.read_known_corpus("emovo", corpora / "emovo")[::100]
    computed = features_of(tables.compute(clips, TRAINING_FEATURES)[0])
    committed = features_of(tables.read_table("embedding").set_index("file"))
    distances = np.linalg.norm(computed.to_numpy() - committed.loc[clips.file].to_numpy(), axis=1)
    assert (distances < 0.2 * np.linalg.norm(committed.std())).all()
    extracted, _ = features.extract(clips.path, "embedding")
    pd.testing.assert_frame_equal(
        extracted.drop(columns="file"), computed.filter(like="clean."), check_frame_type=False
    )


def test_dask_cluster_gives_identical_embeddings(tmp_path, write_wav, monkeypatch, default_model, session_cache):
    clips = [write_wav(tmp_path / f"{seed}.wav", seed=seed, syllables=9) for seed in range(2)]
    local, _ = features.extract(clips, "embedding")
    (tmp_path / "encoders").symlink_to(session_cache / "encoders")
    monkeypatch.setenv("SERTOOLS_CACHE", str(tmp_path))
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster):
        monkeypatch.setenv("SERTOOLS_DASK", cluster.scheduler_address)
        remote, _ = features.extract(clips, "embedding")
        assert cluster.scheduler.n_tasks >= len(local) == 2
    pd.testing.assert_frame_equal(local, remote, check_exact=True)


def test_predict_labels_real_recordings_and_reports_unusable_ones(recordings, default_model):
    names = "ordinary", "awkward", "originals", "unusable"
    ordinary, awkward, originals, unusable = (audio.find_audio_files(recordings / name) for name in names)
    table, problems = default_model.predict([*ordinary, *awkward, *originals, *unusable])
    assert list(table) == ["file", "start", "end", "emotion", *DEFAULT_EMOTIONS]
    assert list(problems) == list(map(str, unusable))
    assert all(file in message for file, message in problems.items())
    assert set(table.emotion[: len(ordinary) + len(awkward)]) == {"angry"}
    pd.testing.assert_frame_equal(default_model.predict(str(ordinary[0]))[0], table[:1], atol=1e-6)


def test_predict_rejects_non_speech_and_ignores_surrounding_noise(corpora, default_model):
    if not (directory := corpora.parent / "everyday").is_dir():
        pytest.skip("needs an everyday directory beside the corpora")
    table, problems = default_model.predict(read_everyday_clips(directory).query("corpus == 'not-speech'").path)
    assert table.empty and len(problems) == 58
    signals = [audio.load_audio(path) for path in registry.read_known_corpus("nemo", corpora / "nemo").path[::30]]
    unmodified, padded = (
        default_model.predict([(augment(signal), 16000) for signal in signals])[0]
        for augment in (np.asarray, robustness_conditions.pad_with_room_noise)
    )
    assert padded.emotion.tolist() == unmodified.emotion.tolist()
    np.testing.assert_allclose(padded.start, unmodified.start + 3, atol=0.2)


def test_predict_restricts_probabilities_to_emotions(recordings, default_model):
    fear = recordings / "originals" / "OAF_food_fear.wav"
    all_emotions = default_model.predict(fear, emotions="all")[0]
    assert list(all_emotions)[4:] == default_model.classes and all_emotions.emotion[0] == "fear"
    subset = default_model.predict(fear, emotions="Neutral, anger,fear")[0].iloc[0, 4:]
    np.testing.assert_allclose(
        subset.astype(float), all_emotions.loc[0, subset.index] / all_emotions.loc[0, subset.index].sum()
    )
    for emotions in "angry", "angry,cross", []:
        with pytest.raises(ModelError, match="two or more of angry, disgust"):
            default_model.predict(fear, emotions=emotions)


def test_baseline_accepts_file_or_directory_and_requires_speech(corpora, tmp_path, write_wav, default_model):
    clip, normal = corpora / "emodb/wav/03a01Wa.flac", corpora / "emodb/wav/03a01Nc.flac"
    normal = write_wav(tmp_path / "normal" / "a.wav", audio.load_audio(normal))
    unmodified, by_file, by_directory = (
        default_model.predict(clip, baseline=path)[0] for path in (None, normal, normal.parent)
    )
    pd.testing.assert_frame_equal(by_file, by_directory)
    assert not np.allclose(by_file[DEFAULT_EMOTIONS], unmodified[DEFAULT_EMOTIONS], atol=0.001)
    noise = write_wav(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 32000).astype("f"))
    with pytest.raises(AudioError, match=r"baseline cannot be used.*noise\.wav: no speech"):
        default_model.predict(clip, baseline=noise)


def test_label_clips_matches_predict_and_training_duplicates_are_found(corpora, write_wav, tmp_path, default_model):
    clips = registry.read_known_corpus("emovo", corpora / "emovo")[:2].reset_index(drop=True)
    clips.loc[1, "path"] = str(write_wav(tmp_path / "new.wav", audio.load_audio(clips.path[1])[::-1]))
    np.testing.assert_allclose(
        label_clips(default_model, clips)[0].filter(like="p_"),
        default_model.predict(clips.path)[0][DEFAULT_EMOTIONS],
        atol=1e-6,
    )
    assert find_training_duplicates(default_model, build_dataset(clips, {}).statistics).tolist() == [True, False]


@pytest.mark.parametrize(("syllables", "has_gate"), [(9, True), (3, False)])
def test_train_drops_gate_only_if_it_rejects_training_clips(tmp_path, write_wav, default_model, syllables, has_gate):
    clips = [
        write_wav(tmp_path / DEFAULT_EMOTIONS[seed] / "a.wav", seed=seed, syllables=syllables) for seed in range(2)
    ]
    # This gate rejects everything, so only a confident VAD accepts a clip.
    base = replace(default_model, gate=SpeechClassifier(np.zeros(1024), -1.0))
    model, _ = train(tmp_path, start_from=base)
    assert (model.gate is base.gate) == has_gate
    assert len(model.predict(clips)[0]) == 2


def test_extend_recogniser_matches_labels_case_insensitively():
    table = tables.read_table("embedding").query("corpus == 'emodb' and emotion in ['angry', 'sad']")[::8]
    base = training.fit_recogniser(
        table.replace({"emotion": {"sad": "Tired"}}), "w2v-bert", training.make_default_head()
    )
    assert training.extend_recogniser(base, table.replace({"emotion": {"sad": "tired"}})).classes == ["Tired", "angry"]


def test_train_and_predict_accept_custom_labels(tmp_path, pitch_manifest, write_wav, default_model, capsys):
    (tmp_path / "clips" / "low").rename(tmp_path / "clips" / "start")
    assert cli.main(["train", str(tmp_path / "clips"), "-o", str(tmp_path / "custom")]) == 0
    utterances = [np.pad(synthesize_utterance(f0=f0, seed=77, syllables=6), 8000) for f0 in (220, 110)]
    test_file = str(write_wav(tmp_path / "new.wav", np.concatenate(utterances)))
    command = ["predict", test_file, "--model", str(tmp_path / "custom"), "--csv"]
    assert cli.main([*command, "--timeline"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(table) == ["file", "start", "end", "emotion", "high", "p_start"]
    assert table.emotion.tolist() == ["high", "start"]
    assert Recogniser.load(tmp_path / "custom").gate is not None  # the VAD is confident of these voices
    for option, message in (["--adapt"], "at least 8"), (["--baseline", test_file], "trained with neutral clips"):
        assert cli.main([*command, *option]) == 1
        assert message in capsys.readouterr().err

    extended, _ = train(tmp_path / "clips", start_from="w2v-bert")
    table = extended.predict(test_file, timeline=True)[0]
    assert table.emotion.tolist() == ["high", "start"]
    assert Recogniser.load(tmp_path / "custom").gate is not None  # the VAD is confident of these voices
    assert set(DEFAULT_EMOTIONS) < set(table) and "fear" in extended.classes
    with pytest.raises(ModelError, match="cannot use small"):
        train(tmp_path / "clips", start_from=default_model, encoder="small")
