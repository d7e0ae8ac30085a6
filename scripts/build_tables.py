"""`make tables`: recompute the committed tables of the named feature sets from audio."""

import pandas as pd

from scripts.tables import read_all_clips, write_table
from sertools.corpora.registry import KNOWN_CORPORA
from sertools.errors import CorpusError
from sertools.features import get_feature_set
from sertools.storage import tables


def rebuild_table(name: str, clips: pd.DataFrame) -> None:
    """Compute and write the table of the feature set `name`. Raise `CorpusError` if any clip is unusable."""
    table, problems = tables.compute(clips, name)
    if problems:
        raise CorpusError("\n".join(problems.values()))
    write_table(name, table, get_feature_set(name).settings)


def read_clips_by_table() -> dict[str, pd.DataFrame]:
    """Return the clip table of each committed table that does not need the recogniser."""
    study, further = read_all_clips(), read_all_clips(tables.FURTHER_CORPORA)
    emodb = read_all_clips(["emodb"], list(KNOWN_CORPORA["emodb"].labels.values()))
    sertus = read_all_clips(["sertus"])  # for its ratings, in notebook 15
    parts = {
        "thesis": [study, further],
        "is09": [study, further],
        "portable": [study, further, sertus],
        "chapter2": [emodb, study, further],
        "facts": [study, emodb, further, sertus],
    }
    return {name: pd.concat(clip_tables).drop_duplicates("file") for name, clip_tables in parts.items()}


def main() -> None:
    """Rebuild every table that does not need the recogniser."""
    for name, clips in read_clips_by_table().items():
        rebuild_table(name, clips)


if __name__ == "__main__":
    main()
