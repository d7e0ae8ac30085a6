"""Outer and inner cross-validation folds for each protocol of docs/methods.md."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold

from sertools.corpora import predefined_splits
from sertools.errors import CorpusError

type Split = tuple[np.ndarray, np.ndarray]  # the training row indices and the test row indices

# The columns that define a group under each protocol. Under "given", only the inner folds use the groups.
_GROUP_COLUMNS = {
    "unseen_clips": [],
    "unseen_speakers": ["corpus", "speaker"],
    "unseen_language": ["language"],
    "each_speaker": ["corpus", "speaker"],
    "unseen_corpus": ["corpus"],
    "given": ["corpus", "speaker"],
}
PROTOCOLS = tuple(_GROUP_COLUMNS)
_MAX_GROUP_FRACTION = 0.9  # of the clips; holding out a larger group leaves too few to train on


def format_protocol(protocol: str) -> str:
    """Format a name in `PROTOCOLS` for display.

    Examples
    --------
    >>> format_protocol("unseen_speakers")
    'unseen speakers'
    """
    return protocol.replace("_", " ")


def check_trainable(labels: pd.Series, protocol: str) -> None:
    """Raise `CorpusError` if `labels`, the training emotions or ratings of a fold under `protocol`, do not vary."""
    if labels.nunique() < 2:
        held_out = "the test clips" if protocol == "given" else format_protocol(protocol)
        kind = "emotion" if labels.name == "emotion" else f"value of {labels.name}"
        raise CorpusError(f"with {held_out} held out, only one {kind} is left to train on")


def get_strata(table: pd.DataFrame) -> pd.Series:
    """Return an id for each row's `corpus` and `emotion`, which folds distribute evenly. Rated clips may have none."""
    return table.groupby([table.corpus, _get_emotions(table)]).ngroup()


def _get_emotions(table: pd.DataFrame) -> np.ndarray:
    return table.emotion.astype(object).fillna("").to_numpy() if "emotion" in table else np.zeros(len(table))


def get_group_ids(table: pd.DataFrame, protocol: str) -> np.ndarray:
    """Identify the groups of clips that a split must not separate.

    Clips with the same `recording`, which are copies or overlapping spans, always share a group. So do all the spans
    of one file, unless the groups could then not be split usefully: if one had over 90% of the clips, as with a single
    long recording, or if half of the labels were each confined to one group, as with one recording per emotion.

    Parameters
    ----------
    table : DataFrame
        One row a clip, with `corpus`, `speaker`, `emotion`, `language` and, if duplicates are marked, `recording`.
        A row whose `recording` is missing is a recording of its own. `file` tells which clips are spans of one file.
    protocol : str
        One of `PROTOCOLS`: what the test clips must not share with the training clips.

    Returns
    -------
    ndarray of int, shape (clips,)
    """
    if protocol not in PROTOCOLS:
        raise ValueError(f"protocol must be one of {PROTOCOLS}, not {protocol!r}")
    columns, clip_count = _GROUP_COLUMNS[protocol], len(table)
    group_ids = table.groupby(columns, dropna=False).ngroup().to_numpy() if columns else np.arange(clip_count)
    if "recording" in table:
        group_ids = _merge_groups(group_ids, pd.factorize(table.recording)[0])
    if "file" not in table or not table.file.astype("str").str.contains("#t=").any():
        return group_ids
    merged_ids = _merge_groups(group_ids, get_file_ids(table))
    is_label_spread = pd.Series(merged_ids).groupby(_get_emotions(table)).nunique() > 1
    is_splittable = np.bincount(merged_ids).max() <= _MAX_GROUP_FRACTION * clip_count and is_label_spread.mean() > 0.5
    return merged_ids if is_splittable else group_ids


def get_file_ids(table: pd.DataFrame) -> np.ndarray:
    """Return an id for each row's `corpus` and `file`, which all the spans and channels of one file share."""
    files = table.file.str.replace(r"#t=[^/]*$", "", regex=True)  # the fragment of `audio.format_span_name`
    return pd.MultiIndex.from_arrays([table.corpus, files]).factorize()[0]


