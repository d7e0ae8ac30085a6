"""The split or folds that a corpus defines in a `split` or `fold` column. See docs/your-corpus.md."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from sertools.corpora.names import build_alias_map, normalize_name
from sertools.errors import CorpusError

_SPLIT_NAMES = build_alias_map(
    train="training trn",
    dev="devel development val valid validation",
    test="testing tst eval evaluation",
)
_SPLIT_SUFFIX_PATTERN = re.compile(r"[ _-]?(?:set|data|split)?[ _-]?\d?$")
_TRAIN_ONLY_FOLD = "-1"  # as in scikit-learn's PredefinedSplit


def parse_split_name(name: str) -> str | None:
    """Return "train", "dev" or "test" for any usual spelling of one, and otherwise None.

    >>> [parse_split_name(name) for name in ("Development", "Test1", "training_set", "angry")]
    ['dev', 'test', 'train', None]
    """
    return _SPLIT_NAMES.get(_SPLIT_SUFFIX_PATTERN.sub("", normalize_name(name)))


def find_split_column(clips: pd.DataFrame) -> str | None:
    """Return the first of the columns `split` and `fold` that has several values, or None."""
    return next((name for name in ("split", "fold") if name in clips and clips[name].nunique(dropna=False) > 1), None)


def normalize_splits(clips: pd.DataFrame) -> pd.Series:
    """Return each clip's `split` as "train", "dev" or "test". Raise `CorpusError` for any other value."""
    splits = clips["split"].map(lambda value: parse_split_name(str(value)))
    if splits.isna().any():
        file, value = clips.loc[splits.isna(), ["file", "split"]].iloc[0]
        cause = "has no split" if pd.isna(value) else f"has the split “{value}”"
        raise CorpusError(f"{file} {cause}. Give each clip train, dev or test, or choose another protocol.")
    return splits


def get_predefined_folds(clips: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Number the predefined folds.

    A split is one fold: its test clips, or its dev clips if it has none. All other clips are training clips.

    Parameters
    ----------
    clips : DataFrame
        One row a clip, with its `file`, and its `split` or `fold`.

    Returns
    -------
    fold_ids : ndarray of int, shape (clips,)
        The fold in which each clip is tested, from 0, or -1 if it is only used for training.
    fold_names : list of str
        The corpus's name for each fold.

    Examples
    --------
    >>> get_predefined_folds(pd.DataFrame({"file": ["a", "b", "c"], "split": ["Train", "val", "TEST"]}))
    (array([-1, -1,  0]), ['test'])
    """
    if not (column := find_split_column(clips)):
        raise CorpusError("the protocol given needs a split or fold column with two or more values")
    if column == "split":
        splits = normalize_splits(clips)
        if splits.nunique() < 2:
            raise CorpusError(f"every clip's split is {splits.iloc[0]}, and the protocol given needs two splits")
        test_split = "test" if (splits == "test").any() else "dev"
        return np.where(splits == test_split, 0, -1), [test_split]
    if clips.fold.isna().any():
        file = clips.file[clips.fold.isna()].iloc[0]
        raise CorpusError(f"{file} has no fold. Give each clip one, or -1 if it is only for training.")
    folds = clips.fold.map(lambda value: normalize_name(str(value)).removesuffix(".0"))
    fold_names = sorted(set(folds) - {_TRAIN_ONLY_FOLD}, key=lambda name: (len(name), name))
    return pd.Index(fold_names).get_indexer(pd.Index(folds)), fold_names


def collapse_fold_rows(clips: pd.DataFrame, source: str | Path) -> pd.DataFrame:
    """Where `source` lists each clip once for every `fold`, replace `fold` and `split` by the clip's test fold."""
    if (clips.groupby("path").fold.nunique() < 2).all() or not clips.file.duplicated().any():
        return clips
    is_test = normalize_splits(clips) == "test"
    counts = clips.groupby("file").fold.agg(["nunique", "size"])
    is_invalid = (counts != clips.fold.nunique()).any(axis=1) | (is_test.groupby(clips.file).sum() > 1)
    if is_invalid.any():
        raise CorpusError(
            f"{source}: with both fold and split, each clip must be listed once in every fold and be tested in "
            f"one at most, unlike {is_invalid.idxmax()}"
        )
    test_folds = clips.fold[is_test].set_axis(clips.file[is_test])
    return clips.assign(fold=clips.file.map(test_folds).fillna(_TRAIN_ONLY_FOLD)).drop(columns="split")
