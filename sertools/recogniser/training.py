"""The recipe that trains a recogniser on clips or on their embeddings. Notebook 11 builds and scores the same heads."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from sertools.corpora import custom
from sertools.corpora.names import normalize_name, unify_spellings
from sertools.corpora.ratings import list_target_columns
from sertools.dataset import Dataset, build_dataset
from sertools.errors import CorpusError, ModelError
from sertools.evaluation import fit_table
from sertools.features.duplicates import get_peaks
from sertools.features.feature_table import features_of
from sertools.features.signal_statistics import SKETCH_COLUMNS
from sertools.models.adaptation import ScoreDistribution
from sertools.models.head import Head
from sertools.models.kernel_ridge import KernelRidgeModel
from sertools.recogniser.corpus import label_clips
from sertools.recogniser.embedding import make_embedding_feature_set, make_training_feature_set
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER, ENCODERS, check_encoder_name
from sertools.recogniser.inference import Recogniser
from sertools.recogniser.preparation import DEFAULT_PREPARATION
from sertools.recogniser.ratings import MAX_RATED_CLIPS, fit_rating_model
from sertools.recogniser.speech_classifier import SpeechClassifier
from sertools.splits import choose_inner_protocol

log = logging.getLogger(__name__)
PENALTY = 0.3
SINGLE_LABEL_MARGIN, SINGLE_LABEL_PENALTY = 0.2, 0.05
MAX_ADDED_CLIPS = 5000
FULL_CONFIDENCE_SECONDS = 1.0  # see notebook 11
MIN_GATE_ACCEPTANCE = 0.95  # A trained model inherits a gate only if that accepts this fraction of the training clips.
GATE_LOG_ODDS = 1  # what the gate requires of an utterance in which the VAD is never confident
GATE_CONFIDENCE_WEIGHT = 12.0  # the log odds that each second of confidently detected speech adds


def train(
    corpora: str | Path | Iterable[str | Path],
    *,
    encoder: str | None = None,
    start_from: str | Path | Recogniser | None = None,
    target: str | Sequence[str] | None = None,
    **corpus_options: Any,
) -> tuple[Recogniser, list[str]]:
    """Train a recogniser on your own clips and labels.

    Parameters
    ----------
    corpora : path or list of paths
        Directories with a subdirectory per label, or clip lists.
    encoder : {"w2v-bert", "turbo", "small"}, optional
        By default, that of `start_from`, or else "w2v-bert".
    start_from : str, Path or Recogniser, optional
        A shipped or saved model to add the clips to. This is the better choice for up to a few hundred clips,
        which may then all have one label.
    target : str or list of str, optional
        Columns of ratings to learn in place of emotions. With `start_from`, that model's emotions give the first
        estimate, and the result still predicts only the ratings.
    **corpus_options
        `pattern`, `column`, `rename`, `drop` and `keep`, as for `sertools.evaluate.evaluate`.

    Returns
    -------
    model : Recogniser
    problems : list of str
        An error message for each entry that was excluded.
    """
    base = Recogniser.load(start_from) if isinstance(start_from, str | Path) else start_from
    if encoder is None:
        encoder = base.encoder if base else DEFAULT_ENCODER
    if base and encoder != base.encoder:
        raise ModelError(f"start_from has the encoder {base.encoder}, so it cannot use {encoder}")
    check_encoder_name(encoder)
    targets = list(list_target_columns(target))
    base_head = base.select_head(None) if base else None

    clips, problems = custom.read_merged_corpora(corpora, target=target, **corpus_options)
    for line in custom.describe_clips(clips, targets):
        log.info("%s", line)
    if targets and len(clips) > MAX_RATED_CLIPS:
        raise CorpusError(f"target accepts at most {MAX_RATED_CLIPS} clips, and got {len(clips)}")
    label_columns, min_label_count = targets or ["emotion"], 1 if base and not targets else 2
    dataset = build_dataset(clips, {})
    if dataset.clips[label_columns].nunique().min() >= min_label_count:  # Otherwise fail before the slow embedding.
        make_feature_set = make_embedding_feature_set if targets else make_training_feature_set
        dataset = dataset.add_features({"views": make_feature_set(ENCODERS[encoder])})
    problems |= dataset.problems
    if dataset.clips[label_columns].nunique().min() < min_label_count:
        required = " of two or more " + ("different ratings" if targets else "emotions") if min_label_count > 1 else ""
        raise CorpusError(custom.append_problems(f"training needs usable clips{required}", problems))

    table = dataset.tables["views"]
    if targets:
        regressor = fit_rating_model(table.assign(**dataset.clips[targets]), targets, base_head)
        model = Recogniser([], encoder, _describe_training(table, base), regressor=regressor)
    elif base:
        model = extend_recogniser(base, table)
    else:
        model = fit_recogniser(table, encoder, make_default_head())
        # The probabilities are calibrated on clips of this duration, which may be single words.
        model.full_confidence_seconds = min(FULL_CONFIDENCE_SECONDS, float(dataset.statistics.seconds.median()))
    model.sketches, model.peaks = _collect_sketches(dataset, base)
    model.gate = _inherit_gate(base or Recogniser.load(), dataset) if base or encoder == DEFAULT_ENCODER else None
    return model, list(problems.values())


def make_default_head() -> Head:
    """Make the recipe's head, which takes the features of `make_training_feature_set`."""
    return Head(views=2, sharpness=2.5, penalties=(PENALTY,), everyday_weight=4)


