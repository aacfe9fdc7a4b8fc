#!/usr/bin/env python3
"""Measures replayd against its targets, and prints a Markdown table of figure beside target."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from compare.disk import read_bytes_per_second
from compare.results import GB, MB

LEAST_COMPRESSION = {
    "crafter": 7.7,
    "tetris": 88,
    "tetris-gray": 72,
    "walker": 3.8,
    "cartpole-224": 45,
}
ROOMY_RAM_GB = 4  # holds every store that is meant to be in RAM
SMALL_RAM_GB = 0.25

Report = dict[str, Any]


class Row(NamedTuple):
    what: str
    figure: str
    target: str
    met: bool


@dataclass
class Bench:
    program: str
    episodes: Path
    dir: Path
    seconds: float
    scale: float

    def steps(self, count: float) -> int:
        return round(count * self.scale)

    def run(self, name: str, steps: int, **flags: object) -> Report:
        flags = {"ram_gb": ROOMY_RAM_GB, "seconds": self.seconds, "dir": self.dir, **flags}
        words = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        command = [self.program, "run", str(self.episodes / name), f"--steps={steps}", "--json"]
        report: Report = json.loads(subprocess.check_output(command + words))
        return report

    def steps_to_store(self, gb: float, compression: str) -> int:
        sample = self.run("crafter", self.steps(50_000), compression=compression, seconds=0.1)
        return self.steps(gb * sample["items_per_gb"])

    def disk_bytes_per_second(self, file_bytes: float) -> float:
        with tempfile.TemporaryDirectory(dir=self.dir) as folder:
            return read_bytes_per_second(Path(folder), file_bytes, self.seconds)


def density(bench: Bench, name: str) -> Iterator[Row]:
    least = LEAST_COMPRESSION[name]
    ratio = bench.run(name, bench.steps(50_000), seconds=0.1)["file_compression"]
    what = f"{name}: raw bytes over data file bytes"
    yield Row(what, f"{ratio:.1f}", f"at least {least}", ratio >= least)

    steps = bench.steps(5_000)
    unflushed = bench.run(name, steps, seconds=0.1)["stored_bytes"]
    growth = bench.run(name, steps, seconds=0.1, flush_every=1)["stored_bytes"] / unflushed - 1
    what = f"{name}: stored bytes with a flush after every step"
    yield Row(what, f"{growth:+.1%}", "within 10% of unflushed", abs(growth) <= 0.1)


def memory(bench: Bench) -> Iterator[Row]:
    capacity = bench.steps_to_store(3, "fast")
    report = bench.run(
        "crafter", 6 * capacity, capacity=capacity, ram_gb=SMALL_RAM_GB, compression="fast"
    )
    during = f"with {report['stored_bytes'] / GB:.1f} GB stored, inserting, evicting and sampling"
    resident = report["peak_resident_bytes"] + report["peak_page_table_bytes"]
    for what, peak, most in (
        ("peak resident memory and page tables", resident, SMALL_RAM_GB * GB),
        ("peak cached pages of the store", report["peak_cached_bytes"], 1.25 * SMALL_RAM_GB * GB),
    ):
        yield Row(
            f"{what}, {during}", f"{peak / MB:.0f} MB", f"under {most / MB:g} MB", peak < most
        )

    ratios = report["file_over_live"]
    yield Row(
        "data file over live data, at each turnover",
        ", ".join(f"{ratio:.2f}" for ratio in ratios),
        "under 1.2, and level (the last within 5% of the third)",
        max(ratios) < 1.2 and ratios[-1] <= 1.05 * ratios[2],
    )


def speed(bench: Bench) -> Iterator[Row]:
    warm = bench.run("crafter", bench.steps(100_000))
    yield Row(
        "16x65 crafter batches from RAM, over memcpy",
        f"{warm['ratio_to_memcpy']:.2f} ({warm['batches_per_second']:.0f} batches/s)",
        "at least 0.5",
        warm["ratio_to_memcpy"] >= 0.5,
    )

    steps = bench.steps_to_store(10 * SMALL_RAM_GB, "best")
    cold = bench.run("crafter", steps, ram_gb=SMALL_RAM_GB)
    disk, ram = bench.disk_bytes_per_second(cold["file_bytes"]), warm["stored_bytes_per_second"]
    delivered, read = cold["stored_bytes_per_second"], cold["disk_read_bytes_per_second"]
    yield Row(
        f"stored bytes delivered from a store {cold['stored_bytes'] / GB / SMALL_RAM_GB:.1f} "
        "times the budget",
        f"{delivered / MB:.0f} MB/s" + ("" if read is None else f" ({read / MB:.0f} MB/s read)"),
        f"half the lower of fio's {disk / MB:.0f} MB/s and RAM's {ram / MB:.0f} MB/s",
        delivered >= min(disk, ram) / 2,
    )

    busy = bench.run("crafter", bench.steps(100_000), work_ms=10)
    yield Row(
        "median wait for a batch, with 10 ms of work on each",
        f"{busy['median_wait_us']:.1f} µs (99th percentile: {busy['p99_wait_us']:.0f} µs)",
        "under 50 µs",
        busy["median_wait_us"] < 50,
    )


def measure(bench: Bench, groups: list[str]) -> Iterator[Row]:
    if "density" in groups:
        for name in LEAST_COMPRESSION:
            yield from density(bench, name)
    if "memory" in groups:
        yield from memory(bench)
    if "speed" in groups:
        yield from speed(bench)


def main() -> int:
    groups = ["density", "memory", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", type=Path, help=f"holds {', '.join(LEAST_COMPRESSION)}")
    parser.add_argument("--only", choices=groups, action="append", help="a group of rows")
    parser.add_argument("--program", default="build/bin/replayd-bench", help="default: %(default)s")
    parser.add_argument("--dir", type=Path, default="/var/tmp", help="on the disk to measure")
    parser.add_argument("--seconds", type=float, default=10, help="of each timing; default: 10")
    parser.add_argument("--scale", type=float, default=1, help="of the step counts, for a trial")
    options = parser.parse_args()
    bench = Bench(options.program, options.episodes, options.dir, options.seconds, options.scale)

    print("| what | figure | target | met |\n|---|---|---|---|", flush=True)
    all_met = True
    for row in measure(bench, options.only or groups):
        print(f"| {row.what} | {row.figure} | {row.target} | {'yes' if row.met else '**no**'} |")
        sys.stdout.flush()
        all_met &= row.met
    return 0 if all_met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as problem:
        sys.exit(f"targets.py: {problem}")
