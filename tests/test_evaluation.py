import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.ensemble import AdaBoostClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneGroupOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from sertools import scoring
from sertools.errors import CorpusError
from sertools.evaluation import cross_validate, features_of, fit_table, keep_features, predict_splits
from sertools.models.inputs import standardised
from sertools.splits import PROTOCOLS, choose_inner_protocol, get_fold_ids, get_group_ids, inner_splits, sample_balanced


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.integers(0, 8), st.sampled_from("xyz"), st.integers(0, 200)),
        min_size=2,
        max_size=80,
    )
)
def test_folds_separate_speakers_and_recordings(rows):
    table = pd.DataFrame(rows, columns=["corpus", "speaker", "emotion", "recording"])
    assume(len(set(get_group_ids(table, "unseen_speakers"))) > 1)
    folds = pd.Series(get_fold_ids(table))
    assert 2 <= folds.nunique() == folds.max() + 1 <= 5
    assert folds.groupby([table.corpus, table.speaker]).nunique().max() == 1
    for fold_ids in folds, pd.Series(get_fold_ids(table, "unseen_clips")):
        assert fold_ids.groupby(table.recording).nunique().max() == 1


def test_corpora_of_one_language_share_a_fold(blobs):
    assert get_fold_ids(blobs, "unseen_language").tolist() == [0] * 160 + [1] * 80


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("unseen_corpus", "unseen_corpus"),
        ("unseen_language", "unseen_speakers"),  # each training set has only one of the two languages
        ("each_speaker", "unseen_speakers"),
        ("unseen_clips", "unseen_clips"),
    ],
)
def test_choose_inner_protocol_checks_every_training_set(blobs, protocol, expected):
    assert choose_inner_protocol(blobs, protocol, get_fold_ids(blobs, protocol)) == expected


def test_choose_inner_protocol_applies_group_thresholds(blobs):
    assert choose_inner_protocol(blobs, "unseen_language", min_groups_per_class=2) == "unseen_language"
    assert choose_inner_protocol(blobs, "unseen_language", min_groups=3) == "unseen_speakers"
    blobs.loc[:9, "emotion"] = "fear"  # all of one speaker
    assert choose_inner_protocol(blobs, "unseen_language", min_groups_per_class=2) == "unseen_clips"


def test_inner_splits_hold_out_clips_if_there_is_one_group():
    splits = inner_splits(list("aabb"), [7, 7, 7, 7], fold_count=2)
    assert [sorted(test // 2) for _, test in splits] == [[0, 1], [0, 1]]


class SpyClassifier(BaseEstimator):
    def fit(self, X, y, groups=None):
        self.clip_count_, self.group_count_ = len(X), len(set(groups))
        return self

    def predict(self, X):
        return ["sad"] * len(X)


@pytest.mark.parametrize(("protocol", "groups"), list(zip(PROTOCOLS[:3], [240, 24, 2], strict=True)))
def test_cross_validate_fits_on_training_rows_and_groups(blobs, protocol, groups):
    result = cross_validate(standardised(SpyClassifier()), blobs, protocol)
    assert result.predictions.file.tolist() == blobs.file.tolist()
    assert sum(groups - model[-1].group_count_ for model in result.models) == groups
    for fold, model, test in result.iter_folds(blobs):
        assert model[-1].clip_count_ == 240 - len(test)
        assert model[1].mean_[0] == pytest.approx(blobs.signal[result.folds != fold].mean())


class GroupSelector(SelectKBest):
    def fit(self, X, y, groups=None):
        self.group_count_ = len(set(groups))
        return super().fit(X, y)


@pytest.mark.parametrize("classifier", [KNeighborsClassifier(), AdaBoostClassifier(n_estimators=2)])
def test_groups_reach_a_nested_pipeline(blobs, classifier):
    model = fit_table(standardised(make_pipeline(GroupSelector(k=1), classifier)), blobs)
    assert model[-1][0].group_count_ == 24
    assert not get_config()["enable_metadata_routing"]


def test_groups_reach_the_splitter_and_the_estimator_of_a_grid_search(blobs):
    pipeline = make_pipeline(GroupSelector(k=1), KNeighborsClassifier())
    search = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 5]}, cv=LeaveOneGroupOut())
    fitted_search = fit_table(
        standardised(search), blobs[blobs.speaker.isin(blobs.speaker.unique()[:3])], "each_speaker"
    )[-1]
    assert fitted_search.n_splits_ == fitted_search.best_estimator_[0].group_count_ > 2
    assert len(cross_validate(search.set_params(cv=GroupKFold(2)), blobs).predictions) == 240