def _merge_groups(group_ids: np.ndarray, link_ids: np.ndarray) -> np.ndarray:
    """Merge the groups of the clips that have the same value in `link_ids`. A value of −1 links nothing."""
    # Groups and links are the nodes of a bipartite graph, in which each clip is an edge.
    clip_count, is_linked = len(group_ids), link_ids >= 0
    edges = group_ids[is_linked], link_ids[is_linked] + clip_count
    graph = coo_array((np.ones(is_linked.sum()), edges), shape=(2 * clip_count, 2 * clip_count))
    return connected_components(graph, directed=False)[1][group_ids]


def assign_folds(strata: ArrayLike, groups: ArrayLike | None, *, fold_count: int = 5, seed: int = 0) -> np.ndarray:
    """Assign clips to stratified folds without separating any group.

    Parameters
    ----------
    strata : array-like, shape (clips,)
        The values to distribute evenly over the folds, such as the emotions.
    groups : array-like, shape (clips,), or None
        Clips with the same value share a fold. With None, each clip is a group.
    fold_count : int
        The number of folds, which is reduced to the number of groups if that is smaller.
    seed : int
        Seeds the shuffling of the groups.

    Returns
    -------
    ndarray of int, shape (clips,)
        Each clip's fold, from 0.

    Raises
    ------
    CorpusError
        If there is only one group.
    """
    stratum_ids = np.unique(strata, return_inverse=True)[1]
    group_ids = np.arange(len(stratum_ids)) if groups is None else np.unique(groups, return_inverse=True)[1]
    group_count = int(group_ids.max()) + 1
    if min(fold_count, group_count) < 2:
        raise CorpusError(
            "cannot split: all the clips are of one speaker or language, or are linked by copies or overlapping spans"
        )
    if group_count <= fold_count:
        return group_ids

    rng = np.random.default_rng(seed)
    if np.bincount(stratum_ids).max() < fold_count or group_count > len(stratum_ids) // 2:
        # StratifiedGroupKFold rejects such small strata, and is slow on so many groups: assign groups round-robin.
        first_rows = rng.permutation(np.unique(group_ids, return_index=True)[1])
        groups_by_stratum = group_ids[first_rows[np.argsort(stratum_ids[first_rows], kind="stable")]]
        return (np.argsort(groups_by_stratum) % fold_count)[group_ids]

    fold_ids = np.empty(len(stratum_ids), int)
    shuffled_ids = rng.permutation(group_count)[group_ids]
    # StratifiedGroupKFold sorts the groups by their class counts, so shuffling only breaks its ties. Other seeds
    # than 0 therefore perturb the counts too, with a bootstrap sample of the clips.
    rows = np.r_[np.arange(len(fold_ids)), rng.integers(len(fold_ids), size=len(fold_ids) if seed else 0)]
    splits = StratifiedGroupKFold(fold_count).split(rows, stratum_ids[rows], shuffled_ids[rows])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a stratum may have under `fold_count` clips
        for fold_id, (_, test) in enumerate(splits):
            fold_ids[rows[test]] = fold_id
    return np.unique(fold_ids, return_inverse=True)[1]  # renumbered, since a fold may be empty


def get_fold_ids(
    table: pd.DataFrame, protocol: str = "unseen_speakers", *, fold_count: int = 5, seed: int = 0
) -> np.ndarray:
    """Assign each clip to an outer fold, stratified by corpus and emotion.

    Parameters
    ----------
    table : DataFrame
        One row a clip, with `corpus`, `speaker`, `emotion`, `language` and, if duplicates are marked, `recording`.
    protocol : str
        One of `PROTOCOLS`: what the test clips must not share with the training clips. Under "given", the
        table's `split` or `fold` column defines the folds, even if they share speakers.
    fold_count : int
        The maximum number of folds. Under "each_speaker", "unseen_corpus" and "unseen_language" it is ignored, and
        each group is a fold.
    seed : int
        Seeds the shuffling of the groups.

    Returns
    -------
    ndarray of int, shape (clips,)
        From 0, or −1 for a clip that a predefined split uses only for training.
    """
    if protocol == "given":
        return predefined_splits.get_predefined_folds(table)[0]
    if protocol not in ("unseen_clips", "unseen_speakers"):
        fold_count = len(table)
    return assign_folds(get_strata(table), get_group_ids(table, protocol), fold_count=fold_count, seed=seed)


