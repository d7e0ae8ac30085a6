"""Validate the values in a notebook's parameters cell."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from sertools.errors import SettingError


def check_number(name: str, value: Any, minimum: float, maximum: float = math.inf, *, integer: bool = True) -> None:
    """Raise `SettingError` unless the setting `name` has a `value` from `minimum` to `maximum`, inclusive."""
    has_type = isinstance(value, Integral if integer else Real) and not isinstance(value, bool)
    if not (has_type and minimum <= value <= maximum):
        limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise SettingError(f"{name} is {value!r}, expected {'an integer' if integer else 'a number'} {limits}")


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Raise `SettingError` unless the setting `name` has a `value` that is one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise SettingError(f"{name} has the value {value!r}, expected one of {', '.join(map(repr, choices))}")


def check_list(name: str, value: Any, min_length: int = 1) -> None:
    """Raise `SettingError` unless the setting `name` is a list or tuple of at least `min_length` items."""
    if not isinstance(value, list | tuple) or len(value) < min_length:
        raise SettingError(f"{name} is {value!r}, expected a list of {min_length} or more items")
