"""The one path from samples to embeddings, for training and inference: find the utterances, then embed each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from sertools.audio import SAMPLE_RATE
from sertools.parallel import parallel_map
from sertools.recogniser import vad
from sertools.recogniser.encoders.registry import Encoder

MAX_SERIAL_COUNT = 4  # Up to this many utterances or segments are embedded without a thread pool.
type SpanFinder = Callable[[np.ndarray, np.ndarray], list[vad.Span]]


@dataclass(frozen=True)
class UtteranceEmbeddings:
    """The utterances of one recording.

    Attributes
    ----------
    spans : ndarray of int, shape (utterances, 2)
        The first sample of each, and one past its last.
    embeddings : ndarray, shape (utterances, size)
    confident_seconds : ndarray, shape (utterances,)
        The duration within each that the VAD confidently detects as speech.
    """

    spans: np.ndarray
    embeddings: np.ndarray
    confident_seconds: np.ndarray

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: np.ndarray | slice) -> Self:
        return type(self)(self.spans[index], self.embeddings[index], self.confident_seconds[index])

    @property
    def lengths(self) -> np.ndarray:
        """The number of samples in each utterance."""
        return self.spans[:, 1] - self.spans[:, 0]

    def mean(self) -> np.ndarray:
        """Average the embeddings, weighted by `lengths`."""
        return np.average(self.embeddings, axis=0, weights=self.lengths)

    def split_utterances(self) -> list[Self]:
        """Split into groups of one utterance."""
        return [self[index : index + 1] for index in range(len(self))]


def embed_utterances(
    signal: np.ndarray, encoder: Encoder, *, find_spans: SpanFinder = vad.find_utterances, denoise: bool = False
) -> UtteranceEmbeddings:
    """Find a recording's utterances, and embed each separately.

    Parameters
    ----------
    signal : ndarray, shape (samples,)
        At 16 kHz.
    encoder : Encoder
    find_spans : callable
        Maps the signal and its speech probabilities to the spans to embed.
    denoise : bool
        Reduce each utterance's noise first.

    Returns
    -------
    UtteranceEmbeddings
        Empty if there is no speech.
    """
    probabilities = vad.compute_speech_probabilities(signal)
    spans = find_spans(signal, probabilities)
    embed = partial(embed_utterance, encoder, denoise=denoise)
    excerpts = [signal[start:end] for start, end in spans]
    embeddings = parallel_map(embed, excerpts, label="utterances", max_serial_count=MAX_SERIAL_COUNT)
    return UtteranceEmbeddings(
        np.array(spans, int).reshape(-1, 2),
        np.array(embeddings).reshape(-1, encoder.size),
        np.array([vad.count_confident_seconds(probabilities, span) for span in spans]),
    )


def embed_utterance(encoder: Encoder, samples: np.ndarray, *, denoise: bool, thread_count: int = 1) -> np.ndarray:
    """Embed the `samples` of one utterance, after `denoise_signal` if `denoise` is true."""
    return encoder.embed(denoise_signal(samples) if denoise else samples, thread_count=thread_count)


def denoise_signal(signal: np.ndarray) -> np.ndarray:
    """Reduce noise by spectral gating (Sainburg et al. 2020), with the defaults of noisereduce."""
    from noisereduce import reduce_noise  # Only `denoise=True` needs it, and it imports PyTorch if that is installed.

    with np.errstate(invalid="ignore"):  # Digital silence gives 0 / 0.
        return np.nan_to_num(reduce_noise(signal, SAMPLE_RATE))
