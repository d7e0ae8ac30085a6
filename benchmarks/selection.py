"""One step of backward selection, with each of the thesis's classifiers."""

import os

import numpy as np
import pandas as pd

from benchmarks.timing import time_call
from sertools.study import Study


def _load_problem(size):
    """The thesis's features of EMO-DB, of the ladder, or of all the corpora ten times with a little jitter."""
    from sertools.evaluation import features_of
    from sertools.features.thesis import get_feature_group

    os.environ.pop("SERTOOLS_CORPORA", None)
    study = Study("/nonexistent")
    table = {
        "corpus": study.table("thesis", ["emodb"]),
        "ladder": study.top_rung(),
        "tenfold": pd.concat([study.table("thesis")] * 10),
    }[size]
    X = features_of(table).fillna(0)
    jitter = np.random.default_rng(0).normal(1, 0.01 * (size == "tenfold"), X.shape)
    return X.to_numpy() * jitter, table.emotion.to_numpy(str), [get_feature_group(column) for column in X]


def _time_step(model, criterion, size):
    """One backward step, with the score of the full set that it starts from."""
    from sertools.selection.sequential import SequentialSelector

    X, y, groups = _load_problem(size)
    criterion(model, X, y, None)
    return time_call(
        SequentialSelector(model, criterion=criterion, feature_groups=groups, max_steps=1).fit, X, y
    ), False


def time_ann(size, directory):
    from sertools.models.ann import ANN
    from sertools.selection.sequential import compute_held_out_entropy

    return _time_step(ANN(max_epochs=100, patience=100), compute_held_out_entropy, size)


def time_keras(size, directory):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    X, y, _ = _load_problem(size)
    order = np.random.default_rng(0).permutation(len(y))[: len(y) * 9 // 10]
    X, y = ((X - X.mean(0)) / X.std(0))[order, 14:], np.unique(y, return_inverse=True)[1][order]

    def fit_network():
        net = keras.Sequential([keras.layers.Dense(15, "tanh"), keras.layers.Dense(4, "softmax")])
        net.compile("adam", "sparse_categorical_crossentropy")
        net.fit(X, y, batch_size=len(X), epochs=100, validation_split=1 / 9, verbose=0)

    fit_network()
    return (time_call(fit_network) + time_call(fit_network)) / 2 * 280, True


def time_adaboost(size, directory):
    from sertools.models.adaboost import AdaBoostM2
    from sertools.selection.sequential import compute_cv_error

    return _time_step(AdaBoostM2(), compute_cv_error, size)


def time_sklearn_adaboost(size, directory):
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    X, y, _ = _load_problem(size)
    rows, trees = np.arange(len(y)) % 4 > 0, 10 if size == "tenfold" else 100
    model = AdaBoostClassifier(DecisionTreeClassifier(max_leaf_nodes=5), n_estimators=trees)
    return time_call(model.fit, X[rows, 8:], y[rows]) * 14 * 4 * 100 / trees, True


ROWS = {
    "ann": ({"ours": time_ann, "peer": time_keras}, ["corpus", "ladder", "tenfold"]),
    "adaboost": ({"ours": time_adaboost, "peer": time_sklearn_adaboost}, ["corpus", "ladder", "tenfold"]),
}
