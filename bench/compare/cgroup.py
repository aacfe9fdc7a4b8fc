"""A limit on the memory of some processes, page cache included."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
_EXIT_SECONDS = 15


class NoCgroupError(Exception):
    pass


@contextlib.contextmanager
def limited(name: str, limit_bytes: int) -> Iterator[Path]:
    """Makes a cgroup and removes it. A pid that is written to the file it yields joins it.

    What a process had before it joined stays charged where it was.
    """
    with contextlib.ExitStack() as stack:
        try:
            parent, limit_file = _place()
            group = parent / f"replayd-compare-{os.getpid()}-{name}"
            group.mkdir()
            stack.callback(_remove, group)
            with (group / limit_file).open("r+") as file:  # so as not to create a plain file
                file.write(str(limit_bytes))
        except OSError as problem:
            raise NoCgroupError(
                f"no memory cgroup can be made ({problem}); run as root, or under "
                "`systemd-run --user --scope`"
            ) from None
        yield group / "cgroup.procs"


def _place() -> tuple[Path, str]:
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controller: path.lstrip("/") for _, controller, path in lines}
    if "memory" in own:
        return _ROOT / "memory" / own["memory"], "memory.limit_in_bytes"
    # In version 2, a group that has processes cannot limit its children, so ours goes beside it.
    return _ROOT / Path(own.get("", "")).parent, "memory.max"


def _remove(group: Path) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS  # a server may outlive a killed worker a little
    while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
        time.sleep(0.05)
    group.rmdir()
