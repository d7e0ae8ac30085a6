"""Feature tables: one row a clip, and a record of which columns are features.

The names are stored in the table's `attrs`, which survive filtering, `assign`, pickling and Parquet.
"""

import re
from collections.abc import Iterable
from typing import Any, Self

import pandas as pd
from pandas.api.types import is_numeric_dtype

from sertools.corpora import CLIP_COLUMNS
from sertools.errors import CorpusError
from sertools.features.feature_set import get_feature_set

# These columns describe a clip, and are never features.
METADATA_COLUMNS = [*CLIP_COLUMNS, "recording", "source", "path", "start", "end", "channel"]
_REMEDY = "Name them with `table = sertools.evaluation.keep_features(table, columns)`."


class _FeatureNames(tuple[str, ...]):
    """An immutable tuple that is not copied. pandas deep-copies `attrs` in every operation."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class FeatureTable(pd.DataFrame):
    """A DataFrame that keeps its features through `merge`, `join` and `concat`, where pandas drops `attrs`."""

    @property
    def _constructor(self) -> type[FeatureTable]:
        return FeatureTable

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> Self:
        super().__finalize__(other, method, **options)
        if method in ("merge", "concat"):
            tables = [operand for operand in other.input_objs if isinstance(operand, pd.DataFrame)]
            names = (name for table in tables for name in table.attrs.get("features", ()) if name in table)
            self.attrs["features"] = _FeatureNames(dict.fromkeys(names))
        return self


def keep_features(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """Declare which columns of a table are its features.

    Parameters
    ----------
    table : DataFrame
        One row a clip. If it already has features, those that are not in `columns` are dropped.
    columns : iterable of str
        The features, in the order that models will get them.

    Returns
    -------
    DataFrame
        A feature table. Its other columns, and any that are added later, never reach a model.

    Examples
    --------
    >>> table = keep_features(pd.DataFrame({"emotion": ["sad"], "pitch": [110.0]}), ["pitch"])
    >>> list(features_of(table.assign(age=30)))
    ['pitch']
    """
    names = _FeatureNames(dict.fromkeys([columns] if isinstance(columns, str) else columns))
    numeric_columns = set(_get_candidate_columns(table))
    if invalid_names := [name for name in names if name not in numeric_columns]:
        raise CorpusError(
            f"a feature must be a numeric column that is not metadata, unlike {_format_names(invalid_names)}"
        )
    dropped_names = set(table.attrs.get("features", ())) - set(names)
    feature_table = FeatureTable(table.drop(columns=list(dropped_names), errors="ignore"))
    feature_table.attrs = table.attrs | {"features": names}
    return feature_table


def features_of(table: pd.DataFrame) -> pd.DataFrame:
    """Select the feature columns of a feature table.

    Parameters
    ----------
    table : DataFrame
        From `Study.table` or `keep_features`. A table with no record of its features, such as one read
        from CSV, is accepted if its numeric columns, apart from metadata, all belong to one built-in feature set.

    Returns
    -------
    DataFrame, shape (clips, features)

    Raises
    ------
    CorpusError
        If the features cannot be distinguished from the other columns.
    """
    candidates = _get_candidate_columns(table)
    declared_names = table.attrs.get("features") or (candidates if _is_builtin_set(candidates) else [])
    present_names = [name for name in declared_names if name in table]
    missing_names = [name for name in declared_names if name not in table]
    undeclared_names = sorted(set(candidates) - set(present_names), key=str)
    if not present_names:
        raise CorpusError(
            f"the table does not record which of its numeric columns ({_format_names(undeclared_names)}) "
            f"are features. {_REMEDY}"
        )
    if missing_names and undeclared_names:
        raise CorpusError(
            f"the table lacks the features {_format_names(missing_names)}, which may have been renamed to "
            f"{_format_names(undeclared_names)}. {_REMEDY}"
        )
    return pd.DataFrame(table[present_names])


def _get_candidate_columns(table: pd.DataFrame) -> list[str]:
    """Return the numeric columns that are not metadata."""
    return [name for name, dtype in table.dtypes.items() if is_numeric_dtype(dtype) and name not in METADATA_COLUMNS]


def _is_builtin_set(columns: list[str]) -> bool:
    """Return whether `columns` all belong to an embedding, or all to one of the other built-in feature sets."""
    if all(re.fullmatch(r"(clean|averaged|noisy|degraded|hf)\.\d+\.\d+", str(name)) for name in columns):
        return True
    feature_sets = map(get_feature_set, ["thesis", "portable", "is09", "chapter2"])
    return any(set(columns) <= set(feature_set.columns) for feature_set in feature_sets)


def _format_names(names: list[str]) -> str:
    """Format the first three `names`, and the count of the others."""
    first_names = ", ".join(map(str, names[:3])) or "none"
    return f"{first_names} and {len(names) - 3} more" if len(names) > 3 else first_names
