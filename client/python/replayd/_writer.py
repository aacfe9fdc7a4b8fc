"""Appending steps, to one stream or to many at once."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from numpy.typing import ArrayLike

from replayd import _arguments, _native
from replayd._conversion import as_array
from replayd._errors import InvalidError
from replayd._resource import Resource

if TYPE_CHECKING:
    from replayd._table import Table

Ending = Literal["terminated", "truncated"]

_ENDINGS = {"terminated": _native.TERMINATED, "truncated": _native.TRUNCATED}


class WriterOptions(TypedDict):
    streams: int
    compression: int
    paced: bool
    flush_seconds: float
    queue_bytes: int
    timeout: float
    when_down: int


class Writer(Resource):
    """Appends steps. Made by `Table.writer` or `Table.vector_writer`; closing it flushes.

    Values are copied before a call returns, and compressed and sent on other threads. A vector
    writer's calls take a `mask` with a bool for each stream, which selects those that take part.
    In another process, a writer starts streams of its own.
    """

    def __init__(self, table: "Table", options: WriterOptions) -> None:
        super().__init__(parent=table)
        self._table = table
        self._options = options

    def append(self, step: Mapping[str, Any], *, mask: ArrayLike | None = None) -> None:
        """Appends an observation, the action taken from it and the reward for that action."""
        self._write(_native.writer_append, step, mask)

    def extend(self, steps: Mapping[str, Any], *, mask: ArrayLike | None = None) -> None:
        """Appends many steps, from arrays whose first axis is time."""
        self._write(_native.writer_extend, steps, mask)

    def end_episode(
        self,
        ending: Ending,
        *,
        final: Mapping[str, Any] | None = None,
        mask: ArrayLike | None = None,
    ) -> None:
        """Ends the episode, after a last row with no action if `final` gives one.

        Fields missing from `final` are zero. The episode must have a row before it.
        """
        code = _arguments.choice("ending", ending, _ENDINGS)
        self._write(_native.writer_end_episode, {} if final is None else final, mask, code)

    def flush(self) -> None:
        """Returns when all that was appended so far is durable and can be sampled."""
        _native.writer_flush(self._handle())

    def __reduce__(self) -> tuple[Any, ...]:
        return Writer, (self._table, self._options)

    def _open(self) -> _native.Handle:
        handle = _native.writer_open(self._table._handle(), **self._options)
        self._close_at_exit()
        return handle

    def _write(
        self, call: Callable[..., None], values: Mapping[str, Any], mask: Any, *rest: int
    ) -> None:
        handle = self._handle()
        self._table._client._watch_shards()
        flags = None if mask is None else self._flags(mask)
        schema = self._table._schema()
        try:
            call(handle, schema.leaves(values), schema.dtypes, schema.convert, flags, *rest)
        except InvalidError:
            # Another actor's first step may just have won, with dtypes that ours convert to.
            if schema.dtypes or not self._table._schema().dtypes:
                raise
            self._write(call, values, mask, *rest)

    def _flags(self, mask: ArrayLike) -> bytes:
        streams = self._options["streams"]
        if streams == _native.UNSET:
            raise InvalidError("only a vector writer takes a mask; use table.vector_writer(n)")
        flags = as_array(mask)
        # Integers are refused: they could as well be the numbers of streams.
        if flags.dtype != bool or flags.shape != (streams,):
            raise InvalidError(
                f"mask: expected bool[{streams}], got {flags.dtype}{list(flags.shape)}; "
                "nothing was appended"
            )
        return flags.tobytes()
