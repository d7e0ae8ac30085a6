"""`Recogniser`, which splits recordings by channel and segment, embeds their utterances, and labels them.

This module imports no training code, so `sertools predict` does not load it. `model.py` is the public entry point.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import joblib
import numpy as np
import pandas as pd

from sertools import audio
from sertools.audio import SAMPLE_RATE
from sertools.audio.channels import ChannelCountError
from sertools.audio.clips import NON_FINITE_MESSAGE
from sertools.corpora.annotations import Segment
from sertools.corpora.names import EMOTION_NAMES, normalize_name
from sertools.corpora.segments import Segments, assign_segments
from sertools.errors import AudioError, ModelError, SertoolsError
from sertools.models.kernel_ridge import KernelRidgeModel, RatingModel
from sertools.parallel import parallel_map
from sertools.recogniser import serialization, vad
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER, ENCODERS
from sertools.recogniser.labelling import Labeller, Row, make_baseline_labeller
from sertools.recogniser.overlap import add_overlap
from sertools.recogniser.preparation import DEFAULT_PREPARATION, PREPARATIONS
from sertools.recogniser.speaker_channels import find_speaker_channels
from sertools.recogniser.speech_classifier import SpeechClassifier
from sertools.recogniser.utterances import MAX_SERIAL_COUNT, UtteranceEmbeddings, embed_utterances

log = logging.getLogger(__name__)
SHIPPED_PATH = Path(__file__).parent / "shipped" / f"{DEFAULT_ENCODER}.npz"
CONTEXT_SAMPLES = 2 * SAMPLE_RATE  # what the VAD gets before a segment in which it first detects no speech
_NO_CLASSES_MESSAGE = "this model predicts ratings, so it has no emotions to choose, correct, extend or score"
type Sources = audio.Source | Iterable[audio.Source]
type Emotions = str | Sequence[str] | None


@dataclass
class Recogniser:
    """An encoder, and classifiers on its embeddings. Get one from `load` or from `train`.

    Attributes
    ----------
    heads : list of KernelRidgeModel
        The first chooses among the default emotions. A second, if there is one, has more classes.
        A model of ratings has none.
    encoder : str
        A key of `ENCODERS`.
    about : dict
        The `corpora` and the number of `clips` that it was trained on, and the protocol it is `calibrated_for`.
    preparation : str
        A key of `PREPARATIONS`.
    gate : SpeechClassifier or None
        Rejects sounds that are not speech.
    normal : ndarray or None
        The mean embedding of its neutral training clips, with which a baseline is compared.
    sketches : ndarray or None
        The `signal_statistics.SKETCH_COLUMNS` of each training clip, which identify duplicates.
    peaks : ndarray or None
        The `find_spectral_peaks` of each clip in `sketches`, which identify altered copies.
    regressor : RatingModel or None
        Predicts the ratings of a model that has no heads, and otherwise arousal.
    full_confidence_seconds : float
        The duration of speech below which confidence falls.
    """

    heads: list[KernelRidgeModel]
    encoder: str
    about: dict[str, Any]
    preparation: str = DEFAULT_PREPARATION
    gate: SpeechClassifier | None = None
    normal: np.ndarray | None = None
    sketches: np.ndarray | None = None
    peaks: np.ndarray | None = None
    regressor: RatingModel | None = None
    full_confidence_seconds: float = 0.0

    @classmethod
    def load(cls, model: str | Path = DEFAULT_ENCODER) -> Self:
        """Load a model.

        Parameters
        ----------
        model : str or Path
            "w2v-bert" for the shipped model, or the path of a saved one.

        Returns
        -------
        Recogniser

        Examples
        --------
        >>> Recogniser.load().classes
        ['angry', 'disgust', 'fear', 'happy', 'neutral', 'sad', 'surprise']
        """
        path = SHIPPED_PATH if model == DEFAULT_ENCODER else Path(model).expanduser()
        return cls(**serialization.read_model(path))

    def save(self, path: str | Path) -> None:
        """Write the model to `path`. An existing file is replaced only if it is a model."""
        serialization.write_model(self, path)

    @property
    def classes(self) -> list[str]:
        """All the labels that the model can predict. A model of ratings raises `ModelError`."""
        if not self.heads:
            raise ModelError(_NO_CLASSES_MESSAGE)
        return self.heads[-1].classes.tolist()

    def compute_digest(self) -> str:
        """Hash everything that the model's predictions depend on."""
        heads = [replace(head) for head in self.heads]  # without cached properties
        return joblib.hash(replace(self, heads=heads, regressor=self.regressor and replace(self.regressor)))

    def predict(
        self,
        paths: Sources,
        *,
        timeline: bool = False,
        channels: bool = False,
        segments: Segments | None = None,
        column: Mapping[str, str] | None = None,
        emotions: Emotions = None,
        baseline: Sources | None = None,
        adapt: bool = False,
        denoise: bool = False,
        arousal: bool = False,
    ) -> tuple[pd.DataFrame, dict[str, str]]:
        """Predict the emotion that each recording sounds like.

        Parameters
        ----------
        paths
            One recording or many, each a file or a pair `(samples, rate)`.
        timeline : bool
            Return a row for each utterance, not for each recording.
        channels : bool
            Label every channel of every track separately. By default, only channels that hold different speakers,
            or that `segments` names, are. Either adds a `channel` column, counted from 1.
        segments : path or DataFrame, optional
            Who speaks when: an RTTM, TextGrid or CSV file, or a table with `start`, `end` and `speaker`. Each span
            gets a row with its `speaker`, and the share of it that other speakers `overlap`. One that holds no speech
            has no emotion. See docs/conversations.md.
        column : dict, optional
            The heading in `segments` for each role, such as `{"speaker": "SpkrID"}`. "" switches a role off.
        emotions : "all" or list of str, optional
            The labels to choose among. A shipped model's default is angry, happy, neutral and sad.
        baseline : optional
            Recordings, or a directory of them, of the same speaker talking normally.
        adapt : bool
            Treat the recordings as one batch from one source, and correct for what they have in common.
        denoise : bool
            Reduce noise first.
        arousal : bool
            Add a last column `arousal`, from 0 (calm) to 1 (excited). `baseline` and `adapt` do not change it.

        Returns
        -------
        table : DataFrame
            `file`, the `start` and `end` of its speech in seconds, `emotion`, and a probability for each label.
            A model of ratings has a column for each rating, in place of `emotion` and the probabilities.
        problems : dict
            An error message for each recording or channel that has no row, such as one with no speech.
        """
        sources = audio.normalize_sources(paths)
        segments_by_file: dict[str, list[Segment]] = {}
        problems: dict[str, str] = {}
        if segments is not None:
            segments_by_file, problems = assign_segments(segments, sources, column=column)
        if baseline is not None:
            _check_single_speaker(segments_by_file, channels=channels)
        labeller = self.make_labeller(emotions, baseline, denoise=denoise, arousal=arousal)
        if adapt and not self.heads:
            raise ModelError(_NO_CLASSES_MESSAGE)

        embedder = _RecordingEmbedder(
            self, segments_by_file, timeline, channels, denoise, has_baseline=baseline is not None
        )
        valid_sources = [source for source in sources if str(source) not in problems]
        rows: list[_EmbeddedRow] = []
        for recording_rows, recording_problems in parallel_map(embedder.embed, valid_sources, label="recordings"):
            rows += recording_rows
            problems |= recording_problems

        labels = iter(labeller.label_rows([row.utterances for row in rows if row.utterances], adapt=adapt))
        no_label = dict.fromkeys(labeller.columns)
        records = [row.location | (next(labels) if row.utterances else no_label) for row in rows]
        has_channel = channels or any("channel" in record for record in records)
        optional_columns = ["channel"] * has_channel + ["speaker"] * (segments is not None)
        table = pd.DataFrame(records, columns=["file", *optional_columns, "start", "end", *no_label])
        if has_channel and table.channel.hasnans:
            table = table.astype({"channel": "Int64"})
        return (table if segments is None else add_overlap(table, segments_by_file)), problems

    def embed_speech(self, signal: np.ndarray, *, timeline: bool = False, denoise: bool = False) -> UtteranceEmbeddings:
        """Embed the utterances of a 16 kHz `signal` that the model's preparation finds and its gate accepts."""
        preparation = PREPARATIONS[self.preparation]
        find_spans = preparation.find_timeline_spans if timeline else preparation.find_file_spans
        utterances = embed_utterances(signal, ENCODERS[self.encoder], find_spans=find_spans, denoise=denoise)
        return self.gate.filter_speech(utterances) if self.gate else utterances

    def group_rows(self, utterances: UtteranceEmbeddings, *, timeline: bool = False) -> list[UtteranceEmbeddings]:
        """Arrange `utterances` for `Labeller.predict_proba`: a row for each if `timeline`, or else one row for all."""
        return utterances.split_utterances() if timeline else [utterances]

    def make_labeller(
        self,
        emotions: Emotions = None,
        baseline: Sources | None = None,
        *,
        denoise: bool = False,
        arousal: bool = False,
    ) -> Labeller:
        """Make the labeller for these options of `predict`. This embeds the `baseline`."""
        if arousal and (self.regressor is None or "arousal" not in self.regressor.targets):
            raise ModelError("this model does not predict arousal. The shipped one does, as do those trained from it.")
        if not self.heads and emotions is None and baseline is None:
            return Labeller(None, regressor=self.regressor)
        head = self.select_head(emotions)
        if baseline is None:
            labeller = Labeller(head)
        elif self.normal is None:
            raise ModelError("a baseline needs a model that was trained with neutral clips, by sertools 0.2.0 or later")
        else:
            labeller = make_baseline_labeller(head, self.normal, self._embed_baseline(baseline, denoise=denoise))
        regressor = self.regressor if arousal else None
        return replace(labeller, regressor=regressor, full_confidence_seconds=self.full_confidence_seconds)

    def select_head(self, emotions: Emotions) -> KernelRidgeModel:
        """Return the first head that has all of `emotions`, restricted to them."""
        if not self.heads:
            raise ModelError(_NO_CLASSES_MESSAGE)
        if emotions is None:
            return self.heads[0]
        names = emotions.split(",") if isinstance(emotions, str) else list(emotions)
        if [normalize_name(name) for name in names] == ["all"]:
            return self.heads[-1]
        label_by_name = EMOTION_NAMES | {normalize_name(label): label for label in self.classes}
        labels = {label_by_name.get(normalize_name(name), name) for name in names if name.strip()}
        if len(labels) < 2 or not labels <= set(self.classes):
            raise ModelError(f"emotions is {emotions!r}: expected all, or two or more of {', '.join(self.classes)}")
        return next(head for head in self.heads if labels <= set(head.classes)).select_classes(list(labels))

    def _embed_baseline(self, baseline: Sources, *, denoise: bool) -> np.ndarray:
        """Return the mean embedding of the speech. Any unusable clip is an error, since it would affect every label."""

        def embed_clip(source: audio.Source) -> UtteranceEmbeddings:
            utterances = self.embed_speech(audio.load_audio(source, max_seconds=audio.MAX_SECONDS), denoise=denoise)
            if not utterances:
                raise AudioError(f"{source}: no speech found")
            return utterances

        sources: list[audio.Source] = []
        for source in audio.normalize_sources(baseline):
            is_directory = isinstance(source, str) and audio.is_directory(source)
            sources += audio.find_audio_files(Path(str(source))) if is_directory else [source]
        if not sources:
            raise AudioError(f"{baseline}: no audio files in this baseline")
        try:
            clips = parallel_map(embed_clip, sources, label="baseline")
        except AudioError as error:
            raise AudioError(f"the baseline cannot be used: {error}") from error
        return np.average([clip.mean() for clip in clips], axis=0, weights=[clip.lengths.sum() for clip in clips])


