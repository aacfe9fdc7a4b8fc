#!/usr/bin/env python3
"""Measures what the Python package adds to replayd, and prints each figure beside its target."""

import argparse
import contextlib
import itertools
import json
import statistics
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import replayd
from compare import usage
from compare.episodes import load, noise

Episode = list[dict[str, Any]]

RAM_GB = 2
ACTOR_STEPS = 300_000
STREAMS = 1024
VECTOR_STEPS = 4000
VECTOR_EPISODE_STEPS = 500
SAMPLED_STEPS = 50_000
SAMPLING_SECONDS = 3
SAMPLING_ROUNDS = 3


def report(what: str, figure: str, target: str = "") -> None:
    print(f"{what:<52}{figure:>12}   {target}".rstrip(), flush=True)


def load_episodes(folder: Path) -> list[Episode]:
    """Steps as an environment gives them: arrays, and Python's own scalars."""
    episodes = []
    for arrays in load(folder):
        columns = {name: list(a) if a.ndim > 1 else a.tolist() for name, a in arrays.items()}
        rows = zip(*columns.values(), strict=True)
        episodes.append([dict(zip(columns, row, strict=True)) for row in rows])
    if not episodes:
        raise SystemExit(f"python_speed.py: {folder} has no .npz episodes")
    return episodes


def repeat(episodes: list[Episode], steps: int) -> Iterator[Episode]:
    for episode in itertools.cycle(episodes):
        if steps <= 0:
            return
        yield episode[:steps]
        steps -= len(episode)


@contextlib.contextmanager
def new_table() -> Iterator[tuple[replayd.Server, replayd.Table]]:
    with replayd.Server(ram_gb=RAM_GB) as server, replayd.connect(server.endpoint) as client:
        yield server, client.table("bench")


def write(writer: replayd.Writer, episodes: Iterator[Episode]) -> None:
    with writer:
        for episode in episodes:
            for step in episode:
                writer.append(step)
            writer.end_episode("truncated")


def measure_actor(episodes: list[Episode]) -> None:
    with new_table() as (_, table):
        began, cpu_began = time.perf_counter(), time.thread_time()
        write(table.writer(compression="auto"), repeat(episodes, ACTOR_STEPS))
        seconds, cpu_seconds = time.perf_counter() - began, time.thread_time() - cpu_began
    microseconds = cpu_seconds / ACTOR_STEPS * 1e6
    report("append: the calling thread's CPU time, us", f"{microseconds:.1f}", "under 10")
    report("one actor: durable steps/s", f"{ACTOR_STEPS / seconds:,.0f}", "40,000 or more")


def bytes_written(pid: int) -> int:
    # The server writes whole pages, so this is what reaches the device. "write_bytes" is not: it
    # counts all of a large folio when one page of it is dirtied.
    return usage.proc_figure(pid, "io", "wchar")


def measure_vector_writer() -> None:
    random = np.random.default_rng(0)
    steps = [noise(random, STREAMS) for _ in range(400)]
    phases = np.arange(STREAMS) % VECTOR_EPISODE_STEPS
    with new_table() as (server, table):
        began, written_before = time.perf_counter(), bytes_written(server.pid)
        with table.vector_writer(STREAMS) as writer:
            for t, step in zip(range(VECTOR_STEPS), itertools.cycle(steps), strict=False):
                writer.append(step)
                writer.end_episode("truncated", mask=phases == t % VECTOR_EPISODE_STEPS)
        rate = STREAMS * VECTOR_STEPS / (time.perf_counter() - began)
        ratio = (bytes_written(server.pid) - written_before) / table.stats()["stored_bytes"]
    report(f"{STREAMS:,} streams: durable steps/s", f"{rate:,.0f}", "500,000 or more")
    report(f"{STREAMS:,} streams: bytes written over bytes stored", f"{ratio:.2f}", "under 4")


def c_batches_per_second(folder: Path) -> float:
    command = [str(Path(sysconfig.get_path("scripts"), "replayd-bench")), "run", str(folder)]
    command += ["--batch", "16x65", "--steps", str(SAMPLED_STEPS), "--ram-gb", str(RAM_GB)]
    command += ["--seconds", str(SAMPLING_SECONDS), "--json"]
    return float(json.loads(subprocess.check_output(command))["batches_per_second"])


def batches_per_second(sampler: replayd.Sampler, seconds: float) -> float:
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        next(sampler)
        count += 1
    return count / elapsed


def python_batches_per_second(episodes: list[Episode]) -> float:
    with new_table() as (_, table):
        write(table.writer(compression="best"), repeat(episodes, SAMPLED_STEPS))
        sampler = table.windows(batch_size=16, length=65)
        batches_per_second(sampler, SAMPLING_SECONDS / 2)  # replayd-bench warms up for as long
        return batches_per_second(sampler, SAMPLING_SECONDS)


def measure_sampler(folder: Path, episodes: list[Episode]) -> None:
    # In turns, so that a change in the machine's load falls on both.
    rounds = [
        (c_batches_per_second(folder), python_batches_per_second(episodes))
        for _ in range(SAMPLING_ROUNDS)
    ]
    in_c, in_python = map(statistics.median, zip(*rounds, strict=True))
    report("16x65 batches/s in C", f"{in_c:,.0f}")
    report("16x65 batches/s in Python", f"{in_python:,.0f}")
    report("16x65 batches/s: Python over C", f"{in_python / in_c:.2f}", "0.90 or more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "episodes",
        type=Path,
        nargs="?",
        default=Path(__file__).parent / "episodes/crafter",
        help="a folder of .npz episodes (default: the project's own, from Crafter)",
    )
    folder = parser.parse_args().episodes
    episodes = load_episodes(folder)
    measure_actor(episodes)
    measure_vector_writer()
    measure_sampler(folder, episodes)


if __name__ == "__main__":
    main()
