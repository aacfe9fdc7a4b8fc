"""The disk's random-read bandwidth."""

import json
import subprocess
from pathlib import Path


def read_bytes_per_second(folder: Path, file_bytes: float, seconds: float) -> float:
    """Random 64 KB reads that bypass the page cache, with a batch's worth in flight.

    The first call writes a file in `folder`, which later ones use again.
    """
    job = f"--name=disk --rw=randread --bs=64k --direct=1 --size={int(file_bytes)} --randrepeat=0"
    queue = "--ioengine=libaio --iodepth=16"
    output = f"--time_based --runtime={round(seconds * 1000)}ms --output-format=json"
    command = ["fio", *f"{job} {queue} {output}".split()]
    report = json.loads(subprocess.check_output(command, cwd=folder))
    return float(report["jobs"][0]["read"]["bw_bytes"])
