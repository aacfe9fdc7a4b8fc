"""The limit for one thread: windows copied from one array to another that is used again."""

import numpy as np

from compare import episodes
from compare.episodes import Arrays
from compare.peers.buffer import LENGTH, Batches, Buffer, Draw


class BareCopy(Buffer):
    def open(self) -> None:
        self._columns = self._allocate(self.steps)
        self._filled = 0

    def extend(self, episode: Arrays) -> None:
        start, self._filled = self._filled, self._filled + episodes.length(episode)
        for name, column in self._columns.items():
            column[start : self._filled] = episode[name]

    def batches(self, draw: Draw, **setting: int) -> Batches:
        random = np.random.default_rng(0)
        batch = self._allocate(draw.size, LENGTH)
        while True:
            starts = random.integers(self._filled - LENGTH + 1, size=draw.size).tolist()
            for name, column in self._columns.items():
                for row, start in enumerate(starts):
                    batch[name][row] = column[start : start + LENGTH]
            yield batch

    def stored_bytes(self) -> int:
        return self._filled * episodes.step_bytes(self.example)

    def _allocate(self, *leading: int) -> Arrays:
        return {
            name: np.empty((*leading, *column.shape[1:]), column.dtype)
            for name, column in self.example.items()
        }
