#!/usr/bin/env python3
"""Drives `replayd.dreamer.Replay` as DreamerV3's default model would, and reports what that took.

Memory and disk traffic come from the kernel. It exits with 1 if the server passed its budget, and
stops if a batch is not what was stored.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import replayd
from replayd.dreamer import Replay

KB, MB, GB = 2**10, 2**20, 2**30
WORKERS, BATCH, TRAINED_ROWS, CONTEXT = 16, 16, 64, 1
DETER, STOCH, CLASSES = 8192, 32, 64
FRAME_SIZE = 96, 96
EPISODE_STEPS = 200

Arrays = dict[str, NDArray[Any]]


class Agent:
    """Its steps have Crafter's frames, enlarged, and latents with the bits of real ones."""

    def __init__(self) -> None:
        files = sorted(Path(__file__).with_name("episodes").glob("crafter/*.npz"))
        frames = (Image.fromarray(frame) for file in files for frame in np.load(file)["image"])
        nearest = Image.Resampling.NEAREST
        self.frames = np.stack([np.asarray(each.resize(FRAME_SIZE, nearest)) for each in frames])
        random = np.random.default_rng(0)
        rows = BATCH * TRAINED_ROWS
        deter = np.tanh(random.standard_normal((rows, DETER), np.float32))
        deter.view(np.uint32)[:] &= 0xFFFF0000  # computed as bfloat16, and kept as float32
        stoch = np.eye(CLASSES, dtype=np.float32)[random.integers(CLASSES, size=(rows, STOCH))]
        self.latents = {"dyn/deter": deter, "dyn/stoch": stoch}
        self._known = {row[:16].tobytes() for row in deter}

    def act(self, t: int) -> dict[str, Any]:
        return {
            "image": self.frames[t % len(self.frames)],
            "action": np.int32(t),
            "reward": np.float32(0),
            "is_first": t % EPISODE_STEPS == 0,
            "is_last": (t + 1) % EPISODE_STEPS == 0,
            "is_terminal": False,
            **{name: rows[t % len(rows)] for name, rows in self.latents.items()},
        }

    def train(self, batch: Arrays) -> Arrays:
        t = batch["action"]
        is_whole = (
            (np.diff(t) == 1).all()
            and (batch["image"][:, -1] == self.frames[t[:, -1] % len(self.frames)]).all()
            and all(row[:16].tobytes() in self._known for row in batch["dyn/deter"][:, 0])
        )
        if not is_whole:
            sys.exit("a batch is not what was stored")
        return {"stepid": batch["stepid"][:, CONTEXT:]} | {
            name: rows.reshape(BATCH, TRAINED_ROWS, *rows.shape[1:])
            for name, rows in self.latents.items()
        }


def kernel_figure(pid: int, file: str, name: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def cpu_seconds(pid: int) -> float:
    columns = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(columns[11]) + int(columns[12])) / os.sysconf("SC_CLK_TCK")


def cached_bytes(file: Path) -> int:
    return int(subprocess.check_output(["fincore", "-bn", "-o", "RES", file]))


def run(replay: Replay, data_file: Path, steps: int, train_ratio: float, ram_gb: float) -> bool:
    trainer = os.getpid()
    server = int(Path(f"/proc/{trainer}/task/{trainer}/children").read_text())
    agent = Agent()
    batches = most_cached = 0
    for number in range(steps):
        t, worker = divmod(number, WORKERS)
        replay.add(agent.act(t + worker * 31), worker)
        while len(replay) >= BATCH * TRAINED_ROWS and (
            batches < number * train_ratio / (BATCH * TRAINED_ROWS)
        ):
            replay.update(agent.train(replay.sample(BATCH)))
            batches += 1
        if number % 1000 == 0:
            most_cached = max(most_cached, cached_bytes(data_file))
    replay.save()

    stats = replay.stats()
    with replayd.connect(dir=data_file.parent) as client:
        fetched = client.stats()["read_gb"] * GB
    raw = sum(np.asarray(value).nbytes for value in agent.act(0).values())
    peak = (
        kernel_figure(server, "status", "VmHWM") + kernel_figure(server, "status", "VmPTE")
    ) * KB
    figures = {
        "steps, windows, batches": f"{steps:,}, {len(replay):,}, {batches:,}",
        "raw": f"{steps * raw / GB:.2f} GB",
        "data file": f"{data_file.stat().st_size / GB:.2f} GB",
        "stored bytes a step": f"{GB / stats['items_per_gb']:,.0f} of {raw:,}",
        "server's peak, with page tables": f"{peak / MB:,.0f} MB of {ram_gb * GB / MB:,.0f} MB",
        "store's peak in the page cache": f"{most_cached / MB:,.0f} MB",
        "trainer's peak": f"{kernel_figure(trainer, 'status', 'VmHWM') * KB / MB:,.0f} MB",
        "fetched for a batch": f"{fetched / max(batches, 1) / MB:.2f} MB",
        "read from the disk": f"{kernel_figure(server, 'io', 'read_bytes') / GB:.2f} GB",
        "written to the disk": f"{kernel_figure(server, 'io', 'write_bytes') / GB:.2f} GB",
        "CPU of server, trainer": f"{cpu_seconds(server):.0f} s, {cpu_seconds(trainer):.0f} s",
    }
    for name, figure in figures.items():
        print(f"{name:32} {figure}")
    return max(peak, most_cached) <= ram_gb * GB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--ram-gb", type=float, default=1)
    parser.add_argument(
        "--train-ratio", type=float, default=32, help="steps trained for each added"
    )
    parser.add_argument("--latent-context", type=int)
    parser.add_argument("--keep-latents-every", type=int, default=1)
    parser.add_argument("--dir", default=".", help="on the disk that the store is to use")
    flags = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(dir=flags.dir) as folder,
        Replay(
            TRAINED_ROWS + CONTEXT,
            capacity=5_000_000,
            directory=folder,
            online=True,
            ram_gb=flags.ram_gb,
            latent_context=flags.latent_context,
            keep_latents_every=flags.keep_latents_every,
        ) as replay,
    ):
        holds = run(replay, Path(folder, "data.mdb"), flags.steps, flags.train_ratio, flags.ram_gb)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
