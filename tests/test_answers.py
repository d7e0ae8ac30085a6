"""The verdicts of notebooks 08 to 10, for positive, negative and inconclusive differences."""

import numpy as np
import pandas as pd
import pytest

from sertools import scoring
from sertools.scoring import Estimate

POSITIVE, NEGATIVE, INCONCLUSIVE = Estimate(5, 2, 8), Estimate(-5, -8, -2), Estimate(5, -1, 11)


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ([POSITIVE, POSITIVE], "Yes"),
        ([NEGATIVE, NEGATIVE], "No, it is worse"),
        ([INCONCLUSIVE, Estimate(30)], "Not measurably"),
        ([INCONCLUSIVE, POSITIVE, INCONCLUSIVE], "Yes for b; not measurably for a and c"),
        ([NEGATIVE, POSITIVE], "Yes for b; no, it is worse for a"),
    ],
)
def test_verdicts_covers_every_difference(differences, expected):
    assert scoring.verdicts(dict(zip("abc", differences, strict=False))) == expected


@pytest.mark.parametrize(("vote_accuracy", "expected"), [(100, "Yes"), (20, "No, it is worse"), (70, "Not measurably")])
def test_vote_is_compared_with_best_member(load_notebook, blobs, vote_accuracy, expected):
    accuracies = {"network": 50, "KNN": 70, "tree": 30, "SVM": 60}
    accuracies |= {"vote": vote_accuracy, "soft vote": 80, "strict vote": 10}
    predictions = {
        name: blobs.assign(predicted=blobs.emotion.where(np.arange(240) % 10 < accuracy / 10, "wrong"))
        for name, accuracy in accuracies.items()
    }
    leads = load_notebook("08_filters_and_voting").compare_with_best_member(predictions)
    assert (leads["best member"], leads["vote"].verdict()) == ("KNN", expected)
    assert leads["vote"].value == pytest.approx(vote_accuracy - 70, abs=1)


@pytest.mark.parametrize(
    ("slope", "p_value", "expected"),
    [
        (POSITIVE, 0.001, "Yes, with the pitch"),
        (POSITIVE, 0.04, "The evidence is mixed"),  # significant only without the Bonferroni correction
        (INCONCLUSIVE, 0.001, "The evidence is mixed"),
        (INCONCLUSIVE, 0.2, "These corpora do not show it"),
        (NEGATIVE, 0.99, "These corpora do not show it"),
    ],
)
def test_format_relatedness_verdict(load_notebook, slope, p_value, expected):
    slopes = pd.DataFrame({"UAR per shared level": [slope, INCONCLUSIVE], "p": [p_value, 0.5]}, ["pitch", "level"])
    assert load_notebook("10_unseen_languages").format_relatedness_verdict(slopes) == expected


@pytest.mark.parametrize(
    ("lower_bound", "gain", "expected_prefix"),
    [
        (40, POSITIVE, "Partly: the selected ones carry over better"),
        (40, NEGATIVE, "Partly: the selected ones carry over worse"),
        (40, INCONCLUSIVE, "Partly: the selected ones carry over not measurably"),
        (20, POSITIVE, "These corpora do not show it"),
    ],
)
def test_format_independence_verdict(load_notebook, lower_bound, gain, expected_prefix):
    score = Estimate(50, lower_bound, 60)
    verdict = load_notebook("10_unseen_languages").format_independence_verdict(score, 25, {"an SVM": gain})
    assert verdict.startswith(expected_prefix)


@pytest.mark.parametrize(
    ("gain", "expected"),
    [(POSITIVE, "a gain of 5 points"), (NEGATIVE, "a loss of 5 points"), (INCONCLUSIVE, "nothing measurable")],
)
def test_format_labels_verdict(load_notebook, gain, expected):
    verdict = load_notebook("10_unseen_languages").format_labels_verdict({"pitch": gain}, 30)
    assert verdict == f"30 clips bring {expected} with the pitch"
