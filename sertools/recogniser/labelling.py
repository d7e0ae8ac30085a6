"""Map embeddings to labels, probabilities and ratings, under the options `emotions`, `baseline` and `adapt`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sertools.audio import SAMPLE_RATE
from sertools.errors import ModelError
from sertools.models.kernel_ridge import KernelRidgeModel, RatingModel
from sertools.recogniser.utterances import UtteranceEmbeddings

MIN_ADAPT_COUNT = 8
BASELINE_WEIGHT = 0.6  # the fraction of a speaker's offset that is removed; see notebook 11
RESERVED_COLUMNS = ("file", "channel", "speaker", "start", "end", "overlap", "emotion", "arousal")
type Row = dict[str, Any]  # one row of the table that `Recogniser.predict` returns


@dataclass(frozen=True)
class Labeller:
    """Computes the columns that follow a row's location.

    Attributes
    ----------
    head : KernelRidgeModel or None
        Gives `emotion` and the probabilities. A model of ratings has none.
    shift : ndarray or float
        What a baseline adds to each embedding before `head` scores it.
    regressor : RatingModel or None
        Gives the last columns.
    full_confidence_seconds : float
        The probabilities of a row with less speech than this are flattened. See notebook 11.
    """

    head: KernelRidgeModel | None
    shift: np.ndarray | float = 0.0
    regressor: RatingModel | None = None
    full_confidence_seconds: float = 0.0

    @property
    def columns(self) -> list[str]:
        """The keys of `label_rows`. A class with a reserved name, such as `start`, has the column `p_start`."""
        classes = self.head.classes.tolist() if self.head else []
        columns = ["emotion"] * bool(classes) + [f"p_{name}" if name in RESERVED_COLUMNS else name for name in classes]
        return columns + (self.regressor.targets.tolist() if self.regressor else [])

    def predict_proba(self, rows: Sequence[UtteranceEmbeddings], *, adapt: bool = False) -> np.ndarray:
        """Score each utterance, and average each row's scores by length. The result has shape (rows, classes)."""
        assert self.head is not None
        embeddings = np.concatenate([row.embeddings for row in rows], dtype=float) + self.shift
        if adapt and len(embeddings) < MIN_ADAPT_COUNT:
            raise ModelError(f"adapt needs at least {MIN_ADAPT_COUNT} clips or utterances, and got {len(embeddings)}")
        probabilities = _average_by_row(self.head.predict_proba(embeddings, adapt=adapt), rows)
        seconds = np.array([[row.lengths.sum()] for row in rows]) / SAMPLE_RATE
        probabilities **= seconds / np.maximum(seconds, self.full_confidence_seconds)  # This divides the logits.
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def label_rows(self, rows: Sequence[UtteranceEmbeddings], *, adapt: bool = False) -> list[Row]:
        """Return each row's values, under the names in `columns`."""
        if not rows:
            return []
        names, columns = self.columns, []
        if self.head:
            probabilities = self.predict_proba(rows, adapt=adapt)
            columns += [self.head.classes[probabilities.argmax(axis=1)].tolist(), *probabilities.T.tolist()]
        if self.regressor:
            ratings = self.regressor.predict(np.concatenate([row.embeddings for row in rows]))
            columns += _average_by_row(ratings, rows).T.tolist()
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _average_by_row(values: np.ndarray, rows: Sequence[UtteranceEmbeddings]) -> np.ndarray:
    """Average `values`, shape (utterances, columns), over the utterances of each row, weighted by length."""
    weights = np.concatenate([row.lengths / row.lengths.sum() for row in rows])[:, None]
    return np.add.reduceat(values * weights, np.cumsum([0, *map(len, rows[:-1])]))


def make_baseline_labeller(head: KernelRidgeModel, training_mean: np.ndarray, speaker_mean: np.ndarray) -> Labeller:
    """Make a labeller that shifts a speaker's embeddings part of the way towards those of the training speakers.

    Parameters
    ----------
    head : KernelRidgeModel
        Its bias towards neutral is removed, since that bias only compensates for an unknown speaker.
    training_mean, speaker_mean : ndarray, shape (size,)
        The mean embedding of neutral speech, in the training set and of the speaker.

    Returns
    -------
    Labeller
    """
    bias = np.where(head.classes == "neutral", 0, head.bias)
    return Labeller(replace(head, bias=bias), BASELINE_WEIGHT * (training_mean - speaker_mean))
