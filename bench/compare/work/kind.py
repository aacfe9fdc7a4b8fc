"""What a kind of work tells the comparison about itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compare.contest import Bench
from compare.episodes import NOISE, field_names
from compare.peers.buffer import Draw
from compare.results import MB, Result

WINDOWS = Draw(16)
LEAST_STORED_BYTES = 128 * MB  # so that even a compressed table is far larger than a CPU's cache


class Target(NamedTuple):
    """For replayd's median over that of the best rival; with no rivals, a bound on it."""

    rivals: tuple[str, ...]
    bound: float | None  # None shows the ratio and asks nothing of it


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    unit: str
    sets: tuple[str, ...]  # that the targets are for
    peers: tuple[str, ...]
    measure: Callable[[Bench, str, list[str]], Iterable[Result]]
    targets: Callable[[str], list[Target]]  # of a case
    fields: tuple[str, ...] = ()  # that a recorded set must have

    def suits(self, folder: Path, set_name: str) -> bool:
        if set_name == NOISE:
            return NOISE in self.sets
        return set(self.fields) <= field_names(folder / set_name)
