"""Batches in the form that DreamerV3 takes, and the steps that it writes latents back to."""

import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from replayd import _arguments
from replayd._errors import InvalidError
from replayd._table import Table
from replayd.dreamer._windows import Layout

Arrays = dict[str, NDArray[Any]]


class Batches:
    """With `context`, latents are fetched for only so many rows, and are zeros in the others."""

    def __init__(
        self, table: Table, layout: Layout, size: int, online: bool, context: int | None, seed: int
    ) -> None:
        self._length = layout.length
        self._cut = [] if context is None else table.options["mutable"]
        # The online queue must not leave out steps, as a stride rounded up to kept ones would.
        stride = max(1, layout.length // layout.keep_every) * layout.keep_every
        self._sampler = table.windows(
            size,
            layout.length,
            cross_episodes=True,
            first_rows=dict.fromkeys(self._cut, context or 0),
            order="online" if online else "uniform",
            stride=stride if online else None,
            prefetch=0,  # DreamerV3 samples ahead on a thread, and more would make latents staler
            seed=seed,
        )

    def draw(self) -> Arrays:
        batch = next(self._sampler)
        arrays = {**batch, "stepid": batch.ids}
        for name in self._cut:
            arrays[name] = _padded(arrays[name], self._length)
        if "is_first" in arrays:
            arrays["is_first"][:, 0] = True
            if "is_last" in arrays:
                arrays["is_last"][:, :-1] |= arrays["is_first"][:, 1:]
        return arrays


def consecutive_ids(stepid: ArrayLike) -> NDArray[np.uint8]:
    """For each row of `stepid`, the ids of the steps from its first on, whatever its others are."""
    given = _arguments.ids(stepid)
    if given.ndim != 3:
        raise InvalidError(
            f"stepid: expected uint8[batch, time, 20], got the shape {list(given.shape)}; "
            "nothing was updated"
        )
    rows = given.shape[1]
    ids = np.repeat(given[:, :1], rows, axis=1)
    # An id ends with its step's position, big-endian.
    ids[..., -8:].view(">u8")[..., 0] += np.arange(rows, dtype=np.uint64)
    return ids


def _padded(first_rows: NDArray[Any], length: int) -> NDArray[Any]:
    """The agent is compiled for whole windows, though it reads only their first latents."""
    size, rows, *rest = first_rows.shape
    shape = (size, length, *rest)
    # Untouched pages cost nothing. NumPy's zeros come in huge pages, of which these touch all.
    memory = mmap.mmap(-1, math.prod(shape) * first_rows.itemsize, mmap.MAP_PRIVATE)
    padded: NDArray[Any] = np.ndarray(shape, first_rows.dtype, memory)
    padded[:, :rows] = first_rows
    return padded
