"""Compute a feature table from a clip table, and read the committed tables, which `scripts/` rebuilds."""

import json
import os
from typing import Any

import pandas as pd

from sertools import audio, features
from sertools.corpora import CLIP_COLUMNS, everyday, registry
from sertools.features import FeatureSet
from sertools.features.feature_table import keep_features
from sertools.features.signal_statistics import SKETCH_COLUMNS
from sertools.utils import cache

# A wheel has the notebooks and tables inside the package, and a checkout has them beside it.
_WHEEL_BUNDLE = cache.PACKAGE_DIRECTORY / "bundle"
BUNDLE_DIRECTORY = _WHEEL_BUNDLE if _WHEEL_BUNDLE.is_dir() else cache.PACKAGE_DIRECTORY.parent
FEATURES_DIRECTORY = BUNDLE_DIRECTORY / "data" / "features"
PUBLISHED_DIRECTORY = BUNDLE_DIRECTORY / "data" / "published"
CORPORA = ("emodb", "tess", "emovo", "urdu", "ravdess", "nemo", "banglaser", "emotiontts_ko")
FURTHER_CORPORA = ("ased", "emotale")  # also committed, but in an experiment only if it names them
SOURCES: dict[str, registry.Corpus | everyday.Source] = {**registry.KNOWN_CORPORA, **everyday.SOURCES}
KEY_COLUMNS = ["corpus", "file"]


def compute(clips: pd.DataFrame, feature_set: FeatureSet | str) -> tuple[pd.DataFrame, dict[str, str]]:
    """Compute the feature table of a clip table.

    Parameters
    ----------
    clips : DataFrame
        One row a clip, with its `path`. Where `start` and `end` are given, in seconds, the clip is that span.
        Where `channel` is given, counted from 1, it is taken from that channel alone.
    feature_set : FeatureSet or str
        A `FeatureSet`, or the name of a built-in one.

    Returns
    -------
    table : DataFrame
        The usable clips in their original order, with the features instead of `path`, `start`, `end` and `channel`.
    problems : dict
        An error message for each other clip, keyed by its path and span.
    """
    span_columns = list(audio.Span._fields)
    locations = clips.reindex(columns=["path", *span_columns]).astype(dict.fromkeys(span_columns, float))
    unique = locations.drop_duplicates()
    values, problems = features.extract(
        unique.path, feature_set, spans=unique[["start", "end"]], channels=unique.channel
    )
    names = [audio.format_span_name(os.path.expanduser(path), *span) for path, *span in locations.to_numpy()]
    named_clips = clips.drop(columns=span_columns, errors="ignore").assign(path=pd.array(names, dtype="str"))
    table = named_clips.merge(values.drop_duplicates("file").rename(columns={"file": "path"}), on="path").drop(
        columns="path"
    )
    return keep_features(table, values.columns.drop("file")), problems


def read_table(name: str) -> pd.DataFrame:
    """Read a committed table.

    Parameters
    ----------
    name : str
        A file of `data/features/`, without its suffix.

    Returns
    -------
    DataFrame
        One row a clip. Its features are those that its metadata lists, or else its float32 columns.

    Examples
    --------
    >>> len(read_table("thesis").attrs["features"])
    118
    """
    table = pd.read_parquet(FEATURES_DIRECTORY / f"{name}.parquet")
    feature_names = read_metadata(name).get("features", list(table.select_dtypes("float32")))
    return keep_features(table, feature_names) if feature_names else table


def read_feature_set(name: str) -> pd.DataFrame:
    """Return the committed rows of the feature set `name`, if any, with the columns that `compute` would give."""
    if not (FEATURES_DIRECTORY / f"{name}.parquet").exists():
        return pd.DataFrame(columns=[*CLIP_COLUMNS, *features.get_feature_set(name).columns])
    table = read_table(name)
    if name == "embedding":  # this table also has the other training views, and the sketches
        return keep_features(table.drop(columns=SKETCH_COLUMNS), features.get_feature_set(name).columns)
    return table


def read_published(name: str) -> pd.DataFrame:
    """Read one of the tables from the papers, which `data/published/README.md` lists.

    Parameters
    ----------
    name : str
        The file name without `.csv`, such as "thesis_ladder" or "voting_uar".

    Returns
    -------
    DataFrame
        Indexed by its first column. Scores are in percent.

    Examples
    --------
    >>> print(read_published("thesis_accuracy").loc["ANN", "selected"])
    90.65
    """
    return pd.read_csv(PUBLISHED_DIRECTORY / f"{name}.csv", index_col=0)


def read_metadata(name: str) -> dict[str, Any]:
    """Return the contents of a committed table's JSON file, such as the `settings` that computed it."""
    return json.loads((FEATURES_DIRECTORY / f"{name}.json").read_text(encoding="utf-8"))
