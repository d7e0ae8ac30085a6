"""The clip table of an experiment: read from its corpora, restricted to testable labels, and audited."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sertools.audit import audit_corpus
from sertools.corpora import custom
from sertools.corpora.names import unify_spellings
from sertools.dataset import KEY_COLUMNS, Dataset, build_dataset
from sertools.errors import CorpusError
from sertools.evaluate.config import Config
from sertools.storage import tables

MAX_LABELS = 50
MAX_SUBGROUPS = 200
MIN_RATED_CLIPS = 4


def read_clips(config: Config) -> tuple[pd.DataFrame, dict[str, str], list[str], dict[str, pd.DataFrame]]:
    """Read the corpora of `config` into one clip table. No audio is opened.

    Returns
    -------
    clips : DataFrame
        With all the columns of the manifests. With `config.test`, `split` is "train" or "test".
    problems : dict
        An error message for each excluded entry.
    notes : list of str
        Cautions for the report.
    individual_ratings : dict
        As from `custom.read_rated_corpora`.
    """
    sources = [*config.corpora, *config.test]
    targets = config.target_columns
    parts, problems, individual_ratings = custom.read_rated_corpora(
        sources,
        pattern=config.pattern,
        column=config.column,
        rename=config.rename,
        drop=config.drop,
        keep=config.keep,
        target=config.target,
        include_extra_columns=True,
    )
    parts = _disambiguate_corpus_names(parts, sources, per_manifest=config.protocol == "unseen_corpus")
    if config.test:
        splits = ["train"] * len(config.corpora) + ["test"] * len(config.test)
        entries = pd.concat(part.assign(split=split) for part, split in zip(parts, splits, strict=True))
    else:
        entries, conflicts = custom.drop_label_conflicts(pd.concat(parts, ignore_index=True), targets or ["emotion"])
        problems |= conflicts
    clips = entries.drop_duplicates(custom.LOCATION_COLUMNS, keep="last", ignore_index=True)  # test entries come last
    is_ambiguous = clips.duplicated(KEY_COLUMNS, keep=False)
    clips["file"] = clips.file.mask(is_ambiguous, pd.Series(custom.format_clip_names(clips, "path")))
    if not targets and (label_count := clips.emotion.nunique()) > MAX_LABELS:
        example = clips.emotion.iloc[0]
        raise CorpusError(f"{sources[0]}: {label_count} labels, such as “{example}”, and the limit is {MAX_LABELS}")
    clips["speaker"] = unify_spellings(clips.speaker, {})
    clips = clips.assign(**{column: _normalize_subgroups(clips, column, targets) for column in config.by})

    notes = []
    if config.test and (repeat_count := len(entries) - len(clips)):
        if (clips.split == "test").all():
            raise CorpusError("every training clip is also a test clip, so nothing is left to train on")
        notes.append(
            f"{repeat_count} clips are listed more than once. Each is used once, for testing if it is a test clip."
        )
    if targets:
        _check_ratings(clips, targets, sources[0], problems)
    elif config.test or (config.protocol == "unseen_corpus" and clips.corpus.nunique() > 1):
        column, reason = ("split", "are on one side only") if config.test else ("corpus", "only one corpus has")
        is_shared = clips.groupby("emotion")[column].transform("nunique") > 1
        clips, label_notes = filter_labels(clips, is_shared, f"Labels that {reason}")
        notes += label_notes
    return clips, problems, notes, individual_ratings


def filter_labels(clips: pd.DataFrame, mask: pd.Series, excluded_description: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of `mask`, and a note that names the other rows' labels. Two labels must remain."""
    if mask.all():
        return clips, []
    names = ", ".join(f"“{label}”" for label in sorted(clips.emotion[~mask].unique()))
    note = f"{excluded_description} are left out, with their {(~mask).sum()} clips: {names}."
    if clips.emotion[mask].nunique() < 2:
        raise CorpusError(f"{note} Fewer than two labels remain. Use --rename to make the names agree.")
    return clips[mask].reset_index(drop=True), [note]


