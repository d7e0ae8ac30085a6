"""An in-memory recording. Users pass it as a pair `(samples, rate)` wherever a path is accepted."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sertools.audio.channels import Block, convert_to_float
from sertools.audio.clips import NO_SAMPLES_MESSAGE
from sertools.audio.decoder import BLOCK_LENGTH, Track, check_duration
from sertools.errors import AudioError

_MAX_CHANNEL_COUNT = 64
MIN_RATE, MAX_RATE = 1_000, 1_000_000


def is_samples_pair(value: Any) -> bool:
    """Return whether `value` has the form `(samples, rate)`."""
    match value:
        case [samples, Real()]:
            return hasattr(samples, "__len__") and not isinstance(samples, str)
    return False


@dataclass(frozen=True, eq=False)
class Samples:
    """An in-memory recording, with the same interface as `Decoder`.

    Parameters
    ----------
    values : array-like, shape (n,), (n, channels) or (channels, n)
        Floats with full scale at 1, or integers of up to 32 bits. The shorter axis is the channel axis.
    rate : float
        The sample rate in Hz.
    name : str
        Identifies the recording in tables and messages.
    """

    values: Any
    rate: float
    name: str = "samples"
    start_second = 0

    def __str__(self) -> str:
        return self.name

    def list_tracks(self) -> list[Track]:
        """Describe the only track."""
        return [Track(len(self._validate_values()))]

    def iter_blocks(self, max_seconds: float = np.inf, *, seek_seconds: float = 0) -> Iterator[Block]:
        """Yield the samples as `Decoder` does. Raise `AudioError` if they are invalid or exceed `max_seconds`."""
        values = self._validate_values()
        check_duration(values.shape[1] / self.rate, max_seconds)
        for start in range(0, values.shape[1], BLOCK_LENGTH):
            yield self.rate, convert_to_float(values[:, start : start + BLOCK_LENGTH])

    def format_warning(self) -> str:
        """Return "", since only a file can be partly unreadable."""
        return ""

    def compute_digest(self) -> str:
        """Return the hexadecimal SHA-256 of the samples, their dtype and their rate."""
        values = np.ascontiguousarray(self._validate_values())
        digest = hashlib.sha256(repr((values.dtype.str, values.shape, float(self.rate))).encode())
        digest.update(values.data)
        return digest.hexdigest()

    def _validate_values(self) -> np.ndarray:
        """Return `values` as an array of shape (channels, n)."""
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise AudioError(f"the rate must be in Hz, from {MIN_RATE} to {MAX_RATE}, got {self.rate}")
        try:
            values = np.asarray(self.values)
        except ValueError as error:
            raise AudioError("its channels differ in length") from error
        if not values.size:
            raise AudioError(NO_SAMPLES_MESSAGE)
        if not (values.dtype.kind == "f" or (values.dtype.kind in "iu" and values.itemsize <= 4)):
            raise AudioError(f"expected floats from -1 to 1, or integers of 8, 16 or 32 bits, got {values.dtype}")
        matrix = np.atleast_2d(values.squeeze())
        if matrix.ndim > 2 or min(matrix.shape) > _MAX_CHANNEL_COUNT:
            raise AudioError(f"expected the shape (n,), (n, channels) or (channels, n), got {values.shape}")
        return matrix if len(matrix) <= matrix.shape[1] else matrix.T
