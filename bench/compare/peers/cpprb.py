"""cpprb: NumPy arrays in the learner's own process, with priorities in a C++ tree."""

from typing import Any

import cpprb
import numpy as np

from compare.episodes import Arrays
from compare.peers.buffer import ALPHA, BETA, Batches, Buffer, Draw


class Cpprb(Buffer):
    """Each transition is stored whole, which takes the most memory and the least work to draw."""

    def open(self) -> None:
        columns = self._stored_form(self.example)
        layout = {
            name: {"shape": column.shape[1:] or 1, "dtype": column.dtype}
            for name, column in columns.items()
        }
        options = self._sharing(layout)
        if self.plan.prioritized:
            self._buffer = cpprb.PrioritizedReplayBuffer(self.steps, layout, alpha=ALPHA, **options)
        else:
            self._buffer = cpprb.ReplayBuffer(self.steps, layout, **options)

    def _sharing(self, layout: dict[str, Any]) -> dict[str, str]:
        return {}

    def _stored_form(self, episode: Arrays) -> Arrays:
        columns = self.transitions_of(episode)
        columns["next_observation"] = columns.pop("next")
        return columns

    def extend(self, episode: Arrays) -> None:
        self._buffer.add(**self._stored_form(episode))
        self._buffer.on_episode_end()

    def batches(self, draw: Draw, **setting: int) -> Batches:
        while draw.prioritized:
            batch = self._buffer.sample(draw.size, beta=BETA)
            self._buffer.update_priorities(batch["indexes"], draw.new_priorities())
            yield batch
        while True:
            yield cpprb.ReplayBuffer.sample(self._buffer, draw.size)  # whichever class it is

    def to_arrays(self, batch: Any) -> Arrays:
        arrays = {**batch, "next": batch["next_observation"]}
        for name, column in self.transitions_of(self.example).items():
            if column.ndim == 1:
                arrays[name] = arrays[name][:, 0]
        return arrays


class CompressedCpprb(Cpprb):
    """Each frame is stored once, by `next_of` and `stack_compress`, which wants the stack last."""

    def _sharing(self, layout: dict[str, Any]) -> dict[str, str]:
        del layout["next_observation"]
        return {"next_of": "observation", "stack_compress": "observation"}

    def _stored_form(self, episode: Arrays) -> Arrays:
        columns = super()._stored_form(episode)
        for name in ("observation", "next_observation"):
            columns[name] = np.moveaxis(columns[name], 1, -1)
        return columns

    def to_arrays(self, batch: Any) -> Arrays:
        arrays = super().to_arrays(batch)
        return arrays | {name: np.moveaxis(arrays[name], -1, 1) for name in ("observation", "next")}
