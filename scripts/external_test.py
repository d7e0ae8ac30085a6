"""The external test of notebook 11: a model of the development corpora labels the test corpora through `predict`."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from sertools.corpora import CLIP_COLUMNS, EMOTIONS
from sertools.parallel import progress
from sertools.recogniser.embedding import CODE_VERSION
from sertools.recogniser.inference import Recogniser
from sertools.recogniser.training import extend_recogniser
from sertools.recogniser.utterances import UtteranceEmbeddings
from sertools.splits import get_fold_ids, sample_balanced
from sertools.utils import cache

BASELINE_CLIP_COUNT = 3
ADDED_CLIP_COUNT = 25
REFUSED_LABEL = "none"


class _CachedRecogniser(Recogniser):
    """Embeds each clip once, although every option labels it again."""

    def embed_speech(self, signal: np.ndarray, **options: Any) -> UtteranceEmbeddings:
        embed_speech = super().embed_speech
        key = CODE_VERSION, self.encoder, self.gate, signal, options
        return cache.get_or_compute(key, lambda: embed_speech(signal, **options))


def run_external_test(model: Recogniser, clips: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Label the test `clips` under each `option`. Their training `table` supplies the clips for `train --from`."""
    model = _CachedRecogniser(**{field.name: getattr(model, field.name) for field in fields(model)})
    results = []
    for corpus, all_clips in progress(clips.groupby("corpus"), "external test"):
        corpus_clips = all_clips[all_clips.emotion.isin(EMOTIONS)]
        results.append(predict_clips(model, corpus_clips).assign(option="default"))
        results.append(predict_clips(model, all_clips, emotions="all").assign(option="--emotions all"))
        results.append(predict_clips(model, corpus_clips, adapt=True).assign(option="--adapt"))
        if corpus_clips.speaker.nunique() > 1 and corpus_clips.emotion.nunique() > 1:
            results += [rows.assign(option="--baseline") for rows in _predict_with_baselines(model, corpus_clips)]
            rows = table[(table.corpus == corpus) & table.emotion.isin(EMOTIONS)].reset_index(drop=True)
            results += [rows.assign(option="train --from") for rows in _predict_extended(model, corpus_clips, rows)]
    return pd.concat(results, ignore_index=True)


def predict_clips(model: Recogniser, clips: pd.DataFrame, **options: Any) -> pd.DataFrame:
    """Return the prediction table of `Recogniser.predict`, with each clip's `confidence`."""
    labels = model.predict(clips.path, **options)[0].set_index("file").reindex(clips.path).set_axis(clips.index)
    confidence = labels.filter(model.classes).max(axis=1).round(3)
    return clips[CLIP_COLUMNS].assign(predicted=labels.emotion.fillna(REFUSED_LABEL), confidence=confidence)


def _predict_with_baselines(model: Recogniser, clips: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Label each speaker's clips, given their first neutral ones. At least one neutral clip is left to score."""
    for _, rows in clips.groupby(["speaker", "language"]):
        baseline = rows[rows.emotion == "neutral"][:-1][:BASELINE_CLIP_COUNT]
        test_clips = rows.drop(baseline.index)
        usable_paths = model.predict(baseline.path)[0].file.tolist()
        yield predict_clips(model, test_clips, baseline=usable_paths or None)


def _predict_extended(model: Recogniser, clips: pd.DataFrame, table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Add a few rows of `table` from half of the speakers, label the other half, and then swap the halves."""
    halves, rng = get_fold_ids(table, fold_count=2), np.random.default_rng(0)
    for half in 0, 1:
        added = table.iloc[sample_balanced(table, np.flatnonzero(halves == half), ADDED_CLIP_COUNT, rng)]
        yield predict_clips(extend_recogniser(model, added), clips[~clips.speaker.isin(table.speaker[halves == half])])
