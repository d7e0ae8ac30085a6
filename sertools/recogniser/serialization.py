"""The model file: a NumPy `.npz` archive of plain arrays, with no pickle. See docs/recogniser.md.

The tables below are the schema. Their keys are in users' files, so they stay the same when an attribute is renamed.
The array `about` holds a JSON object with these keys:

- `format`: 1, 2 or 3.
- `encoder`: a key of `ENCODERS` in format 1, and that encoder's `to_dict()` in later formats.
- `preparation`: a key of `PREPARATIONS`, from format 2.
- `heads`: the number of heads, from format 2. Only a model of ratings has none.
- `about`: the model's attribute of that name, with `corpora`, `clips` and `calibrated_for`.
"""

import json
import zipfile
from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sertools.errors import ModelError
from sertools.features.peaks import PEAK_COUNT
from sertools.features.signal_statistics import SKETCH_COLUMNS
from sertools.models.adaptation import ScoreDistribution
from sertools.models.kernel_ridge import FeatureTransform, KernelRidgeModel, RatingModel
from sertools.recogniser.encoders.registry import DEFAULT_ENCODER, ENCODERS
from sertools.recogniser.preparation import FORMAT_1_PREPARATION, PREPARATIONS
from sertools.recogniser.speech_classifier import SpeechClassifier
from sertools.utils import outputs

FORMAT_VERSION = 3
MAX_BYTES = 2**29  # uncompressed
_FIXED_SIZES = {"sketch_values": len(SKETCH_COLUMNS), "peaks": PEAK_COUNT, "coordinates": 2, "limits": 2}
_MIN_SIZES = {"classes": 2, "targets": 1, "landmarks": 1}


class ArraySpec(NamedTuple):
    """The `attribute` that an array holds, as a dotted path, the names of its dimensions, and its `dtype`.

    Its values must lie strictly between the two `bounds`.
    """

    attribute: str
    shape: tuple[str, ...]
    dtype: str
    bounds: tuple[float, float] = (-np.inf, np.inf)


# Formats 2 and 3. Format 3 adds the regressor and the arrays of `FORMAT_2_DEFAULTS`.
# The heads and the regressor share most landmarks, so these are stored once, and their `landmarks` are row indices.
SHARED_ARRAYS = {"landmarks": ArraySpec("landmarks", ("shared_landmarks", "features"), "float16")}
OPTIONAL_ARRAYS = {
    "normal": ArraySpec("normal", ("features",), "float32"),
    "sketches": ArraySpec("sketches", ("clips", "sketch_values"), "float16"),
    "peaks": ArraySpec("peaks", ("clips", "peaks", "coordinates"), "int32", (-1, 2**24)),
    "full_confidence_seconds": ArraySpec("full_confidence_seconds", (), "float64"),
}
# Each key has the prefix "gate.". A model may have no gate.
GATE_ARRAYS = {
    "weights": ArraySpec("weights", ("features",), "float32"),
    "intercept": ArraySpec("intercept", (), "float64"),
    "confidence_weight": ArraySpec("confidence_weight", (), "float64"),
}
KERNEL_ARRAYS = {
    "landmarks": ArraySpec("landmarks", ("landmarks",), "int64"),
    "mean": ArraySpec("transform.mean", ("features",), "float32"),
    "scale": ArraySpec("transform.scale", ("features",), "float32", (0, np.inf)),
    "directions": ArraySpec("transform.directions", ("directions", "features"), "float32"),
    "stretch": ArraySpec("transform.stretch", ("directions",), "float32"),
    "sharpness": ArraySpec("transform.sharpness", (), "float64", (0, np.inf)),
}
# Each key has the head's index as a prefix, as in "0.coef".
HEAD_ARRAYS = KERNEL_ARRAYS | {
    "classes": ArraySpec("classes", ("classes",), "str"),
    "coef": ArraySpec("coef", ("landmarks", "classes"), "float64"),
    "bias": ArraySpec("bias", ("classes",), "float64"),
    "temperature": ArraySpec("temperature", (), "float64", (0, np.inf)),
    "centres": ArraySpec("score_distribution.class_means", ("classes", "classes"), "float64"),
    "spread": ArraySpec("score_distribution.within_covariance", ("classes", "classes"), "float64"),
    "drift": ArraySpec("score_distribution.between_covariance", ("classes", "classes"), "float64"),
}
# Each key has the prefix "ratings.". A model may have no regressor.
RATING_ARRAYS = KERNEL_ARRAYS | {
    "targets": ArraySpec("targets", ("targets",), "str"),
    "coef": ArraySpec("coef", ("landmarks", "targets"), "float64"),
    "bias": ArraySpec("bias", ("targets",), "float64"),
    "bounds": ArraySpec("bounds", ("limits", "targets"), "float64"),
}
FORMAT_2_DEFAULTS = {"full_confidence_seconds": np.array(0.0), "gate.confidence_weight": np.array(0.0)}
# Format 1 holds one head and nothing else. It is read, but never written.
FORMAT_1_ARRAYS = {
    "classes_": ArraySpec("classes", ("classes",), "str"),
    "landmarks_": ArraySpec("landmarks", ("landmarks", "features"), "float16"),
    "coef_": ArraySpec("coef", ("landmarks", "classes"), "float64"),
    "temperature_": ArraySpec("temperature", (), "float64", (0, np.inf)),
    "mean_": ArraySpec("transform.mean", ("features",), "float32"),
    "scale_": ArraySpec("transform.scale", ("features",), "float32", (0, np.inf)),
    "nuisances_": ArraySpec("transform.directions", ("directions", "features"), "float32"),
}


