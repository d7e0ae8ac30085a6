"""Checks of an experiment's design: whether the clips allow a protocol, and what its folds share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sertools.corpora.predefined_splits import find_split_column
from sertools.corpora.ratings import parse_ratings
from sertools.errors import CorpusError
from sertools.scoring import MIN_SPEAKERS
from sertools.splits import check_trainable, format_protocol, get_file_ids, get_fold_ids, get_group_ids

# The column whose values a protocol holds out, and its plural for messages.
_HELD_OUT_COLUMNS = {
    "unseen_speakers": ("speaker", "speakers"),
    "each_speaker": ("speaker", "speakers"),
    "unseen_corpus": ("corpus", "corpora"),
    "unseen_language": ("language", "languages"),
}
_MIN_CLIPS_PER_LABEL = 5


def get_possible_folds(
    clips: pd.DataFrame, protocol: str | None = None, *, targets: Sequence[str] = (), seed: int = 0
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Assign folds under `protocol`, or under each default protocol that the clips allow.

    Parameters
    ----------
    clips : DataFrame
        A clip table or a feature table. With `recording`, duplicates share a fold.
    protocol : str, optional
        By default it is "given" if there is a `split` or `fold` column. Otherwise "unseen_speakers",
        "unseen_clips" and "unseen_language" are tried, in that order.
    targets : list of str
        The columns of ratings that are predicted instead of `emotion`.
    seed : int
        Seeds the folds.

    Returns
    -------
    folds : dict
        Each clip's fold id, under each possible protocol. The first is the one to report.
    notes : list of str
        Why a default protocol is missing, where that is not obvious.

    Raises
    ------
    CorpusError
        If the clips do not allow `protocol`, or allow none of the defaults.
    """
    if protocol := protocol or ("given" if find_split_column(clips) else None):
        return {protocol: get_valid_folds(clips, protocol, targets=targets, seed=seed)}, []
    folds, notes = {}, []
    for candidate in "unseen_speakers", "unseen_clips", "unseen_language":
        if len(set(get_group_ids(clips, candidate))) > 1:
            try:
                folds[candidate] = get_valid_folds(clips, candidate, targets=targets, seed=seed)
            except CorpusError as error:
                notes.append(f"No score on {format_protocol(candidate)}: {error}.")
        elif candidate == "unseen_speakers" and clips.speaker.nunique() > 1:
            notes.append("The speakers share recordings, so none could be held out.")
    if not folds:
        raise CorpusError("\n".join([f"{clips.corpus.iloc[0]}: too few different recordings to split", *notes]))
    return folds, notes


def get_valid_folds(
    clips: pd.DataFrame,
    protocol: str,
    fold_ids: np.ndarray | None = None,
    *,
    targets: Sequence[str] = (),
    seed: int = 0,
) -> np.ndarray:
    """Return `fold_ids`, by default those of `protocol`, or raise `CorpusError` if a fold cannot be trained."""
    if fold_ids is None and protocol in _HELD_OUT_COLUMNS:
        column, plural = _HELD_OUT_COLUMNS[protocol]
        if len(set(get_group_ids(clips.drop(columns="recording", errors="ignore"), protocol))) < 2:
            actual = "only one" if clips[column].notna().any() else "none named"
            raise CorpusError(
                f"the protocol {protocol} needs two or more {plural}, and there is {actual}. "
                f"A {column} column in a list, or {{{column}}} in --pattern, names them."
            )
        if protocol == "each_speaker" and (corpus := _find_corpus_without_speakers(clips)):
            raise CorpusError(f"each_speaker needs speaker ids, which {corpus} lacks")
    fold_ids = get_fold_ids(clips, protocol, seed=seed) if fold_ids is None else np.asarray(fold_ids)
    for column in targets or ["emotion"]:
        if clips[column][fold_ids >= 0].isna().all():
            raise CorpusError(f"no test clip has a value of {column}")
        for fold in range(fold_ids.max() + 1):
            check_trainable(clips[column][fold_ids != fold], protocol)
    return fold_ids


def count_speakers(clips: pd.DataFrame) -> int:
    """Count the known speakers. The same id in two corpora counts twice."""
    return clips.groupby(["corpus", "speaker"]).ngroups


