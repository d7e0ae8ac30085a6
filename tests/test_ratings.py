"""Scores of ratings, regression under the protocols, and the readers of ratings and raters."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC

from sertools import agreement, scoring
from sertools.corpora import custom
from sertools.errors import CorpusError
from sertools.evaluate.feature_leaks import check_feature_leaks
from sertools.evaluation import cross_validate, keep_features
from sertools.splits import get_fold_ids


def compute_ccc(x, y):
    return 2 * np.cov(x, y, bias=True)[0, 1] / (np.var(x) + np.var(y) + (np.mean(x) - np.mean(y)) ** 2)


def simulate_ratings(rng, speaker_count, clip_count=12):
    """Speakers differ both in their true ratings and in the bias of their predictions."""
    speakers = np.repeat(np.arange(speaker_count), clip_count)
    ratings = 0.5 * rng.normal(size=speaker_count)[speakers] + rng.normal(size=len(speakers))
    predicted = 0.2 + 0.7 * ratings + 0.5 * rng.normal(size=speaker_count)[speakers] + rng.normal(0, 0.4, len(speakers))
    columns = {"file": np.arange(len(speakers)), "speaker": speakers, "rating": ratings, "predicted": predicted}
    return pd.DataFrame({"corpus": "a"} | columns)


def compute_population_ccc(slope=1.0):
    """The CCC of `simulate_ratings`, with its predictions multiplied by `slope`."""
    return 2 * slope * 0.7 * 1.25 / (1.25 + slope**2 * (0.7**2 * 1.25 + 0.5**2 + 0.4**2 + 0.2**2))


def measure_coverage(speaker_count, is_unequal, study_count):
    """Return the percentages of simulated studies whose intervals hold the true CCC and the true difference."""
    rng, hits = np.random.default_rng(0), []
    score, other_score = compute_population_ccc(), compute_population_ccc(0.7)
    for _ in range(study_count):
        clip_counts = 3 + rng.lognormal(3, 0.7, speaker_count).astype(int) if is_unequal else 30
        rows = simulate_ratings(rng, speaker_count, clip_counts)
        interval, gain = scoring.interval(rows), scoring.difference(rows, rows.assign(predicted=0.7 * rows.predicted))
        hits.append([interval.low <= score <= interval.high, gain.low <= score - other_score <= gain.high])
    return 100 * np.mean(hits, axis=0)


def read_text(directory, text, **options):
    (directory / "clips.csv").write_text(text, encoding="utf-8")
    (clips,), problems, answers = custom.read_rated_corpora([directory / "clips.csv"], **options)
    return clips.set_index("file"), list(problems.values()), answers


def test_ccc_interval_matches_explicit_jackknife():
    rows = simulate_ratings(np.random.default_rng(0), 6)
    z = np.arctanh(compute_ccc(rows.rating, rows.predicted))
    subsets = [rows[rows.speaker != speaker] for speaker in range(6)]
    replicates = np.arctanh([compute_ccc(subset.rating, subset.predicted) for subset in subsets])
    margin = stats.t.ppf(0.975, 5) * np.linalg.norm(replicates - z)
    score = scoring.interval(rows)
    assert [score.value, score.low, score.high] == pytest.approx(np.tanh([z, z - margin, z + margin]))
    assert np.isnan(scoring.interval(rows[rows.speaker < 4]).low)


def test_ccc_interval_covers_population_value():
    assert measure_coverage(10, False, 60).min() >= 85  # 94, less three standard errors of 60 studies


def test_ccc_difference_pairs_clips_in_any_order():
    first = simulate_ratings(np.random.default_rng(0), 30)
    second = first.assign(predicted=first.predicted * 0.8).sample(frac=1, random_state=0)
    difference = scoring.difference(first, second)
    expected = compute_ccc(first.rating, first.predicted) - compute_ccc(second.rating, second.predicted)
    assert difference.value == pytest.approx(expected)
    assert difference.high - difference.low < 0.1 < scoring.interval(first).high - scoring.interval(first).low
    with pytest.raises(ValueError, match="same clips"):
        scoring.difference(first, second.assign(rating=second.rating + 1))


def test_macro_f1_matches_sklearn():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"emotion": rng.choice(list("aabc"), 50), "predicted": rng.choice(list("ab?"), 50)})
    expected = 100 * f1_score(rows.emotion, rows.predicted, labels=list("abc"), average="macro")
    assert scoring.compute_macro_f1(rows.assign(corpus="x")) == pytest.approx(expected)


def test_regression_holds_speakers_out():
    speakers = np.repeat(np.arange(40), 4)
    voices, ratings = np.random.default_rng(0).normal(size=(2, 40))[:, speakers]
    table = pd.DataFrame({"corpus": "a", "file": map(str, range(160)), "speaker": speakers, "voice": voices})
    table = keep_features(table, ["voice"]).assign(arousal=np.r_[np.nan, ratings[1:]])
    seen, unseen = (
        cross_validate(KNeighborsRegressor(1), table, protocol, target="arousal").predictions
        for protocol in ("unseen_clips", "unseen_speakers")
    )
    assert unseen.rating.tolist() == ratings[1:].tolist()
    assert scoring.compute_score(seen) > 0.9 > 0.3 > scoring.compute_score(unseen)


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [(Ridge(), "signal", "also a feature"), (SVC(), "arousal", "needs a regressor"), (Ridge(), None, "needs a target")],
)
def test_cross_validate_rejects_unsuitable_target(blobs, model, target, message):
    with pytest.raises(CorpusError, match=message):
        cross_validate(model, blobs.assign(arousal=blobs.signal), target=target)


def test_spans_of_one_file_share_a_fold_without_emotions():
    files = [f"{index % 10}.wav#t={index},{index + 1}" for index in range(50)]
    fold_ids = get_fold_ids(pd.DataFrame({"corpus": "a", "file": files, "emotion": None}), "unseen_clips")
    assert (fold_ids.reshape(5, 10) == fold_ids[:10]).all()


def test_seed_changes_folds_of_unequal_speakers():
    speakers = np.repeat(np.arange(10), np.arange(10, 30, 2))
    table = pd.DataFrame({"corpus": "a", "speaker": speakers, "emotion": np.arange(len(speakers)) % 2})
    table.loc[table.groupby("speaker").cumcount() < speakers * 2, "emotion"] = 0
    folds = [table.speaker.groupby(get_fold_ids(table, seed=seed)).agg(frozenset) for seed in (0, 1, 2)]
    assert len(set(map(frozenset, folds))) == 3
    assert all(sum(map(len, groups)) == 10 for groups in folds)


def test_rescaled_rating_is_no_feature():
    ratings, noise = np.random.default_rng(0).normal(size=(2, 40))
    values = pd.DataFrame({"pitch": ratings + 0.5 * noise, "calm": np.exp(-ratings), "constant": 1.0})
    with pytest.raises(CorpusError, match=r"mine: the column calm is a copy of arousal\. Remove it"):
        check_feature_leaks(values, pd.Series(ratings, name="arousal"), "mine")


def test_alpha_matches_published_example():
    """Krippendorff's four observers of twelve units, with the alphas that the `krippendorff` package quotes."""
    observers = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    answers = [(unit, value) for text in observers for unit, value in enumerate(text) if value != "."]
    answers = pd.DataFrame(answers, columns=["file", "value"]).assign(corpus="a")
    assert agreement.compute_alpha(answers) == pytest.approx(0.743, abs=1e-3)


