"""Reverb: Snappy-compressed chunks in a server's RAM, and an item for each window.

- The server runs in the learner's process, where samplers read its table without gRPC.
- Steps go in through `Client.writer`. Its docs prefer `TrajectoryWriter` and `StructuredWriter`,
  but those took 3 to 4 times the CPU for a step.
- Its limit on items in flight is raised, so that the actor does not wait for each confirmation.
- Batches come from a `TrajectoryDataset`, with twice a batch in flight for each worker, as its docs
  advise. One worker is tried, and one for each core.
"""

from typing import Any, ClassVar

import reverb
import tensorflow as tf

from compare import episodes, usage
from compare.episodes import Arrays
from compare.peers.buffer import CORES, LENGTH, Batches, Buffer, Draw

_TABLE = "compare"
_NO_LIMIT = 2**30


class Reverb(Buffer):
    """The default chunks: longer ones decode more steps that a window does not need."""

    SETTINGS: ClassVar = [{"workers": workers} for workers in sorted({1, CORES})]
    CHUNK_LENGTH = 10
    DELTA = False

    def open(self) -> None:
        table = reverb.Table(
            _TABLE,
            sampler=reverb.selectors.Uniform(),
            remover=reverb.selectors.Fifo(),
            max_size=self.steps if self.plan.evicts else _NO_LIMIT,
            rate_limiter=reverb.rate_limiters.MinSize(1),
        )
        self._server = reverb.Server([table])
        self._client = reverb.Client(f"localhost:{self._server.port}")
        self._start_stream()
        self._allocated_before = usage.allocated_bytes()

    def _start_stream(self) -> None:
        self._writer = self._client.writer(
            LENGTH,
            chunk_length=self.CHUNK_LENGTH,
            delta_encoded=self.DELTA,
            max_in_flight_items=256,
        )
        self._appended = 0

    def append(self, step: dict[str, Any]) -> None:
        self._writer.append(step)
        self._appended += 1
        if self._appended >= LENGTH:
            self._writer.create_item(_TABLE, LENGTH, priority=1.0)

    def flush(self) -> None:
        self._writer.flush()
        self._writer.close()  # later items that spanned the chunk just cut could not be sampled
        self._start_stream()

    def _columns(self, episode: Arrays) -> Arrays:
        return episode

    def extend(self, episode: Arrays) -> None:
        super().extend(self._columns(episode))

    def batches(self, draw: Draw, **setting: int) -> Batches:
        columns = self._columns(self.example)
        dataset = reverb.TrajectoryDataset(
            self._client.server_address,
            _TABLE,
            dtypes={name: tf.as_dtype(column.dtype) for name, column in columns.items()},
            shapes={
                name: tf.TensorShape([LENGTH, *column.shape[1:]])
                for name, column in columns.items()
            },
            max_in_flight_samples_per_worker=2 * draw.size,
            num_workers_per_iterator=setting["workers"],
        )
        yield from dataset.batch(draw.size, drop_remainder=True).prefetch(2)

    def to_arrays(self, batch: Any) -> Arrays:
        return {name: tensor.numpy() for name, tensor in batch.data.items()}

    def stored_bytes(self) -> int:
        """Its resident memory swings by tens of MB, with the buffers that its threads free."""
        return usage.allocated_bytes() - self._allocated_before


class DenseReverb(Reverb):
    """Chunks as long as a window, and each step as one column of bytes.

    An item describes each column of each of its chunks, which can take more room than its step.
    """

    CHUNK_LENGTH = LENGTH

    def _columns(self, episode: Arrays) -> Arrays:
        return {"step": episodes.pack(episode)}

    def to_arrays(self, batch: Any) -> Arrays:
        return episodes.unpack(batch.data["step"].numpy(), self.example, LENGTH)


class DeltaReverb(DenseReverb):
    """The same with delta encoding: much denser on some episodes, and less so on others."""

    DELTA = True
