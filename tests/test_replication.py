"""The thesis's protocols and the verdicts of notebooks 01 to 07, on tables with known results."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sertools import replication, scoring
from sertools.evaluation import cross_validate, fit_table
from sertools.features.feature_table import features_of, keep_features
from sertools.models.adaboost import AdaBoostM2
from sertools.models.ann import ANN, TEST, TRAINING, VALIDATION
from sertools.scoring import Estimate
from sertools.selection.sequential import (
    SequentialSelector,
    compute_all_clips_entropy,
    compute_cv_error,
    compute_held_out_entropy,
)
from sertools.storage.tables import read_published
from sertools.study import Study

POSITIVE, NEGATIVE = Estimate(2, 1, 3), Estimate(-2, -3, -1)
INCONCLUSIVE, NO_INTERVAL = Estimate(2, -1, 5), Estimate(9)
NOT_COMPARABLE = "A run with other corpora or emotions cannot say"


def make_noise_table(clip_count, feature_count, effect_size=0.0):
    """Return a feature table of two emotions, whose means differ by `effect_size` standard deviations."""
    clip_ids = np.arange(clip_count)
    class_ids = clip_ids % 2
    values = np.random.default_rng(0).normal(size=(clip_count, feature_count)) + effect_size * class_ids[:, None]
    features = pd.DataFrame(values).add_prefix("x")
    emotions = np.array(["angry", "sad"])[class_ids]
    table = features.assign(corpus="a", file=clip_ids, speaker=clip_ids // 10, emotion=emotions)
    return keep_features(table, features.columns)


def test_predict_all_clips_includes_training_clips():
    table = make_noise_table(200, 120, effect_size=0.15)  # the Bayes accuracy is under 80%
    predictions = replication.predict_all_clips(ANN(repeats=8), table)
    counts = pd.crosstab(predictions.repeat, predictions.part)[["training", "validation", "test"]]
    assert counts.to_numpy().tolist() == [[160, 20, 20]] * 8
    assert predictions.file.tolist() == table.file.tolist() * 8
    accuracies = {part: scoring.accuracy(rows) for part, rows in predictions.groupby("part")}
    assert accuracies["test"] < 80 < 88 < accuracies["training"]
    # With two classes, a prediction is correct when the true class has a probability over 0.5.
    assert ((predictions.entropy < np.log(2) / 2) == (predictions.emotion == predictions.predicted)).all()


def test_predict_four_folds_tests_each_clip_once_out_of_fold():
    predictions = replication.predict_four_folds(KNeighborsClassifier(1), make_noise_table(200, 5))
    assert pd.crosstab(predictions.fold, predictions.emotion).to_numpy().tolist() == [[25, 25]] * 4
    assert predictions.groupby("speaker").fold.nunique().min() > 1
    assert scoring.accuracy(predictions) < 62  # 100 on the training clips


def test_selection_on_noise_is_biased_unless_nested():
    table, model = make_noise_table(40, 60), KNeighborsClassifier(1)
    selector = SequentialSelector(model, direction="forward", max_steps=1)
    fitted_selector = fit_table(selector, table, None)
    selected_table = keep_features(table, fitted_selector.get_feature_names_out())
    biased_accuracy = scoring.accuracy(replication.predict_four_folds(model, selected_table))
    assert biased_accuracy == pytest.approx(100 - fitted_selector.loss_)  # the score is the selection criterion
    nested = cross_validate(make_pipeline(selector, model), table, "unseen_speakers")
    assert scoring.accuracy(nested.predictions) < 62 < 68 < biased_accuracy


def test_nested_selection_receives_only_training_speakers_and_their_groups():
    table = make_noise_table(100, 2)
    table["x0"] = table["x1"] = table.speaker.astype(float)

    def sum_speaker_ids(model, X, y, groups):
        assert pd.crosstab(X[:, 0], groups).gt(0).sum(axis=1).eq(1).all()
        return X[:, 0].sum()

    pipeline = make_pipeline(SequentialSelector(RidgeClassifier(), criterion=sum_speaker_ids), RidgeClassifier())
    validation = cross_validate(pipeline, table, "unseen_speakers")
    expected = [table.speaker[validation.folds != fold].sum() for fold in range(5)]
    assert [fitted[0].loss_ for fitted in validation.models] == expected


def test_entropy_criteria_score_all_clips_or_test_clips():
    table = make_noise_table(200, 120, effect_size=0.15)
    X, y, ann = features_of(table).to_numpy(), table.emotion.to_numpy(str), ANN(repeats=8)
    all_clips_entropy = replication.predict_all_clips(ann, table).entropy.mean()
    assert compute_all_clips_entropy(ann, X, y, table.speaker) == pytest.approx(all_clips_entropy, rel=1e-4)

    fitted = ANN(repeats=8, test_size=0.1).fit(X, y, table.speaker)
    probabilities = fitted.predict_proba_repeats(X)
    true_probabilities = np.where(y == "sad", probabilities[..., 1], probabilities[..., 0])
    test_entropy = -np.log(true_probabilities[fitted.subset_ids_ == TEST]).mean() / 2
    assert compute_held_out_entropy(ann, X, y, table.speaker) == pytest.approx(test_entropy)


def test_compute_cv_error_holds_out_groups():
    speakers = np.arange(80) // 10  # each has one emotion, and the adjacent speakers have the other
    model, X, y = KNeighborsClassifier(1), speakers[:, None], speakers % 2
    assert compute_cv_error(model, X, y, None) == 0
    assert compute_cv_error(model, X, y, speakers) >= 50


@pytest.mark.parametrize("has_groups", [False, True])
def test_ann_loss_curves_match_best_weights(has_groups):
    table = make_noise_table(200, 120, effect_size=0.15)
    X, y = features_of(table), table.emotion
    ann = ANN(repeats=8).fit(X, y, table.speaker if has_groups else None)
    losses = 2 * ann.compute_cross_entropies(X, y)
    validation_losses = (1 - np.exp(-losses)) ** 2 if has_groups else losses
    best_indices = np.arange(8), ann.best_epochs_
    expected_training = losses.mean(axis=1, where=ann.subset_ids_ == TRAINING)
    expected_validation = validation_losses.mean(axis=1, where=ann.subset_ids_ == VALIDATION)
    np.testing.assert_allclose(ann.training_loss_[best_indices], expected_training, atol=1e-3)
    np.testing.assert_allclose(ann.validation_loss_[best_indices], expected_validation, atol=1e-3)
    assert ann.validation_loss_.shape == (8, ann.best_epochs_.max() + 7)
    for curve, best_epoch in zip(ann.validation_loss_, ann.best_epochs_, strict=True):
        assert curve[: best_epoch + 7].argmin() == best_epoch


def test_staged_predict_matches_models_with_fewer_trees():
    table = make_noise_table(200, 5, effect_size=0.5)
    X, y = features_of(table), table.emotion
    stages = list(AdaBoostM2(6).fit(X, y).staged_predict(X))
    np.testing.assert_array_equal(stages, [AdaBoostM2(tree_count).fit(X, y).predict(X) for tree_count in range(1, 7)])
    assert (stages[0] != stages[-1]).any()


def test_score_protocols_scores_each_protocol_separately():
    clips = pd.DataFrame(
        {"corpus": ["a"] * 4 + ["urdu"] * 4, "file": range(8), "speaker": 0, "emotion": list("xxxy" * 2)}
    )
    predicted = {"unseen_speakers": "yyyyyyyx", "as_published": "xxxyxxxy", "unseen_clips": "xxxxxxxx"}
    predictions = {protocol: clips.assign(predicted=list(labels)) for protocol, labels in predicted.items()}
    scores = replication.score_protocols(predictions, 90)
    assert [getattr(score, "value", score) for score in scores.values()] == [90, 100, 75, 50, 12.5, 25, 50]

    urdu_predictions = {protocol: rows[rows.corpus == "urdu"] for protocol, rows in predictions.items()}
    urdu_scores = replication.score_protocols(urdu_predictions)
    assert urdu_scores["unseen speakers, accuracy"] == 0
    assert np.isnan(urdu_scores["the same without URDU"])


def test_read_thesis_scores_requires_thesis_emotions(tmp_path):
    reordered = Study(tmp_path, emotions=["sad", "angry", "neutral", "happy"])
    subset = Study(tmp_path, emotions=["sad", "angry", "happy"])
    assert replication.read_thesis_rungs(reordered).accuracy[1] == 86.43
    assert replication.read_thesis_rungs(subset).accuracy.isna().all()
    assert replication.read_thesis_scores("thesis_accuracy", subset).isna().all(axis=None)
    assert "not compared" in replication.describe_comparability(subset)


def test_describe_comparability_names_missing_and_added_corpora(tmp_path):
    assert replication.describe_comparability(Study(tmp_path)).endswith("lacks Keio-ESD, and adds Korean (stand-in).")
    ladder = ["emodb", "tess", "emovo", "urdu", "keio"]
    assert replication.describe_comparability(Study(corpora=ladder)) == "The thesis used the same corpora."
    assert "not compared" in replication.describe_comparability(Study(corpora=[*ladder, "ased"]))


def test_published_tables_are_consistent():
    ladder, accuracy, steps = (read_published(f"thesis_{name}") for name in ("ladder", "accuracy", "steps"))
    assert list(read_published("thesis_languages").index) == list(ladder.added)
    assert ladder.accuracy[5] == accuracy.loc["ANN", "all groups"]
    first_and_last_accuracy = 100 - steps.loss["AdaBoost"].iloc[[0, -1]]
    assert first_and_last_accuracy.tolist() == pytest.approx(accuracy.loc["AdaBoost"].tolist(), abs=0.01)
    clip_counts = read_published("thesis_confusions").drop(columns="true").sum(axis=1)
    assert clip_counts.groupby("selection").sum().tolist() == [385, 385]
    for classifier, matrix in read_published("voting_confusions").groupby("classifier"):
        recalls = np.diag(matrix[matrix.true])
        assert recalls.mean() == pytest.approx(read_published("voting_uar").UAR[classifier], abs=0.01)


@pytest.mark.parametrize(
    ("flagged", "checked", "expected"),
    [
        ([False, True], [True, True], "Yes, in B"),
        ([False, False], [True, True], "Not in these corpora"),
        ([False, False], [False, True], "It cannot be checked in A, and was found in no other corpus"),
    ],
)
def test_format_confound_verdict(load_notebook, flagged, checked, expected):
    confounds = pd.DataFrame({"flagged": flagged, "checked": checked}, ["A", "B"])
    assert load_notebook("01_corpora").format_confound_verdict(confounds) == expected


def test_compute_variance_shares_of_factorial_design(load_notebook):
    design = pd.MultiIndex.from_product([[-1, 1]] * 3, names=["corpus", "emotion", "speaker"]).to_frame(index=False)
    values = 3.0 * design.corpus + 2 * design.emotion + design.speaker
    table = keep_features(design.astype(str).assign(value=values), ["value"])
    shares = load_notebook("02_features").compute_variance_shares(table)
    assert shares.loc["value"].tolist() == pytest.approx([900 / 14, 400 / 14, 100 / 14])


@pytest.mark.parametrize(
    ("as_published", "unseen_speakers", "expected"),
    [
        ([84, 76, 80, 85], [78, 78, 78, 60], "Yes"),
        ([84, 76, 80, 85], [60, 60, 60, 78], "Yes, but not for new voices"),
        ([94, 76, 80, 85], [60, 60, 60, 60], "Roughly, but not for new voices"),
        ([94, 70, 80, 85], [60, 60, 60, 60], "Only in part"),
        ([94, 70, 60, 86], [80, 80, 80, 80], "No"),
    ],
)
def test_format_reproduction_verdict(load_notebook, as_published, unseen_speakers, expected):
    format_verdict = load_notebook("03_language_ladder").format_reproduction_verdict
    rungs = pd.DataFrame({"ours as published, accuracy": as_published, "unseen speakers, accuracy": unseen_speakers})
    assert format_verdict(rungs.assign(**{"published accuracy": 80}), tolerance=5) == expected
    assert format_verdict(rungs.assign(**{"published accuracy": np.nan}), tolerance=5) == NOT_COMPARABLE


@pytest.mark.parametrize(
    ("first_gain", "second_gain", "expected"),
    [
        (POSITIVE, POSITIVE, "Yes"),
        (INCONCLUSIVE, POSITIVE, "Measurably only for b"),
        (POSITIVE, NEGATIVE, "Measurably only for a, and it harms b"),
        (NEGATIVE, NEGATIVE, "No, it harms a and b"),
        (INCONCLUSIVE, NEGATIVE, "No, it harms b"),
        (INCONCLUSIVE, NO_INTERVAL, "Not measurably"),
    ],
)
def test_format_selection_verdict(load_notebook, first_gain, second_gain, expected):
    gains = {"a": first_gain, "b": second_gain}
    assert load_notebook("06_backward_selection").format_selection_verdict(gains) == expected


@pytest.mark.parametrize(
    ("published_accuracy", "all_clips_accuracy", "test_accuracy", "expected"),
    [
        (90, [80, 88, 84], [71, 78, 73], "Yes, almost certainly"),
        (99, [80, 88, 84], [71, 78, 73], "In part"),
        (76, [80, 88, 84], [71, 78, 73], "No, our nets come close to it without them"),
        (90, [80, 88, 84], [82, 70, 83], "These nets do not show it"),
        (90, [88], [70], "These nets do not show it"),
        (np.nan, [80, 88, 84], [71, 78, 73], NOT_COMPARABLE),
    ],
)
def test_format_leakage_verdict(load_notebook, published_accuracy, all_clips_accuracy, test_accuracy, expected):
    format_verdict = load_notebook("06_backward_selection").format_leakage_verdict
    assert format_verdict(published_accuracy, pd.Series(all_clips_accuracy), pd.Series(test_accuracy)) == expected


def test_find_largest_change_uses_absolute_difference(load_notebook):
    before = pd.DataFrame([[60, 30, 10], [20, 80, 0]], list("xy"), list("xyz"))
    after = pd.DataFrame([[75, 5, 20], [22, 78, 0]], list("xy"), list("xyz"))
    expected = {"true": "x", "predicted": "y", "before": 30, "after": 5, "change": -25}
    assert load_notebook("07_confusion_matrices").find_largest_change(before, after) == expected


class ThresholdClassifier(ClassifierMixin, BaseEstimator):
    """Threshold `signal` at 0, or with `adapt`, at its mean in `X`."""

    def fit(self, X, y):
        return self

    def predict(self, X, adapt=False):
        return np.where(X.signal > (X.signal.mean() if adapt else 0), "happy", "angry")


def test_predict_adapted_adapts_to_each_corpus_separately(load_notebook, blobs):
    table = blobs[blobs.emotion != "sad"].reset_index(drop=True)
    table["signal"] = (table.emotion == "happy") + table.corpus.map({"a": 10.0, "b": 20.0, "c": 30.0})
    validation = cross_validate(ThresholdClassifier(), table, "unseen_language")  # a and b share a language and fold
    adapted = load_notebook("11_recogniser").predict_adapted(validation, table)
    assert (scoring.uar(validation.predictions), scoring.uar(adapted)) == (50, 100)
    assert adapted[["file", "fold"]].equals(validation.predictions[["file", "fold"]])
