"""Finding the files under the paths that a user names, by the same rules as replayd-bench."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from replayd._errors import InvalidError
from replayd._formats import minari

Skip = Callable[[str, object], None]  # given what is skipped, and why


def find(paths: Iterable[str | os.PathLike[str]], skip: Skip) -> Iterator[Path]:
    """Each file once, however many links lead to it, with "episode-9" before "episode-10"."""
    seen: set[str] = set()

    def visit(path: Path) -> Iterator[Path]:
        if (real := os.path.realpath(path)) in seen:
            return
        seen.add(real)
        if not os.path.isdir(path):
            yield path
            return
        try:
            children = sorted(path.iterdir(), key=_natural_order)
        except OSError as error:
            skip(str(path), error.strerror)
            return
        for child in children:
            if _is_wanted(child.name) or os.path.isdir(child):
                yield from visit(child)

    for path in map(Path, paths):
        if not path.exists():
            raise InvalidError(f"{path}: there is no such file or folder")
        yield from visit(path)


def _is_wanted(name: str) -> bool:
    # Hidden files are not: macOS leaves a "._episode.npz" beside each one that it copies.
    return name == minari.FILE_NAME or (name.lower().endswith(".npz") and not name.startswith("."))


def _natural_order(path: Path) -> list[str | int]:
    runs = re.split(r"([0-9]+)", path.name)
    return [int(run) if index % 2 else run for index, run in enumerate(runs)]
