"""Handing arrays to JAX, which is imported only when it is asked for."""

from typing import TYPE_CHECKING, Any

from replayd._device_array import DeviceArray

if TYPE_CHECKING:
    import jax


def to_array(array: Any) -> "jax.Array":
    """A host array goes to JAX's default device. A GPU's is copied, and stays on that GPU."""
    import jax.numpy as jnp

    if isinstance(array, DeviceArray):
        return jnp.array(jnp.from_dlpack(array), copy=True)
    return jnp.asarray(array)


def finish_copies(source: object, copies: object) -> None:
    """Waits for the copies out of a GPU slot.

    JAX runs them on another stream than the one that it names through DLPack, so the slot's
    release would not wait for them.
    """
    import jax

    if any(isinstance(leaf, DeviceArray) for leaf in jax.tree.leaves(source)):
        jax.block_until_ready(copies)
