"""Apply a trained recogniser to a clip table, for `sertools evaluate --model`."""

from functools import partial

import numpy as np
import pandas as pd

from sertools.errors import AudioError
from sertools.features import FeatureSet
from sertools.features.duplicates import identify_recordings
from sertools.features.peaks import PEAK_COLUMNS
from sertools.features.signal_statistics import SKETCH_COLUMNS
from sertools.recogniser.embedding import CODE_VERSION
from sertools.recogniser.inference import Emotions, Recogniser
from sertools.recogniser.labelling import Labeller
from sertools.storage import tables


def label_clips(
    model: Recogniser, clips: pd.DataFrame, *, emotions: Emotions = None
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Label each clip of a clip table as `Recogniser.predict` would, through the cache.

    Parameters
    ----------
    model : Recogniser
    clips : DataFrame
        One row a clip, with its `path`, and any `start`, `end` and `channel`.
    emotions : "all" or list of str, optional
        The labels to choose among.

    Returns
    -------
    predictions : DataFrame
        The usable clips' columns, with `predicted` and a column `p_<label>` for each class.
    problems : dict
        An error message for each other clip.
    """
    labeller = model.make_labeller(emotions)
    classes = model.select_head(emotions).classes
    columns = [f"p_{label}" for label in classes]
    settings = {"model": model.compute_digest(), "classes": classes.tolist()}
    compute = partial(_compute_probabilities, model, labeller)
    feature_set = FeatureSet("labels", columns, compute, settings, code=CODE_VERSION, threads=True)
    table, problems = tables.compute(clips, feature_set)
    return pd.DataFrame(table).assign(predicted=classes[table[columns].to_numpy().argmax(axis=1)]), problems


def find_training_duplicates(model: Recogniser, statistics: pd.DataFrame) -> np.ndarray | None:
    """Find the clips that are copies of a model's training clips. Altered copies are found only if it has `peaks`.

    Parameters
    ----------
    model : Recogniser
    statistics : DataFrame
        The clips' `signal_statistics`.

    Returns
    -------
    ndarray of bool, shape (clips,), or None
        None if the model has no `sketches`, as in format 1.
    """
    if model.sketches is None:
        return None
    training = pd.DataFrame(model.sketches, columns=SKETCH_COLUMNS, dtype=np.float32)
    if model.peaks is not None:
        training = training.join(pd.DataFrame(model.peaks.reshape(-1, len(PEAK_COLUMNS)), columns=PEAK_COLUMNS))
    searched = pd.concat([training, statistics[[*SKETCH_COLUMNS, *PEAK_COLUMNS]]])
    training_ids, clip_ids = np.split(identify_recordings(searched, reference_count=len(training)), [len(training)])
    return np.isin(clip_ids, training_ids)


def _compute_probabilities(model: Recogniser, labeller: Labeller, signal: np.ndarray) -> np.ndarray:
    utterances = model.embed_speech(signal)
    if not utterances:
        raise AudioError("no speech found")
    return labeller.predict_proba(model.group_rows(utterances))[0]
