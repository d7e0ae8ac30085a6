"""The `FeatureSet` class, and the lookup of feature sets by name."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from sertools import audio
from sertools.errors import SertoolsError
from sertools.utils.fingerprint import compute_fingerprint

# The sets that the command line offers. `get_feature_set` also resolves "facts" and any other entry point.
FEATURE_SET_NAMES = ("thesis", "is09", "chapter2", "portable", "egemaps", "embedding")
_ENTRY_POINT_GROUP = "sertools.feature_sets"
_BUILTIN_MODULES = {
    "thesis": "thesis",
    "is09": "is09",
    "chapter2": "chapter2",
    "portable": "portable",
    "egemaps": "egemaps",
    "facts": "signal_statistics",
}


@dataclass(frozen=True)
class FeatureSet:
    """A function from one clip's samples to a feature vector, with a name for each element.

    Parameters
    ----------
    name : str
        Identifies the set in progress bars and cache keys.
    columns : list of str
        One name for each value that `compute` returns.
    compute : callable
        Maps mono float32 samples at 16 kHz to an array of shape (len(columns),).
    settings : dict
        Whatever changes the values apart from the code, such as the version of a file that `compute` reads.
        A clip's values are cached under its content, `settings`, and the fingerprint of `compute`.
    code : str, optional
        A version string, such as "revision 2", that replaces the fingerprint in the cache key. Values are then
        recomputed only when `code` or `settings` changes.
    threads : bool
        Whether `compute` releases the GIL, and is thread-safe, so that it can run in threads. If false, a process
        never runs two calls at once.
    """

    name: str
    columns: list[str]
    compute: Callable[[np.ndarray], np.ndarray]
    settings: dict[str, Any]
    code: str = ""
    threads: bool = False
    _key_by_fingerprint: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def get_cache_key(self) -> str:
        """Return the cache key of this set. Unless `code` is set, it covers `compute` and the audio decoder."""
        if self.code:
            return repr((self.name, self.settings, self.code))
        fingerprint = compute_fingerprint(self.name, self.settings, self.compute, audio.read_audio, audio.SpanReader)
        return self._key_by_fingerprint.get(fingerprint, fingerprint)

    def preserve_key(self, previous_key: str) -> None:
        """Keep `previous_key` after a run in which `compute` mutated its own state, as by loading a model."""
        if (current_key := self.get_cache_key()) != previous_key:
            self._key_by_fingerprint[current_key] = previous_key


def get_feature_set(name: str) -> FeatureSet:
    """Import a feature set by name.

    Parameters
    ----------
    name : str
        A built-in set, or an entry point of the group `sertools.feature_sets`, such as "embedding". With the extra
        `transformers`, it may be a layer of any speech encoder, such as "hf:openai/whisper-tiny@2".

    Returns
    -------
    FeatureSet

    Raises
    ------
    SertoolsError
        If no set has that name.
    """
    if name in _BUILTIN_MODULES:
        return pkgutil.resolve_name(f"sertools.features.{_BUILTIN_MODULES[name]}:FEATURES")
    if match := re.fullmatch(r"hf:(?P<checkpoint>.+)@(?P<layer>[0-9]+)", name):
        layer_sets = pkgutil.resolve_name("sertools.features.hf_encoder:make_feature_sets")(match["checkpoint"])
        if int(match["layer"]) >= len(layer_sets):
            raise SertoolsError(f"{name}: no such layer. Expected 0 to {len(layer_sets) - 1}.")
        return layer_sets[int(match["layer"])]
    for entry_point in entry_points(group=_ENTRY_POINT_GROUP, name=name):
        return entry_point.load()
    raise SertoolsError(
        f"{name}: no such feature set. Expected one of {', '.join(FEATURE_SET_NAMES)}, a FeatureSet, "
        "or hf:CHECKPOINT@LAYER with LAYER counted from 0, as in hf:openai/whisper-tiny@2."
    )
