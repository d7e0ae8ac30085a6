"""Confidence intervals, against reference values and in simulations with known parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sertools import scoring
from sertools.scoring import Estimate


def make_predictions(correct_counts, clip_count=100, corpus="a", **columns):
    """Make predictions of one emotion, in which speaker i has `correct_counts[i]` correctly predicted clips."""
    speaker, clip = np.divmod(np.arange(len(correct_counts) * clip_count), clip_count)
    predicted = np.where(clip < np.array(correct_counts)[speaker], "sad", "undecided")
    rows = {"corpus": corpus, "file": range(len(clip)), "speaker": speaker, "emotion": "sad", "predicted": predicted}
    return pd.DataFrame(rows | columns)


def get_limits(estimate):
    return estimate.low, estimate.high


def test_difference_matches_paired_t_test_over_speakers():
    first, second = [620, 700, 550, 810, 660, 900], [600, 610, 560, 700, 580, 790]
    expected = stats.ttest_rel(np.array(first) / 10, np.array(second) / 10).confidence_interval()
    actual = scoring.difference(
        make_predictions(first, 1000), make_predictions(second, 1000).sample(frac=1, random_state=0)
    )
    assert actual.value == pytest.approx(20 / 3)
    assert get_limits(actual) == pytest.approx(tuple(expected), abs=0.001)
    assert str(actual) == "+6.7 [1.4, 11.9]"
    assert (
        str(scoring.difference(make_predictions(second, 1000), make_predictions(first, 1000))) == "-6.7 [-11.9, -1.4]"
    )


def test_difference_averages_repeats_and_corpora():
    repeated = pd.concat(
        [
            make_predictions([60] * 5, repeat=0),
            make_predictions([80] * 5, repeat=1),
            make_predictions([50] * 9, corpus="b"),
        ]
    )
    single = pd.concat([make_predictions([60] * 5), make_predictions([52] * 9, corpus="b")])
    assert scoring.difference(repeated, single).value == pytest.approx((10 - 2) / 2)


def test_difference_of_identical_predictions_follows_rule_of_three():
    rows = make_predictions([4, 5, 6, 7, 8], 10)
    assert get_limits(scoring.difference(rows, rows[::-1])) == pytest.approx((-6, 6))  # 3 in 50


@pytest.mark.parametrize("change", [lambda rows: rows[1:], lambda rows: rows.assign(emotion="happy")])
def test_difference_rejects_mismatched_clips(change):
    with pytest.raises(ValueError, match="same clips"):
        scoring.difference(make_predictions([50] * 5), change(make_predictions([50] * 5)))


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (Estimate(2, 0.1, 4), "Yes"),
        (Estimate(-2, -4, -0.1), "No, it is worse"),
        (Estimate(2, -0.1, 4), "Not measurably"),
        (Estimate(-2, -4, 0.1), "Not measurably"),
        (Estimate(2, 0, 4), "Not measurably"),
        (Estimate(-2, -4, 0), "Not measurably"),
        (Estimate(30), "Not measurably"),
    ],
)
def test_verdict_depends_only_on_interval(estimate, expected):
    assert estimate.verdict() == expected
    assert estimate.verdict("a", "b", "c") == {"Yes": "a", "No, it is worse": "b", "Not measurably": "c"}[expected]


@pytest.mark.parametrize("correct_counts", [[0, 100] * 200, [100] * 360 + [0] * 40])
def test_interval_counts_fully_correlated_speaker_as_one_sample(correct_counts):
    expected = stats.binomtest(sum(correct_counts) // 100, len(correct_counts)).proportion_ci()
    assert get_limits(scoring.interval(make_predictions(correct_counts))) == pytest.approx(
        100 * np.array(expected), abs=0.05
    )


def test_interval_handles_few_speakers_and_perfect_score():
    assert str(scoring.interval(make_predictions([50, 60, 70, 80]))) == "65.0"
    assert str(scoring.difference(make_predictions([50, 60, 70, 80]), make_predictions([50] * 4))) == "+15.0"
    perfect = scoring.interval(make_predictions([10] * 5, 10))
    assert 80 < perfect.low < 93 < perfect.high == 100


def test_interval_is_over_corpora_if_whole_corpora_are_held_out():
    means = {"a": 50, "b": 60, "c": 80, "d": 75, "urdu": 55}
    rows = pd.concat(make_predictions([mean - 1, mean + 1] * 5, corpus=name, fold=name) for name, mean in means.items())
    expected = stats.ttest_1samp(list(means.values()), 0).confidence_interval()
    table = scoring.by_corpus(rows)
    assert get_limits(table["mean"]) == pytest.approx(tuple(expected))
    assert table["mean without URDU"].high - table["mean without URDU"].low > 40
    assert table["a"].high - table["a"].low < 10

    speaker_folds = rows.assign(fold=rows.speaker % 5)
    assert scoring.interval(speaker_folds) == scoring.interval(rows, over="speakers")
    assert scoring.interval(speaker_folds).high < 67
    assert scoring.interval(speaker_folds, over="corpora") == table["mean"]
    gain = scoring.difference(rows, speaker_folds.assign(predicted="undecided"))
    assert get_limits(gain) == pytest.approx(tuple(expected))


def test_interval_over_corpora_includes_interval_over_speakers():
    rows = pd.concat(make_predictions([20, 40, 50, 60, 80], corpus=name) for name in "abc")
    assert scoring.interval(rows, over="corpora") == scoring.interval(rows, over="speakers")


def simulate_predictions(rng, speakers, design, mean_margin, corpus_std):
    """Simulate two systems under a probit model with random effects of corpus, speaker and speaker-by-emotion."""
    parts = []
    for corpus, count in enumerate(speakers):
        clips = {
            "even": np.full((count, 4), 8),
            "uneven": np.ceil(5 * rng.lognormal(0, 1, (count, 1)) * rng.uniform(0.5, 1.5, (count, 4))).astype(int),
            "one emotion each": 20 * np.eye(4, dtype=int)[np.arange(count) % 4],
        }[design]
        speaker, emotion = np.divmod(np.repeat(np.arange(4 * count), clips.ravel()), 4)
        margins = (
            rng.normal(mean_margin, corpus_std) + rng.normal(0, 0.48, (count, 1)) + rng.normal(0, 0.36, (count, 4))
        )
        first = margins[speaker, emotion] + rng.normal(size=len(speaker))
        second = first + rng.normal(0.2, corpus_std) + rng.normal(0, 0.3, count)[speaker]
        parts.append(np.c_[np.full(len(speaker), corpus), speaker, emotion, first > 0, second > 0])
    rows = pd.DataFrame(np.vstack(parts), columns=["corpus", "speaker", "emotion", "a", "b"]).reset_index(names="file")
    return [rows.assign(predicted=np.where(rows[system], rows.emotion, -1)) for system in "ab"]


def compute_coverage(speakers, design, mean_margin, corpus_std, run_count):
    """Return the percentages of runs in which `interval` and `difference` contain the true values."""
    rng, over, covered = np.random.default_rng(1), "corpora" if corpus_std else "speakers", []
    variance = 1 + 0.48**2 + 0.36**2 + corpus_std**2
    true_uar = 100 * stats.norm.cdf(mean_margin / np.sqrt(variance))
    gain = 100 * stats.norm.cdf((mean_margin + 0.2) / np.sqrt(variance + 0.3**2 + corpus_std**2)) - true_uar
    for _ in range(run_count):
        first, second = simulate_predictions(rng, speakers, design, mean_margin, corpus_std)
        score, paired = scoring.interval(first, over=over), scoring.difference(second, first, over=over)
        covered.append([score.low <= true_uar <= score.high, paired.low <= gain <= paired.high])
    return 100 * np.mean(covered, axis=0)


CASES = {
    "5 speakers": ([5], "even", 0.5, 0),
    "5 speakers, near a perfect score": ([5], "even", 2, 0),
    "6 unequal speakers": ([6], "uneven", 0.5, 0),
    "20 unequal speakers": ([20], "uneven", 0.5, 0),
    "12 speakers with one emotion each": ([12], "one emotion each", 0.5, 0),
    "corpora of 2, 6 and 10 unequal speakers": ([2, 6, 10], "uneven", 0.5, 0),
    "over 5 corpora that differ": ([6] * 5, "even", 0.5, 0.4),
}


def test_intervals_have_nominal_coverage():
    actual = pd.DataFrame({name: compute_coverage(*case, run_count=100) for name, case in CASES.items()})
    assert actual.mean(axis=1).between(94, 99).all(), actual
    assert actual.min().min() >= 88, actual  # 93, less two standard errors of 100 runs


if __name__ == "__main__":  # the table in docs/methods.md
    for name, case in CASES.items():
        print(name, compute_coverage(*case, run_count=1000))
