"""Arrange a table of predictions as turns in tiers, which the timeline's files and its plot share."""

import re
from collections import defaultdict
from typing import NamedTuple

import pandas as pd

LOCATION_COLUMNS = ("file", "channel", "speaker", "start", "end", "overlap")
_MAX_PROBABILITY_SUM = 1.05  # Rounded probabilities may sum to more than 1.


class Turn(NamedTuple):
    """A labelled row. `participant` joins its speaker and channel, and is empty if the table has neither."""

    start: float
    end: float
    emotion: str
    probabilities: dict[str, float]
    participant: str
    arousal: float | None


def extract_turns(table: pd.DataFrame) -> list[Turn]:
    """Return the rows of `table` that have an emotion, sorted by `start`."""
    labelled = table[table.emotion.notna()]
    labels = find_probability_columns(labelled)
    turns = []
    for row in labelled.to_dict("records"):
        speaker = "" if pd.isna(row.get("speaker")) else _sanitize_name(row["speaker"])
        channel = "" if pd.isna(row.get("channel")) else f"channel {int(row['channel'])}"
        participant = ", ".join(filter(None, [speaker, channel]))
        probabilities = {label: row[label] for label in labels}
        emotion = _sanitize_name(row["emotion"])
        turns.append(Turn(row["start"], row["end"], emotion, probabilities, participant, row.get("arousal")))
    return sorted(turns, key=lambda turn: turn.start)


def group_tiers(table: pd.DataFrame) -> dict[str, list[Turn]]:
    """Group the turns of `table` by participant. Overlapping turns of one participant go to further tiers."""
    turns_by_tier: dict[str, list[Turn]] = defaultdict(list)
    for turn in extract_turns(table):
        name = base_name = turn.participant or "emotion"
        tier_number = 1
        while turns_by_tier[name] and turns_by_tier[name][-1].end > turn.start:
            tier_number += 1
            name = f"{base_name} ({tier_number})"
        turns_by_tier[name].append(turn)
    return dict(sorted(turns_by_tier.items()))


def find_probability_columns(table: pd.DataFrame) -> list[str]:
    """Find the columns that sum to 1, starting after `emotion`. A user may have added other numeric columns."""
    names = list(table)
    rotated = names[names.index("emotion") :] + names[: names.index("emotion")]
    numeric = table[rotated].drop(columns=[*LOCATION_COLUMNS, "arousal"], errors="ignore").select_dtypes("number")
    columns: list[str] = []
    for name in numeric:
        if (numeric[name] >= 0).all() and (numeric[[*columns, name]].sum(axis=1) <= _MAX_PROBABILITY_SUM).all():
            columns.append(str(name))
    return columns


def _sanitize_name(name: object) -> str:
    """Return `name` on one line, without the control characters that XML forbids."""
    return " ".join(re.sub(r"[\0-\x1f]", " ", str(name)).split())
