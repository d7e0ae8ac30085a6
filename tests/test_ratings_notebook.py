"""The methods of notebook 15, on cases with known answers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor

from scripts.build_ratings import read_sertus_ratings
from sertools.features.feature_table import keep_features
from sertools.scoring import Estimate


@pytest.fixture(scope="module")
def notebook(load_notebook):
    return load_notebook("15_arousal_and_valence")


def test_other_language_also_holds_the_speaker_out(notebook):
    table = pd.DataFrame({"speaker": list("aabb"), "language": ["Danish", "English"] * 2, "arousal": [1.0, 2, 3, 4]})
    table = keep_features(table.assign(corpus="x", file=list("wxyz"), pitch=0.0), ["pitch"])

    rows = notebook.predict_across_languages(DummyRegressor(), table, "arousal", np.array([0, 0, 1, 1]))

    predicted = rows.pivot(index="rating", columns="is_same_language", values="predicted")
    assert list(predicted[True]) == [3, 4, 1, 2]
    assert list(predicted[False]) == [4, 3, 2, 1]


def test_share_within_pairs_counts_only_errors(notebook):
    predictions = pd.DataFrame(
        [("angry", "happy"), ("neutral", "sad"), ("sad", "neutral"), ("happy", "sad"), ("sad", "sad")],
        columns=["emotion", "predicted"],
    ).assign(corpus="x", file=list("abcde"), speaker="s")

    assert notebook.estimate_share_within_pairs(predictions).value == 75


@pytest.mark.parametrize(
    ("best", "expected"),
    [
        (Estimate(0.6, -0.1, 0.9), "not at all"),
        (Estimate(0.2, 0.1, 0.3), "only weakly"),
        (Estimate(0.6, 0.5, 0.7), "usefully"),
    ],
)
def test_describe_predictability(notebook, best, expected):
    assert notebook.describe_predictability([Estimate(0, -0.2, 0.2), best]) == expected


def test_sertus_ratings_are_read_from_the_corpus_files(tmp_path):
    directory = tmp_path / "sertus" / "release"
    directory.mkdir(parents=True)
    for value, name in enumerate(["Score-activation.csv", "Score_valence.csv", "Score_dominance.csv"]):
        (directory / name).write_text(f"Name,Score\nEMO1{'.wav' if value else ''},{value}.123\n")

    assert dict(read_sertus_ratings(directory.parent).loc["EMO1"]) == {
        "arousal": 0.12,
        "valence": 1.12,
        "dominance": 2.12,
    }
