"""What processes have used, as the kernel counts it."""

import ctypes
import gc
import os
from collections.abc import Iterable
from pathlib import Path


def proc_figure(pid: int, file: str, name: str) -> int:
    """A number from one of the files in /proc that have a "name: number" on each line."""
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def cpu_seconds(pids: Iterable[int]) -> float:
    ticks = 0
    for pid in pids:
        after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(after_name[11]) + int(after_name[12])  # utime and stime
    return ticks / os.sysconf("SC_CLK_TCK")


def disk_read_bytes(pids: Iterable[int]) -> int:
    return sum(proc_figure(pid, "io", "read_bytes") for pid in pids)


def memory_bytes(pids: Iterable[int]) -> int:
    """Resident memory, with a page that processes share divided among them."""
    return sum(proc_figure(pid, "smaps_rollup", "Pss") for pid in pids) * 1024


def live_heap_bytes() -> int:
    """This process's own memory, once it has given back all that it has freed."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return proc_figure(os.getpid(), "status", "RssAnon") * 1024


class _MallocFigures(ctypes.Structure):
    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _NAMES.split()]


def allocated_bytes() -> int:
    """What this process has from malloc. That leaves out most of Python's own objects."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _MallocFigures
    figures = mallinfo()
    return int(figures.uordblks + figures.hblkhd)
