"""`compare` and the classifiers that it accepts by name."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from sertools import scoring
from sertools.evaluate import compare
from sertools.evaluate.classifiers import CLASSIFIERS
from sertools.features.feature_table import features_of, keep_features
from sertools.models.tuning import Tuned
from sertools.splits import inner_splits


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_predicts_one_row_per_clip_with_probabilities(blobs, name):
    table = blobs.assign(noise0=blobs.noise0.where(blobs.noise1 > -1), split=np.repeat(["train", "test"], 120))
    rows = compare({"blobs": table}, name, "given").nested
    assert list(rows.file) == list(blobs.file[120:])
    assert scoring.uar(rows) > 70
    assert rows.filter(like="p_").sum(axis=1).tolist() == pytest.approx([1] * 120, abs=1e-5)


def test_tuned_agrees_with_grid_search_cv(blobs):
    X, y, groups = features_of(blobs).to_numpy(), blobs.emotion.to_numpy(str), np.arange(240) // 10
    values = (30, 0.3, 3)
    search = GridSearchCV(
        SVC(), {"gamma": values}, scoring="balanced_accuracy", cv=inner_splits(y, groups, fold_count=3)
    )
    assert (
        Tuned(SVC(), "gamma", values).fit(X, y, groups).best_estimator_.gamma
        == search.fit(X, y).best_params_["gamma"]
        == 0.3
    )


def test_nested_selection_ignores_test_clips(blobs):
    is_test = np.arange(240) >= 160
    noisy = keep_features(blobs.assign(x=blobs.signal + 0.5 * blobs.noise0), ["x"])
    # This feature equals the label on every test clip, but on only half of the training clips.
    leaky_values = blobs.signal.round().where(is_test | (blobs.noise1 > 0), blobs.index // 3 % 3)
    leaky = keep_features(blobs.assign(x=leaky_values), ["x"])
    comparison = compare({"leaky": leaky, "noisy": noisy[::-1]}, ["svm"], folds=np.where(is_test, 0, -1))
    assert (comparison.best, comparison.choices) == (("leaky", "svm"), {0: ("noisy", "svm")})
    assert comparison.scores.difference["noisy", "svm"].value == pytest.approx(
        scoring.uar(comparison.nested) - comparison.scores.UAR.iloc[0].value
    )


def test_classifier_that_fails_on_inner_folds_is_scored_but_not_chosen():
    clips = pd.DataFrame({"corpus": "a", "file": list("uvwxyz"), "speaker": list("112233"), "emotion": list("ab") * 3})
    table = keep_features(clips.assign(x=[0.0, 5, 1, 7, 0.5, 6]), ["x"])
    comparison = compare({"x": table}, {"three": KNeighborsClassifier(3), "one": KNeighborsClassifier(1)})
    assert len(comparison.pairs["x", "three"]) == 6
    assert set(comparison.choices.values()) == {("x", "one")}


def test_compare_gives_the_same_predictions_on_dask(blobs, tmp_path, monkeypatch):
    def run_grid():
        return compare({"blobs": blobs[:120]}, [DummyClassifier(), KNeighborsClassifier(), "svm"], "unseen_corpus")

    expected = run_grid()
    monkeypatch.setenv("SERTOOLS_CACHE", str(tmp_path / "empty_cache"))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        monkeypatch.setenv("SERTOOLS_DASK", cluster.scheduler_address)
        actual = run_grid()
        assert cluster.scheduler.n_tasks >= 9
    pd.testing.assert_frame_equal(actual.predictions, expected.predictions, check_exact=True)