def fit_recogniser(table: pd.DataFrame, encoder: str, head: Head) -> Recogniser:
    """Fit a head, calibrated for unseen languages if there are three, or else for unseen speakers or clips.

    Parameters
    ----------
    table : DataFrame
        A feature table of `make_training_feature_set`, with each clip's `recording`.
    encoder : str
        The encoder that computed the table.
    head : Head

    Returns
    -------
    Recogniser
    """
    counts = table.emotion.value_counts()
    if len(counts) < 2 or counts.min() < 2:
        raise CorpusError(f"training needs two or more emotions, each of two or more clips; found {counts.to_dict()}")
    protocol = choose_inner_protocol(table, "unseen_language", min_groups=3, min_groups_per_class=2)
    about = _describe_training(table, None) | {"calibrated_for": protocol}
    fitted = fit_table(head, table, protocol)
    return Recogniser([fitted.model_], encoder, about, normal=compute_neutral_embedding(table))


def compute_neutral_embedding(table: pd.DataFrame) -> np.ndarray | None:
    """Average the `clean` features of a training table's neutral clips, or return None if it has none.

    A corpus with only neutral speech is excluded, since no emotion was learnt in contrast to its voices.
    """
    has_other_emotions = table.groupby("corpus").emotion.transform("nunique") > 1
    neutral = features_of(table[has_other_emotions & (table.emotion == "neutral")]).filter(like="clean.")
    return neutral.to_numpy().mean(axis=0) if len(neutral) else None


def extend_recogniser(base: Recogniser, table: pd.DataFrame) -> Recogniser:
    """Add a training table's clips to `base`. The result's default labels are those of `base` and of `table`."""
    if len(table) > MAX_ADDED_CLIPS:
        raise CorpusError(
            f"start_from accepts at most {MAX_ADDED_CLIPS} clips, and got {len(table)}. Train without it."
        )
    labels = unify_spellings(table.emotion, {normalize_name(label): label for label in base.classes}).to_numpy(str)
    default_labels = {*base.heads[0].classes, *labels} & set(base.classes)
    heads = [base.select_head(list(default_labels))]
    if len(default_labels) < len(base.classes):
        heads.append(base.heads[-1])
    view, fit_correction = (
        ("averaged.", fit_residual_correction) if len(set(labels)) > 1 else ("clean.", fit_single_label_correction)
    )
    X = features_of(table).filter(like=view).to_numpy()
    heads = [fit_correction(head, X, labels) for head in heads]
    return replace(base, heads=heads, about=_describe_training(table, base), preparation=DEFAULT_PREPARATION)


def fit_residual_correction(head: KernelRidgeModel, X: np.ndarray, labels: np.ndarray) -> KernelRidgeModel:
    """Fit a kernel ridge regression to the residuals of `head` on the clips `X`, and return the sum of both models."""
    has_new_classes = not np.isin(labels, head.classes).all()
    if has_new_classes:
        head = _add_classes(head, labels)
    targets = (labels[:, None] == head.classes) - 1 / len(head.classes)
    residuals = targets + head.bias - head.compute_scores(X)
    if not has_new_classes:  # The clips carry no information on absent classes, so those scores stay unchanged.
        is_present = np.isin(head.classes, labels)
        residuals = is_present * (residuals - residuals[:, is_present].mean(axis=1, keepdims=True))
    return head.add_landmarks(X, residuals, PENALTY)


