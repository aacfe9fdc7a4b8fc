"""DreamerV3's buffer, `embodied.Replay`: uncompressed chunks in the learner's own process.

- Chunks have 1,024 steps, as in its configuration.
- Its timer, which wraps every call, is turned off, as its flag `logger.timer` allows.
- It has no directory, so it saves nothing. replayd's inserts are durable.
- Its `Prefetch` thread is tried, and so is calling it directly.
"""

import importlib.metadata
import sys
from typing import Any, ClassVar

import elements

from compare.peers.buffer import LENGTH, Batches, Buffer, Draw

# The package's own __init__ imports JAX, and a folder that its release leaves out.
sys.path.append(str(importlib.metadata.distribution("dreamer").locate_file("embodied")))
core: Any = importlib.import_module("core")


class Dreamer(Buffer):
    SETTINGS: ClassVar = [{"prefetch": 0}, {"prefetch": 2}]

    def open(self) -> None:
        elements.timer.global_timer.enabled = False
        self._replay = core.Replay(LENGTH, capacity=self.steps if self.plan.evicts else None)

    def append(self, step: dict[str, Any]) -> None:
        self._replay.add(step)

    def batches(self, draw: Draw, **setting: int) -> Batches:
        stream = core.streams.Stateless(self._replay.sample, draw.size)
        if setting["prefetch"]:
            stream = core.streams.Prefetch(stream, amount=setting["prefetch"])
        yield from stream
