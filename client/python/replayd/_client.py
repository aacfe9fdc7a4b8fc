"""The connection to a server."""

import os
from collections.abc import Mapping
from typing import Any

from replayd import _arguments, _native, _schema
from replayd._errors import InvalidError
from replayd._resource import Resource
from replayd._table import Table


def connect(
    endpoint: str | None = None,
    *,
    dir: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    threads: int | None = None,
) -> "Client":
    """Connects to the server at `endpoint`, or to the one whose store is in `dir`.

    With neither, tries $REPLAYD_ENDPOINT, then $REPLAYD_DIR, then ./replayd-data.

    Args:
        timeout: Seconds to wait for the server to appear, and for each answer about a table.
            By default 2 for the first and 30 for the second.
        threads: How many compress and decode. By default one a core, up to 8.
    """
    if timeout is not None:
        timeout = _arguments.seconds("timeout", timeout)
    thread_count = _native.UNSET if threads is None else _arguments.whole("threads", threads)
    handle, endpoint = _native.client_open(
        _encode("endpoint", endpoint), _encode("dir", dir), timeout, thread_count
    )
    client = Client(endpoint, timeout, thread_count)
    client._keep(handle)
    return client


class Client(Resource):
    """A connection, made by `connect`. It may be shared by threads, forked and pickled."""

    def __init__(self, endpoint: str, timeout: float | None, threads: int) -> None:
        super().__init__(parent=None)
        self._endpoint = endpoint
        self._timeout = timeout
        self._threads = threads

    @property
    def endpoint(self) -> str:
        """Where the server is, in a form that another process can be given."""
        return self._endpoint

    def table(
        self,
        name: str,
        *,
        capacity: float | None = None,
        fields: Mapping[str, Any] | None = None,
        exist_ok: bool = True,
    ) -> Table:
        """Opens a table, creating it if needed; never wipes it.

        An existing table keeps the options that are left out, and refuses those that conflict.

        Args:
            capacity: In steps, exact. A new table with none is limited by the disk alone.
            fields: `{name: (dtype, shape)}`. By default the first step decides.
            exist_ok: If false, an existing table raises `ExistsError`.
        """
        handle = _native.table_open(
            self._handle(),
            _arguments.text("a table's name", name),
            fields=None if fields is None else _schema.declare(fields),
            capacity=_arguments.limit("capacity", capacity),
            exist_ok=exist_ok,
        )
        table = Table(self, name)
        table._keep(handle)
        return table

    def __repr__(self) -> str:
        return f"<replayd.Client of {self._endpoint}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self._endpoint, self._timeout, self._threads)

    def _open(self) -> _native.Handle:
        endpoint = os.fsencode(self._endpoint)
        handle, _ = _native.client_open(endpoint, None, self._timeout, self._threads)
        return handle


def _encode(name: str, path: object) -> bytes | None:
    if path is None:
        return None
    if isinstance(path, str | os.PathLike) and b"\0" not in os.fsencode(path):
        return os.fsencode(path)
    raise InvalidError(f"{name} must be a string or a path, not {path!r}")