def build_audited_dataset(
    clips: pd.DataFrame, problems: dict[str, str], source: str, targets: Sequence[str] = ()
) -> tuple[Dataset, pd.DataFrame]:
    """Decode every clip, and audit the corpus.

    Parameters
    ----------
    clips, problems
        From `read_clips`.
    source : str
        The corpus's path, for error messages.
    targets : list of str
        The columns of ratings that are predicted instead of `emotion`.

    Returns
    -------
    dataset : Dataset
        With the table "portable". Its `reference` holds the same features of the study's corpora, and is searched
        for duplicates too, so that no reference classifier is trained on a clip that it labels.
    audit : DataFrame
        One row a check.
    """
    dataset = build_dataset(clips, {"portable": "portable"}, reference=tables.read_table("facts"))
    recording_ids = pd.DataFrame(dataset.reference)[[*KEY_COLUMNS, "recording"]]
    reference = tables.read_table("portable").merge(recording_ids, on=KEY_COLUMNS)
    reference = reference[reference.corpus.isin(tables.CORPORA)]
    dataset = replace(dataset, reference=reference, problems=problems | dataset.problems)
    clip_counts = dataset.clips.emotion.value_counts()
    _check_ratings(dataset.clips, targets, source, dataset.problems)
    if not targets and (clip_counts >= 2).sum() < 2:
        message = f"{source}: needs two emotions with two usable clips each, and has {clip_counts.to_dict() or 'none'}"
        raise CorpusError(custom.append_problems(message, dataset.problems))
    portable = dataset.tables["portable"]
    portable = portable.assign(speaker=portable.corpus + "/" + portable.speaker)  # ids are unique only within a corpus
    ratings = dataset.clips[list(targets)] if targets else None
    return dataset, audit_corpus(portable, dataset.statistics, reference, dataset.problems, ratings)


def _check_ratings(clips: pd.DataFrame, targets: Sequence[str], source: str, problems: dict[str, str]) -> None:
    for target in targets:
        if clips[target].count() < MIN_RATED_CLIPS or clips[target].nunique() < 2:
            message = (
                f"{source}: {target} needs {MIN_RATED_CLIPS} usable clips and two different ratings, "
                f"and has {clips[target].count()} and {clips[target].nunique()}"
            )
            raise CorpusError(custom.append_problems(message, problems))


def _disambiguate_corpus_names(
    parts: list[pd.DataFrame], sources: list[str], *, per_manifest: bool
) -> list[pd.DataFrame]:
    """Extend the names of corpora whose directories have the same name.

    The manifests of one directory form one corpus, unless `per_manifest`.
    """
    paths = [Path(os.path.abspath(os.path.expanduser(source))) for source in sources]
    directories = [path if path.is_dir() else path.parent for path in paths]
    locations = [path.with_suffix("") if path.is_file() else path for path in paths] if per_manifest else directories
    default_names = [directory.name for directory in directories]
    renamed_parts = []
    for part, name, location in zip(parts, default_names, locations, strict=True):
        collisions = {other for other, other_name in zip(locations, default_names, strict=True) if other_name == name}
        if len(collisions) > 1:
            common_parent = os.path.commonpath([other.parent for other in collisions])
            part = part.assign(corpus=part.corpus.replace(name, location.relative_to(common_parent).as_posix()))
        renamed_parts.append(part)
    return renamed_parts


def _normalize_subgroups(clips: pd.DataFrame, column: str, targets: list[str]) -> pd.Series:
    """Return a column of `--by`, with one spelling for each value."""
    choices = clips.drop(columns=["file", *custom.LOCATION_COLUMNS, *targets]).dropna(axis="columns", how="all").columns
    if column not in choices:
        raise CorpusError(f"there is no column “{column}” to group by. There are {', '.join(choices)}.")
    values = unify_spellings(clips[column], {})
    if values.nunique() > MAX_SUBGROUPS:
        raise CorpusError(f"the column “{column}” has {values.nunique()} values, and the limit is {MAX_SUBGROUPS}")
    return values
