"""A feature table records which of its columns are features."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier

from scripts.tables import write_table
from sertools import features
from sertools.errors import CorpusError
from sertools.evaluation import cross_validate, features_of, keep_features, predict_splits, standardise_by_corpus
from sertools.features.effects import compute_effect_sizes
from sertools.scoring import uar
from sertools.storage import tables
from sertools.study import Study

FEATURE_NAMES = ["signal", "noise0", "noise1", "noise2"]
AGES = pd.DataFrame({"speaker": list("01234567"), "age": range(20, 28)})
TRANSFORMS = {
    "assign": lambda table: table.assign(age=1.0),
    "merge": lambda table: table.merge(AGES, on="speaker"),
    "join": lambda table: table.join(AGES.age),
    "concat columns": lambda table: pd.concat([table, AGES.age], axis=1),
    "concat rows": lambda table: pd.concat([table, pd.DataFrame(table).assign(age=1)]),
    "filter": lambda table: table.query("emotion != 'sad'").sample(50, random_state=0).reset_index(),
    "group": lambda table: next(iter(table.groupby("corpus")))[1],
    "parquet": lambda table: pd.read_parquet(io.BytesIO(table.to_parquet())),
    "worker": lambda table: pickle.loads(pickle.dumps(table)).merge(AGES),
    "standardise": standardise_by_corpus,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_added_column_does_not_become_feature(blobs, transform):
    table = blobs.assign(code=pd.factorize(blobs.emotion)[0].astype("float32"))
    assert list(features_of(TRANSFORMS[transform](table))) == FEATURE_NAMES


def test_label_code_column_does_not_change_results(blobs):
    noise = keep_features(blobs, FEATURE_NAMES[1:]).assign(recording=range(240))
    coded = noise.assign(code=pd.factorize(noise.emotion)[0])
    expected, actual = (cross_validate(RidgeClassifier(), table).predictions for table in (noise, coded))
    pd.testing.assert_frame_equal(actual, expected)
    assert list(compute_effect_sizes(coded)) == FEATURE_NAMES[1:]
    assert uar(predict_splits(RidgeClassifier(), coded, [(np.arange(80), np.arange(80, 240))])) < 50


def test_merge_combines_features_of_both_tables(blobs):
    first, second = keep_features(blobs, FEATURE_NAMES[2:]), keep_features(blobs, ["signal"])
    assert list(features_of(first.merge(second))) == ["noise1", "noise2", "signal"]
    assert list(features_of(blobs.drop(columns="signal"))) == FEATURE_NAMES[1:]


@pytest.mark.parametrize(
    "transform",
    [
        lambda table: AGES.merge(table),
        lambda table: pd.read_csv(io.StringIO(table.to_csv())),
        lambda table: table.rename(columns={"signal": "renamed"}),
        lambda table: table.merge(AGES.rename(columns={"age": "signal"}), on="speaker"),
    ],
)
def test_ambiguous_features_raise_error_with_remedy(blobs, transform):
    with pytest.raises(CorpusError, match=r"keep_features\(table, columns\)"):
        cross_validate(RidgeClassifier(), transform(blobs))


@pytest.mark.parametrize("name", ["emotion", "recording", "typo"])
def test_keep_features_rejects_metadata_and_unknown_columns(blobs, name):
    with pytest.raises(CorpusError, match=name):
        keep_features(blobs.assign(recording=1), ["signal", name])


def test_features_of_recognises_committed_table(tmp_path):
    expected = features.get_feature_set("portable").columns
    assert list(features_of(Study(tmp_path).table("portable").assign(code=1))) == expected
    unannotated_table = pd.read_parquet(tables.FEATURES_DIRECTORY / "portable.parquet")
    assert list(features_of(unannotated_table)) == expected
    with pytest.raises(CorpusError, match="keep_features"):
        features_of(unannotated_table.assign(code=1))


def test_write_table_preserves_feature_names(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "FEATURES_DIRECTORY", tmp_path)
    write_table("custom", blobs.assign(corpus="emodb", age=blobs.noise0.astype("float32")), {})
    assert list(features_of(tables.read_table("custom"))) == FEATURE_NAMES
