"""Feature tables that a user passes to `evaluate`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sertools.corpora import custom
from sertools.errors import CorpusError
from sertools.evaluate import evaluate
from sertools.evaluate.feature_leaks import check_feature_leaks
from sertools.evaluate.feature_tables import resolve_feature_source
from sertools.features.feature_table import features_of


@pytest.fixture(autouse=True)
def write_manifest(tmp_path, pitch_manifest, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pitch_manifest.assign(Sex="f").to_csv("list.csv", index=False)


@pytest.mark.parametrize(
    "text",
    [
        "file,x,y\nclips/low/0.wav,1.5,\nclips/high/1.wav,−2,3",
        "Mine\n;File name;x;y;Sex;label;note\n0;clips\\high\\1.wav;-2;3;1;1;a\n1;clips\\low\\0.wav;1,5;NaN;0;0;b",
        "name,file,x,y\nz,/elsewhere/0.flac,1.5,--undefined--\nz,/elsewhere/1.flac,-2,3",
        "file,x,y\nresampled/0.wav,1.5,inf\nresampled/1.wav,-2,3\nresampled/2.wav,0,0\nresampled/2.wav,1,1",
    ],
)
def test_table_formats_give_the_same_features(text):
    Path("mine.csv").write_text(text)
    clips = custom.read_corpus("list.csv", include_extra_columns=True)[0].assign(emotion="one")
    table = resolve_feature_source("mine.csv", "mine", clips)
    assert features_of(table).fillna(99).to_dict("list") == {"x": [-2, 1.5], "y": [3, 99]}
    assert list(table.file) == ["clips/high/1.wav", "clips/low/0.wav"]


def test_clip_missing_from_one_table_is_excluded_from_the_grid(pitch_manifest):
    result = evaluate(
        "list.csv", "out", features=["portable", pitch_manifest[["file"]].assign(x=np.sin(range(24)))[1:]]
    )
    assert set(result.predictions.file) == set(pitch_manifest.file[1:])
    assert [Path(problem).name for problem in result.problems] == ["0.wav: has no row in DataFrame, or has several"]


@pytest.mark.parametrize(
    ("values", "message"), [([0, 1] * 12, "a code for the label"), ([*range(23), "oops"], "“oops” is not a number")]
)
def test_label_code_or_non_numeric_cell_is_rejected(pitch_manifest, values, message):
    with pytest.raises(CorpusError, match=message):
        evaluate("list.csv", "out", features=pitch_manifest[["file"]].assign(target=values))


CODES = np.repeat([0, 1, 2, 3], 50)
MERGED_LABELS = pd.Series(np.array(["angry", "happy", "neutral", "neutral"])[CODES])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (CODES, "a code"),
        (CODES == 0, "a code"),
        (np.r_[1, 1, CODES[2:]] / 4, "a code"),
        (np.arange(200) + 1000, "a row number"),
        (np.arange(200) % 70, "a row number"),
        (np.random.default_rng(0).permutation(200) * 10, "a row number"),
        (np.cumsum(np.random.default_rng(0).integers(1, 50, 200)), "a row number"),
    ],
)
def test_leaking_column_is_refused(values, message):
    with pytest.raises(CorpusError, match=f"mine: the column x is {message}"):
        check_feature_leaks(pd.DataFrame({"x": values}, dtype=float), MERGED_LABELS, "mine")


def test_only_the_leak_among_informative_and_integer_features_is_named():
    rng = np.random.default_rng(0)
    values = {
        "constant": 1,
        "missing": np.nan,
        "separable": CODES + rng.normal(0, 0.01, 200),
        "count": rng.poisson(1 + 2 * CODES),
        "sample_count": rng.choice(100_000, 200, replace=False),
        "target": CODES,
    }
    with pytest.raises(CorpusError, match=r"^mine: the column target is a code for the label\. Remove it\.$"):
        check_feature_leaks(pd.DataFrame(values, dtype=float), MERGED_LABELS, "mine")
