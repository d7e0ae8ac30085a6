"""`make recogniser`: the work behind notebook 11 that needs audio. It rewrites the shipped model and six tables."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import papermill

from scripts import external_test, robustness_conditions
from scripts.tables import read_all_clips, read_everyday_clips, write_table
from sertools import audio
from sertools.corpora import CLIP_COLUMNS, EMOTIONS, TEST_CORPORA, everyday, registry
from sertools.dataset import build_dataset
from sertools.evaluation import cross_validate, fit_table
from sertools.features import FeatureSet
from sertools.features.duplicates import get_peaks
from sertools.features.feature_table import features_of
from sertools.features.signal_statistics import SKETCH_COLUMNS
from sertools.models.head import Head
from sertools.models.inputs import make_baseline_svm
from sertools.models.kernel_ridge import RatingModel
from sertools.parallel import parallel_map, progress
from sertools.recogniser import embedding, training
from sertools.recogniser.embedding import Augmentation
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER, ENCODERS
from sertools.recogniser.inference import SHIPPED_PATH, Recogniser
from sertools.recogniser.ratings import fit_rating_model
from sertools.recogniser.speech_classifier import SpeechClassifier
from sertools.recogniser.utterances import UtteranceEmbeddings, embed_utterances
from sertools.splits import get_fold_ids
from sertools.storage import tables

log = logging.getLogger("sertools")
ACTED_CORPORA = [*tables.CORPORA, "cremad", "emospeech", "ased", "emotale", "sertus"]
ALL_EMOTIONS = (*EMOTIONS, "fear", "disgust", "surprise")
ROBUSTNESS_CLIPS_PER_EMOTION = 8
ENCODER = ENCODERS[DEFAULT_ENCODER]
PREDICTION_COLUMNS = ["corpus", "file", "speaker", "emotion", "fold", "predicted"]
ABLATIONS_NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "11_recogniser.ipynb"


def make_shipped_head() -> Head:
    """Make the head for the default emotions. It leans towards neutral, as most everyday speech is, and is one fit."""
    return training.make_default_head().set_params(lean=0.05, part=10_000)


def make_all_emotions_head() -> Head:
    """Make the head for seven emotions, three of which have far fewer clips."""
    return make_shipped_head().set_params(rare_boost=0.2, lean=0)


def fit_model(table: pd.DataFrame, gate: SpeechClassifier | None) -> Recogniser:
    """Fit both heads on a `table` like the committed `embedding`, with each clip's `recording`."""
    default = training.fit_recogniser(table[table.emotion.isin(EMOTIONS)], DEFAULT_ENCODER, make_shipped_head())
    full = training.fit_recogniser(table, DEFAULT_ENCODER, make_all_emotions_head())
    return replace(
        default,
        heads=[*default.heads, *full.heads],
        about=full.about,
        gate=gate,
        full_confidence_seconds=training.FULL_CONFIDENCE_SECONDS,
    )


def fit_arousal(table: pd.DataFrame, development_model: Recogniser) -> RatingModel:
    """Fit the arousal of EmoTale's clips in `table`, whose committed ratings are on a scale from 0 to 1."""
    ratings = tables.read_table("ratings").query("corpus == 'emotale'")[[*tables.KEY_COLUMNS, "arousal"]]
    rated = table.assign(arousal=table.file.map(ratings.set_index("file").arousal)).dropna(subset="arousal")
    return replace(fit_rating_model(rated, ["arousal"], development_model.heads[0]), bounds=np.array([[0.0], [1.0]]))


def embed_non_speech(clips: pd.DataFrame) -> pd.DataFrame:
    """Embed what the VAD takes for speech in `clips`, indexed by the kind of sound."""
    embedded = parallel_map(_embed_file, list(clips.path), label="other sounds")
    kinds = np.repeat(clips.speaker.to_numpy(), list(map(len, embedded)))
    return pd.DataFrame(np.vstack([utterances.embeddings for utterances in embedded]), index=kinds)