class _Excerpt(NamedTuple):
    """A channel, or a segment of one, which has the `offset` of its first sample and the `context` before that."""

    location: Row
    samples: np.ndarray
    offset: int = 0
    context: np.ndarray | None = None


class _EmbeddedRow(NamedTuple):
    """A row before it is labelled: the cells of its `location`, and its `utterances`, if it has any."""

    location: Row
    utterances: UtteranceEmbeddings | None


@dataclass(frozen=True)
class _RecordingEmbedder:
    """Turns recordings into embedded rows, under the options of one call to `Recogniser.predict`."""

    model: Recogniser
    segments_by_file: dict[str, list[Segment]]
    timeline: bool
    channels: bool
    denoise: bool
    has_baseline: bool

    def embed(self, source: audio.Source) -> tuple[list[_EmbeddedRow], dict[str, str]]:
        """Return a recording's rows, and an error message for it or for each of its channels that has none."""
        file, segments = str(source), self.segments_by_file.get(str(source))
        try:
            rows_by_excerpt = self._embed_segments(source, segments) if segments else self._embed_recording(source)
        except AudioError as error:
            return [], {file: str(error)}
        has_speech = [any(row.utterances for row in rows) for rows in rows_by_excerpt]
        if not any(has_speech):
            return [], {file: f"{file}: no speech found" + (" in its spans" if segments else "")}
        rows = [row for rows in rows_by_excerpt for row in rows]
        if self.timeline:
            rows.sort(key=lambda row: row.location["start"])
        if segments:
            if not all(has_speech):
                log.info("%s: no speech found in %d of its %d spans", file, has_speech.count(False), len(has_speech))
            return rows, {}
        silent_channels = [f"{file}, channel {index + 1}" for index in np.flatnonzero(np.logical_not(has_speech))]
        return rows, {name: f"{name}: no speech found" for name in silent_channels}

    def _embed_recording(self, source: audio.Source) -> list[list[_EmbeddedRow]]:
        """Return the rows of each channel that is labelled separately, or else those of the default track's mix."""
        if self.channels:
            return self._embed_channels(source, _load_channels(source))
        tracks = audio.list_tracks(source)
        channel_tracks = [track for track in tracks for _ in range(track.channel_count)]
        numbers = [number for number, track in enumerate(channel_tracks, 1) if not track.is_alternative]
        if len(numbers) > 1:
            with suppress(ChannelCountError):
                if rows_by_channel := self._embed_speakers(source, numbers, tracks[0].channel_count):
                    return rows_by_channel
        signal = audio.load_audio(source, max_seconds=audio.MAX_SECONDS)
        return [self._embed_excerpt(_Excerpt({"file": str(source)}, signal))]

    def _embed_speakers(
        self, source: audio.Source, numbers: list[int], default_channel_count: int
    ) -> list[list[_EmbeddedRow]]:
        """Return the rows of each speaker among the channels `numbers`, or none if the default track's mix suffices."""
        all_signals, warning = audio.read_channels(source, max_seconds=audio.MAX_SECONDS)
        signals = {number: signal for number, signal in enumerate(all_signals, 1) if number in numbers}
        rows_by_channel = list(filter(None, self._embed_channels(source, find_speaker_channels(signals))))
        if len(rows_by_channel) > 1 and self.has_baseline:
            raise AudioError(
                f"{source}: its channels hold {len(rows_by_channel)} speakers, and baseline describes one. "
                "Pass segments with that speaker's channel, or omit baseline."
            )
        if len(rows_by_channel) < 2:
            # The only speaker may be on another track than the default one.
            has_other_track = numbers[-1] > default_channel_count
            number = next((number for number in signals if has_other_track and vad.has_speech(signals[number])), 0)
            if number <= default_channel_count:
                return []
            rows_by_channel = self._embed_channels(source, {number: signals[number]})
        _log_warning(source, warning)
        return rows_by_channel

    def _embed_channels(self, source: audio.Source, signals: dict[int, np.ndarray]) -> list[list[_EmbeddedRow]]:
        excerpts = [_Excerpt({"file": str(source), "channel": number}, signal) for number, signal in signals.items()]
        return self._embed_excerpts(excerpts)

    def _embed_segments(self, source: audio.Source, segments: list[Segment]) -> list[list[_EmbeddedRow]]:
        """Return the rows of each segment. If `channels`, one that names no channel is taken from every channel."""
        reader = audio.SpanReader(source, context_length=CONTEXT_SAMPLES)
        default_channels = range(1, reader.channel_count + 1) if self.channels else [np.nan]
        spans, locations = [], []
        for segment in segments:
            if int(segment.channel or 0) > reader.channel_count:
                raise AudioError(f"{source}: has no channel {segment.channel}, which {segment.origin} names")
            location = {
                "file": str(source),
                "speaker": segment.speaker or None,
                "start": segment.start,
                "end": segment.end,
            }
            for channel in [int(segment.channel)] if segment.channel else default_channels:
                spans.append(audio.Span(segment.start, segment.end, channel))
                locations.append(location if np.isnan(channel) else location | {"channel": channel})
        rows_by_index: dict[int, list[_EmbeddedRow]] = {}
        for batch in reader.iter_batches(spans, max_seconds=audio.MAX_SECONDS):
            excerpts = [_make_excerpt(locations[index], samples) for index, samples in batch.items()]
            rows_by_index.update(zip(batch, self._embed_excerpts(excerpts), strict=True))
        _log_warning(source, reader.format_warning())
        return [rows_by_index[index] for index in range(len(spans))]

    def _embed_excerpts(self, excerpts: list[_Excerpt]) -> list[list[_EmbeddedRow]]:
        return parallel_map(self._embed_excerpt, excerpts, label="spans", max_serial_count=MAX_SERIAL_COUNT)

    def _embed_excerpt(self, excerpt: _Excerpt) -> list[_EmbeddedRow]:
        """Return the rows of a channel or a segment. A segment is first processed as if it were a file of its own."""
        samples, rows = excerpt.samples, []
        if len(samples) >= audio.MIN_SECONDS * SAMPLE_RATE and np.ptp(samples):
            utterances = self.model.embed_speech(samples, timeline=self.timeline, denoise=self.denoise)
            if not utterances and excerpt.context is not None and vad.has_speech_in_context(samples, excerpt.context):
                # A short turn can be missed in isolation. Since it is annotated, the VAD's verdict is sufficient.
                embed = partial(embed_utterances, samples, ENCODERS[self.model.encoder], denoise=self.denoise)
                utterances = embed(find_spans=lambda signal, _: vad.split_long_span(0, len(signal)))
            rows = self.model.group_rows(utterances, timeline=self.timeline) if utterances else []
        if self.segments_by_file and not self.timeline:  # A segment keeps its own times, and always gets a row.
            return [_EmbeddedRow(excerpt.location, rows[0] if rows else None)]
        embedded_rows = []
        for utterances in rows:
            start, end = excerpt.offset + int(utterances.spans[0, 0]), excerpt.offset + int(utterances.spans[-1, 1])
            times = {"start": start / SAMPLE_RATE, "end": end / SAMPLE_RATE}
            embedded_rows.append(_EmbeddedRow(excerpt.location | times, utterances))
        return embedded_rows


