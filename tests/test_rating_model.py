"""`predict --arousal` and `train --target`."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import normalize

from sertools import audio, cli
from sertools.errors import ModelError
from sertools.features.feature_table import keep_features
from sertools.models.head import Head
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER, ENCODERS
from sertools.recogniser.inference import Recogniser
from sertools.recogniser.live import Listener
from sertools.recogniser.ratings import PENALTY, SHARPNESS, fit_rating_model


def make_table(X, **ratings):
    table = pd.DataFrame(X).add_prefix("clean.")
    return keep_features(table.assign(**ratings), table.columns)


def test_rating_model_matches_scikit_learn_on_each_targets_rated_clips():
    X = np.random.default_rng(0).normal(size=(60, 5))
    table = make_table(X, full=X[:, 0], partial=np.where(np.arange(60) % 3, 7 + X[:, 1], np.nan))
    scores = fit_rating_model(table, ["full", "partial"]).compute_scores(X)
    rows = normalize((X - X.mean(axis=0)) / X.std(axis=0))
    for actual, ratings in zip(scores.T, [table.full, table.partial], strict=True):
        oracle = KernelRidge(alpha=PENALTY, kernel="rbf", gamma=SHARPNESS / 2)
        oracle.fit(rows[ratings.notna()], ratings.dropna() - ratings.mean())
        np.testing.assert_allclose(actual, oracle.predict(rows) + ratings.mean(), atol=1e-3)


def test_head_improves_rating_model_of_few_clips():
    X = np.random.default_rng(0).normal(size=(700, 40))
    head = Head().fit(X[:400], np.where(X[:400, 0] > 0, "angry", "sad")).model_
    table = make_table(X[400:415], arousal=X[400:415, 0])
    alone, with_head = (
        np.corrcoef(fit_rating_model(table, ["arousal"], base).predict(X[500:])[:, 0], X[500:, 0])[0, 1]
        for base in (None, head)
    )
    assert with_head > 0.8 > alone


def test_arousal_is_last_column_and_orders_anger_above_sadness(corpora, load_encoder):
    load_encoder(ENCODERS[DEFAULT_ENCODER])
    model, paths = Recogniser.load(), [corpora / f"emodb/wav/{name}.flac" for name in ("03a01Wa", "03a02Ta")]
    table = model.predict(paths, arousal=True)[0]
    pd.testing.assert_frame_equal(table.iloc[:, :-1], model.predict(paths)[0])
    assert 1 >= table.arousal[0] > 0.6 > 0.45 > table.arousal[1] >= 0
    listener = Listener(model, arousal=True)
    (row,) = listener.feed(audio.load_audio(paths[0])) + listener.finish()
    assert row["arousal"] == pytest.approx(table.arousal[0], abs=0.03)
    model.regressor = None
    with pytest.raises(ModelError, match="does not predict arousal"):
        model.predict(paths, arousal=True)


def test_trained_rating_model_predicts_only_its_target(tmp_path, write_wav, load_encoder, capsys):
    load_encoder(ENCODERS[DEFAULT_ENCODER])
    pitches = [100, 110, 120, 200, 220, 240, 105, 230]
    files = [str(write_wav(tmp_path / f"{f0}.wav", f0=f0, seed=f0, syllables=6)) for f0 in pitches]
    pd.DataFrame({"file": files, "height": np.divide(pitches, 50)})[:6].to_csv(tmp_path / "clips.csv", index=False)
    model_path = str(tmp_path / "height.npz")
    assert cli.main(["train", str(tmp_path / "clips.csv"), "--target", "height", "-o", model_path]) == 0
    command = ["predict", *files[6:], "--model", model_path, "--csv"]
    assert cli.main(command) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert list(table) == ["file", "start", "end", "height"]
    assert 2 <= table.height[0] < 3.3 < table.height[1] <= 4.8
    for option in ["--adapt"], ["--emotions", "all"], ["--baseline", files[0]]:
        assert cli.main([*command, *option]) == 1
        assert "predicts ratings" in capsys.readouterr().err
