"""The recogniser's gate, which rejects non-speech sounds where the VAD is not confident. Notebook 11 scores it."""

from dataclasses import dataclass

import numpy as np

from sertools.recogniser.utterances import UtteranceEmbeddings

MIN_CONFIDENT_SECONDS = 0.7  # An utterance with this much confidently detected speech bypasses the classifier.


@dataclass(frozen=True)
class SpeechClassifier:
    """A linear classifier from `training.fit_speech_classifier`.

    Speech has `weights` · embedding + `confidence_weight` · confident seconds + `intercept` > 0.
    """

    weights: np.ndarray
    intercept: float
    confidence_weight: float = 0.0

    def predict(self, embeddings: np.ndarray, confident_seconds: np.ndarray | float = 0.0) -> np.ndarray:
        """Return whether each of the `embeddings`, shape (clips, size), is speech, given the VAD's evidence."""
        log_odds = embeddings @ self.weights + self.confidence_weight * confident_seconds + self.intercept
        return (log_odds > 0) | (confident_seconds >= MIN_CONFIDENT_SECONDS)

    def filter_speech(self, utterances: UtteranceEmbeddings) -> UtteranceEmbeddings:
        """Return the `utterances` that are speech."""
        return utterances[self.predict(utterances.embeddings, utterances.confident_seconds)]
