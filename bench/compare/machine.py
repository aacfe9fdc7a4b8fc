"""The hardware, in words."""

import os
import platform
import subprocess
from pathlib import Path

from compare.peers.buffer import CORES
from compare.results import GB


def describe(folder: Path) -> str:
    lines = (line.partition(":") for line in _output("lscpu").splitlines())
    cpu = {name.strip(): value.strip() for name, _, value in lines}
    cache = cpu.get("L3 cache", cpu.get("L2 cache", "an unknown amount"))
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GB
    filesystem = _output("findmnt", "--noheadings", "--output=FSTYPE", f"--target={folder}")
    kind = "A virtual machine" if "Hypervisor vendor" in cpu else "A machine"
    kernel = ".".join(platform.release().split(".")[:2])
    return (
        f"{kind} with {CORES} cores of an {cpu.get('Model name', platform.machine())}, {cache} of "
        f"cache, {memory_gb:.0f} GB of RAM, Linux {kernel} and stores on {filesystem.split()[-1]}"
    )


def _output(*command: str) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})
