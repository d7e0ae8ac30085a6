"""The schema of saved models, and files of every released format."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import try_to_load_from_cache

from sertools.errors import ModelError
from sertools.recogniser import serialization
from sertools.recogniser.encoders.registry import ENCODERS
from sertools.recogniser.inference import SHIPPED_PATH, Recogniser


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """The shipped model, cut to 30 landmarks a part and 20 clips."""
    model, path = Recogniser.load(), tmp_path_factory.mktemp("model") / "model.npz"
    *heads, regressor = (
        replace(part, landmarks=part.landmarks[:30], coef=part.coef[:30]) for part in [*model.heads, model.regressor]
    )
    replace(model, heads=heads, regressor=regressor, sketches=model.sketches[:20], peaks=model.peaks[:20]).save(path)
    return path


def test_format_1_keys_are_pinned():
    expected = {"classes_", "mean_", "scale_", "nuisances_", "landmarks_", "coef_", "temperature_"}
    assert set(serialization.FORMAT_1_ARRAYS) == expected


def test_save_writes_pinned_format_3_keys_and_round_trips(tmp_path, model_path):
    Recogniser.load(model_path).save(tmp_path / "model.npz")
    kernel_keys = {"landmarks", "coef", "bias", "mean", "scale", "directions", "stretch", "sharpness"}
    head_keys = kernel_keys | {"classes", "temperature", "centres", "spread", "drift"}
    expected_keys = {"about", "landmarks", "normal", "sketches", "peaks", "gate.weights", "gate.intercept"}
    expected_keys |= {f"{index}.{key}" for index in (0, 1) for key in head_keys}
    expected_keys |= {f"ratings.{key}" for key in kernel_keys | {"targets", "bounds"}}
    expected_keys |= {"gate.confidence_weight", "full_confidence_seconds"}
    with np.load(tmp_path / "model.npz") as actual, np.load(model_path) as expected, np.load(SHIPPED_PATH) as shipped:
        assert set(actual) == set(shipped) == expected_keys
        for key in expected_keys:
            np.testing.assert_array_equal(actual[key], expected[key], err_msg=key, strict=bool(expected[key].ndim))
        metadata = json.loads(str(actual["about"]))
    assert list(metadata) == ["format", "encoder", "preparation", "heads", "about"]
    assert list(metadata["encoder"]) == [
        "checkpoint",
        "revision",
        "architecture",
        "width",
        "layers",
        "signature",
        "int8",
    ]
    assert (metadata["format"], metadata["preparation"]) == (3, "speech only")


def test_load_never_unpickles(tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(FileCreator()))
    np.savez(tmp_path / "object_array.npz", about=np.array([FileCreator()]))
    for name in "pickle.npz", "object_array.npz":
        with pytest.raises(ModelError, match=f"{name}: not a sertools model"):
            Recogniser.load(tmp_path / name)
    assert not (tmp_path / "created").exists()


def test_load_reports_corrupt_archive(tmp_path, model_path):
    data = model_path.read_bytes()
    method_offset = data.rindex(b"PK\x01\x02") + 10  # the compression method of the archive's last member
    for corrupt_data in data[:-999], data[:method_offset] + b"\x63" + data[method_offset + 1 :]:
        (tmp_path / "model.npz").write_bytes(corrupt_data)
        with pytest.raises(ModelError, match=r"model\.npz.*damaged"):
            Recogniser.load(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("key", "modify", "message"),
    [
        ("about", lambda _: json.dumps({"format": 99}), "format 99 by a newer"),
        ("about", lambda about: str(about).replace("facebook/", "someone/"), "needs someone/"),
        ("0.coef", np.transpose, r"0.coef has shape \(4, 30\), expected \(30, 4\)"),
        ("gate.weights", lambda array: array[1:], r"gate.weights has shape \(1023,\), expected \(1024,\)"),
        ("1.bias", lambda array: array * np.nan, "1.bias holds nan"),
        ("0.temperature", np.negative, r"0.temperature holds -.*interval \(0, inf\)"),
        ("0.scale", np.zeros_like, "0.scale holds 0"),
        ("0.landmarks", lambda array: array + 4804, "0.landmarks holds"),
        ("0.landmarks", np.negative, "0.landmarks holds -"),
        ("0.landmarks", lambda array: array / 2, "0.landmarks is not an array of int64"),
        ("0.landmarks", lambda array: array[:0], "0.landmarks has 0 landmarks"),
        ("0.classes", lambda array: array[:1], "0.classes has 1 classes"),
        ("0.classes", lambda array: array[[0, 0, 1, 2]], "0.classes repeats a label"),
        ("1.classes", np.strings.upper, "1.classes lacks some of 0.classes"),
        ("sketches", lambda array: array[:, 1:], r"sketches has shape \(20, 31\)"),
        ("peaks", lambda array: array[1:], r"peaks has shape \(19, 64, 2\)"),
        ("about", lambda _: np.zeros(3), "about is not JSON"),
        ("about", lambda about: str(about).replace('"heads": 2', '"heads": null'), "about lacks a valid"),
        ("ratings.bounds", np.ravel, r"ratings.bounds has shape \(2,\)"),
        ("about", lambda about: str(about).replace('"clips"', '"other"'), "about lacks the list"),
    ],
)
def test_load_names_invalid_entry(tmp_path, model_path, key, modify, message):
    with np.load(model_path) as arrays:
        np.savez(tmp_path / "model.npz", **dict(arrays) | {key: modify(arrays[key])})
    with pytest.raises(ModelError, match=f"model.npz.*{message}"):
        Recogniser.load(tmp_path / "model.npz")


@pytest.mark.parametrize(("version", "encoder"), [(1, "small"), (1, "turbo"), (2, "w2v-bert")])
def test_released_model_gives_recorded_predictions(corpora, load_encoder, tmp_path, version, encoder):
    path = corpora.parent / "released" / f"format-{version}-{encoder}.npz"
    if not path.exists():
        pytest.skip("needs a released directory beside the corpora")
    config = ENCODERS[encoder]
    assert Recogniser.load(path).encoder == encoder
    if encoder == "turbo" and not try_to_load_from_cache(
        config.checkpoint, "model.safetensors", revision=config.revision
    ):
        pytest.skip("small covers this code, so turbo's 802 MB are not downloaded")
    load_encoder(config)
    expected = pd.read_csv(path.with_suffix(".csv"))[::3].reset_index(drop=True)
    Recogniser.load(path).save(tmp_path / "resaved.npz")
    for model_path in path, tmp_path / "resaved.npz":
        actual, _ = Recogniser.load(model_path).predict([path.parent / file for file in expected.file])
        # int8 inference differs slightly between processors.
        pd.testing.assert_frame_equal(actual.select_dtypes(float), expected.select_dtypes(float), atol=0.05)
