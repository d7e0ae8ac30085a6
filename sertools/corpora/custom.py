"""Read a user's corpus: a directory with a subdirectory per emotion, or a manifest. See docs/your-corpus.md."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sertools import audio
from sertools.corpora import (
    CLIP_COLUMNS,
    annotations,
    directory_reader,
    filename_patterns,
    labels,
    manifest,
    predefined_splits,
    ratings,
)
from sertools.corpora.annotated_recordings import read_annotation_file
from sertools.corpora.names import EMOTION_NAMES, LANGUAGE_NAMES, UNSTATED_LANGUAGE, unify_speaker_ids, unify_spellings
from sertools.corpora.table import MissingHeadingError
from sertools.errors import CorpusError
from sertools.utils.text_format import format_first_items, format_list

log = logging.getLogger(__name__)
LOCATION_COLUMNS = ["path", "start", "end", "channel"]
COLUMNS = [*CLIP_COLUMNS, *LOCATION_COLUMNS]
_RATING_COLUMNS = ["corpus", "file", "speaker", "rater", "value", "is_tied", *LOCATION_COLUMNS]


def read_corpus(source: str | Path, **options: Any) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read a directory or a manifest, without opening any audio.

    Parameters
    ----------
    source : str or Path
        A directory with a subdirectory for each emotion, a manifest, or an annotation file with labelled spans.
    **options
        `pattern`, `column`, `rename`, `drop`, `keep`, `target` and `include_extra_columns` of `read_rated_corpora`.

    Returns
    -------
    clips : DataFrame
        One row a clip: `corpus, file, speaker, emotion, language, path, start, end, channel`. `speaker` is missing if
        it is unknown. `start` and `end` are in seconds, and missing for a whole file. `channel` is counted from 1,
        and missing for the whole mix. `file` is unique, and includes any span, as in `talk.wav#t=1.5,4`.
    problems : dict
        An error message for each excluded path or manifest row.

    Raises
    ------
    CorpusError
        If there is no labelled clip, or the manifest is ambiguous.
    """
    (clips,), problems, _ = read_rated_corpora([source], **options)
    return clips, problems


