"""Checks a batch against the episodes, so that no buffer is timed at delivering something less."""

import itertools
import zlib

import numpy as np

from compare import episodes
from compare.episodes import Arrays


class WrongBatchError(Exception):
    pass


def windows(batch: Arrays, source: list[Arrays], size: int, length: int) -> None:
    """Each window must be a run of the episodes, which follow one another in a ring."""
    _check_layout(batch, source[0], (size, length))
    # DreamerV3 sets is_first on the first row of every window.
    names = [name for name in source[0] if name != "is_first"]
    ring = [digest for episode in source for digest in _digests(episode, names)]
    rows = list(itertools.islice(itertools.cycle(ring), len(ring) + length))
    known = {tuple(rows[start : start + length]) for start in range(len(ring))}
    drawn = [
        tuple(_digests({name: batch[name][row] for name in names}, names)) for row in range(size)
    ]
    _check_draws("windows", [window in known for window in drawn], len(set(drawn)))


def transitions(
    batch: Arrays, source: list[Arrays], size: int, observation: str, stack: int | None
) -> None:
    known: set[int] = set()
    for episode in source:
        expected = episodes.transitions(episode, observation, stack)
        known.update(_digests(expected, list(expected)))
    _check_layout(batch, expected, (size,))
    drawn = _digests(batch, list(expected))
    _check_draws("transitions", [digest in known for digest in drawn], len(set(drawn)))


def _check_layout(batch: Arrays, example: Arrays, leading: tuple[int, ...]) -> None:
    for name, column in example.items():
        expected = f"{column.dtype}{[*leading, *column.shape[1:]]}"
        found = f"{batch[name].dtype}{list(batch[name].shape)}" if name in batch else "nothing"
        if found != expected:
            raise WrongBatchError(f'field "{name}": expected {expected}, got {found}')


def _check_draws(what: str, known: list[bool], distinct: int) -> None:
    if not all(known):
        raise WrongBatchError(f"{known.count(False)} of {len(known)} {what} were never inserted")
    if distinct == 1:
        raise WrongBatchError(f"all {len(known)} {what} are the same")


def _digests(arrays: Arrays, names: list[str]) -> list[int]:
    digests = [0] * episodes.length(arrays)
    for name in names:
        for row, value in enumerate(arrays[name]):
            digests[row] = zlib.crc32(np.ascontiguousarray(value).data, digests[row])
    return digests
