"""Compare two runs of `evaluate` on the same clips."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from sertools import scoring
from sertools.errors import CorpusError
from sertools.evaluate.run_record import RATING_DIGITS, RECORD_FILENAME, read_record
from sertools.evaluate.validation import list_interval_cautions
from sertools.splits import format_protocol
from sertools.utils.text_format import escape_formula, format_list

log = logging.getLogger(__name__)


def compare_runs(first: str | Path, second: str | Path) -> pd.DataFrame:
    """Compute the paired difference of two runs. A grid is represented by its nested score.

    Clips are paired by the checksums of their audio files, so the runs may have read two copies of a corpus.

    Parameters
    ----------
    first, second : str or Path
        Output directories of `evaluate`.

    Returns
    -------
    DataFrame
        One row for "emotion", or for each target that both runs have: the `metric`, the number of `clips`, and an
        `Estimate` each for `first`, `second` and `difference`, which is `first` minus `second`.

    Raises
    ------
    CorpusError
        If a run is unreadable, or the runs have different test clips, labels or ratings.
    """
    (first_record, first_tables), (second_record, second_tables) = _read_run(first), _read_run(second)
    names = [name for name in first_tables if name in second_tables]
    if not names:
        raise CorpusError(
            f"{first} predicts {format_list(first_tables)} and {second} predicts {format_list(second_tables)}, "
            "so they cannot be compared"
        )
    rows = {}
    for name in names:
        first_rows, second_rows = _pair_clips(first_tables[name], second_tables[name], f"{first} and {second}")
        rows[name] = {
            "metric": "CCC" if scoring.has_ratings(first_rows) else "UAR",
            "clips": len(first_rows),
            "first": scoring.interval(first_rows),
            "second": scoring.interval(second_rows),
            "difference": scoring.difference(first_rows, second_rows),
        }
    if first_record["protocol"] != second_record["protocol"]:
        protocols = format_list(format_protocol(record["protocol"]) for record in (first_record, second_record))
        log.warning("The runs have different protocols, %s, which may cause the difference.", protocols)
    for note in list_interval_cautions(first_rows):
        log.warning("%s", note)
    return pd.DataFrame.from_dict(rows, orient="index")


def _read_run(directory: str | Path) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    """Return a run's record, and its prediction tables by target, with each clip's `checksum` and `label`."""
    path = Path(directory).expanduser() / RECORD_FILENAME
    if not path.is_file():
        raise CorpusError(f"{directory}: has no {path.name}, expected a directory that sertools evaluate wrote")
    try:
        record = read_record(path)
        path = path.with_name("predictions.csv")
        rows = pd.read_csv(path, dtype=str, keep_default_na=False, na_values={"speaker": [""]})
        if "chosen" in rows and "classifier" in rows:
            rows = rows[rows.chosen.str.lower() == "true"]
        checksums = {
            (escape_formula(corpus), escape_formula(file)): checksum
            for corpus, files in record["test_clips"].items()
            for file, checksum in files.items()
        }
        keys = list(zip(rows["corpus"], rows["file"], strict=True))
        if set(keys) != checksums.keys():
            raise ValueError(f"its clips are not those of {RECORD_FILENAME}")
        rows = rows.assign(checksum=[checksums[key] for key in keys])
        if not record["options"]["target"]:
            return record, {"emotion": rows.assign(label=rows["emotion"])}
        ratings = rows["rating"].astype(float).round(RATING_DIGITS)
        rows = rows.assign(rating=ratings, label=ratings, predicted=rows["predicted"].astype(float))
        return record, {str(name).casefold(): table for name, table in rows.groupby("target", sort=False)}
    except (ValueError, KeyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CorpusError(f"{path}: cannot be used, since {cause}. Run sertools evaluate again.") from error


def _pair_clips(first: pd.DataFrame, second: pd.DataFrame, run_names: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return both prediction tables in one order, with the corpus, file and speaker names of one of them."""
    first, second = (rows.sort_values(["checksum", "label", "file"], ignore_index=True) for rows in (first, second))
    if not first.checksum.equals(second.checksum):
        shared_count = first.checksum.isin(second.checksum).sum()
        unshared = pd.concat([first, second]).drop_duplicates("checksum", keep=False)
        example = f", and {unshared.file.iloc[0]} is missing from one or has other audio" if len(unshared) else ""
        raise CorpusError(
            f"{run_names} were tested on different clips: {len(first)} and {len(second)}, of which {shared_count} "
            f"are the same{example}. A paired difference needs the same test clips."
        )
    if (differs := first.label != second.label).any():
        index = differs.idxmax()
        raise CorpusError(
            f"{run_names} have different labels for {differs.sum()} clips, such as {first.file[index]}: "
            f"{first.label[index]} and {second.label[index]}. A paired difference needs the same labels."
        )
    if (first.corpus.factorize()[0] != second.corpus.factorize()[0]).any():
        raise CorpusError(f"{run_names} divide the clips into different corpora, so their scores are different means")
    clip_names = max(first, second, key=lambda rows: rows.speaker.count())[["corpus", "file", "speaker"]]
    return first.assign(**clip_names), second.assign(**clip_names)