def list_cautions(clips: pd.DataFrame, protocol: str, folds: np.ndarray, *, targets: Sequence[str] = ()) -> list[str]:
    """List what a reader must know before trusting a score from these folds.

    Parameters
    ----------
    clips : DataFrame
        A clip table or a feature table.
    protocol : str
    folds : ndarray of int, shape (clips,)
        From `get_possible_folds`.
    targets : list of str
        As for `get_possible_folds`.

    Returns
    -------
    list of str
        One or two sentences for each caution, such as that a given split shares speakers.
    """
    fold_ids = pd.Series(folds, clips.index)
    notes = _list_overlap_cautions(clips, fold_ids) if protocol == "given" else []
    if protocol != "given" and fold_ids.groupby(get_file_ids(clips)).nunique().max() > 1:
        notes.append(
            "The recordings are too few to hold out, so spans of one recording are in both training and test, which "
            "may flatter the score. Overlapping spans stay together."
        )
    speaker_count = count_speakers(clips)
    if speaker_count < 2 and protocol != "unseen_corpus":
        cause = "There is one speaker" if speaker_count else "There are no speaker ids"
        notes.append(f"{cause}, so the same voices may be in training and test. The score says nothing of new voices.")
    elif protocol == "unseen_clips":
        notes.append("The same voices are in training and test, so the score says nothing of new voices.")
    elif protocol != "unseen_corpus":
        notes += list_interval_cautions(clips[fold_ids >= 0])
    if protocol == "unseen_language" and (clips.groupby("corpus").language.nunique() > 1).any():
        notes.append(
            "A corpus has several languages, so an interval counts only how speakers differ. "
            "To count how languages differ too, give each its own name in a corpus column."
        )
    if protocol == "unseen_speakers" and speaker_count > 1 and (corpus := _find_corpus_without_speakers(clips)):
        notes.append(f"{corpus} has no speaker ids, so it is held out whole.")
    corpus_counts = clips.groupby("speaker").corpus.nunique()
    if len(shared_ids := corpus_counts.index[corpus_counts > 1]):
        notes.append(
            f"{len(shared_ids)} speaker ids, such as “{shared_ids[0]}”, occur in more than one corpus, and are taken "
            "for different people. If they are the same people, their voices may be in both training and test."
        )
    return notes + (_list_rating_cautions(clips, targets) if targets else _list_label_cautions(clips, fold_ids))


def _list_rating_cautions(clips: pd.DataFrame, targets: Sequence[str]) -> list[str]:
    return [
        f"The target {name} is missing for {count} of the {len(clips)} clips, which it does not use."
        for name, count in clips[list(targets)].isna().sum().items()
        if count
    ]


def _list_label_cautions(clips: pd.DataFrame, fold_ids: pd.Series) -> list[str]:
    notes = []
    if clips.emotion.nunique() > 2 and parse_ratings(clips.emotion.drop_duplicates()).notna().all():
        notes.append("The labels are numbers, and are scored as unordered classes. If they are ratings, use --target.")
    is_single_fold = (fold_ids >= 0) & (fold_ids.groupby(clips.emotion).transform("nunique") == 1)
    if is_single_fold.any():
        names = ", ".join(f"“{label}”" for label in sorted(clips.emotion[is_single_fold].unique()))
        notes.append(f"A label in one fold is never both learnt and tested, so its recall is 0: {names}.")
    return notes + list_rare_label_cautions(clips[(fold_ids >= 0) & ~is_single_fold])


def list_bilingual_cautions(clips: pd.DataFrame) -> list[str]:
    """Return a caution if holding a language out does not hold its speakers out."""
    count = (clips.groupby(["corpus", "speaker"]).language.nunique() > 1).sum()
    return [f"{count} speakers have several languages, so an unseen language is not in new voices."] if count else []


def list_interval_cautions(test_clips: pd.DataFrame) -> list[str]:
    """Return a caution if no corpus of `test_clips` has enough speakers for an interval."""
    max_count = test_clips.groupby("corpus").speaker.nunique().max()
    if max_count >= MIN_SPEAKERS:
        return []
    speakers = {0: "no speaker ids", 1: "1 test speaker"}.get(max_count, f"{max_count} test speakers")
    scope = " in a corpus at most" if max_count and test_clips.corpus.nunique() > 1 else ""
    return [f"With {speakers}{scope} the score has no interval over speakers, and may not hold for others."]


def list_rare_label_cautions(test_clips: pd.DataFrame) -> list[str]:
    """Return a caution if a label has fewer than five `test_clips`."""
    counts = test_clips.emotion.value_counts()
    rare_counts = counts[counts < _MIN_CLIPS_PER_LABEL]
    names = ", ".join(f"“{label}” (only {count} clip{'s' * (count > 1)})" for label, count in rare_counts.items())
    return [f"The recall of a rare label is very uncertain: {names}."] if names else []


def _find_corpus_without_speakers(clips: pd.DataFrame) -> str | None:
    return next(iter(clips.corpus[clips.speaker.isna()]), None)


def _list_overlap_cautions(clips: pd.DataFrame, fold_ids: pd.Series) -> list[str]:
    """Report the speakers and recordings that the test clips of predefined folds share with their training clips."""

    def select_overlap(*columns: str) -> pd.DataFrame:
        fold_counts = fold_ids.groupby([clips[column] for column in columns]).transform("nunique")
        return clips[(fold_ids >= 0) & (fold_counts > 1)]

    notes = []
    if count := count_speakers(select_overlap("corpus", "speaker")):
        notes.append(
            f"Training and test share speakers: {count} of the {count_speakers(clips[fold_ids >= 0])} test speakers "
            "are also trained on, which flatters the score."
        )
    for column, finding in [
        ("recording", "have a copy in training, which flatters the score"),
        ("path", "are cut from a recording that is also trained on"),
    ]:
        if column in clips and (count := len(select_overlap(column))):
            notes.append(f"Training and test share recordings: {count} test clips {finding}.")
    return notes
