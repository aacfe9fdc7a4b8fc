"""Checks on what C cannot see: the types of arguments, and numbers too large to pass."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from replayd import _native
from replayd._errors import InvalidError

_NUMBERS = (int, float, np.integer, np.floating)


def whole(name: str, value: Any, most: int = _native.UNLIMITED) -> int:
    """Takes `5e6` too. Never gives a negative number, which C could read as "unset"."""
    if isinstance(value, _NUMBERS) and 0 <= value <= most and value == int(value):
        return int(value)
    raise InvalidError(f"{name} must be a whole number from 0 to {most:.2g}, not {value!r}")


def limit(name: str, value: float | None) -> int:
    """A whole number, infinity for no limit, or None to leave the limit as it is."""
    if value is None:
        return _native.UNSET
    return _native.UNLIMITED if value == math.inf else whole(name, value)


def seconds(name: str, value: Any) -> float:
    if isinstance(value, _NUMBERS) and value >= 0:
        return float(value)
    raise InvalidError(f"{name} must be 0 or more seconds, or math.inf, not {value!r}")


def text(name: str, value: Any) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    raise InvalidError(f"{name} must be printable text, not {value!r}")


def choice(name: str, value: Any, choices: Mapping[str, int]) -> int:
    if isinstance(value, str) and value in choices:
        return choices[value]
    raise InvalidError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
