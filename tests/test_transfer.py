"""Notebook 10's functions and `KernelClassifier`, on tables with known expected results."""

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from sertools.features.effects import compute_effect_sizes
from sertools.features.feature_table import features_of, keep_features
from sertools.models.kernel import KernelClassifier
from sertools.splits import get_fold_ids


@pytest.fixture
def transfer(load_notebook):
    return load_notebook("10_unseen_languages")


@pytest.fixture
def table(blobs):
    return blobs.assign(recording=range(240))


@pytest.fixture
def levels(transfer):
    names = ["aa1", "aa2", "ab1", "ab2", "ba1", "ba2", "bb1", "c"]
    return transfer.count_shared_levels({name: (name[0], name[:2], name) for name in names})


def compute_reference_scores(scaler_table, train, test, penalty=1.0, gamma=1.5):
    """Return `KernelRidge`'s scores, one column per emotion, with the scaling fitted on `scaler_table`."""
    scaler = make_pipeline(StandardScaler(), Normalizer()).fit(features_of(scaler_table))
    X_train, X_test = (scaler.transform(features_of(part)) for part in (train, test))
    targets = pd.get_dummies(train.emotion, dtype=float)
    scores = KernelRidge(alpha=penalty, kernel="rbf", gamma=gamma).fit(X_train, targets).predict(X_test)
    return pd.DataFrame(scores, columns=targets.columns)


def test_kernel_classifier_matches_kernel_ridge(table):
    train, test = table[:150], table[150:]
    scores = KernelClassifier().fit(features_of(train), train.emotion).compute_scores(features_of(test))
    np.testing.assert_allclose(scores, compute_reference_scores(train, train, test), atol=1e-4)


def test_kernel_classifier_imputes_training_mean(table):
    X = features_of(table).assign(empty=np.nan)
    model = KernelClassifier().fit(X, table.emotion)
    actual, expected = (model.compute_scores(X.assign(signal=value)) for value in (np.nan, X.signal.mean()))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_posterior_mean_matches_kernel_classifier_with_missing_values(transfer, table):
    table.loc[::7, "signal"] = np.nan
    train, target = table[:160], table[160:]
    model = KernelClassifier(penalty=0.2, gamma=0.7)
    scores, _ = transfer.compute_posterior(model, table, target)
    expected = model.fit(features_of(train), train.emotion).compute_scores(features_of(target))
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize(("target_emotion", "penalty"), [("happy", 1.0), ("bored", 1.0), ("bored", 20.0)])
def test_learning_curve_matches_refit(transfer, table, target_emotion, penalty):
    table.loc[(table.corpus == "c") & (table.emotion == "happy"), "emotion"] = target_emotion
    curve = transfer.predict_learning_curve(KernelClassifier(penalty=penalty), table, [999], 1).query("corpus == 'c'")
    sources, target = table[:160], table[160:]
    test_mask = get_fold_ids(target) == 0
    for clip_count, train in (0, sources), (999, pd.concat([sources, target[~test_mask]])):
        expected = compute_reference_scores(sources, train, target[test_mask], penalty).idxmax(axis=1)
        assert curve.predicted[curve.clips == clip_count][test_mask].tolist() == expected.tolist()


def test_learning_curve_skips_corpus_that_contains_every_language(transfer, table):
    table.loc[:39, "language"] = "y"
    assert set(transfer.predict_learning_curve(KernelClassifier(), table, [5], 1).corpus) == {"b", "c"}


def test_learning_curve_skips_single_speaker_corpus(transfer, table):
    table.loc[table.corpus == "b", "speaker"] = "0"
    assert set(transfer.predict_learning_curve(KernelClassifier(), table, [5], 1).corpus) == {"a", "c"}