def test_interval_alpha_of_continuous_ratings_matches_formula():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 1)) + rng.normal(0, 0.7, (3000, 3))
    answers = pd.DataFrame({"corpus": "a", "file": np.repeat(np.arange(3000), 3), "value": values.ravel()})
    expected = 1 - values.var(axis=1, ddof=1).mean() / values.var(ddof=1)
    assert agreement.compute_alpha(answers) == pytest.approx(expected, abs=0.005)


def test_rater_is_scored_against_majority_of_others():
    answers = pd.DataFrame({"corpus": "a", "file": "1", "speaker": None, "rater": list("pqr"), "value": list("aab")})
    assert agreement.predict_from_raters(answers)[["rater", "predicted", "emotion"]].values.tolist() == [list("rba")]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("file;Rater 1;Rater 2;Rater 3\na;sad;Excited;joy\nb;sad;NA;angry\nc;Sadness;;\n", {}),
        ("file,Emotion (rater A),Emotion (rater B),Emotion (rater C)\na,sad,excited,joy\nb,sad,,angry\nc,sad,,\n", {}),
        ("file,ana,ben,eve\na,sad,excited,joy\nb,sad,,angry\nc,sad,,\n", {"rater": "ana+ben+eve"}),
        ("file,heard_1,heard_2,heard_3\na,sad,excited,joy\nb,sad,,angry\nc,sad,,\n", {"emotion": "heard"}),
        ("file,coder,label\na,1,sad\na,01,sad\na,2,excited\na,3,joy\nb,1,sad\nb,2,\nb,3,angry\nc,1,sad\n", {}),
    ],
)
def test_label_is_majority_after_renaming(tmp_path, text, column):
    clips, problems, answers = read_text(tmp_path, text, column=column, rename={"excited": "happy"}, drop=["angry"])
    assert clips.emotion.to_dict() == {"a": "happy", "c": "sad"}
    assert problems == [f"{tmp_path}/b: its raters are tied between angry and sad"]
    assert sorted(answers["emotion"].value) == ["angry", "happy", "happy", "sad", "sad", "sad"]


