"""Rename, merge and drop a user's labels. See docs/your-corpus.md."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from sertools.corpora.names import EMOTION_NAMES, normalize_name, unify_spellings
from sertools.errors import CorpusError


def relabel_clips(
    clips: pd.DataFrame,
    *,
    rename: Mapping[str, str] | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    other_labels: Iterable[str] = (),
) -> pd.DataFrame:
    """Rename and filter the labels of a clip table or a feature table. A label may be given by any alias.

    Parameters
    ----------
    clips : DataFrame
        One row a clip, with its `emotion`.
    rename : dict, optional
        Maps old labels to new ones. Labels that get the same name are merged.
    drop : list of str
        The labels to exclude, by their old or new names.
    keep : list of str
        If given, the only labels to include, by their new names.
    other_labels : iterable of str
        Labels that may be named although no clip has them, such as those of outvoted raters.

    Returns
    -------
    DataFrame
        The remaining rows.

    Raises
    ------
    CorpusError
        If `rename`, `drop` or `keep` names a label that no clip has, or no clip remains.

    Examples
    --------
    >>> clips = pd.DataFrame({"emotion": ["excited", "happy", "xxx"]})
    >>> relabel_clips(clips, rename={"Excited": "joy"}, drop=["xxx"]).emotion.tolist()
    ['happy', 'happy']
    """
    drop, keep = list_labels(drop), list_labels(keep)
    old_names = pd.Series([*clips.emotion.dropna().unique(), *other_labels], dtype="str")
    new_names = rename_labels(old_names, rename)
    _check_labels_exist(map(str, rename or {}), old_names, "rename")
    _check_labels_exist(drop, pd.concat([old_names, new_names]), "drop")
    _check_labels_exist(keep, new_names, "keep")

    new_labels = rename_labels(clips.emotion, rename)
    old_keys, new_keys = (labels.map(_normalize_label, na_action="ignore") for labels in (clips.emotion, new_labels))
    dropped_keys = set(map(_normalize_label, drop))
    is_included = ~old_keys.isin(dropped_keys) & ~new_keys.isin(dropped_keys)
    if keep:
        is_included &= new_keys.isin(set(map(_normalize_label, keep)))
    if len(clips) and not is_included.any():
        raise CorpusError(f"no clip remains with drop={drop} and keep={keep}")
    return clips.assign(emotion=new_labels)[is_included]


def rename_labels(labels: pd.Series, rename: Mapping[str, str] | None) -> pd.Series:
    """Apply `rename`, and give each label one spelling. A missing label stays missing."""
    new_names = {_normalize_label(str(old)): str(new) for old, new in (rename or {}).items()}
    renamed = {label: new_names.get(_normalize_label(label), label) for label in labels.dropna().unique()}
    return unify_spellings(labels.map(renamed), EMOTION_NAMES)


def list_labels(labels: Sequence[str]) -> list[str]:
    """Return one label, or a sequence of them, as a list of text."""
    return [labels] if isinstance(labels, str) else list(map(str, labels))


def _normalize_label(label: str) -> str:
    return EMOTION_NAMES.get(normalize_name(label), normalize_name(label))


def _check_labels_exist(requested_labels: Iterable[str], labels: pd.Series, option: str) -> None:
    available = sorted(labels.unique())
    keys = set(map(_normalize_label, available))
    for label in requested_labels:
        if _normalize_label(label) not in keys:
            raise CorpusError(f"there is no label “{label}” to {option}. The labels are {', '.join(available[:50])}.")
