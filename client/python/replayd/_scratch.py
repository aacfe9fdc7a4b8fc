"""A temporary folder that suits a store."""

import os
import tempfile
from pathlib import Path

from replayd._errors import InvalidError

# In memory a store would take the RAM that it is there to save, and LMDB is unsafe on a network.
_UNSUITABLE = {"tmpfs", "ramfs", "nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "beegfs", "ceph"}


def make_folder() -> str:
    places = [tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~/.cache"), os.getcwd()]
    for place in places:
        if os.access(place, os.W_OK | os.X_OK) and _file_system(place) not in _UNSUITABLE:
            return tempfile.mkdtemp(prefix="replayd-", dir=place)
    raise InvalidError(
        f"none of {', '.join(places)} is writable and on a local disk; give the server a dir="
    )


def _file_system(path: str) -> str | None:
    device = os.stat(path).st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    for mount in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        # As in "36 35 98:0 / /mnt rw shared:1 - ext4 /dev/sda1 rw".
        columns = mount.split()
        if columns[2] == wanted:
            return columns[columns.index("-") + 1]
    return None