def fit_gate(table: pd.DataFrame, non_speech: pd.DataFrame) -> SpeechClassifier:
    """Fit a gate on the speech of a training `table`, and on the result of `embed_non_speech`."""
    return training.fit_speech_classifier(features_of(table).filter(like="clean.").to_numpy(), non_speech.to_numpy())


def evaluate_gate(clips: pd.DataFrame, table: pd.DataFrame, non_speech: pd.DataFrame) -> pd.DataFrame:
    """Record whether each clip passes the VAD, and then a gate that was fitted without its source or kind of sound."""
    results = []
    groups = clips.corpus.where(clips.corpus != everyday.NON_SPEECH_SOURCE, clips.speaker)
    for group, group_clips in progress(clips.groupby(groups), "gates"):
        gate = fit_gate(table[table.corpus != group], non_speech[non_speech.index != group])
        embedded = parallel_map(_embed_file, list(group_clips.path))
        passes_vad = [bool(utterances) for utterances in embedded]
        passes_gate = [bool(gate.filter_speech(utterances)) for utterances in embedded]
        results.append(group_clips[CLIP_COLUMNS].assign(detector=passes_vad, gate=passes_gate))
    return pd.concat(results).sort_index()


def evaluate_baselines(clips: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Cross-validate simpler systems on `clips` alone, and the recipe on its training `table`, with the same folds."""
    single_view_head = make_shipped_head().set_params(views=1, lean=0, inner_folds=2)
    systems: dict[str, tuple[Any, FeatureSet | str]] = {
        "thesis features, SVM": (make_baseline_svm(), "thesis"),
        "eGeMAPS, SVM": (make_baseline_svm(), "egemaps"),
        "Whisper small, our head": (single_view_head, embedding.make_embedding_feature_set(ENCODERS["small"])),
        "w2v-BERT, our head": (single_view_head, embedding.FEATURES),
    }
    results = []
    for protocol in "unseen_speakers", "unseen_language":
        assignments = table[["corpus", "file", "recording"]].assign(fold=get_fold_ids(table, protocol))
        for name, (model, feature_set) in systems.items():
            rows = tables.compute(clips, feature_set)[0].merge(assignments)
            fold_ids = np.unique(rows.fold, return_inverse=True)[1]
            predictions = cross_validate(model, rows, protocol, folds=fold_ids).predictions
            results.append(predictions[PREDICTION_COLUMNS].assign(protocol=protocol, system=name))
        head = make_shipped_head().set_params(inner_folds=2)
        predictions = cross_validate(head, table, protocol).predictions.loc[lambda rows: rows.file.isin(clips.file)]
        results.append(predictions[PREDICTION_COLUMNS].assign(protocol=protocol, system="our recogniser"))
    return pd.concat(results)


def evaluate_robustness(clips: pd.DataFrame, table: pd.DataFrame, non_speech: pd.DataFrame) -> pd.DataFrame:
    """Label a sample of each corpus under each condition, with a recogniser trained without the clip's language.

    Its probabilities ignore the duration of the speech, so that notebook 11 can show what that correction is worth.
    """
    by_corpus = clips.groupby("corpus")
    sample = pd.concat(registry.sample_round_robin(rows, ROBUSTNESS_CLIPS_PER_EMOTION) for _, rows in by_corpus)
    voices = [audio.load_audio(path) for path in clips.drop(sample.index).query("emotion == 'neutral'").path[::12]]
    results = []
    for fold, (language, test_clips) in enumerate(progress(sample.groupby("language"), "robustness")):
        rows = table[table.language != language]
        head = fit_table(make_shipped_head(), rows, "unseen_language").model_
        model = Recogniser([head], DEFAULT_ENCODER, {}, gate=fit_gate(rows, non_speech))
        for condition, augment in robustness_conditions.make_conditions(voices).items():
            labels = pd.DataFrame(parallel_map(partial(_predict_augmented, model, augment), list(test_clips.path)))
            labels = labels.assign(condition=condition, fold=fold).set_axis(test_clips.index)
            results.append(test_clips[CLIP_COLUMNS].join(labels))
    return pd.concat(results, ignore_index=True).round(3)


def run_ablations(notebook: Path = ABLATIONS_NOTEBOOK) -> pd.DataFrame:
    """Execute the `notebook` that defines the ablations on the committed `embedding`, and return their predictions."""
    with TemporaryDirectory() as directory:
        output_path = Path(directory, "ablations.parquet")
        parameters = {"refit_ablations": True, "ablations_output": str(output_path), "root": directory}
        papermill.execute_notebook(notebook, None, parameters, cwd=directory)
        return pd.read_parquet(output_path)


def _embed_file(path: str) -> UtteranceEmbeddings:
    return embed_utterances(audio.load_audio(path), ENCODER)


def _predict_augmented(model: Recogniser, augment: Augmentation, path: str) -> dict[str, Any]:
    rows, _ = model.predict((np.asarray(augment(audio.load_audio(path)), np.float32), audio.SAMPLE_RATE))
    if rows.empty:
        return {"predicted": external_test.REFUSED_LABEL}
    probabilities = {f"p_{label}": rows[label][0] for label in model.classes}
    return {"predicted": rows.emotion[0], "seconds": rows.end[0] - rows.start[0], **probabilities}


def main() -> None:
    """Rebuild the shipped model and its tables from audio."""
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    everyday_clips = read_everyday_clips(registry.get_corpora_directory(Path.cwd()).parent / "everyday")
    clips = pd.concat([read_all_clips(ACTED_CORPORA, ALL_EMOTIONS), everyday_clips], ignore_index=True)
    is_speech, is_test = clips.corpus != everyday.NON_SPEECH_SOURCE, clips.corpus.isin(TEST_CORPORA)
    settings = ENCODER.to_dict() | {"embedding_revision": embedding.REVISION}

    dataset = build_dataset(clips[is_speech], {"views": embedding.TRAINING_FEATURES})
    # The sketches identify duplicates and are not features, so they join the table as plain columns.
    table = dataset.tables["views"].assign(**dataset.statistics[SKETCH_COLUMNS])
    write_table("embedding", table.drop(columns="recording"), settings)
    settings |= {"head": make_shipped_head().get_params()}

    development = table[~table.corpus.isin(TEST_CORPORA)].reset_index(drop=True)
    non_speech = embed_non_speech(clips[~is_speech])
    development_model = fit_model(development, fit_gate(development, non_speech))
    replace(
        fit_model(table, fit_gate(table, non_speech)),
        regressor=fit_arousal(table, development_model),
        sketches=table[SKETCH_COLUMNS].to_numpy(np.float16),
        peaks=get_peaks(dataset.statistics),
    ).save(SHIPPED_PATH)
    log.info("Wrote the embedding and the model")
    write_table("external_test", external_test.run_external_test(development_model, clips[is_test], table), settings)

    is_gate_test = clips.corpus.isin([*everyday.SOURCES, "emospeech"]) & ~is_test
    is_readable = clips.file.isin(table.file) | clips.path.map(dataset.problems).str.endswith("no speech found")
    write_table(
        "gate", evaluate_gate(clips[is_gate_test & (is_readable | ~is_speech)], development, non_speech), settings
    )

    study_clips = clips[clips.corpus.isin(tables.CORPORA) & clips.emotion.isin(EMOTIONS)]
    development = development[development.emotion.isin(EMOTIONS)].reset_index(drop=True)
    robustness_settings = settings | {
        "per_emotion": ROBUSTNESS_CLIPS_PER_EMOTION,
        "snr_db": robustness_conditions.SNR_DB,
        "room_db": robustness_conditions.ROOM_SNR_DB,
    }
    write_table("robustness", evaluate_robustness(study_clips, development, non_speech), robustness_settings)
    write_table("comparison", evaluate_baselines(study_clips, development), settings)
    write_table("ablations", run_ablations(), settings)  # last, since the notebook reads the other tables


if __name__ == "__main__":
    main()
