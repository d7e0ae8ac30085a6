import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.datasets import load_iris, make_classification
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from sertools.models import scg_training
from sertools.models.adaboost import AdaBoostM2
from sertools.models.ann import ANN, TEST, TRAINING, VALIDATION, initialize_weights
from sertools.models.centred import CentredRidge
from sertools.models.head import Head
from sertools.models.kernel import KernelClassifier
from sertools.models.kernel_ridge import solve_kernel_ridge
from sertools.models.regression import TunedRegressor
from sertools.models.tuning import Tuned, search_grid
from sertools.models.voting import Vote, count_votes
from sertools.selection.filters import FCBF, Consensus, Fisher
from sertools.selection.sequential import SequentialSelector
from sertools.selection.transfer import TransferSelector
from sertools.splits import inner_splits

X, Y = make_classification(300, 8, n_informative=5, n_classes=4, random_state=0)


@parametrize_with_checks(
    [
        ANN(10, repeats=1),
        AdaBoostM2(5),
        CentredRidge(),
        KernelClassifier(),
        Head(),
        Tuned(SVC(), "C", (1, 10)),
        TunedRegressor(Ridge(), "alpha", (1, 10)),
        Vote(soft=True),
        FCBF(),
        Fisher(2),
        Consensus(2),
        TransferSelector(2),
        SequentialSelector(AdaBoostM2(2), max_steps=1),
    ]
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


def test_batched_network_matches_individually_trained_network():
    rng = np.random.default_rng(0)
    weights = initialize_weights(7, 8, 6, 4, rng)
    training_mask = rng.random((7, 300)) < np.linspace(0.1, 0.9, 7)[:, None]

    def train_networks(rows):
        initial_weights, mask = [array[rows] for array in weights], training_mask[rows]
        return scg_training.train_networks(initial_weights, X, np.eye(4)[Y], mask, ~mask, max_epochs=200, patience=2)

    batched_weights, epochs, *_ = train_networks(slice(None))
    assert len(set(epochs)) > 1  # so slots are reassigned while other networks still train
    for index in range(7):
        single_weights, epoch, *_ = train_networks([index])
        assert epoch == epochs[index]
        for single, batched in zip(single_weights, batched_weights, strict=True):
            np.testing.assert_allclose(single[0], batched[index], atol=0.01)


def test_blocked_training_matches_unblocked_training(monkeypatch):
    expected = ANN(repeats=2, max_epochs=10).fit(X, Y).predict_proba(X)
    monkeypatch.setattr(scg_training, "_MAX_UNBLOCKED_CLIPS", 100)
    monkeypatch.setattr(scg_training, "_CLIP_MULTIPLE", 100)
    np.testing.assert_allclose(ANN(repeats=2, max_epochs=10).fit(X, Y).predict_proba(X), expected, atol=1e-3)


def test_class_padding_does_not_change_results(monkeypatch):
    padded = ANN(repeats=2, max_epochs=10).fit(X, Y % 2)
    monkeypatch.setattr(scg_training, "_CLASS_MULTIPLE", 1)
    unpadded = ANN(repeats=2, max_epochs=10).fit(X, Y % 2)
    np.testing.assert_allclose(padded.training_loss_, unpadded.training_loss_, atol=1e-3)
    np.testing.assert_allclose(padded.predict_proba(X), unpadded.predict_proba(X), atol=1e-3)


def test_missing_values_are_imputed_with_training_medians():
    incomplete_X = np.where(np.random.default_rng(0).random(X.shape) < np.linspace(0, 1, 8), np.nan, X)
    np.testing.assert_array_equal(
        AdaBoostM2(1).fit(incomplete_X, Y).medians_, [*np.nanmedian(incomplete_X[:, :-1], axis=0), 0]
    )


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("model", "invalid_value"), [(AdaBoostM2(1), -np.inf), (Head(), np.nan), (Head(), 1e300)])
def test_fit_and_predict_reject_non_finite_value(model, invalid_value):
    invalid_X = X.copy()
    invalid_X[5, 3] = invalid_value
    with pytest.raises(ValueError, match="contains"):
        model.fit(invalid_X, Y)
    with pytest.raises(ValueError, match="contains"):
        model.fit(X, Y).predict(invalid_X)


def test_scg_reaches_loss_of_scipy_conjugate_gradient():
    initial_weights, all_rows = initialize_weights(1, 8, 5, 4, np.random.default_rng(0)), np.ones((1, 300), bool)

    def compute_loss(flat_weights):
        w1, b1, w2, b2 = np.split(flat_weights, [40, 45, 65])
        logits = np.tanh(X @ w1.reshape(5, 8).T + b1) @ w2.reshape(4, 5).T + b2
        return -log_softmax(logits, axis=1)[np.arange(300), Y].mean()

    def flatten_weights(weights):
        return np.concatenate([array.ravel() for array in weights], dtype=float)

    fitted_weights = scg_training.train_networks(
        initial_weights, X, np.eye(4)[Y], all_rows, all_rows, max_epochs=60, patience=60
    ).weights
    reference = minimize(compute_loss, flatten_weights(initial_weights), method="CG", options={"maxiter": 60})
    assert compute_loss(flatten_weights(fitted_weights)) < 1.1 * reference.fun


