"""The methods of notebook 14, on tables with planted cues."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from sertools.features.feature_table import keep_features


@pytest.fixture(scope="module")
def notebook(load_notebook):
    return load_notebook("14_feature_importance")


@pytest.fixture(scope="module")
def table():
    """Three languages of ten speakers and one of two. Speakers with higher ids have more angry clips."""
    rows = [
        (language, speaker, emotion)
        for language, speaker_count in {"a": 10, "b": 10, "c": 10, "small": 2}.items()
        for speaker in range(speaker_count)
        for emotion in ["angry"] * (2 + speaker) + ["neutral"] * (11 - speaker)
    ]
    table = pd.DataFrame(rows, columns=["language", "speaker", "emotion"])
    is_angry = table.emotion == "angry"
    planted = pd.DataFrame(
        {
            "shared.first": is_angry * table.language.map({"a": 3, "b": 3, "c": 3, "small": -3}),
            "reversed": is_angry * table.language.map({"a": 3, "b": -3, "c": 0, "small": 0}),
            "local": is_angry * table.language.map({"a": 1.5, "b": 0, "c": 0, "small": 0}),
            "voice": 2 * table.speaker,  # correlates with anger across speakers, but not within one
            "noise": 0,
        }
    )
    planted += np.random.default_rng(0).normal(size=planted.shape)
    planted = planted.assign(**{"shared.copy": planted["shared.first"], "constant": 1.0})
    return keep_features(table.assign(corpus=table.language, file=table.index.astype(str)).join(planted), planted)


def test_planted_cues_get_their_verdicts(notebook, table):
    verdicts = notebook.judge_cues(notebook.estimate_cues(table)).verdict["angry"]

    assert dict(verdicts[verdicts != "neither"]) == {
        "shared.first": "agrees",
        "shared.copy": "agrees",
        "reversed": "reverses",
    }


def test_interval_is_the_paired_t_interval_over_speakers(notebook, table):
    rows = table[table.language == "a"]
    means = rows.groupby(["speaker", "emotion"]).local.mean().unstack()
    scale = (rows.local - rows.groupby("speaker").local.transform("mean")).std()
    expected = stats.ttest_rel(means.angry / scale, means.neutral / scale)

    shifts = notebook.estimate_cues(table)

    actual = shifts.loc[("a", "angry", "local"), ["low", "high", "p"]]
    assert list(actual) == pytest.approx([*expected.confidence_interval(), expected.pvalue])
    assert shifts.loc["small"].low.isna().all()


def test_importance_goes_to_the_planted_family_and_not_to_the_voice(notebook, table):
    losses = notebook.compute_importances(LogisticRegression(max_iter=1000), table[table.language != "small"], 5).mean()

    assert losses["shared"] > 30
    assert losses[["voice", "noise", "constant"]].abs().max() < 2


def test_shuffling_stays_within_each_speaker(notebook, table):
    voices = keep_features(table.assign(voice=table.speaker.astype(float)), ["voice"])

    assert (notebook.compute_importances(LogisticRegression(), voices, 2).voice == 0).all()


@pytest.mark.parametrize(
    ("kept", "dropped", "expected"),
    [
        (["agrees", "agrees", "reverses"], ["neither"], "Most are, a larger share"),
        (["agrees", *["neither"] * 19], ["agrees", "neither"], "Few are, and no larger"),
        (["reverses"], ["agrees"], "No"),
    ],
)
def test_format_selection_verdict(notebook, kept, dropped, expected):
    assert notebook.format_selection_verdict(pd.Series(kept), pd.Series(dropped)).startswith(expected)
