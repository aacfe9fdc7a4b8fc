"""What runs on a shard's node: an actor that lives exactly as long as the server that it starts.

So Ray's restart of the actor restarts the server, and the memory that it reserves is the server's.
"""

import contextlib
import errno
import logging
import os
import random
import socket
import threading
import time
from dataclasses import dataclass

import ray

from replayd import Error, Server, UnavailableError
from replayd.ray._keys import KeyPath

# Above the ports of Ray's workers, and below those that Linux gives to outgoing connections, one of
# which could otherwise take a shard's port while it is down.
_PORTS = range(20_000, 32_768)
_RETRY_SECONDS = 1

_log = logging.getLogger("replayd")


@dataclass(frozen=True)
class Plan:
    """All that is the same after a restart."""

    endpoint: str
    dir: str
    ram_gb: float
    disk_gb: float | None
    key: KeyPath

    def start(self) -> Server:
        return Server(
            self.dir,
            ram_gb=self.ram_gb,
            disk_gb=self.disk_gb,
            listen=[self.endpoint],
            key_file=os.fsdecode(self.key),
        )


def free_port(address: str) -> int:
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            try:
                probe.bind((address, port))
                return port
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
    raise UnavailableError(f"{address} has no free port from {_PORTS[0]} to {_PORTS[-1]}")


class Keeper:
    def __init__(self, plan: Plan) -> None:
        # Ray never again restarts an actor whose constructor has raised.
        self._failure: Error | None = None
        self._server: Server | None = None
        self._stopping = threading.Event()
        if ray.get_runtime_context().was_current_actor_reconstructed:
            self._server = _start_when_possible(plan)
        else:
            try:
                self._server = plan.start()
            except Error as error:
                self._failure = error
                return
        threading.Thread(target=self._die_with, args=[self._server.pid], daemon=True).start()

    def failure(self) -> Error | None:
        """Why the server did not start, if it did not."""
        return self._failure

    def stop(self) -> None:
        self._stopping.set()
        if self._server is not None:
            self._server.close()

    def _die_with(self, pid: int) -> None:
        with contextlib.suppress(ChildProcessError):  # the Server has reaped it already
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        if not self._stopping.is_set():
            os._exit(1)  # `exit_actor` would tell Ray that no restart is wanted


def _start_when_possible(plan: Plan) -> Server:
    """The last actor's server may still hold the store and the port, waiting for its writers."""
    last_cause = None
    while True:
        try:
            return plan.start()
        except Error as error:
            if str(error) != last_cause:
                _log.warning("shard %s: %s; trying again each second", plan.endpoint, error)
            last_cause = str(error)
        time.sleep(_RETRY_SECONDS)
