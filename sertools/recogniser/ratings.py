"""The recipe that learns ratings, such as arousal, from embeddings. Notebook 15 scores it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from sertools.errors import CorpusError
from sertools.features.feature_table import features_of
from sertools.models.kernel_ridge import FeatureTransform, KernelRidgeModel, RatingModel

SHARPNESS, PENALTY = 2.5, 0.3
MAX_RATED_CLIPS = 5000


def fit_rating_model(table: pd.DataFrame, targets: Sequence[str], head: KernelRidgeModel | None = None) -> RatingModel:
    """Fit a kernel ridge regression of ratings, as a correction to the rating that a head's emotions imply.

    Parameters
    ----------
    table : DataFrame
        A feature table with the `clean` columns of an embedding.
    targets : list of str
        The columns of ratings. Each is learnt from the clips in which it is not NaN, and is predicted within
        the range of those.
    head : KernelRidgeModel, optional
        A classifier of emotions that was not trained on these clips. A linear regression gives each of its class
        scores a weight. Without it, the correction starts from the mean rating.

    Returns
    -------
    RatingModel
    """
    X, ratings = features_of(table).filter(like="clean.").to_numpy(), table[list(targets)].to_numpy(float)
    if len(X) > MAX_RATED_CLIPS:
        raise CorpusError(f"a rating model learns from at most {MAX_RATED_CLIPS} clips, and got {len(X)}")
    for target in targets:
        if table[target].nunique() < 2:
            raise CorpusError(f"{target} needs two or more different ratings among the usable clips")
    names, bounds = np.array(targets), np.array([np.nanmin(ratings, axis=0), np.nanmax(ratings, axis=0)])
    rated_masks = ~np.isnan(ratings.T)
    if head is None:
        transform, coef = FeatureTransform.fit(X, SHARPNESS), np.zeros((0, len(targets)))
        model = RatingModel(transform, X[:0], coef, np.nanmean(ratings, axis=0), names, bounds)
    else:
        scores = head.compute_scores(X)
        fits = [Ridge(PENALTY).fit(scores[mask], ratings[mask, index]) for index, mask in enumerate(rated_masks)]
        weights, intercepts = np.transpose([fit.coef_ for fit in fits]), np.array([fit.intercept_ for fit in fits])
        coef, bias = head.coef @ weights, head.bias @ weights + intercepts
        model = RatingModel(head.transform, head.landmarks, coef, bias, names, bounds)

    residuals = ratings - model.compute_scores(X)
    for mask in np.unique(rated_masks, axis=0):  # Targets that the same clips have share one solution.
        is_selected = (rated_masks == mask).all(axis=1)
        model = model.add_landmarks(X[mask], np.where(is_selected, residuals[mask], 0), PENALTY)
    return model
