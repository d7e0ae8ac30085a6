"""Effect sizes of the emotions on each feature. Notebook 10 explains them."""

import pandas as pd

from sertools.features.feature_table import features_of


def compute_effect_sizes(table: pd.DataFrame) -> pd.DataFrame:
    """Compute each emotion's standardised effect on each feature, within each corpus.

    Parameters
    ----------
    table : DataFrame
        A feature table.

    Returns
    -------
    DataFrame, shape (corpora × emotions, features)
        An emotion's mean minus the mean of its corpus's emotions, in standard deviations of that corpus.
    """
    X = features_of(table)
    emotion_means = X.groupby([table.corpus, table.emotion], sort=False).mean()
    deviations = emotion_means - emotion_means.groupby("corpus").transform("mean")
    corpus_stds = X.groupby(table.corpus).std()
    return deviations.div(corpus_stds, level="corpus").reindex(emotion_means.index)