def test_corpus_with_permuted_labels_scores_zero_as_source_and_target(transfer, table):
    one_hot = pd.get_dummies(table.emotion, dtype=float)
    table = keep_features(table.join(one_hot), one_hot.columns)
    permuted = table.emotion.map({"angry": "happy", "happy": "sad", "sad": "angry"})
    table["emotion"] = table.emotion.where(table.corpus != "c", permuted)
    matrix = transfer.score_transfer(KernelClassifier(), table, 60, 2).pivot_table("uar", "source", "target")
    np.testing.assert_array_equal(matrix, [[np.nan, 100, 0], [100, np.nan, 0], [0, 0, np.nan]])

    first_rungs = transfer.score_ladder(KernelClassifier(), table, 60, 4).query("rung == 1")
    assert (first_rungs.uar == 100 * ((first_rungs.target != "c") & (first_rungs.added != "c"))).all()


def test_corpus_smaller_than_sample_size_is_only_a_target(transfer, table):
    scores = transfer.score_transfer(KernelClassifier(), table[:200], 60, 1)
    assert (set(scores.source), set(scores.target)) == ({"a", "b"}, {"a", "b", "c"})


def test_corpora_with_shared_recordings_are_never_paired(transfer, blobs):
    table = blobs.assign(recording=np.arange(240) % 200)  # c duplicates half of a
    scores = transfer.score_transfer(KernelClassifier(), table, 60, 1)
    ladder = transfer.score_ladder(KernelClassifier(), table, 60, 2)
    assert set(scores.source + scores.target) == set(ladder.added + ladder.target) == {"ab", "ba", "bc", "cb"}


def test_sample_rows_by_corpus_limits_only_large_corpora(transfer, table):
    rows = transfer.sample_rows_by_corpus(table[:200], max_count=50)
    assert [len(set(indices)) for indices in rows.values()] == [50, 50, 40]
    assert all((table.corpus[indices] == name).all() for name, indices in rows.items())


def test_count_shared_levels(levels):
    assert levels.loc["aa1", ["aa1", "aa2", "ab1", "ba1"]].tolist() == [3, 2, 1, 0]


def test_count_shared_levels_accepts_lineage_without_branch(transfer):
    lineages = {"emodb": ("Indo-European", "Germanic", "German"), "keio": ("Japonic", "Japanese")}
    assert transfer.count_shared_levels(lineages).loc["emodb"].tolist() == [3, 0]


def test_relatedness_slope_is_recovered_despite_confounded_corpus_effects(transfer, levels):
    corpus_effects = 5 * levels.sum().to_numpy()  # correlated with each corpus's number of relatives
    null_scores = levels * 0 + corpus_effects + corpus_effects[:, None] + np.random.default_rng(0).normal(size=(8, 8))
    slope, p_value = transfer.estimate_relatedness_slope(null_scores + 3 * levels, levels)
    assert 0 < slope.low < 3 < slope.high
    assert p_value < 0.01
    assert transfer.estimate_relatedness_slope(null_scores, levels)[1] > 0.05


def test_relatedness_slope_ignores_missing_scores(transfer, levels):
    scores = 2.0 * levels + np.arange(8)
    scores.iloc[0, 3] = scores.iloc[3, 0] = np.nan
    slope, _ = transfer.estimate_relatedness_slope(scores, levels, permutation_count=10)
    assert slope.value == pytest.approx(2)


def test_effect_sizes_and_variance_shares_of_factorial_design(transfer):
    design = pd.MultiIndex.from_product([[-1, 1]] * 3, names=["corpus", "emotion", "speaker"]).to_frame(index=False)
    value = 3.0 * design.corpus + 2 * design.emotion + design.speaker
    table = keep_features(design.astype(str).assign(value=value), ["value"])
    shares = transfer.compute_variance_shares(table)
    assert shares.loc["value"].tolist() == pytest.approx([900 / 14, 400 / 14, 100 / 14])
    std = np.std([-3, -1, 1, 3], ddof=1)
    assert compute_effect_sizes(table).value.tolist() == pytest.approx(np.array([-2, 2, -2, 2]) / std)
