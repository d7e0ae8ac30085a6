"""The ways to segment audio before it is embedded. A model file names the one that the model was trained with."""

from typing import NamedTuple

import numpy as np

from sertools.audio import SAMPLE_RATE
from sertools.recogniser import vad
from sertools.recogniser.utterances import SpanFinder

DEFAULT_PREPARATION, FORMAT_1_PREPARATION = "speech only", "whole clip"
# These settings of format 1 never change, since saved models depend on them.
_MAX_WHOLE_CLIP_SAMPLES = 20 * SAMPLE_RATE
_HYSTERESIS_THRESHOLD = 0.1
_MARGIN_SAMPLES = int(0.15 * SAMPLE_RATE)


class Preparation(NamedTuple):
    """How to find the spans for a timeline and for a whole file's label."""

    find_timeline_spans: SpanFinder
    find_file_spans: SpanFinder


def _find_padded_utterances(signal: np.ndarray, probabilities: np.ndarray) -> list[vad.Span]:
    """Threshold the speech `probabilities` with hysteresis, and add a margin to each span."""
    runs = vad.find_runs(probabilities >= _HYSTERESIS_THRESHOLD)
    runs = runs[[probabilities[start:end].max() >= vad.SPEECH_THRESHOLD for start, end in runs]]
    spans = []
    for start, end in vad.merge_spans(runs * vad.WINDOW_LENGTH, int(vad.MIN_PAUSE_SECONDS * SAMPLE_RATE)):
        if end - start >= vad.MIN_UTTERANCE_SECONDS * SAMPLE_RATE:
            spans += vad.split_long_span(max(0, start - _MARGIN_SAMPLES), min(len(signal), end + _MARGIN_SAMPLES))
    return spans


def _find_whole_clip(signal: np.ndarray, probabilities: np.ndarray) -> list[vad.Span]:
    """Return all of a `signal` of up to 20 s that has any speech, or the utterances of a longer one."""
    if len(signal) > _MAX_WHOLE_CLIP_SAMPLES:
        return _find_padded_utterances(signal, probabilities)
    return [(0, len(signal))] if probabilities.max() >= vad.SPEECH_THRESHOLD else []


PREPARATIONS = {
    DEFAULT_PREPARATION: Preparation(vad.find_utterances, vad.find_utterances),
    FORMAT_1_PREPARATION: Preparation(_find_padded_utterances, _find_whole_clip),
}
