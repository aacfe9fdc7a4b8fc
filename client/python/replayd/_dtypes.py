"""The library's dtypes as NumPy's."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from replayd import _native

_NAMES = {code: name for name, code in _native.DTYPES.items()}

# NumPy has no bfloat16. Bits in a record, unlike bare uint16, cannot be mistaken for numbers.
_BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])


@functools.cache
def bfloat16() -> np.dtype[Any]:
    """That of ml_dtypes, which JAX uses, where it is installed."""
    try:
        import ml_dtypes
    except ImportError:
        return _BFLOAT16_BITS
    scalar: type[np.generic] = ml_dtypes.bfloat16
    return np.dtype(scalar)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and (dtype.name == "bfloat16" or dtype == _BFLOAT16_BITS)


def parse(dtype: DTypeLike) -> np.dtype[Any]:
    """As `np.dtype`, which knows the name "bfloat16" only if ml_dtypes has been imported."""
    return bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)


def name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if is_bfloat16(dtype) else dtype.name


@functools.cache
def from_code(code: int) -> np.dtype[Any]:
    return parse(_NAMES[code])


@functools.cache
def to_code(dtype: np.dtype[Any]) -> int:
    """Byte order makes no difference."""
    if name(dtype) not in _native.DTYPES:
        raise TypeError(f"the dtype {dtype} is none of {', '.join(_native.DTYPES)}")
    return _native.DTYPES[name(dtype)]
