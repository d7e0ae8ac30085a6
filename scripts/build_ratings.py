"""`make tables`: recompute the committed table of EmoTale's and SERTUS's mean ratings, each scaled to 0 to 1."""

from pathlib import Path

import pandas as pd

from scripts.tables import read_all_clips, write_table
from sertools import agreement, scoring
from sertools.corpora import CLIP_COLUMNS, registry
from sertools.errors import CorpusError

SCALES = {"emotale": (1, 5), "sertus": (0, 10)}
_SERTUS_FILES = {"arousal": "Score-activation.csv", "valence": "Score_valence.csv", "dominance": "Score_dominance.csv"}
DIMENSIONS = list(_SERTUS_FILES)


def find_file(directory: Path, name: str) -> Path:
    """Return the file `name` at any depth of `directory`, or raise `CorpusError`."""
    if not (paths := sorted(directory.rglob(name))):
        raise CorpusError(f"{directory} lacks {name}, which holds its ratings")
    return paths[0]


def read_emotale_ratings(directory: Path) -> dict[str, pd.DataFrame]:
    """Return a table for each dimension, with a row for each file stem and a column for each annotator."""
    annotations = pd.read_csv(find_file(directory, "annotations.csv"), index_col="file").rename(_get_stem)
    return {name: annotations.filter(regex=rf"^a\d_{name[0].upper()}$") for name in DIMENSIONS}


def read_sertus_ratings(directory: Path) -> pd.DataFrame:
    """Return the ratings by file stem, from the manifest `sertus.expected.csv` or else from the corpus's own files."""
    if (manifest := directory.with_suffix(".expected.csv")).is_file():
        return pd.read_csv(manifest, index_col="file").rename(_get_stem)[DIMENSIONS]
    scores = {name: pd.read_csv(find_file(directory, file), index_col=0) for name, file in _SERTUS_FILES.items()}
    return pd.DataFrame({name: table.iloc[:, 0].groupby(_get_stem).mean() for name, table in scores.items()}).round(2)


def measure_agreement(individual_ratings: pd.DataFrame, clips: pd.DataFrame) -> dict[str, float]:
    """Return one annotator's CCC with the others, its interval, and alpha. Both tables are indexed by file stem."""
    answers = clips.join(individual_ratings, how="inner").melt(CLIP_COLUMNS, var_name="rater")
    ccc = scoring.interval(agreement.predict_from_raters(answers))
    values = {"ccc": ccc.value, "low": ccc.low, "high": ccc.high, "alpha": agreement.compute_alpha(answers)}
    return {name: round(value, 4) for name, value in values.items()}


def _get_stem(file: str) -> str:
    return Path(file).stem


def main() -> None:
    """Write the table `ratings`."""
    directory = registry.get_corpora_directory(Path.cwd())
    clips = read_all_clips(list(SCALES))[CLIP_COLUMNS]
    clips.index = clips.file.map(_get_stem).to_numpy()
    individual_ratings = read_emotale_ratings(directory / "emotale")
    means = {
        "emotale": pd.DataFrame({name: table.mean(axis="columns") for name, table in individual_ratings.items()}),
        "sertus": read_sertus_ratings(directory / "sertus"),
    }
    scaled = pd.concat((means[name] - low) / (high - low) for name, (low, high) in SCALES.items())
    # EmoTale has no licence, so the table holds statistics of the annotators' ratings, and not those ratings.
    statistics = {name: measure_agreement(table, clips) for name, table in individual_ratings.items()}
    write_table("ratings", clips.join(scaled), {"original_scales": SCALES, "emotale_agreement": statistics})


if __name__ == "__main__":
    main()
