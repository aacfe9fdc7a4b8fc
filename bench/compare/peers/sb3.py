"""Stable-Baselines3's `ReplayBuffer`: NumPy arrays in the learner's own process, drawn uniformly.

- It has no priorities, and stores stacks whole, as `VecFrameStack` gives them.
- `optimize_memory_usage` is off, its default. It halves the memory, but a draw copies as much, and
  a truncated episode loses its final observation.
- It copies each batch once more, to make tensors. PyTorch's threads are tried for that.
"""

from typing import Any, ClassVar

import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.buffers import ReplayBuffer

from compare import episodes
from compare.episodes import Arrays
from compare.peers.buffer import CORES, Batches, Buffer, Draw

_ATTRIBUTES = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "next": "next_observations",
    "done": "dones",
}


class StableBaselines(Buffer):
    SETTINGS: ClassVar = [{"threads": threads} for threads in sorted({1, CORES})]

    def open(self) -> None:
        columns = self.transitions_of(self.example)
        self._buffer = ReplayBuffer(
            self.steps, _space(columns["observation"]), _space(columns["action"]), device="cpu"
        )

    def extend(self, episode: Arrays) -> None:
        """Leaves what `add` would, in a fraction of the time."""
        columns = self.transitions_of(episode)
        start = self._buffer.pos
        self._buffer.pos += episodes.length(columns)
        for name, attribute in _ATTRIBUTES.items():
            rows = getattr(self._buffer, attribute)[start : self._buffer.pos]
            rows[:] = columns[name].reshape(rows.shape)

    def batches(self, draw: Draw, **setting: int) -> Batches:
        torch.set_num_threads(setting["threads"])
        while True:
            yield self._buffer.sample(draw.size)

    def to_arrays(self, batch: Any) -> Arrays:
        arrays = {
            name: getattr(batch, _ATTRIBUTES[name]).numpy().reshape(-1, *column.shape[1:])
            for name, column in self.transitions_of(self.example).items()
        }
        return arrays | {"done": arrays["done"] == 1}


def _space(column: NDArray[Any]) -> Any:
    return spaces.Box(0, 1, column.shape[1:] or (1,), column.dtype.type)  # it ignores the bounds
