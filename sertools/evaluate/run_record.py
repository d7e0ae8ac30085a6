"""`run.json`, which records how a run of `evaluate` was made and which clips it used."""

import hashlib
import json
import platform
from dataclasses import fields
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from sertools import __version__, audio, scoring
from sertools.dataset import KEY_COLUMNS
from sertools.evaluate.config import HF_PREFIX, Config
from sertools.evaluate.experiments import ExperimentResult
from sertools.reporting.exports import flatten_table
from sertools.utils.cache import get_library_versions
from sertools.utils.outputs import OutputFormat

RECORD_FILENAME = "run.json"
RATING_DIGITS = 9  # a mean rating may differ beyond these with the order of its raters


def read_record(path: Path) -> dict[str, Any]:
    """Read a `run.json`. Raise `ValueError` if another program wrote it."""
    record = json.loads(path.read_bytes())
    if not isinstance(record, dict) or not {"options", "versions", "checksum", "test_clips"} <= record.keys():
        raise ValueError("it is not a record of sertools evaluate")
    return record


RECORD_FORMAT = OutputFormat("a record of sertools evaluate", lambda path: bool(read_record(path)))


def encode_record(config: Config, results: list[ExperimentResult]) -> bytes:
    """Return the contents of `run.json`. Its checksums depend on no file's name or location."""
    clips = results[0].dataset.clips
    clips = clips.assign(checksum=_compute_audio_checksums(clips))
    labels = clips[config.target_columns].round(RATING_DIGITS) if config.target else clips[["emotion"]]
    entries = sorted(map(json.dumps, zip(clips.checksum, labels.to_numpy().tolist(), strict=True)))
    test_keys = pd.concat(result.predictions[KEY_COLUMNS] for result in results).drop_duplicates()
    test_clips = clips.merge(test_keys, on=KEY_COLUMNS).groupby("corpus")
    options = {field.name: getattr(config, field.name) for field in fields(config)}
    record = {
        "command": config.format_command(),
        "options": options,
        "versions": collect_versions(config),
        "protocol": results[0].protocol,
        "scores": {result.target or "emotion": _list_scores(result.predictions) for result in results},
        "checksum": hashlib.sha256("\n".join(entries).encode()).hexdigest(),
        "test_clips": {name: dict(zip(rows.file, rows.checksum, strict=True)) for name, rows in test_clips},
    }
    return f"{json.dumps(record, indent=1, default=_describe_object)}\n".encode()


def collect_versions(config: Config) -> dict[str, str]:
    """Return the versions of sertools, Python and the libraries that the results depend on."""
    set_names = [source for source in config.features.values() if isinstance(source, str)]
    libraries = ["onnxruntime"] if config.model or config.encoder or "embedding" in set_names else []
    if "egemaps" in set_names:
        libraries += ["opensmile"]
    if any(name.startswith(HF_PREFIX) for name in set_names):
        libraries += ["torch", "transformers"]
    versions = {"sertools": __version__, "Python": platform.python_version()} | get_library_versions()
    return versions | {name: version(name) for name in libraries}


def _compute_audio_checksums(clips: pd.DataFrame) -> list[str]:
    """Return the start of the SHA-256 of each clip's file, followed by any span and channel."""

    @cache
    def compute_checksum(path: str) -> str:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    spans = clips[["start", "end", "channel"]].to_numpy(float)
    return [audio.format_span_name(compute_checksum(path), *span) for path, span in zip(clips.path, spans, strict=True)]


def _list_scores(predictions: pd.DataFrame) -> dict[str, float | None]:
    """Return the metrics and the limits of the first, with None for NaN, which JSON lacks."""
    values = flatten_table(pd.DataFrame([scoring.compute_metrics(predictions)])).iloc[0]
    return {str(key): None if pd.isna(value) else float(value) for key, value in values.items()}


def _describe_object(value: Any) -> str:
    """Describe an option that JSON cannot hold: a path, an estimator, or a user's feature set or table."""
    return str(value) if isinstance(value, Path) or hasattr(value, "get_params") else type(value).__name__
