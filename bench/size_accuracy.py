#!/usr/bin/env python3
"""Measures how right `replayd-bench size` is on folders of episodes, as a Markdown table.

The prediction is from a folder's first 2,000 steps, against a large store of those same steps. The
drift is that of each run of so many steps, against the whole folder. It exits with 1 if a
prediction is over 5% off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

PREDICTING_STEPS = 2000
DRIFTING_STEPS = (500, 2000)
TARGET = 0.05

Episodes = list[dict[str, Any]]


def items_per_gb(program: str, command: str, folder: Path | str, *flags: str) -> float:
    arguments = [program, command, str(folder), "--json", "--seconds=0.01", "--batch=1x1", *flags]
    return float(json.loads(subprocess.check_output(arguments))["items_per_gb"])


def length(episode: dict[str, Any]) -> int:
    return len(next(iter(episode.values())))


def measure(program: str, command: str, episodes: Episodes, rows: range, *flags: str) -> float:
    """Of those `rows`, which count through the episodes end to end."""
    with tempfile.TemporaryDirectory() as folder:
        first = 0
        for number, episode in enumerate(episodes):
            inside = slice(max(rows.start - first, 0), max(rows.stop - first, 0))
            part = {name: array[inside] for name, array in episode.items()}
            if length(part) > 0:
                np.savez(Path(folder, f"{number}.npz"), **part)
            first += length(episode)
        return items_per_gb(program, command, folder, *flags)


def drift(program: str, episodes: Episodes, steps: int, whole: float) -> str:
    starts = range(0, sum(map(length, episodes)) - steps + 1, steps)
    if len(starts) < 2:
        return ""
    errors = [
        measure(program, "size", episodes, range(at, at + steps)) / whole - 1 for at in starts
    ]
    return f"{min(errors):+.0%} to {max(errors):+.0%}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--steps", default="200000", help="in the store; default: %(default)s")
    parser.add_argument("--program", default="build/bin/replayd-bench", help="default: %(default)s")
    arguments = parser.parse_args()
    program = arguments.program

    drifts = " | ".join(f"drift of {steps:,}" for steps in DRIFTING_STEPS)
    print(f"| episodes | steps | predicted items/GB | stored | error | {drifts} |")
    print("|---" + "|--:" * (4 + len(DRIFTING_STEPS)) + "|")
    worst = 0.0
    for folder in arguments.folders:
        episodes = [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]
        total, first = sum(map(length, episodes)), range(PREDICTING_STEPS)
        predicted = measure(program, "size", episodes, first)
        stored = measure(program, "run", episodes, first, f"--steps={arguments.steps}")
        error = predicted / stored - 1
        worst = max(worst, abs(error))
        whole = items_per_gb(program, "run", folder, f"--steps={total}")
        drifts = " | ".join(drift(program, episodes, steps, whole) for steps in DRIFTING_STEPS)
        figures = f"{total:,} | {predicted:,.0f} | {stored:,.0f} | {error:+.1%}"
        print(f"| {folder.name} | {figures} | {drifts} |", flush=True)
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