def test_ann_holds_out_whole_speakers_and_ignores_test_clips():
    speakers = np.arange(300) // 10
    ann = ANN(repeats=1, test_size=0.1).fit(X, Y, speakers)
    parts = ann.subset_ids_[0]
    assert [np.sum(parts == part) for part in (TRAINING, VALIDATION, TEST)] == [240, 30, 30]
    assert not np.ptp(parts.reshape(30, 10), axis=1).any()
    relabelled_y = Y.copy()
    for speaker in set(speakers[parts == TEST]):
        relabelled_y[speakers == speaker] = Y[speakers == speaker][::-1]
    np.testing.assert_array_equal(
        ANN(repeats=1, test_size=0.1).fit(X, relabelled_y, speakers).predict_proba(X), ann.predict_proba(X)
    )


def test_adaboost_matches_reference_implementation_on_sklearn_trees():
    values, rows = X.round(1), np.arange(300)
    mislabel_weights, expected_votes = 1 - np.eye(4)[Y], 0
    for _ in range(15):
        mislabel_weights /= mislabel_weights.sum()
        probabilities = (
            DecisionTreeClassifier(max_leaf_nodes=5, random_state=0)
            .fit(values, Y, mislabel_weights.sum(axis=1))
            .predict_proba(values)
        )
        margin = probabilities[rows, Y, None] - probabilities
        error = (mislabel_weights * (1 - margin)).sum() / 2
        beta = error / (1 - error)
        mislabel_weights *= beta ** ((1 + margin) / 2)
        expected_votes -= np.log(beta) * probabilities
    np.testing.assert_allclose(
        AdaBoostM2(15, bins=256).fit(values, Y).predict_proba(values), normalize(expected_votes, "l1"), atol=1e-8
    )


def test_vote_requires_two_votes_and_breaks_ties_by_probability():
    ballots = np.array([[2, 2, 2, 2], [1, 1, 1, 0], [3, 0, 3, 1], [0, 0, 1, 1], [0, 1, 2, 3]]).T
    assert count_votes(ballots).tolist() == [2, 1, 3, -1, -1]
    assert count_votes(ballots, np.tile([0.1, 0.2, 0.7, 0], (5, 1))).tolist() == [2, 1, 3, 1, -1]
    fitted = Vote().fit(X[:200], np.array(list("abcd"))[Y[:200]])
    assert set(fitted.predict_all(X[200:])["strict vote"]) == {*"abcd", "undecided"}


@pytest.mark.parametrize("labels", [Y, Y % 2])
def test_vote_grid_scores_match_separate_fits(labels):
    values, labels = np.r_[X, X[:20]], np.r_[labels, labels[:20]]  # a duplicate of a training clip is at distance 0
    models = {
        "KNN": lambda k: KNeighborsClassifier(int(k), weights="distance"),
        "tree": lambda alpha: DecisionTreeClassifier(ccp_alpha=alpha, random_state=0),
        "SVM": lambda cost: SVC(C=cost),
    }
    tuning = Vote(neighbours=(4, 9, 15)).fit(values, labels).tuning_
    for member, value, uar in tuning.to_numpy():
        predicted = cross_val_predict(
            models[member](value), values, labels, cv=inner_splits(labels, None, fold_count=3)
        )
        assert uar == pytest.approx(100 * balanced_accuracy_score(labels, predicted))


def test_head_matches_sklearn_kernel_ridge():
    iris, species = load_iris(return_X_y=True)
    rows = normalize(StandardScaler().fit_transform(iris))
    expected = KernelRidge(alpha=0.4, kernel="rbf", gamma=1.5).fit(rows, np.eye(3)[species] - 1 / 3).predict(rows)
    np.testing.assert_allclose(Head(penalties=(0.4,)).fit(iris, species).compute_scores(iris), expected, atol=5e-3)


def test_solve_kernel_ridge_matches_weighted_sklearn_kernel_ridge():
    kernel, targets, weights = rbf_kernel(X), np.eye(4)[Y], np.linspace(0.5, 2, 300)
    expected = KernelRidge(alpha=0.3, kernel="precomputed").fit(kernel, targets, weights).dual_coef_
    np.testing.assert_allclose(solve_kernel_ridge(kernel, targets, 0.3 / weights), expected, atol=1e-4)


def test_search_grid_pools_folds_and_prefers_earlier_value():
    grid, targets = [0, 3, 1, 5], np.array([0, 0, 3, 5])
    splits = [(np.arange(3), np.array([3])), (np.array([3]), np.arange(3))]

    def predict_grid(train, test):
        return [np.full(len(test), value) for value in grid]

    def compute_score(predictions, rows):
        return -np.square(predictions - targets[rows]).sum()

    result = search_grid(grid, splits, predict_grid, compute_score)
    assert (result.best_value, result.scores) == (3, [-34, -22, -22, -54])
    assert (result.predictions.tolist(), result.rows.tolist()) == ([3, 3, 3, 3], [3, 0, 1, 2])


def test_tuned_uses_first_value_if_every_inner_training_set_has_one_class():
    tuned = Tuned(SVC(), "C", (3, 1)).fit(X, Y % 2, groups=Y % 2)
    assert (tuned.best_estimator_.C, tuned.temperature_) == (3, 1)


def test_centred_ridge_ignores_corpus_indicator_feature():
    corpus = (Y > 1).astype(int)
    assert CentredRidge().fit(np.c_[corpus, X], Y, corpus).coef_[0] == pytest.approx(0)


def test_ann_fits_under_another_keras_backend_and_leaves_it_set():
    code = """import os; from sertools.models.ann import ANN
ANN(repeats=1).fit([[value] for value in range(20)], ["a"] * 10 + ["b"] * 10)
print(os.environ["KERAS_BACKEND"])"""
    environment = os.environ | {"KERAS_BACKEND": "numpy"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "numpy\n"