def read_merged_corpora(
    sources: str | Path | Iterable[str | Path], **options: Any
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read one or more corpora into one clip table.

    Parameters
    ----------
    sources : path or list of paths
        Directories and manifests.
    **options
        As for `read_rated_corpora`.

    Returns
    -------
    clips : DataFrame
        As from `read_corpus`, but `file` is the absolute path, since two corpora may share file names.
    problems : dict
        As from `read_corpus`.
    """
    source_list = [sources] if isinstance(sources, str | Path) else list(sources)
    tables, problems, _ = read_rated_corpora(source_list, **options)
    label_columns = list(ratings.list_target_columns(options.get("target"))) or ["emotion"]
    clips, conflicts = drop_label_conflicts(pd.concat(tables, ignore_index=True), label_columns)
    clips = clips.drop_duplicates(LOCATION_COLUMNS, ignore_index=True)
    return clips.assign(file=format_clip_names(clips, "path")), problems | conflicts


def read_rated_corpora(
    sources: Sequence[str | Path],
    *,
    pattern: str | None = None,
    column: Mapping[str, str] | None = None,
    rename: Mapping[str, str] | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    target: str | Sequence[str] | None = None,
    include_extra_columns: bool = False,
) -> tuple[list[pd.DataFrame], dict[str, str], dict[str, pd.DataFrame]]:
    """Read several corpora into separate clip tables that spell each label in the same way.

    Parameters
    ----------
    sources : list of paths
        Directories and manifests.
    pattern : str, optional
        Reads columns from the names of files and directories, as in "{speaker}_{emotion}_*". A corpus in which no
        name matches is read without it, provided that another corpus matches.
    column : dict, optional
        The heading of a role in the manifests, as in `{"emotion": "EmoClass"}`, or "" to switch the role off.
        A manifest may lack the heading, provided that another source has it.
    rename, drop, keep
        As for `labels.relabel_clips`.
    target : str or list of str, optional
        The manifests' columns of ratings. Each becomes a column of floats, as `ratings.list_target_columns` names
        it, with the mean of any raters. A clip may then lack an emotion, or some of its targets.
    include_extra_columns : bool
        Also return the other columns of the manifest or the pattern, as text. These may include `split` and
        `fold`, and a `corpus` column then names each clip's corpus.

    Returns
    -------
    tables : list of DataFrame
        For each source, a clip table as from `read_corpus`.
    problems : dict
        As from `read_corpus`.
    individual_ratings : dict
        For "emotion" and each target that has raters, their answers, as `sertools.agreement` takes them. These
        include the clips that are dropped, and those whose emotion `is_tied`.
    """
    tables, answer_tables = [], defaultdict(list)
    targets = ratings.list_target_columns(target)
    problems: dict[str, str] = {}
    named_labels = [*map(str, rename or {}), *labels.list_labels(drop), *labels.list_labels(keep)]
    mismatch_counts: Counter[str] = Counter()
    for source in sources:
        source_pattern, source_column = pattern, dict(column or {})
        while True:  # retry without the pattern or heading, which may be meant for another source
            try:
                rows, source_problems = _read_rows(source, source_pattern, targets, source_column, named_labels)
                break
            except filename_patterns.NoMatchError as error:
                option, message, source_pattern = "the pattern", f"{source}: {error}.", None
            except MissingHeadingError as error:
                option, message = f"--column {error.role}={source_column.pop(error.role)}", str(error)
            mismatch_counts[option] += 1
            if mismatch_counts[option] == len(sources):
                raise CorpusError(message)
            log.warning("%s This corpus is read without %s.", message, option)
        rows = _normalize_rows(rows, source, targets, include_extra_columns)
        rows, answers, answer_problems = _combine_answers(rows, list(targets), rename)
        clips, source_problems = _deduplicate_rows(rows, source, list(targets), source_problems | answer_problems)
        tables.append(clips if include_extra_columns else clips[[*COLUMNS, *targets]])
        problems |= source_problems
        for name, table in answers.items():
            answer_tables[name].append(table[_RATING_COLUMNS])

    individual_ratings = {name: pd.concat(parts, ignore_index=True) for name, parts in answer_tables.items()}
    votes = individual_ratings.get("emotion", pd.DataFrame(columns=["value"]))
    combined = pd.concat(tables, keys=range(len(tables)))
    combined = labels.relabel_clips(combined, rename=rename, drop=drop, keep=keep, other_labels=votes.value.unique())
    votes["value"] = labels.rename_labels(votes.value, rename)
    combined["speaker"] = combined.groupby("corpus").speaker.transform(unify_speaker_ids)
    source_indices = combined.index.get_level_values(0)
    tables = [combined.loc[source_indices == index, table.columns] for index, table in enumerate(tables)]
    if not targets:
        for source, table in zip(sources, tables, strict=True):
            ratings.check_labels_are_classes(table.emotion, source, (column or {}).get("emotion"))
    return [table.reset_index(drop=True) for table in tables], problems, individual_ratings


def drop_label_conflicts(
    clips: pd.DataFrame, columns: Sequence[str] = ("emotion",), cause: str = "with different labels"
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Drop all rows of each clip that is listed with different values in `columns`.

    Returns
    -------
    clips : DataFrame
        The remaining rows, which may still repeat a clip.
    problems : dict
        An error message that ends in `cause` for each dropped clip, keyed by its path and span.
    """
    value_counts = clips.groupby(LOCATION_COLUMNS, dropna=False)[list(columns)].transform("nunique", dropna=False)
    has_conflict = (value_counts > 1).any(axis="columns")
    names = format_clip_names(clips[has_conflict], "path")
    return clips[~has_conflict], {name: f"{name}: listed more than once, {cause}" for name in names}


def format_clip_names(clips: pd.DataFrame, column: str) -> list[str]:
    """Return each clip's value in `column`, which is "file" or "path", followed by any span and channel."""
    spans = clips.reindex(columns=["start", "end", "channel"]).astype(float)
    return list(map(audio.format_span_name, clips[column], spans.start, spans.end, spans.channel, strict=True))


def describe_clips(clips: pd.DataFrame, targets: Iterable[str] = ()) -> list[str]:
    """Return one line with a clip table's labels and their counts, or its `targets`, and one with its speakers.

    >>> describe_clips(pd.DataFrame({"corpus": "a", "emotion": ["sad", "angry", "sad"], "speaker": ["03", "08", "08"]}))
    ['3 clips with 2 labels: angry 1, sad 2', '2 speakers: 03, 08']
    """
    counts = [f"{label} {count}" for label, count in clips.emotion.value_counts().sort_index().items()]
    has_speaker = clips.speaker.notna()
    names = clips.corpus + "/" + clips.speaker.astype("str") if clips.corpus.nunique() > 1 else clips.speaker
    speakers = sorted(names[has_speaker].unique())
    speaker_line = f"{len(speakers)} speaker{'s' * (len(speakers) != 1)}: {format_first_items(speakers)}"
    if not has_speaker.all():
        speaker_line = f"{speaker_line}; {(~has_speaker).sum()} clips have no id" if speakers else "No speaker ids"
    description = f"{len(counts)} label{'s' * (len(counts) != 1)}: {format_first_items(counts)}"
    if ranges := [f"{name} from {clips[name].min():.3g} to {clips[name].max():.3g}" for name in targets]:
        description = format_list(ranges)
    return [f"{len(clips)} clips with {description}", speaker_line]


def append_problems(message: str, problems: dict[str, str]) -> str:
    """Return `message` followed by the first five `problems`, one a line."""
    return "\n".join([message, *list(problems.values())[:5]])


def _read_rows(
    source: str | Path, pattern: str | None, targets: dict[str, str], column: dict[str, str], literal_labels: list[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the entries of a source, which may repeat a clip, and the problems of its other entries."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if not path.exists():
        raise CorpusError(f"{source}: no such file or directory")
    require_labels = not pattern or "emotion" not in filename_patterns.compile_pattern(pattern).groupindex
    options: dict[str, Any] = {"column": column, "literal_labels": literal_labels}
    if not annotations.is_span_file(path):
        read_clips = directory_reader.read_directory if path.is_dir() else manifest.read_manifest
        rows, problems = read_clips(path, require_labels=require_labels, target=list(targets.values()), **options)
    elif targets:
        raise CorpusError(f"{source}: has no file column, and --target needs a clip list")
    else:
        rows, problems = read_annotation_file(path, **options)
    if rows.empty:
        raise CorpusError(append_problems(f"{source}: found no labelled clips", problems))
    disabled_roles = [role for role in ("speaker", "language", "split") if column.get(role) == ""]
    rows = rows.drop(columns=disabled_roles, errors="ignore")  # a directory's names may give these roles too
    if pattern:
        if overwritten := set(targets) & set(filename_patterns.compile_pattern(pattern).groupindex):
            raise CorpusError(
                f"the pattern {pattern} cannot set {min(overwritten)}, which --target reads from the list"
            )
        rows, pattern_problems = filename_patterns.apply_pattern(rows, pattern)
        problems |= pattern_problems
    return rows, problems


def _normalize_rows(
    rows: pd.DataFrame, source: str | Path, targets: Iterable[str], include_extra_columns: bool
) -> pd.DataFrame:
    """Sort `rows`, add any missing `COLUMNS` and `targets`, and give each value one spelling."""
    path = Path(os.path.abspath(os.path.expanduser(source)))
    other_columns = [name for name in rows if include_extra_columns or name.startswith(("rater", ratings.RATED_PREFIX))]
    rows = rows.reindex(columns=list(dict.fromkeys([*COLUMNS, *targets, *other_columns])))
    rows = rows.sort_values(["file", "start", "end", "channel"], ignore_index=True)
    default_name = (path if path.is_dir() else path.parent).name or "own"
    languages = rows.language.astype("str").fillna(UNSTATED_LANGUAGE)
    languages = languages.str.replace(r"^(\w\w)[-_]\w\w$", r"\1", regex=True)  # strips a region, as in en-GB
    return rows.assign(
        corpus=unify_spellings(rows.corpus, {}).fillna(default_name) if include_extra_columns else default_name,
        file=format_clip_names(rows, "file"),
        speaker=unify_speaker_ids(rows.speaker),
        emotion=unify_spellings(rows.emotion, EMOTION_NAMES),
        language=unify_spellings(languages, LANGUAGE_NAMES),
    )


def _combine_answers(
    rows: pd.DataFrame, targets: list[str], rename: Mapping[str, str] | None
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame], dict[str, str]]:
    """Combine any raters, as `ratings.combine_raters` does, and drop the rows that then have nothing to predict."""
    has_raters = any(name.startswith(ratings.RATED_PREFIX) for name in rows)
    if not has_raters and not targets:
        return rows, {}, {}
    clip_names = pd.Series(format_clip_names(rows, "path"))
    rows, answers, ties = ratings.combine_raters(rows, clip_names, rename)
    label_columns = targets or ["emotion"]
    is_labelled = rows[label_columns].notna().any(axis="columns")
    problems = {name: f"{name}: no {' or '.join(label_columns)}" for name in clip_names[~is_labelled]}
    if not targets:
        problems |= {name: message for name, message in ties.items() if name in problems}
    if has_raters:
        key_columns = [name for name in (*COLUMNS, *targets, "split", "fold") if name in rows]
        for name in rows.columns.drop(key_columns):  # a value that differs between raters does not describe the clip
            rows[name] = rows[name].where(rows[name].groupby(clip_names).transform("nunique") == 1)
        return rows[is_labelled].drop_duplicates(key_columns), answers, problems
    return rows[is_labelled], answers, problems


def _deduplicate_rows(
    rows: pd.DataFrame, source: str | Path, targets: list[str], problems: dict[str, str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return one row for each clip whose rows agree, and `problems` with a message for each other clip."""
    if "split" in rows and "fold" in rows:
        rows = predefined_splits.collapse_fold_rows(rows, source)
    rows, conflicts = drop_label_conflicts(rows, ["speaker", *(targets or ["emotion"])])
    if len(conflicts) > 1:
        log.warning("%s: if its rows are raters' answers, name the raters' column with --column rater=HEADING", source)
    if split_columns := [name for name in ("split", "fold") if name in rows]:
        rows, split_conflicts = drop_label_conflicts(rows, split_columns, "in different splits or folds")
        conflicts |= split_conflicts
    if rows.empty:
        raise CorpusError(append_problems(f"{source}: found no usable clips", problems | conflicts))
    return rows.drop_duplicates(LOCATION_COLUMNS, ignore_index=True), problems | conflicts
