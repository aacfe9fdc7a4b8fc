"""A named buffer of steps, and the source of its writers and samplers."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from replayd import _arguments, _dtypes, _native
from replayd._errors import InvalidError
from replayd._resource import Resource
from replayd._sampler import Sampler, SamplerOptions
from replayd._writer import Writer, WriterOptions

if TYPE_CHECKING:
    from replayd._client import Client

Compression = Literal["auto", "best", "fast"]

_GB = 2**30
_QUEUE_BYTES = 64 * 2**20
_COMPRESSIONS = {
    "auto": _native.COMPRESSION_AUTO,
    "best": _native.COMPRESSION_BEST,
    "fast": _native.COMPRESSION_FAST,
}


class Table(Resource):
    """A buffer of steps with one schema, opened by `Client.table`. It pickles as its address."""

    def __init__(self, client: "Client", name: str) -> None:
        super().__init__(parent=client)
        self._client = client
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    @property
    def fields(self) -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
        """The schema, as `{name: (dtype, shape)}`. Empty until the table has one."""
        fields = _native.table_fields(self._handle())
        return {name: (_dtypes.from_code(code), shape) for name, code, shape in fields}

    def writer(
        self,
        *,
        compression: Compression = "auto",
        flush_seconds: float = 0.1,
        queue_bytes: int = _QUEUE_BYTES,
        timeout: float = 60.0,
    ) -> Writer:
        """Starts a new stream: the steps of one environment, episode after episode.

        Args:
            compression: "auto" is "best" while that keeps up with the caller, else "fast".
            flush_seconds: Steps are flushed at most this long after they are appended.
            queue_bytes: Of steps not yet durable, past which a call waits.
            timeout: Seconds that a call waits for room in the queue, or for a flush.
        """
        return self._writer(_native.UNSET, compression, flush_seconds, queue_bytes, timeout)

    def vector_writer(
        self,
        n: int,
        *,
        compression: Compression = "auto",
        flush_seconds: float = 0.1,
        queue_bytes: int = _QUEUE_BYTES,
        timeout: float = 60.0,
    ) -> Writer:
        """Starts `n` streams behind one writer, whose values have an axis of `n` before a field's.

        The options are those of `writer`, and the streams share one queue.
        """
        streams = _arguments.whole("n", n)
        return self._writer(streams, compression, flush_seconds, queue_bytes, timeout)

    def windows(
        self,
        batch_size: int,
        length: int,
        *,
        cross_episodes: bool = False,
        fields: Iterable[str] | None = None,
        device: str | None = None,
        prefetch: int = 2,
        slots: int | None = None,
        seed: int | None = None,
        timeout: float = 60.0,
    ) -> Sampler:
        """Endless batches of `length` consecutive steps, with every valid window equally likely.

        Nothing is drawn, and no GPU is touched, until the first batch is asked for.

        Args:
            cross_episodes: Lets a window run on into its stream's next episode.
            fields: The names to fetch. By default all.
            device: "cuda:N" uploads batches to that GPU. By default they are NumPy arrays.
            prefetch: Batches made ahead. With 0, each is drawn when it is asked for.
            slots: The most batches in memory at once, prefetched or held. By default `prefetch`
                plus 2 on a GPU, where all are allocated at the start, and no limit on the host.
            seed: The same seed draws the same batches from an unchanged table.
            timeout: Seconds to wait for a batch.
        """
        prefetch = _arguments.whole("prefetch", prefetch)
        device = "cpu" if device is None else _arguments.text("device", str(device))
        if slots is None:
            # A loop still holds one batch while it is given the next.
            slots = _native.UNLIMITED if device == "cpu" else prefetch + 2
        options = SamplerOptions(
            batch_size=_arguments.whole("batch_size", batch_size),
            length=_arguments.whole("length", length),
            cross_episodes=cross_episodes,
            fields=None if fields is None else _field_names(fields),
            device=device,
            prefetch=prefetch,
            slots=_arguments.whole("slots", slots),
            seed=None if seed is None else _arguments.whole("seed", seed, most=2**64 - 1),
            timeout=_arguments.seconds("timeout", timeout),
        )
        return Sampler(self, options)

    def configure(self, *, capacity: float | None = None) -> None:
        """Changes the limits given, durably. A lower capacity evicts; `math.inf` lifts it."""
        _native.table_configure(self._handle(), _arguments.limit("capacity", capacity))

    def clear(self) -> None:
        """Evicts every step, durably. The schema, the limits and open writers stay."""
        _native.table_clear(self._handle())

    def stats(self) -> dict[str, float]:
        """The figures of the server's status line, flat and numeric. A GB is 2^30 bytes."""
        stats = _native.table_stats(self._handle())
        if stats["capacity"] == _native.UNLIMITED:
            stats["capacity"] = math.inf
        stats["replay_ratio"] = stats["samples"] / stats["inserts"] if stats["inserts"] else 0.0
        for name in ("ram", "ram_budget", "disk", "disk_budget"):
            stats[f"{name}_gb"] = stats.pop(f"{name}_bytes") / _GB
        return stats

    def __len__(self) -> int:
        """The steps that can be sampled."""
        return int(self.stats()["items"])

    def __bool__(self) -> bool:
        # Else `if table:` would ask the server, and take an empty table for none.
        return True

    def __repr__(self) -> str:
        return f"<replayd.Table {self._name!r} at {self._client.endpoint}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._client, self._name)

    def _open(self) -> _native.Handle:
        return _native.table_open(self._client._handle(), self._name, create=False)

    def _writer(
        self, streams: int, compression: str, flush_seconds: float, queue_bytes: int, timeout: float
    ) -> Writer:
        options = WriterOptions(
            streams=streams,
            compression=_arguments.choice("compression", compression, _COMPRESSIONS),
            flush_seconds=_arguments.seconds("flush_seconds", flush_seconds),
            queue_bytes=_arguments.whole("queue_bytes", queue_bytes),
            timeout=_arguments.seconds("timeout", timeout),
        )
        writer = Writer(self, options)
        writer._handle()
        return writer


def _field_names(fields: object) -> tuple[str, ...]:
    if isinstance(fields, str) or not isinstance(fields, Iterable):
        raise InvalidError(f"fields must be a list of names, not {fields!r}")
    return tuple(_arguments.text("a field's name", name) for name in fields)
