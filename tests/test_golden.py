"""Features and predictions equal those recorded from release 74986f0 in `tests/golden/`.

The inputs are synthetic signals and a committed feature table, so most of these tests need no corpus.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sertools.audio.synthesis import synthesize_utterance
from sertools.evaluate import compare
from sertools.evaluation import cross_validate
from sertools.features import extract
from sertools.models.adaboost import AdaBoostM2
from sertools.models.centred import CentredRidge
from sertools.models.inputs import standardised
from sertools.models.kernel import KernelClassifier
from sertools.selection.filters import Consensus, Fisher
from sertools.selection.transfer import TransferSelector
from sertools.study import Study

GOLDEN_DIRECTORY = Path(__file__).parent / "golden"
FEATURE_SETS = ["thesis", "chapter2", "is09", "portable"]
ESTIMATORS = {
    "AdaBoostM2": AdaBoostM2(20),
    "KernelClassifier": KernelClassifier(),
    "Fisher": standardised(Fisher(12), CentredRidge()),
    "Consensus": standardised(Consensus(12), CentredRidge()),
    "TransferSelector": standardised(TransferSelector(40), CentredRidge()),
}
NAMED_CLASSIFIERS = ["svm", "logistic", "knn", "head", "vote", "ann"]
# Training a network amplifies rounding errors, which depend on the processor.
MIN_AGREEMENT = {"ann": 0.93, "vote": 0.95}


def make_signals():
    return [(synthesize_utterance(f0=f0, seed=seed), 16000) for seed, f0 in enumerate([100, 180, 300])]


def compute_features(name):
    return extract(make_signals(), name)[0].drop(columns="file")


def compute_predictions(name):
    table = Study().table("portable", ["emodb"])
    if name in ESTIMATORS:
        return cross_validate(ESTIMATORS[name], table).predictions
    return compare({"portable": table}, [name]).nested


def read_golden(name):
    return json.loads((GOLDEN_DIRECTORY / f"{name}.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_features_match_golden(name):
    expected = pd.DataFrame(read_golden("features")[name])
    pd.testing.assert_frame_equal(compute_features(name), expected, check_dtype=False, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", [*ESTIMATORS, *NAMED_CLASSIFIERS])
def test_predictions_match_golden(name):
    expected, actual = read_golden("predictions"), compute_predictions(name)
    assert "".join(map(str, actual.fold)) == expected["fold"]
    agreement = np.mean(actual.predicted.str[0] == list(expected[name]))
    assert agreement >= MIN_AGREEMENT.get(name, 0.995)
