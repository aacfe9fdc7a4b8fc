from collections.abc import Callable
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer

_Field: TypeAlias = tuple[str, int, tuple[int, ...]]  # name, dtype, shape
_Leaves: TypeAlias = tuple[tuple[str, Any], ...]
_Dtypes: TypeAlias = dict[str, tuple[int, np.dtype[Any]]]
_Convert: TypeAlias = Callable[[str, Any], tuple[int, NDArray[Any]]]
_Array: TypeAlias = tuple[_Field, Memory]

VERSION: str
DTYPES: dict[str, int]
UNSET: int
UNLIMITED: int
COMPRESSION_AUTO: int
COMPRESSION_BEST: int
COMPRESSION_FAST: int
TERMINATED: int
TRUNCATED: int

@final
class Handle:
    def close(self) -> None: ...

@final
class Memory(Buffer):
    @property
    def device(self) -> int | None: ...
    def share(self, stream: int, /) -> None: ...
    def capsule(self, versioned: bool, /) -> object: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def client_open(
    endpoint: bytes | None, dir: bytes | None, timeout: float | None, threads: int, /
) -> tuple[Handle, str]: ...
def table_open(
    client: Handle,
    name: str,
    /,
    *,
    fields: tuple[_Field, ...] | None = ...,
    capacity: int = ...,
    create: bool = ...,
    exist_ok: bool = ...,
) -> Handle: ...
def table_configure(table: Handle, capacity: int, /) -> None: ...
def table_fields(table: Handle, /) -> list[_Field]: ...
def table_clear(table: Handle, /) -> None: ...
def table_stats(table: Handle, /) -> dict[str, float]: ...
def writer_open(
    table: Handle,
    /,
    streams: int,
    compression: int,
    flush_seconds: float,
    timeout: float,
    queue_bytes: int,
) -> Handle: ...
def writer_append(
    writer: Handle, step: _Leaves, dtypes: _Dtypes, convert: _Convert, mask: bytes | None, /
) -> None: ...
def writer_extend(
    writer: Handle, steps: _Leaves, dtypes: _Dtypes, convert: _Convert, mask: bytes | None, /
) -> None: ...
def writer_end_episode(
    writer: Handle,
    final: _Leaves,
    dtypes: _Dtypes,
    convert: _Convert,
    mask: bytes | None,
    ending: int,
    /,
) -> None: ...
def writer_flush(writer: Handle, /) -> None: ...
def sampler_open(
    table: Handle,
    /,
    batch_size: int,
    length: int,
    cross_episodes: bool,
    seed: int | None,
    fields: tuple[str, ...] | None,
    device: str | None,
    prefetch: int,
    slots: int,
    timeout: float,
) -> Handle: ...
def sampler_next(sampler: Handle, /) -> tuple[list[_Array], dict[str, _Array]]: ...
