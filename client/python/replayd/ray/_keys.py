"""Keys that can be handed to other nodes, which share no files."""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any

from replayd import keygen


class KeyPath(bytes):
    """The path of a key in this process's memory. Its pickle holds the key instead."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _hold, (Path(os.fsdecode(self)).read_bytes(),)


def generate() -> tuple[KeyPath, KeyPath]:
    """A server's key and its clients'."""
    with tempfile.TemporaryDirectory() as folder:
        server, client = keygen(folder)
        return _hold(server.read_bytes()), _hold(client.read_bytes())


@functools.cache
def _hold(key: bytes) -> KeyPath:
    descriptor = os.memfd_create("replayd key")
    os.fchmod(descriptor, 0o600)
    os.write(descriptor, key)
    # Not /proc/self, so that the user's other processes on this node can read it too.
    return KeyPath(b"/proc/%d/fd/%d" % (os.getpid(), descriptor))
