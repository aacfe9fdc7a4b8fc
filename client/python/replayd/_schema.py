"""Steps and declared fields, from nested dicts to the flat tuples that the library takes."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from replayd import _arguments, _dtypes, _native
from replayd._conversion import convert, natural_dtype
from replayd._errors import InvalidError


class Schema:
    """Converts steps to a table's dtypes. Names and shapes are left for the library to check."""

    def __init__(self, dtypes: Mapping[str, np.dtype[Any]]) -> None:
        self._fields = {name: _Field(name, dtype) for name, dtype in dtypes.items()}
        self.is_known = bool(dtypes)

    def arrays(self, step: Mapping[str, Any]) -> tuple[tuple[str, int, Any], ...]:
        """Each value as (name, dtype, row-major buffer)."""
        arrays = []
        # Most steps are flat, which their names show more cheaply than their values.
        is_flat = type(step) is dict and step.keys() <= self._fields.keys()
        for name, value in step.items() if is_flat else _flatten(step):
            field = self._fields.get(name) or _Field(name, natural_dtype(name, value))
            arrays.append((name, field.code, field.buffer(value)))
        return tuple(arrays)


class _Field:
    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        self.code = _native.DTYPES[_dtypes.name(dtype)]
        self._name = name
        self._dtype = dtype
        self._scalar_type = None if _dtypes.is_bfloat16(dtype) else dtype.type
        self._safe_ranges = _safe_ranges(dtype)

    def buffer(self, value: Any) -> Any:
        """As `convert`, which costs more than a whole append and so is spared the usual values."""
        kind = type(value)
        if kind is np.ndarray:
            if value.dtype == self._dtype and value.flags.c_contiguous:
                return value
        elif kind is self._scalar_type:
            return value
        elif (safe := self._safe_ranges.get(kind)) and safe[0] <= value <= safe[1]:
            return self._dtype.type(value)
        return convert(self._name, value, self._dtype)


@functools.cache
def _safe_ranges(dtype: np.dtype[Any]) -> dict[type, tuple[float, float]]:
    """For common types of scalar, the range in which `convert` would accept every value."""
    if dtype.kind == "b":
        return {bool: (0, 1)}
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return dict.fromkeys([bool, int, np.int32, np.int64], (limits.min, limits.max))
    if dtype in (np.float32, np.float64):
        largest, exact = float(np.finfo(dtype).max), 2 ** np.finfo(dtype).nmant
        floats = dict.fromkeys([float, np.float64], (-largest, largest))
        return floats | dict.fromkeys([bool, int, np.int32, np.int64], (-exact, exact))
    return {}


def declare(fields: Mapping[str, Any]) -> tuple[tuple[str, int, tuple[int, ...]], ...]:
    """Each of `{name: (dtype, shape)}` as (name, dtype, shape)."""
    return tuple(_declare(name, declaration) for name, declaration in _flatten(fields))


def _declare(name: str, declaration: Any) -> tuple[str, int, tuple[int, ...]]:
    try:
        dtype, shape = declaration
        code = _dtypes.to_code(_dtypes.parse(dtype))
        sizes = shape if np.iterable(shape) else [shape]
        shape = tuple(_arguments.whole("a size", size) for size in sizes)
    except (TypeError, ValueError) as error:
        raise InvalidError(
            f'field "{name}": expected (dtype, shape), got {declaration!r}: {error}'
        ) from error
    if code is None:
        raise InvalidError(f'field "{name}": {dtype!r} is none of {", ".join(_native.DTYPES)}')
    return name, code, shape


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    """The leaves of nested dicts, with `{"a": {"b": 0}}` named "a/b"."""
    if not isinstance(tree, Mapping):
        raise InvalidError(f"expected a dict of fields by name, got {type(tree).__name__}")
    leaves = []
    for key, value in tree.items():
        name = prefix + _arguments.text("a field's name", key)
        if hasattr(value, "keys"):
            leaves += _flatten(value, name + "/")
        else:
            leaves.append((name, value))
    return leaves