def write_model(model: Any, path: str | Path) -> None:
    """Write a `Recogniser` in the current format. An existing file is replaced only if it is a model."""
    metadata = {
        "format": FORMAT_VERSION,
        "encoder": ENCODERS[model.encoder].to_dict(),
        "preparation": model.preparation,
        "heads": len(model.heads),
        "about": model.about,
    }
    parts = {f"{index}.": (head, HEAD_ARRAYS) for index, head in enumerate(model.heads)}
    if model.regressor:
        parts["ratings."] = model.regressor, RATING_ARRAYS
    stacked = np.vstack([part.landmarks for part, _ in parts.values()]).astype(SHARED_ARRAYS["landmarks"].dtype)
    landmarks, row_indices = np.unique(stacked, axis=0, return_inverse=True)
    arrays = {"landmarks": landmarks} | _collect_arrays(model, OPTIONAL_ARRAYS)
    for prefix, (part, schema) in parts.items():
        arrays |= _collect_arrays(part, schema, prefix)
        arrays[f"{prefix}landmarks"], row_indices = np.split(row_indices, [len(part.landmarks)])
    if model.gate:
        arrays |= _collect_arrays(model.gate, GATE_ARRAYS, "gate.")
    with outputs.open_output(path, outputs.MODEL_FORMAT) as file:
        np.savez_compressed(file, allow_pickle=False, about=json.dumps(metadata), **arrays)


def read_model(path: Path) -> dict[str, Any]:
    """Read a model file of any format up to `FORMAT_VERSION`, and return the keyword arguments of `Recogniser`."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (byte_count := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                largest = max(archive.infolist(), key=attrgetter("file_size")).filename.removesuffix(".npy")
                raise ValueError(f"{largest} and the other arrays take {byte_count} bytes, over {MAX_BYTES}")
        with np.load(path, allow_pickle=False) as arrays:
            metadata = _read_metadata(path, arrays)
            if metadata["format"] == 1:
                return _read_format_1(metadata, arrays)
            migrated = FORMAT_2_DEFAULTS | dict(arrays) if metadata["format"] == 2 else arrays
            return _read_current_format(metadata, migrated, _find_encoder_name(path, metadata))
    except FileNotFoundError as error:
        raise ModelError(f"{path}: no such model. The shipped one is {DEFAULT_ENCODER}.") from error
    except ModelError:
        raise
    except Exception as error:  # A corrupt archive raises many types, such as NotImplementedError.
        raise ModelError(f"{path}: not a sertools model, or damaged ({error})") from error


def _read_metadata(path: Path, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Parse and validate the array `about`."""
    try:
        metadata = json.loads(str(arrays["about"]))
    except json.JSONDecodeError as error:
        raise ValueError(f"about is not JSON: {error}") from error
    match metadata:
        case {"format": int(version)} if version > FORMAT_VERSION:
            raise ModelError(f"{path}: saved in format {version} by a newer sertools. Upgrade to open it.")
        case {"format": 1, "encoder": str(encoder), "about": about} if encoder in ENCODERS:
            pass
        case {"format": 2 | 3, "encoder": dict(), "preparation": str(), "heads": int(count), "about": about} if (
            count > 0 or "ratings.coef" in arrays
        ):
            pass
        case _:
            raise ValueError("about lacks a valid format, encoder, preparation or number of heads")
    match about:
        case {"corpora": list(), "clips": int()}:
            return metadata
    raise ValueError("about lacks the list of corpora or the number of clips that the model was trained on")


def _find_encoder_name(path: Path, metadata: dict[str, Any]) -> str:
    """Match the file's encoder to one of `ENCODERS`, so that no file can trigger the download of another."""
    required, preparation = metadata["encoder"], metadata["preparation"]
    for name, encoder in ENCODERS.items():
        if encoder.to_dict() == required and preparation in PREPARATIONS:
            return name
    raise ModelError(
        f"{path}: needs {required['checkpoint']} at {required['revision']} with the preparation {preparation!r}, "
        "which this version of sertools does not support. Upgrade to open it."
    )