def fit_single_label_correction(head: KernelRidgeModel, X: np.ndarray, labels: np.ndarray) -> KernelRidgeModel:
    """Change the scores of the clips `X`, which share one label, only until it leads by `SINGLE_LABEL_MARGIN`.

    With no clips of other labels as a counterweight, fitting the full residuals would give that label to most of
    the speakers' other clips too.
    """
    if labels[0] not in head.classes:
        head = _add_classes(head, labels)
    scores, is_label = head.compute_scores(X), head.classes == labels[0]
    violations = np.maximum(scores - scores[:, is_label] + SINGLE_LABEL_MARGIN, 0) * ~is_label
    residuals = (is_label * violations.max(axis=1, keepdims=True) - violations) / 2
    return head.add_landmarks(X, residuals, SINGLE_LABEL_PENALTY)


def fit_speech_classifier(speech: np.ndarray, non_speech: np.ndarray) -> SpeechClassifier:
    """Fit a gate by logistic regression on embeddings of `speech` and `non_speech`, each of shape (clips, size)."""
    X = np.vstack([speech, non_speech])
    mean, scale = X.mean(axis=0), X.std(axis=0)
    is_speech = np.arange(len(X)) < len(speech)
    regression = LogisticRegression(alpha=100, class_weight="balanced").fit((X - mean) / scale, is_speech)
    weights = regression.coef_[0] / scale  # This folds the standardisation into the weights.
    return SpeechClassifier(
        weights, float(regression.intercept_[0] - weights @ mean - GATE_LOG_ODDS), GATE_CONFIDENCE_WEIGHT
    )


def _describe_training(table: pd.DataFrame, base: Recogniser | None) -> dict[str, Any]:
    """Return the `about` of a model that is trained on `table`, and on the clips of `base` if there is one."""
    about: dict[str, Any] = base.about if base else {"corpora": [], "clips": 0}
    return about | {"corpora": [*about["corpora"], *table.corpus.unique()], "clips": about["clips"] + len(table)}


def _collect_sketches(dataset: Dataset, base: Recogniser | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the `sketches` and `peaks` of all the training clips, or None if `base` lacks those of its own."""
    sketches, peaks = dataset.statistics[SKETCH_COLUMNS].to_numpy(np.float16), get_peaks(dataset.statistics)
    if base is None:
        return sketches, peaks
    if base.sketches is None:
        return None, None
    base_peaks = np.zeros((len(base.sketches), *peaks.shape[1:]), int) if base.peaks is None else base.peaks
    return np.vstack([base.sketches, sketches]), np.vstack([base_peaks, peaks])


def _add_classes(head: KernelRidgeModel, labels: np.ndarray) -> KernelRidgeModel:
    """Add the classes in `labels` that `head` lacks. Each gets the constant score of a wrong class."""
    classes = np.union1d(head.classes, labels)
    is_existing = np.isin(classes, head.classes)
    coef, bias = np.zeros((len(head.coef), len(classes))), np.full(len(classes), -1 / len(head.classes))
    coef[:, is_existing], bias[is_existing] = head.coef, head.bias
    distribution = ScoreDistribution.make_default(len(classes), head.temperature)
    return replace(head, classes=classes, coef=coef, bias=bias, score_distribution=distribution)


def _inherit_gate(model: Recogniser, dataset: Dataset) -> SpeechClassifier | None:
    """Return the gate of `model`, unless it rejects too many training clips, as it may single words or laughter."""
    if model.gate is None:
        return None
    is_speech = model.gate.predict(features_of(dataset.tables["views"]).filter(like="clean.").to_numpy())
    # The VAD may overrule a rejection, so those clips go through the same path as in `predict`.
    _, rejected = label_clips(model, dataset.clips[~is_speech].filter(custom.LOCATION_COLUMNS))
    return model.gate if 1 - len(rejected) / len(is_speech) >= MIN_GATE_ACCEPTANCE else None
