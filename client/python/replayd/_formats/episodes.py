"""Our own format: a .npz file for each episode, whose row t has action t and the reward for it.

An export also says, in the zip archive's comment, what its arrays cannot. NumPy ignores that.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, get_args
from urllib.parse import quote, unquote

from replayd._formats import npz, steps
from replayd._formats.steps import Columns, End, Part, Steps, UnusableError, is_set
from replayd._settings import RewardTiming
from replayd._writer import Ending

_MARK = b"replayd episode 1 "


class Label(NamedTuple):
    stream: int  # the same for episodes that followed one another
    ending: Ending
    has_final: bool
    reward_timing: RewardTiming  # of the table; the file's is always "after_action"
    added: list[str]  # the flags that were not fields of the table
    is_escaped: bool = False  # the names are percent-encoded

    @classmethod
    def parse(cls, comment: bytes) -> Self | None:
        if not comment.startswith(_MARK):
            return None
        with steps.unusable_on(TypeError, ValueError):
            label = cls(**json.loads(comment.removeprefix(_MARK)))
            is_known = label.ending in get_args(Ending) and set(label.added) <= set(steps.FLAGS)
            if not is_known or label.reward_timing not in get_args(RewardTiming):
                raise ValueError("its comment is damaged")
            return label._replace(stream=int(label.stream))


def write(path: Path, columns: Columns, label: Label) -> None:
    if _would_leave_folder(columns):
        columns = {quote(name, safe=""): column for name, column in columns.items()}
        label = label._replace(is_escaped=True)
    npz.write(path, columns, _MARK + json.dumps(label._asdict()).encode())


def exported_part(path: Path, label: Label) -> Part:
    read = partial(_read_exported, path, label)
    return Part(str(path), read, (path.parent, label.stream), reward_timing=label.reward_timing)


def plain_part(path: Path) -> Part:
    return Part(str(path), partial(_read_plain, path))


def _would_leave_folder(names: Iterable[str]) -> bool:
    """Names are no paths to us, but are to a program that unpacks the archive."""
    return any(name.startswith("/") or "../" in name or "\\" in name for name in names)


@contextmanager
def _read_exported(path: Path, label: Label, reward_timing: RewardTiming) -> Iterator[Steps]:
    with npz.read(path) as archive:
        columns = {
            unquote(name) if label.is_escaped else name: column
            for name, column in archive.columns.items()
            if name not in label.added
        }
        end = End(steps.count_rows(columns), label.ending, label.has_final)
        if label.reward_timing == "after_action":
            yield steps.episode(columns, end, reward_timing)
        elif reward_timing == "after_action":
            # In the table that it came from, no last row has an action.
            yield Steps(columns, end.stop, [end._replace(has_final=True)])
        else:
            yield Steps(steps.rolled(columns, steps.OUTCOMES, 1), end.stop, [end])


@contextmanager
def _read_plain(path: Path, reward_timing: RewardTiming) -> Iterator[Steps]:
    with npz.read(path) as (columns, _):
        rows = steps.count_rows(columns)
        if is_set(columns, "is_first", rows)[1:].any():
            raise UnusableError('it holds several episodes: "is_first" is set past the first row')
        ending = steps.ending_of(is_set(columns, "is_terminal", rows)[-1])
        has_final = rows > 1 and is_set(columns, "is_last", rows)[-1]
        yield steps.episode(columns, End(rows, ending, has_final), reward_timing)
