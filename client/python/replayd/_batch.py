"""What a sampler yields."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from replayd import _jax, _torch

if TYPE_CHECKING:
    import jax
    import torch

Array = TypeVar("Array")
Converted = TypeVar("Converted")


class Batch(dict[str, Array]):
    """A dict of the fields, each of shape `[batch_size, length, ...]`.

    Arrays are NumPy's on the host and `DeviceArray` on a GPU. They are the caller's to keep or
    overwrite. What replayd knows of each step is in attributes, so that no field can hide it.

    Attributes:
        ids: uint8[20] that names the step for ever. Always a NumPy array.
        is_first: The first row of its episode.
        is_last: The last row of its episode.
        is_terminal: The last row of a terminated episode.
        has_action: False only for a row that was given as `final`.
    """

    ids: NDArray[np.uint8]
    is_first: Array
    is_last: Array
    is_terminal: Array
    has_action: Array

    def __init__(self, fields: Mapping[str, Array], /, **attributes: Any) -> None:
        super().__init__(fields)
        vars(self).update(attributes)

    def torch(self) -> "Batch[torch.Tensor]":
        """The same batch as tensors that are safe to keep: views on the host, copies on a GPU."""
        return self._map(_torch.to_tensor)

    def jax(self) -> "Batch[jax.Array]":
        """The same batch as JAX arrays that are safe to keep, in a pytree that `jit` accepts."""
        _register_pytree()
        batch = self._map(_jax.to_array)
        _jax.finish_copies(source=self, copies=batch)
        return batch

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}: {_summary(array)}" for name, array in self.items())
        return f"<replayd.Batch {fields}>"

    def _map(self, convert: Callable[[Any], Converted]) -> "Batch[Converted]":
        return Batch(
            {name: convert(array) for name, array in self.items()},
            **{
                name: array if name == "ids" else convert(array)
                for name, array in vars(self).items()
            },
        )


def _summary(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}" if hasattr(array, "shape") else repr(array)


@functools.cache
def _register_pytree() -> None:
    import jax

    jax.tree_util.register_pytree_node(
        Batch,
        lambda batch: ((dict(batch), vars(batch)), None),
        lambda _, children: Batch(children[0], **children[1]),
    )