@pytest.mark.parametrize(
    "text",
    [
        "file;Arousal\na;2,5\nb;−1\nc;high\nd;NA\n",
        "file,a1_A,a2_A,arousal_sd\na,2,3,9\nb,,-1,9\nc,high,1,9\nd,,,9\n",
        "file,rater,arousal\na,p,1\na,p,3\na,q,3\nb,q,-1\nc,p,high\nd,p,\n",
    ],
)
def test_rating_is_mean_of_raters(tmp_path, text):
    clips, problems, _ = read_text(tmp_path, text, target="arousal")
    assert clips.arousal.to_dict() == {"a": 2.5, "b": -1}
    assert "“high” is not a number" in problems[0]
    assert problems[1:] == [f"{tmp_path}/d: no arousal"]


@pytest.mark.parametrize(
    ("heading", "values", "column", "is_rating"),
    [
        ("label", [1.5, 2, 3], {}, True),
        ("emotion", range(1, 11), {}, True),
        ("arousal", range(1, 6), {"emotion": "arousal"}, True),
        ("label", range(7), {}, False),
        ("label", range(1, 11), {"emotion": "label"}, False),
    ],
)
def test_ratings_are_not_read_as_classes(tmp_path, heading, values, column, is_rating):
    text = f"file,{heading}\n" + "".join(f"{index},{value}\n" for index, value in enumerate(values))
    if is_rating:
        with pytest.raises(CorpusError, match=r"look like ratings.*--target"):
            read_text(tmp_path, text, column=column)
        assert read_text(tmp_path, text, target=heading)[0].iloc[:, -1].tolist() == list(values)
    else:
        assert read_text(tmp_path, text, column=column)[0].emotion.nunique() == len(values)


def test_emotale_annotations_match_converted_audio(corpora):
    path = corpora / "emotale" / "annotations.csv"
    clips, _ = custom.read_corpus(path, target=["arousal", "V"])
    expected = pd.read_csv(path, index_col="file").loc[clips.file]
    assert clips.arousal.tolist() == pytest.approx(expected[["a1_A", "a2_A", "a3_A"]].mean(axis=1).tolist())
    assert clips.V.tolist() == pytest.approx(expected[["a1_V", "a2_V", "a3_V"]].mean(axis=1).tolist())
    assert clips.path.str.endswith(".opus").sum() == 640


if __name__ == "__main__":
    for speaker_count, is_unequal in (5, False), (10, False), (6, True), (20, True):
        coverage = measure_coverage(speaker_count, is_unequal, 1000)
        print(f"{speaker_count} {'unequal ' * is_unequal}speakers: {coverage[0]:.1f} {coverage[1]:.1f}", flush=True)
