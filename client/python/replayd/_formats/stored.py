"""A table's episodes, which unlike those of `Table.episodes` are not read until they are sliced."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from replayd import _reading
from replayd._batch import Batch
from replayd._formats.steps import Field
from replayd._table import Table

_ID_BYTES = 20


class StoredEpisode(NamedTuple):
    first_id: int  # an id ends in its step's position, so those of one stream count up
    rows: int

    def read(self, table: Table, field: str, rows: slice) -> Batch[NDArray[Any]]:
        start, stop, _ = rows.indices(self.rows)
        step_id = np.frombuffer((self.first_id + start).to_bytes(_ID_BYTES), np.uint8)
        return table.read(step_id, stop - start, fields=[field])


class StoredColumn:
    def __init__(self, table: Table, episode: StoredEpisode, field: str, kind: Field) -> None:
        self._table = table
        self._episode = episode
        self._field = field
        self.dtype, shape = kind
        self.shape = (episode.rows, *shape)

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return self._episode.read(self._table, self._field, rows)[self._field]


def stored_episodes(table: Table) -> Iterator[StoredEpisode]:
    for first_id, rows in _reading.list_episodes(table._handle):
        yield StoredEpisode(int.from_bytes(first_id), rows)
