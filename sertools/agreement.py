"""How well human raters agree. See notebook 15.

Each function takes a table of individual answers to one question: one row for each clip and rater, with `corpus`,
`file`, `speaker`, `rater` and `value`. Numeric values are ratings, and others are classes.
"""

import krippendorff
import numpy as np
import pandas as pd

_CLIP_KEYS = ["corpus", "file"]
_MAX_COINCIDENCE_CELLS = 10**7  # `krippendorff` allocates arrays of clips × values × values
_MIN_LEVEL_COUNT = 21


def select_shared_clips(ratings: pd.DataFrame) -> pd.DataFrame:
    """Return the answers for the clips that have two or more."""
    ratings = ratings.dropna(subset="value")
    return ratings[ratings.duplicated(_CLIP_KEYS, keep=False)].reset_index(drop=True)


def compute_alpha(ratings: pd.DataFrame) -> float:
    """Compute Krippendorff's alpha: 1 for perfect agreement, and 0 for that of chance.

    It is the interval alpha for ratings, and the nominal one for classes. Ratings with too many distinct values, as
    from a slider, are first rounded to at least 21 levels. Alpha is NaN if no clip has two answers, or all are equal.

    >>> answers = {"file": list("aabbcc"), "value": ["sad", "sad", "angry", "angry", "sad", "angry"]}
    >>> round(compute_alpha(pd.DataFrame(answers).assign(corpus="x")), 2)
    0.44
    """
    ratings = select_shared_clips(ratings)
    values, clip_ids = ratings.value, ratings.groupby(_CLIP_KEYS).ngroup()
    if values.nunique() < 2:
        return np.nan
    if not pd.api.types.is_numeric_dtype(values):
        counts = ratings.groupby([clip_ids, values]).size().unstack(fill_value=0)
        return float(krippendorff.alpha(value_counts=counts, level_of_measurement="nominal"))
    level_count = max(int(np.sqrt(_MAX_COINCIDENCE_CELLS / clip_ids.nunique())), _MIN_LEVEL_COUNT)
    if values.nunique() > level_count:
        values = ((values - values.min()) / (values.max() - values.min()) * (level_count - 1)).round()
    counts = ratings.groupby([clip_ids, values]).size().unstack(fill_value=0)
    return float(krippendorff.alpha(value_counts=counts, value_domain=counts.columns, level_of_measurement="interval"))


def predict_from_raters(ratings: pd.DataFrame) -> pd.DataFrame:
    """Make a prediction table of each rater against the others, whose score is the human reference.

    Returns
    -------
    DataFrame
        One row an answer, which is its `predicted`, with its `rater`. `rating` is the mean of the clip's other
        answers, or `emotion` the most frequent of them. Where they are tied, the row is left out.

    Examples
    --------
    >>> answers = pd.DataFrame({"corpus": "x", "file": "a", "speaker": "s", "rater": list("pqr"), "value": [1, 2, 6]})
    >>> predict_from_raters(answers).rating.tolist()
    [4.0, 3.5, 1.5]
    """
    ratings = select_shared_clips(ratings)
    predictions = ratings[[*_CLIP_KEYS, "speaker", "rater"]].assign(predicted=ratings.value)
    clips = ratings.groupby(_CLIP_KEYS).value
    if pd.api.types.is_numeric_dtype(ratings.value):
        return predictions.assign(rating=(clips.transform("sum") - ratings.value) / (clips.transform("size") - 1))
    own_votes = pd.get_dummies(ratings.value, dtype=int)
    other_votes = own_votes.groupby(clips.ngroup()).transform("sum") - own_votes
    has_majority = other_votes.eq(other_votes.max(axis="columns"), axis="index").sum(axis="columns") == 1
    return predictions[has_majority].assign(emotion=other_votes[has_majority].idxmax(axis="columns"))
