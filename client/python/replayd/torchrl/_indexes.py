"""Steps' ids as the int64 indexes that TorchRL carries from a sample to its priorities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_POSITION_BYTES = 5  # of an id's 6: a stream would need years at 10,000 steps a second to pass that
_POSITION_BITS = 8 * _POSITION_BYTES
_SHIFTS = 8 * np.arange(_POSITION_BYTES, dtype=np.int64)[::-1]


class Indexes:
    """An index is a stream's number over a position. Numbers start at 1, so that the slots which
    `extend` returns, before its steps have ids, are never taken for one."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._streams: list[bytes] = []

    def of_windows(self, ids: NDArray[np.uint8]) -> NDArray[np.int64]:
        numbers = [self._number(first[:-_POSITION_BYTES].tobytes()) for first in ids[:, 0]]
        positions = (ids[..., -_POSITION_BYTES:].astype(np.int64) << _SHIFTS).sum(axis=-1)
        return np.asarray(np.array(numbers)[:, None] << _POSITION_BITS | positions)

    def are_known(self, indexes: NDArray[Any]) -> bool:
        numbers = indexes >> _POSITION_BITS
        return bool(((numbers >= 1) & (numbers <= len(self._streams))).all())

    def ids(self, indexes: NDArray[Any]) -> NDArray[np.uint8]:
        streams = b"".join(self._streams[number - 1] for number in indexes >> _POSITION_BITS)
        positions = (indexes[:, None] >> _SHIFTS).astype(np.uint8)
        return np.hstack([np.frombuffer(streams, np.uint8).reshape(len(indexes), -1), positions])

    def _number(self, stream: bytes) -> int:
        if stream not in self._numbers:
            self._streams.append(stream)
            self._numbers[stream] = len(self._streams)
        return self._numbers[stream]