def filter_test_folds(fold_ids: np.ndarray, test_mask: ArrayLike) -> np.ndarray:
    """Renumber the folds that contain a `test_mask` row, and set all others to −1.

    Examples
    --------
    >>> filter_test_folds(np.array([0, 1, 1, 2]), [False, False, True, True]).tolist()
    [-1, 0, 0, 1]
    """
    test_fold_ids = np.unique(fold_ids[np.asarray(test_mask)])
    return np.where(np.isin(fold_ids, test_fold_ids), np.searchsorted(test_fold_ids, fold_ids), -1)


def choose_inner_protocol(
    table: pd.DataFrame,
    protocol: str,
    fold_ids: np.ndarray | None = None,
    *,
    min_groups: int = 2,
    min_groups_per_class: int = 1,
) -> str:
    """Choose the protocol of the inner folds, on which a model is tuned and calibrated.

    Parameters
    ----------
    table : DataFrame
        One row a clip, as for `get_group_ids`.
    protocol : str
        The preferred protocol, usually that of the outer folds.
    fold_ids : ndarray of int, shape (clips,), optional
        The outer folds, each of which defines a training set. By default the whole table is the training set.
    min_groups : int
        The number of groups that every training set needs.
    min_groups_per_class : int
        The number of groups in which each emotion of a training set must occur.

    Returns
    -------
    str
        The first of `protocol` and "unseen_speakers" that has enough groups, or else "unseen_clips".
        "given" and "each_speaker" are treated as "unseen_speakers".

    Examples
    --------
    >>> table = pd.DataFrame({"corpus": "a", "speaker": [1, 2, 3], "language": ["en", "en", "de"], "emotion": "sad"})
    >>> choose_inner_protocol(table, "unseen_language")
    'unseen_language'
    >>> choose_inner_protocol(table, "unseen_language", min_groups=3)
    'unseen_speakers'
    """
    if fold_ids is None:
        training_masks = [np.ones(len(table), bool)]
    else:
        training_masks = [fold_ids != fold_id for fold_id in range(fold_ids.max() + 1)]
    preferred = "unseen_speakers" if protocol in ("given", "each_speaker") else protocol
    y = _get_emotions(table)
    for candidate in preferred, "unseen_speakers":
        groups = get_group_ids(table, candidate)
        if all(_has_enough_groups(y[mask], groups[mask], min_groups, min_groups_per_class) for mask in training_masks):
            return candidate
    return "unseen_clips"


def _has_enough_groups(y: ArrayLike, groups: ArrayLike, min_groups: int = 2, min_groups_per_class: int = 1) -> bool:
    """Return whether inner folds can hold `groups` out. The thresholds are those of `choose_inner_protocol`."""
    group_ids = pd.Series(np.asarray(groups))
    groups_per_class = group_ids.groupby(np.asarray(y)).nunique(dropna=False)
    return group_ids.nunique(dropna=False) >= min_groups and groups_per_class.min() >= min_groups_per_class


def inner_splits(y: ArrayLike, groups: ArrayLike | None, *, fold_count: int = 5) -> list[Split]:
    """Split a training set into inner folds, for tuning.

    Parameters
    ----------
    y : array-like, shape (clips,)
        The labels.
    groups : array-like, shape (clips,), or None
        The groups to hold out. With fewer than two, individual clips are held out.
    fold_count : int
        The maximum number of splits.

    Returns
    -------
    list of (train, test)
        Row indices.
    """
    if groups is not None and not _has_enough_groups(y, groups):
        groups = None
    return list(PredefinedSplit(assign_folds(y, groups, fold_count=fold_count)).split())


def make_tuning_splits(y: np.ndarray, groups: ArrayLike | None) -> list[Split]:
    """Return up to three `inner_splits`, omitting any whose training rows have only one class in `y`."""
    return [(train, test) for train, test in inner_splits(y, groups, fold_count=3) if len(np.unique(y[train])) > 1]


def sample_balanced(table: pd.DataFrame, rows: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sample rows without replacement, with the emotions' counts as equal as possible.

    Parameters
    ----------
    table : DataFrame
        One row a clip, with its `emotion`.
    rows : ndarray of int
        The row indices to sample from.
    size : int
        The sample size. If `rows` is shorter, all of it is returned.
    rng : numpy.random.Generator

    Returns
    -------
    ndarray of int
        The sampled row indices.
    """
    shuffled_rows = rng.permutation(rows)
    emotions = table.emotion.iloc[shuffled_rows]
    rank_in_class = emotions.groupby(emotions.to_numpy()).cumcount().to_numpy()
    return shuffled_rows[np.argsort(rank_in_class, kind="stable")][:size]
