"""Checks for faults in a corpus that would make a score misleading. Notebook 01 demonstrates them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from sertools.concordance import compute_ccc
from sertools.corpora import EMOTIONS
from sertools.evaluation import standardise_by_corpus
from sertools.features.feature_table import features_of
from sertools.models.centred import CentredRidge
from sertools.scoring import uar
from sertools.splits import assign_folds
from sertools.utils.text_format import format_list

MAX_CLIPPED_FRACTION = 0.01
SILENCE_THRESHOLD_DB = -60
MIN_CLIPS_PER_CLASS = 5


class _CheckResult(NamedTuple):
    """One row of the table that `audit_corpus` returns."""

    flagged: bool
    result: str
    files: Sequence[str] = ()
    checked: bool = True


def audit_corpus(
    table: pd.DataFrame,
    statistics: pd.DataFrame,
    reference: pd.DataFrame,
    problems: dict[str, str],
    ratings: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Run the six checks on one corpus.

    Parameters
    ----------
    table : DataFrame
        The corpus's `portable` features, with `recording`.
    statistics : DataFrame
        Its `signal_statistics`.
    reference : DataFrame
        The `portable` features of other corpora, whose labels are trusted, with `recording`.
    problems : dict
        An error message for each of its excluded entries.
    ratings : DataFrame, optional
        A column for each target, with the index of `table`. They are then checked instead of the emotions.

    Returns
    -------
    DataFrame
        One row a check: whether it is `flagged`, its `result` in words, the `files` concerned, and whether it could
        be `checked`. A check that could not run is not flagged.
    """
    clipped = statistics.file[statistics.clipped > MAX_CLIPPED_FRACTION].tolist()
    quiet = statistics.file[statistics.loudest_db < SILENCE_THRESHOLD_DB]
    silent = sorted({*quiet, *table.file[table["pitch.median"].isna()]})
    clipped_text = f"clips have over {MAX_CLIPPED_FRACTION:.0%} of their samples on a flat peak"
    silent_text = f"clips have no voiced frame, or stay under {SILENCE_THRESHOLD_DB} dBFS"
    results = {
        "unreadable": _count_faults(list(problems.values()), len(problems) + len(table), "entries could not be used"),
        "duplicates": _check_duplicates(table),
        "clipped": _count_faults(clipped, len(table), clipped_text),
        "silent": _count_faults(silent, len(table), silent_text),
        "speaker confound": _check_speaker_confound(table, ratings),
    }
    if ratings is None:
        results["swapped labels"] = _check_swapped_labels(table, reference)
    return pd.DataFrame(list(results.values()), index=pd.Index(results, name="check"))


def summarize_audit(checks: pd.DataFrame) -> str:
    """Return a one-line summary of the result of `audit_corpus`, which names any check that could not run."""
    flagged, skipped = (", ".join(checks.index[mask]) for mask in (checks.flagged, ~checks.checked))
    if not skipped:
        return f"flagged: {flagged}" if flagged else "no fault found"
    summary = f"flagged: {flagged}" if flagged else f"passed {checks.checked.sum()} of {len(checks)} checks"
    return f"{summary}; not checked: {skipped}"


