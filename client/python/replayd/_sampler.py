"""Drawing batches."""

import copy
import os
import time
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from replayd import _arguments, _batch, _native, _torch
from replayd._batch import Batch
from replayd._resource import Resource

if TYPE_CHECKING:
    from replayd._table import Table


class Sampler(Resource):
    """An endless iterator of batches, made by `Table.windows` or `Table.transitions`.

    It may be asked again after a timeout or a Ctrl-C, and its batches outlive it. If PyTorch has
    been imported, it is also an `IterableDataset`.
    """

    def __init__(self, table: "Table", options: dict[str, Any]) -> None:
        super().__init__(parent=table)
        self._table = table
        self._options = options
        _torch.register_dataset(Sampler)

    @property
    def beta(self) -> float:
        """The exponent of the weights. Batches that are already prefetched keep theirs."""
        return float(self._options["beta"])

    @beta.setter
    def beta(self, beta: float) -> None:
        beta = _arguments.fraction("beta", beta)
        if handle := self._handles.get(os.getpid()):
            _native.sampler_set_beta(handle, beta)
        self._options = self._options | {"beta": beta}

    def count(self) -> int:
        """How many valid windows or transitions the table has now, whatever their priorities."""
        return _native.sampler_count(self._handle())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch[Any]:
        handle = self._handle()
        self._table._client._watch_shards()
        began = time.monotonic()
        try:
            return self._assembler.assemble(_native.sampler_next(handle))
        finally:
            # The library counts this for the handle that `_open` used, which nobody can ask.
            self._table._wait_seconds += time.monotonic() - began

    def __reduce__(self) -> tuple[Any, ...]:
        return Sampler, (self._table, self._options)

    def _open(self) -> _native.Handle:
        self._assembler = _batch.Assembler()
        options = self._options.copy()
        worker = _torch.data_loader_worker()
        if options["seed"] is not None and worker is not None:
            # Else each worker would draw the same batches. A sum would collide with other seeds.
            sequence = np.random.SeedSequence(options["seed"], spawn_key=[worker])
            options["seed"] = int(sequence.generate_state(1, np.uint64)[0])
        # Opening waits for a schema. With a table of our own as a child, `close` ends that wait.
        with copy.copy(self._table) as table:
            self._children.add(table)
            return _native.sampler_open(table._handle(), **options)