def _read_format_1(metadata: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    values = _read_arrays(arrays, FORMAT_1_ARRAYS, ENCODERS[metadata["encoder"]].size)
    class_count = len(values["classes"])
    # Format 1 projects out each direction, and has a fixed sharpness, no bias and no measured score distribution.
    values["transform.stretch"] = -np.ones(len(values["transform.directions"]), np.float32)
    values |= {"transform.sharpness": 3.0, "bias": np.zeros(class_count)}
    head = _make_head(values, ScoreDistribution.make_default(class_count, values["temperature"]))
    attributes = {"encoder": metadata["encoder"], "about": metadata["about"], "preparation": FORMAT_1_PREPARATION}
    return attributes | {"heads": [head]}


def _read_current_format(metadata: dict[str, Any], arrays: Mapping[str, np.ndarray], encoder: str) -> dict[str, Any]:
    size = ENCODERS[encoder].size
    landmarks = _read_arrays(arrays, SHARED_ARRAYS, size)["landmarks"]
    byte_count = 0

    def read_part(schema: dict[str, ArraySpec], prefix: str) -> dict[str, Any]:
        nonlocal byte_count
        index_spec = schema["landmarks"]._replace(bounds=(-1, len(landmarks)))
        values = _read_arrays(arrays, schema | {"landmarks": index_spec}, size, prefix)
        byte_count += len(values["landmarks"]) * landmarks[0].nbytes
        if byte_count > 2 * MAX_BYTES:  # Each of two heads may use all the shared rows.
            raise ValueError(f"{prefix}landmarks selects rows of over {2 * MAX_BYTES} bytes")
        return values | {"landmarks": landmarks[values["landmarks"]]}

    heads: list[KernelRidgeModel] = []
    for index in range(metadata["heads"]):
        values = read_part(HEAD_ARRAYS, f"{index}.")
        if heads and not np.isin(heads[-1].classes, values["classes"]).all():
            raise ValueError(f"{index}.classes lacks some of {index - 1}.classes")
        heads.append(_make_head(values, ScoreDistribution(**_select_attributes(values, "score_distribution"))))
    attributes = _read_arrays(arrays, {key: spec for key, spec in OPTIONAL_ARRAYS.items() if key in arrays}, size)
    if "ratings.coef" in arrays:
        values = read_part(RATING_ARRAYS, "ratings.")
        transform = FeatureTransform(**_select_attributes(values, "transform"))
        attributes["regressor"] = RatingModel(transform, **_select_attributes(values, ""))
    if "gate.weights" in arrays:
        attributes["gate"] = SpeechClassifier(**_read_arrays(arrays, GATE_ARRAYS, size, "gate."))
    attributes |= {"encoder": encoder, "about": metadata["about"], "preparation": metadata["preparation"]}
    return attributes | {"heads": heads}


def _collect_arrays(owner: Any, schema: dict[str, ArraySpec], prefix: str = "") -> dict[str, Any]:
    """Return the attributes of `owner` that are not None, as arrays under their keys in the file."""
    values = {key: attrgetter(spec.attribute)(owner) for key, spec in schema.items()}
    return {prefix + key: np.asarray(value, schema[key].dtype) for key, value in values.items() if value is not None}


def _read_arrays(
    arrays: Mapping[str, np.ndarray], schema: dict[str, ArraySpec], feature_count: int, prefix: str = ""
) -> dict[str, Any]:
    """Validate the arrays of `schema`, and return them under their attributes' paths. Scalars become floats."""
    sizes, values = _FIXED_SIZES | {"features": feature_count}, {}
    for key, spec in schema.items():
        name = prefix + key
        try:
            array = arrays[name].astype(spec.dtype, casting="same_kind", copy=False)
        except (TypeError, ValueError, MemoryError) as error:
            raise ValueError(f"{name} is not an array of {spec.dtype}: {error}") from error
        sizes = dict(zip(spec.shape, array.shape, strict=False)) | sizes  # A dimension's first occurrence sets it.
        if array.shape != (expected := tuple(sizes.get(dimension) for dimension in spec.shape)):
            raise ValueError(f"{name} has shape {array.shape}, expected {expected}")
        if spec.shape and len(array) < (min_size := _MIN_SIZES.get(spec.shape[0], 0)):
            raise ValueError(f"{name} has {len(array)} {spec.shape[0]}, expected at least {min_size}")
        if array.dtype.kind == "U":
            if len(np.unique(array)) < len(array):
                raise ValueError(f"{name} repeats a label")
        elif not (is_valid := (array > spec.bounds[0]) & (array < spec.bounds[1])).all():
            raise ValueError(f"{name} holds {array[~is_valid][0]}, expected a value in the open interval {spec.bounds}")
        values[spec.attribute] = array if array.ndim else float(array)
    return values


def _select_attributes(values: dict[str, Any], parent: str) -> dict[str, Any]:
    """Return those of the `values` whose path is directly under `parent`, by their last component."""
    return {path.rpartition(".")[2]: value for path, value in values.items() if path.rpartition(".")[0] == parent}


def _make_head(values: dict[str, Any], distribution: ScoreDistribution) -> KernelRidgeModel:
    transform = FeatureTransform(**_select_attributes(values, "transform"))
    return KernelRidgeModel(transform=transform, score_distribution=distribution, **_select_attributes(values, ""))
