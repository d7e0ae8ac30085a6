import numpy as np
import pytest
from scipy.special import softmax

from sertools.models import adaptation
from sertools.models.head import Head
from sertools.recogniser.labelling import Labeller, make_baseline_labeller
from sertools.recogniser.training import fit_residual_correction
from sertools.recogniser.utterances import UtteranceEmbeddings

LABELS = np.array(["angry", "happy", "neutral", "sad"])
CENTRES = np.random.default_rng(0).normal(0, 0.5, (4, 40))


def make_clips(counts, shift=0, seed=1):
    class_ids = np.repeat(np.arange(len(counts)), counts)
    return CENTRES[class_ids] + shift + np.random.default_rng(seed).normal(size=(len(class_ids), 40)), LABELS[class_ids]


def compute_accuracy(model, X, y, **options):
    return np.mean(model.classes[model.predict_proba(X, **options).argmax(axis=1)] == y)


@pytest.fixture(scope="module")
def model():
    return Head().fit(*make_clips([100] * 4, seed=2)).model_


def test_partitioned_fit_matches_accuracy_of_single_fit():
    single, partitioned = (Head(part=max_clips).fit(*make_clips([150] * 4, seed=2)) for max_clips in (600, 200))
    assert partitioned.score(*make_clips([100] * 4)) > single.score(*make_clips([100] * 4)) - 0.02 > 0.85


def test_head_trains_on_second_view_and_predicts_from_first():
    X, y = make_clips([50] * 4)
    two_views = Head(views=2, penalties=(0.3,)).fit(np.c_[X + 1, X], y)
    one_view = Head(penalties=(0.3,)).fit(X, y)
    np.testing.assert_allclose(two_views.compute_scores(np.c_[X / 2, X]), one_view.compute_scores(X / 2), atol=1e-5)


def test_short_speech_lowers_confidence_and_keeps_label(model):
    X, _ = make_clips([1])
    rows = [UtteranceEmbeddings(np.array([[0, length]]), X, np.zeros(1)) for length in (8000, 32000, 64000)]
    short, full, long = Labeller(model, full_confidence_seconds=2).predict_proba(rows)
    np.testing.assert_allclose([full, long], model.predict_proba(X)[[0, 0]])
    np.testing.assert_allclose(short, softmax(np.log(full) / 4))


def test_neutral_bias_and_class_gains_transform_scores():
    X, y = make_clips([160, 20, 10, 10])
    default, biased, boosted = (
        Head(penalties=(0.3,), **options).fit(X, y).compute_scores(X)
        for options in ({}, {"lean": 0.1}, {"rare_boost": 1})
    )
    np.testing.assert_allclose(biased - default, np.tile([0, 0, 0.1, 0], (200, 1)), atol=1e-6)
    np.testing.assert_allclose(boosted + 0.25, (default + 0.25) * 50 / np.array([160, 20, 10, 10]), atol=1e-3)


@pytest.mark.parametrize("counts", [[50] * 4, [0, 0, 200, 0], [100, 0, 100, 0], [10, 10, 170, 10]])
def test_estimate_class_proportions_recovers_true_proportions(model, counts):
    proportions, _ = adaptation.estimate_class_proportions(
        model.compute_scores(make_clips(counts)[0]), model.score_distribution
    )
    np.testing.assert_allclose(proportions, np.array(counts) / 200, atol=0.15)


def test_adaptation_corrects_shifted_balanced_batch(model):
    X, y = make_clips([75] * 4, shift=0.7 * (CENTRES[0] - CENTRES[1:].mean(axis=0)))
    assert compute_accuracy(model, X, y) < 0.8
    assert compute_accuracy(model, X, y, adapt=True) > 0.9


@pytest.mark.parametrize("counts", [[0, 0, 60, 0], [0, 0, 8, 0], [30, 0, 30, 0], [3, 3, 51, 3]])
def test_adaptation_preserves_accuracy_on_imbalanced_batch(model, counts):
    X, y = make_clips(counts)
    assert compute_accuracy(model, X, y, adapt=True) >= compute_accuracy(model, X, y) - 0.02


def test_baseline_corrects_speaker_shift(model):
    shift = CENTRES[3] - CENTRES[2]
    X, y = make_clips([50] * 4, shift)
    labeller = make_baseline_labeller(model, CENTRES[2], CENTRES[2] + shift)
    assert compute_accuracy(labeller.head, X + labeller.shift, y) > compute_accuracy(model, X, y) + 0.15


def test_residual_correction_fits_shift_and_preserves_accuracy(model):
    shift = 1.2 * (CENTRES[3] - CENTRES[2])
    corrected = fit_residual_correction(model, *make_clips([6] * 4, shift, seed=5))
    X, y = make_clips([50] * 4, shift)
    assert compute_accuracy(corrected, X, y) > compute_accuracy(model, X, y) + 0.1
    assert compute_accuracy(corrected, *make_clips([50] * 4)) > 0.75


def test_residual_correction_adds_new_class(model):
    bored = np.random.default_rng(9).normal(0, 0.7, 40)
    X, y = make_clips([10, 10])
    extended = fit_residual_correction(
        model, np.vstack([X, bored + X - CENTRES[np.repeat([0, 1], 10)]]), np.r_[y, ["bored"] * 20]
    )
    assert compute_accuracy(extended, bored + np.random.default_rng(3).normal(size=(50, 40)), "bored") > 0.8
    assert compute_accuracy(extended, *make_clips([50] * 4)) > 0.85
    # The head has no neutral bias, so a baseline that equals the neutral mean must not favour the new class.
    unshifted = make_baseline_labeller(extended, CENTRES[2], CENTRES[2]).head
    np.testing.assert_array_equal(unshifted.compute_scores(X), extended.compute_scores(X))