def test_cross_validate_subsamples_only_training_rows(blobs):
    result = cross_validate(SpyClassifier(), blobs, "unseen_language", most=100)
    assert [model.clip_count_ for model in result.models] == [80, 100]
    assert result.predictions.file.tolist() == blobs.file.tolist()


def test_speaker_id_feature_leaks_only_under_unseen_clips(blobs):
    speaker_ids = np.arange(240) // 10
    table = keep_features(
        blobs.assign(emotion=np.array(["a", "b"])[speaker_ids % 2], speaker_id=speaker_ids), ["speaker_id"]
    )
    clips, speakers = (
        scoring.uar(cross_validate(KNeighborsClassifier(1), table, protocol).predictions) for protocol in PROTOCOLS[:2]
    )
    assert clips == 100
    assert speakers < 50


def test_uar_averages_over_corpora(blobs):
    rows = blobs.assign(predicted=np.where(blobs.noise0 > 0, blobs.emotion, "sad"))[17:]
    expected = np.mean([balanced_accuracy_score(part.emotion, part.predicted) for _, part in rows.groupby("corpus")])
    assert scoring.uar(rows) == pytest.approx(100 * expected)


def test_calibration_error_weights_bins_by_size():
    rows = pd.DataFrame({"emotion": list("aaab"), "predicted": "a", "p_a": [0.95, 0.95, 0.65, 0.65], "p_b": 0})
    assert scoring.compute_calibration_error(rows) == pytest.approx((0.05 + 0.15) / 2)


def test_compute_uar_by_matches_separate_scores(blobs):
    rows = blobs.assign(predicted=np.where(blobs.noise0 > 0, blobs.emotion, "sad"), part=blobs.noise1 > 0.5)
    for part, actual in scoring.compute_uar_by(rows, ["part"]).items():
        scores = [balanced_accuracy_score(c.emotion, c.predicted) for _, c in rows[rows.part == part].groupby("corpus")]
        assert actual == pytest.approx(100 * np.mean(scores))


def test_predict_splits_matches_separate_fits(blobs):
    splits = [(np.arange(start, start + 30), np.arange(100 + start, 240)) for start in range(25)]
    result = predict_splits(KNeighborsClassifier(1), blobs, splits)
    X = features_of(blobs).to_numpy()
    for index, (train, test) in enumerate(splits):
        expected = KNeighborsClassifier(1).fit(X[train], blobs.emotion[train]).predict(X[test])
        rows = result[result.split == index]
        assert (rows.file.tolist(), rows.predicted.tolist()) == (blobs.file[test].tolist(), expected.tolist())


def test_predict_splits_rejects_duplicate_in_train_and_test(blobs):
    duplicated = blobs.assign(recording=np.arange(240) % 200)
    with pytest.raises(CorpusError, match="split 0 tests on a recording"):
        predict_splits(KNeighborsClassifier(1), duplicated, [(np.arange(30), np.arange(190, 240))])


def test_sample_balanced_exhausts_rare_class_and_balances_others():
    table = pd.DataFrame({"emotion": list("a" * 50 + "b" * 50 + "c" * 4)})
    rows = sample_balanced(table, np.arange(10, 104), 24, np.random.default_rng(0))
    assert table.emotion[rows].value_counts().to_dict() == {"a": 10, "b": 10, "c": 4}
    assert (len(set(rows)), rows.min() >= 10) == (24, True)
