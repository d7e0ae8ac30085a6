"""Save a notebook's results, in a directory for each set of settings."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock
from matplotlib.figure import Figure

from sertools.corpora import EMOTIONS
from sertools.errors import OutputError
from sertools.reporting import exports, plots
from sertools.reporting.records import is_chain_run, publish_record
from sertools.storage import tables
from sertools.study import Study
from sertools.utils.atomic_write import write_files

STATE_DIRECTORY = Path("reports", ".state")
QUICK_MARKER = "QUICK_RUN.txt"
_QUICK_HEADING = "These files are from a quick run, with few repeats. They are not the study's results:"
_MAX_LABEL_BYTES = 60  # several labels must fit a file name of 255 bytes


def describe_overrides(study: Study) -> list[str]:
    """Return a label for each of `emotions`, `corpora` and `own_corpus` that differs from its default."""
    labels = [] if tuple(study.emotions) == EMOTIONS else [" ".join(study.emotions)]
    if study.requested_corpora:
        labels.append(" ".join(Path(entry).name for entry in study.requested_corpora))
    if study.own_corpus:
        labels.append(f"with {Path(study.own_corpus).name}")
    return labels


def is_default_study(study: Study) -> bool:
    """Return whether `study` has the default settings and corpora, so that the chain may write to `figures/`."""
    return not describe_overrides(study) and not study.quick and study.corpora == list(tables.CORPORA)


def resolve_own_corpus(study: Study) -> str:
    """Return the absolute path of `study.own_corpus`, or an empty string if there is none."""
    return study.own_corpus and os.path.abspath(os.path.expanduser(study.own_corpus))


def get_chain_directory(study: Study) -> Path:
    """Return the directory, relative to `study.root`, in which the chain saves its results.

    >>> get_chain_directory(Study(quick=True, emotions=["angry", "sad"])).as_posix()
    'reports/experiments/angry-sad_quick'
    """
    labels = describe_overrides(study)
    if study.own_corpus or study.requested_corpora:  # two corpora may have the same file name
        labels.append(_hash_text("\n".join([*study.requested_corpora, resolve_own_corpus(study)])))
    return _get_experiment_directory(labels, study.quick) if labels else Path("reports")


class Results(Study):
    """A `Study` that saves tables, predictions and figures.

    Parameters
    ----------
    *args, **options
        As for `Study`.
    settings : dict
        The notebook's other settings, by name. Outside the chain, each set of values has a directory of its own.
    """

    def __init__(self, *args: Any, settings: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.settings = dict(settings or {})

    @property
    def results(self) -> Path:
        """The output directory, relative to `root`. It is `reports` only in the chain with the default settings."""
        if is_chain_run():
            return get_chain_directory(self)
        labels = ["by hand", *describe_overrides(self)]
        if self.settings:
            labels.append(" ".join(f"{name} {value}" for name, value in json.loads(_encode(self.settings)).items()))
        # Labels are truncated and lose their punctuation, so they can collide.
        if self.settings or self.own_corpus or self.requested_corpora:
            labels.append(_hash_text(self._encode_settings()))
        return _get_experiment_directory(labels, self.quick)

    def save_predictions(self, predictions: pd.DataFrame, name: str) -> None:
        """Write `predictions/<name>.csv` in the `results` directory.

        Parameters
        ----------
        predictions : DataFrame
            A prediction table. Only the columns that rescoring needs are saved.
        name : str
            The model and the protocol, such as "ann_unseen_speakers".
        """
        content = exports.encode_csv(exports.select_prediction_columns(predictions))
        self._save_files(self.results / "predictions", name, {"csv": content})

    def save_table(self, table: pd.DataFrame, name: str) -> None:
        """Write `tables/<name>.csv` in the `results` directory.

        Parameters
        ----------
        table : DataFrame
            Each cell is a number, text or an `Estimate`, whose bounds get separate columns.
        name : str
            The file name, without a suffix.
        """
        self._save_files(self.results / "tables", name, {"csv": exports.encode_csv(exports.flatten_table(table))})

    def save_figure(self, figure: Figure, name: str) -> None:
        """Write `figures/<name>.png`: under `root` in the default chain, and otherwise in the `results` directory.

        Parameters
        ----------
        figure : Figure
            It is saved as SVG if matplotlib's font lacks some of its glyphs, which a PNG would show as boxes.
        name : str
            The file name, without a suffix.
        """
        directory = Path("figures") if is_chain_run() and is_default_study(self) else self.results / "figures"
        if plots.has_missing_glyphs(figure):
            self._save_files(directory, name, {"svg": plots.render_svg(figure)})
        else:
            png = BytesIO()
            figure.savefig(png, format="png", metadata={"Software": None})
            self._save_files(directory, name, {"png": png.getvalue()})

    def _save_files(self, directory: Path, name: str, files: Mapping[str, bytes]) -> dict[str, Path]:
        """Write the bytes of each suffix in `files` to `root/directory/name.suffix`, and return the paths."""
        if Path(name).name != name:
            raise OutputError(f"name is {name!r}, expected a file name with no directory")
        paths = {suffix: Path(self.root, directory, f"{name}.{suffix}") for suffix in files}
        file_names = {path.name for path in paths.values()}
        # The marker gains names before a write and loses them after one, so a quick result is never unlisted.
        if self.quick:
            self._update_quick_marker(directory, file_names)
        write_files({paths[suffix]: content for suffix, content in files.items()})
        if not self.quick:
            self._update_quick_marker(directory, file_names)
        for path in paths.values():
            publish_record("file", (directory / path.name).as_posix())
        if not is_chain_run():
            write_files({Path(self.root, self.results, "settings.json"): self._encode_settings().encode()})
        return paths

    def _update_quick_marker(self, directory: Path, file_names: set[str]) -> None:
        """Add `file_names` to the directory's list of quick results, or remove them from it in a full run."""
        marker = Path(self.root, directory, QUICK_MARKER)
        with FileLock(Path(self.root, STATE_DIRECTORY, "marker.lock")):  # two kernels may save at once
            quick_names = set(marker.read_text(encoding="utf-8").splitlines()[1:]) if marker.exists() else set()
            quick_names = quick_names | file_names if self.quick else quick_names - file_names
            if quick_names:
                write_files({marker: "\n".join([_QUICK_HEADING, *sorted(quick_names), ""]).encode()})
            else:
                marker.unlink(missing_ok=True)

    def _encode_settings(self) -> str:
        shared = {"quick": self.quick, "emotions": list(self.emotions), "own_corpus": resolve_own_corpus(self)}
        corpora = {"corpora": self.requested_corpora} if self.requested_corpora else {}
        return _encode(shared | corpora | self.settings)


def _encode(settings: Mapping[str, Any]) -> str:
    """Return `settings` as JSON, in which NumPy values equal the corresponding Python values."""

    def convert_value(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)

    return json.dumps(settings, indent=2, default=convert_value) + "\n"


def _get_experiment_directory(labels: Sequence[str], quick: bool) -> Path:
    parts = [re.sub(r"\W+", "-", label).encode()[:_MAX_LABEL_BYTES].decode(errors="ignore") for label in labels]
    return Path("reports", "experiments", "_".join([*parts, "quick"] if quick else parts))


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
