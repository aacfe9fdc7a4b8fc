"""Drawing batches."""

import copy
from typing import TYPE_CHECKING, Any, Self, TypedDict

import numpy as np

from replayd import _dtypes, _native, _torch
from replayd._batch import Batch
from replayd._device_array import DeviceArray
from replayd._resource import Resource

if TYPE_CHECKING:
    from replayd._table import Table


class SamplerOptions(TypedDict):
    batch_size: int
    length: int
    cross_episodes: bool
    fields: tuple[str, ...] | None
    device: str
    prefetch: int
    slots: int
    seed: int | None
    timeout: float


class Sampler(Resource):
    """An endless iterator of batches, made by `Table.windows`.

    It may be asked again after a timeout or a Ctrl-C, and its batches outlive it. If PyTorch has
    been imported, it is also an `IterableDataset`.
    """

    def __init__(self, table: "Table", options: SamplerOptions) -> None:
        super().__init__(parent=table)
        self._table = table
        self._options = options
        _torch.register_dataset(Sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch[Any]:
        fields, info = _native.sampler_next(self._handle())
        batch = Batch(
            {field[0]: _wrap(field, memory) for field, memory in fields},
            **{name: _wrap(*array) for name, array in info.items()},
        )
        # Ids are kept longer than their batch, and must not keep its slot from being used again.
        batch.ids = batch.ids.copy()
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        return Sampler, (self._table, self._options)

    def _open(self) -> _native.Handle:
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


def _wrap(field: tuple[str, int, tuple[int, ...]], memory: _native.Memory) -> Any:
    _, code, shape = field
    dtype = _dtypes.from_code(code)
    if memory.device is None:
        return np.ndarray(shape, dtype, memoryview(memory))
    return DeviceArray(memory, memory.device, dtype, shape)