def _load_channels(source: audio.Source) -> dict[int, np.ndarray]:
    signals, warning = audio.read_channels(source, max_seconds=audio.MAX_SECONDS)
    _log_warning(source, warning)
    return dict(enumerate(signals, 1))


def _log_warning(source: audio.Source, warning: str) -> None:
    if warning:
        log.warning("%s: %s", source, warning)


def _make_excerpt(location: Row, samples: np.ndarray | str) -> _Excerpt:
    """Separate a segment's `samples` from the context before them. A string is an error message, and is raised."""
    if isinstance(samples, str) or not np.isfinite(samples).all():
        name = audio.format_span_name(location["file"], location["start"], location["end"])
        raise AudioError(f"{name}: {samples if isinstance(samples, str) else NON_FINITE_MESSAGE}")
    offset = round(location["start"] * SAMPLE_RATE)
    context, samples = np.split(samples, [min(offset, CONTEXT_SAMPLES)])
    return _Excerpt(location, samples, offset, context)


def _check_single_speaker(segments_by_file: dict[str, list[Segment]], *, channels: bool) -> None:
    speakers = {segment.speaker or segment.channel for segments in segments_by_file.values() for segment in segments}
    if channels or len(speakers) > 1:
        scope = "every channel" if channels else f"all {len(speakers)} speakers of the segments"
        raise SertoolsError(
            f"baseline describes one speaker, so it cannot apply to {scope}. "
            "Pass segments with only that speaker's spans, or omit baseline."
        )
