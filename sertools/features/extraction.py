"""Feature extraction from files, samples and spans, in parallel and through the cache."""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sertools import audio
from sertools.audio.samples import Samples
from sertools.errors import AudioError
from sertools.features.feature_set import FeatureSet, get_feature_set
from sertools.parallel import parallel_map
from sertools.utils import cache

logger = logging.getLogger(__name__)
_MIN_TASKS_FOR_PROCESSES = 100  # with fewer tasks, starting the workers takes longer than the extraction
_COMPUTE_LOCK = threading.RLock()  # Dask workers and callers have threads of their own.
type _Task = tuple[str | Samples, list[audio.Span]]  # a recording and its spans; with no spans, it is one clip
type _ClipResult = np.ndarray | str  # a feature vector, or an error message


def extract(
    paths: audio.Source | Iterable[audio.Source],
    features: FeatureSet | str = "thesis",
    *,
    spans: ArrayLike | None = None,
    channels: ArrayLike | None = None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Compute a feature set for each clip, in parallel and through the cache.

    Parameters
    ----------
    paths
        One audio file, or one for each clip. A pair `(samples, rate)` may replace any file.
    features : FeatureSet or str
        A feature set, or a name for `get_feature_set`.
    spans : array-like, shape (clips, 2), optional
        Each clip's start and end in seconds, both NaN for a whole file. A recording with spans may have any length.
    channels : array-like, shape (clips,), optional
        Each clip's channel, counted from 1, or NaN for the mean of the channels.

    Returns
    -------
    table : pd.DataFrame
        `file` and the features, one row for each usable clip. The `file` of a span has the form `talk.wav#t=1.5,4`,
        and that of samples has the form `samples 3`, with their 1-based index in `paths`.
    problems : dict
        An error message for each unusable clip, under the name that it would have had in `file`.
    """
    feature_set = get_feature_set(features) if isinstance(features, str) else features
    sources = audio.normalize_sources(paths)
    times = np.full((len(sources), 2), np.nan) if spans is None else np.asarray(spans, float).reshape(-1, 2)
    channel_numbers = np.full(len(sources), np.nan) if channels is None else np.asarray(channels, float).ravel()
    clip_spans = [audio.Span(*span) for span in np.column_stack([times, channel_numbers]).tolist()]
    extractor = _Extractor(feature_set.compute, feature_set.get_cache_key(), feature_set.threads)
    results = extractor.extract_clips(sources, clip_spans, label=feature_set.name)
    feature_set.preserve_key(extractor.cache_key)

    names = [audio.format_span_name(str(source), *span) for source, span in zip(sources, clip_spans, strict=True)]
    problems = {name: f"{name}: {results[name]}" for name in names if isinstance(results[name], str)}
    usable_names = [name for name in names if name not in problems]
    values = np.array([results[name] for name in usable_names], dtype=np.float32)
    table = pd.DataFrame(values.reshape(-1, len(feature_set.columns)), columns=feature_set.columns, copy=False)
    table.insert(0, "file", pd.array(usable_names, dtype="str"))
    return table, problems


@dataclass(frozen=True)
class _Extractor:
    """The state that a worker needs to compute one feature set."""

    compute: Callable[[np.ndarray], np.ndarray]
    cache_key: str
    threads: bool
    # Workers are reused after the caller changes either directory, so both are sent with each task.
    working_directory: Path = field(default_factory=Path.cwd)
    cache_directory: Path = field(default_factory=cache.get_cache_directory)

    def extract_clips(
        self, sources: list[str | Samples], clip_spans: list[audio.Span], label: str
    ) -> dict[str, _ClipResult]:
        """Return each clip's result by its name. The span of a whole file is all NaN."""
        whole_recordings: dict[str | Samples, list[audio.Span]] = {}
        spans_by_recording: dict[str | Samples, list[audio.Span]] = {}
        for source, span in zip(sources, clip_spans, strict=True):
            if np.isnan(span).all():
                whole_recordings[source] = []
            else:
                spans_by_recording.setdefault(source, []).append(span)
        tasks = [*whole_recordings.items(), *spans_by_recording.items()]
        task_results = self._map_tasks(self._extract_recording, tasks, label)

        results: dict[str, _ClipResult] = {}
        for (source, spans), (clip_results, warning) in zip(tasks, task_results, strict=True):
            if warning:
                logger.warning("%s: %s", source, warning)
            names = [audio.format_span_name(str(source), *span) for span in spans] or [str(source)]
            results.update(zip(names, clip_results, strict=True))
        return results

    def _map_tasks(self, function: Callable[[Any], Any], tasks: Sequence[Any], label: str) -> list[Any]:
        max_serial_count = 1 if self.threads else _MIN_TASKS_FOR_PROCESSES - 1
        return parallel_map(
            function, tasks, threads=self.threads, label=label, same_code=True, max_serial_count=max_serial_count
        )

    def _extract_recording(self, task: _Task) -> tuple[list[_ClipResult], str]:
        """Return the results of one recording's clips, and the decoder's warning."""
        source, spans = task
        recording = source if isinstance(source, Samples) else self.working_directory / source
        try:
            key = f"{self.cache_key} file {audio.hash_source(recording, limit_size=not spans)} {spans}"
            return cache.get_or_compute(key, lambda: self._decode_and_compute(recording, spans), self.cache_directory)
        except AudioError as error:
            return [str(error).removeprefix(f"{recording}: ")] * max(1, len(spans)), ""

    def _decode_and_compute(self, recording: Path | Samples, spans: list[audio.Span]) -> tuple[list[_ClipResult], str]:
        if not spans:
            signal, warning = audio.read_audio(recording)
            return [self._compute_clip(signal)], warning
        reader = audio.SpanReader(recording)
        results: dict[int, _ClipResult] = {}
        for batch in reader.iter_batches(spans, max_seconds=audio.MAX_CLIP_SECONDS):
            results.update(
                zip(batch, self._map_tasks(self._compute_span, list(batch.values()), recording.name), strict=True)
            )
        return [results[index] for index in range(len(spans))], reader.format_warning()

    def _compute_span(self, clip: np.ndarray | str) -> _ClipResult:
        """Cache a span by its samples, so that editing one span of a recording does not recompute the others."""
        if isinstance(clip, str):
            return clip
        key = f"{self.cache_key} span {hashlib.sha256(clip.tobytes()).hexdigest()}"
        try:
            return cache.get_or_compute(key, lambda: self._compute_clip(clip), self.cache_directory)
        except AudioError as error:
            return str(error)

    def _compute_clip(self, signal: np.ndarray) -> np.ndarray:
        with nullcontext() if self.threads else _COMPUTE_LOCK:
            return self.compute(audio.validate_signal(signal))