def filter_unrelated(reference: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `reference` in the languages that share neither a name nor a `recording` with `table`."""
    is_shared = reference.language.isin(table.language) | reference.recording.isin(table.recording)
    return reference[~reference.language.isin(reference.language[is_shared])]


def compute_speaker_only_uar(table: pd.DataFrame) -> float:
    """Predict each clip's label, without audio, from its speaker's labels in the other half of the corpus.

    Parameters
    ----------
    table : DataFrame
        One corpus's clips, with `corpus`, `speaker`, `emotion` and `recording`.

    Returns
    -------
    float
        The UAR in percent, over five random two-fold splits.
    """
    table = pd.DataFrame(table.drop_duplicates("recording")[["corpus", "speaker", "emotion"]])
    predictions = []
    for seed in range(5):
        fold_ids = assign_folds(table.emotion, None, fold_count=2, seed=seed)
        for fold_id in 0, 1:
            train, test = table[fold_ids != fold_id], table[fold_ids == fold_id]
            counts = train.groupby(["speaker", "emotion"]).size().unstack(fill_value=0)
            label_by_speaker = (counts / counts.sum()).idxmax(axis=1)
            predictions.append(test.assign(predicted=test.speaker.map(label_by_speaker)))
    return uar(pd.concat(predictions, ignore_index=True))


def _compute_speaker_only_ccc(ratings: pd.Series, speakers: pd.Series) -> float:
    """Predict the rating of each clip in `speakers`, without audio, by the mean of its speaker's other clips."""
    ratings = ratings.loc[speakers.index].dropna()
    groups = ratings.groupby(speakers.loc[ratings.index], dropna=False)
    other_counts = groups.transform("size") - 1
    other_means = (groups.transform("sum") - ratings) / other_counts
    return compute_ccc(ratings, other_means.where(other_counts > 0, ratings.mean()))


def _count_faults(files: list[str], total_count: int, description: str) -> _CheckResult:
    return _CheckResult(bool(files), f"{len(files)} of {total_count} {description}", files)


def _skip_check(reason: str) -> _CheckResult:
    return _CheckResult(False, f"not checked: {reason}", checked=False)


def _check_duplicates(table: pd.DataFrame) -> _CheckResult:
    groups = table[table.duplicated("recording", keep=False)].groupby("recording")
    duplicate_count = int(table.duplicated("recording").sum())
    text = f"{duplicate_count} of {len(table)} clips repeat another's audio"
    if conflict_count := (groups.emotion.nunique() > 1).sum():
        text += f", {conflict_count} of them under another label"
    if duplicate_count:
        text += ". Copies stay on one side of every split"
    return _CheckResult(duplicate_count > 0, text, [" = ".join(files) for _, files in groups.file])


def _check_speaker_confound(table: pd.DataFrame, ratings: pd.DataFrame | None) -> _CheckResult:
    if table.speaker.nunique() < 2 or table.recording.nunique() < 4:
        return _skip_check("it needs two or more known speakers, and four recordings")
    if ratings is not None:
        recordings = table.drop_duplicates("recording")
        scores = {name: _compute_speaker_only_ccc(ratings[name], recordings.speaker) for name in ratings}
        text = format_list(f"{score:z.2f} for {name}" for name, score in scores.items())
        return _CheckResult(max(scores.values()) > 1 / 3, f"the speaker alone gives a CCC of {text}")
    score, chance = compute_speaker_only_uar(table), 100 / table.emotion.nunique()
    threshold = chance + (100 - chance) / 3
    return _CheckResult(score > threshold, f"the speaker alone gives {score:.0f} UAR, where chance is {chance:.0f}")


def _check_swapped_labels(table: pd.DataFrame, reference: pd.DataFrame) -> _CheckResult:
    """Test whether a permutation of the labels agrees better with a classifier trained on other languages."""
    reference = filter_unrelated(reference, table)
    counts = table.emotion.value_counts()
    labels = sorted(set(EMOTIONS) & set(reference.emotion) & set(counts.index[counts >= MIN_CLIPS_PER_CLASS]))
    if reference.empty:
        return _skip_check("each of the study's corpora shares a language or recordings with this one")
    if len(labels) < 2:
        return _skip_check(f"it needs {MIN_CLIPS_PER_CLASS} clips each of two of {', '.join(EMOTIONS)}")
    train, test = (standardise_by_corpus(rows[rows.emotion.isin(labels)]).fillna(0) for rows in (reference, table))
    classifier = CentredRidge().fit(features_of(train).to_numpy(), train.emotion, pd.factorize(train.corpus)[0])
    scores = classifier.compute_scores(features_of(test).to_numpy())

    codes = np.searchsorted(labels, test.emotion)
    mean_scores = [scores[codes == code].mean(axis=0) for code in range(len(labels))]
    _, permutation = linear_sum_assignment(mean_scores, maximize=True)
    changed_rows = np.flatnonzero(permutation[codes] != codes)
    gains = scores[changed_rows, permutation[codes[changed_rows]]] - scores[changed_rows, codes[changed_rows]]
    # The mean gain must exceed both half its standard deviation and three standard errors.
    if len(gains) and gains.mean() > gains.std() * max(0.5, 3 / np.sqrt(len(gains))):
        swaps = [f"{labels[old]} sounds {labels[new]}" for old, new in enumerate(permutation) if old != new]
        return _CheckResult(True, f"to a classifier trained on other languages, {' and '.join(swaps)}")
    text = f"no other naming of {', '.join(labels)} fits a classifier from other languages clearly better"
    return _CheckResult(False, text)
