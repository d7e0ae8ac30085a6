"""Transfer from the study's corpora to a user's."""

import pandas as pd

from sertools import scoring
from sertools.audit import filter_unrelated
from sertools.corpora.registry import KNOWN_CORPORA
from sertools.evaluation import features_of, fit_clone, get_clip_columns
from sertools.models.centred import CentredRidge
from sertools.models.inputs import standardised


def compute_transfer_scores(table: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    """Train on the `reference` corpora and test on `table`, each time on the labels that both sides have.

    Parameters
    ----------
    table, reference : DataFrame
        The `portable` features, with `recording`, of the user's corpus and of the study's.

    Returns
    -------
    DataFrame
        `UAR`, `chance` and `labels`, with one row for all unrelated corpora together and then one for each.
    """
    reference = filter_unrelated(reference, table)
    sources = {"all of these": reference}
    for name, source in reference.groupby("corpus"):
        corpus = KNOWN_CORPORA[str(name)]
        sources[f"{corpus.title} ({corpus.language}; {corpus.credit})"] = source
    rows = {}
    for title, source in sources.items():
        labels = sorted(set(table.emotion) & set(source.emotion))
        if len(labels) < 2:
            continue
        train, test = source[source.emotion.isin(labels)], table[table.emotion.isin(labels)]
        corpus_ids = pd.factorize(train.corpus)[0]
        model = fit_clone(standardised(CentredRidge()), features_of(train), train.emotion, corpora=corpus_ids)
        predictions = get_clip_columns(test).assign(predicted=model.predict(features_of(test)))
        score, chance = scoring.interval(predictions), scoring.compute_chance(predictions)
        rows[title] = {"UAR": score, "chance": chance, "labels": ", ".join(labels)}
    return pd.DataFrame.from_dict(rows, orient="index")
