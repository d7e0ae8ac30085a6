"""Agreement with openSMILE."""

from functools import partial

import numpy as np
import opensmile
import pandas as pd

from scripts.tables import read_all_clips
from sertools import audio, scoring
from sertools.corpora import CLIP_COLUMNS
from sertools.evaluation import cross_validate, keep_features
from sertools.features import is09
from sertools.models.inputs import make_baseline_svm


def compute_opensmile(signals):
    """openSMILE's IS09 set, without its regression error."""
    smile = opensmile.Smile(opensmile.FeatureSet.IS09)
    values = pd.DataFrame([smile(signal, audio.SAMPLE_RATE).ravel() for signal in signals], columns=smile.feature_names)
    return values.loc[:, ~values.columns.str.endswith("linregerrQ")].set_axis(is09.COLUMNS, axis=1)


def compute_sertools(signals, trim=False):
    return pd.DataFrame(map(partial(is09.compute_is09, trim=trim), signals), columns=is09.COLUMNS)


def compute_correlations(signals):
    """For each kind of descriptor, the median over its columns of the correlation across clips."""
    with np.errstate(invalid="ignore"):
        by_column = compute_sertools(signals).corrwith(compute_opensmile(signals))
    return by_column.groupby(by_column.index.str.extract("(energy|mfcc|zcr|voicing|f0)", expand=False)).median()


def main():
    clips = read_all_clips()
    signals = [audio.load_audio(path) for path in clips.path]
    print(compute_correlations(signals).round(4).to_string())
    sets = {
        "openSMILE": compute_opensmile(signals),
        "ours, untrimmed": compute_sertools(signals),
        "ours, trimmed": compute_sertools(signals, True),
    }
    feature_tables = {name: keep_features(clips[CLIP_COLUMNS].join(X), X.columns) for name, X in sets.items()}
    results = {name: cross_validate(make_baseline_svm(), table).predictions for name, table in feature_tables.items()}
    for name, rows in results.items():
        print(
            f"SVM, unseen speakers, {name}: {scoring.uar(rows):.1f}, {scoring.difference(rows, results['openSMILE'])}"
        )


if __name__ == "__main__":
    main()
