"""A learner that does nothing but draw 16x65 windows from RAM."""

from compare.contest import Bench, Contest
from compare.peers.buffer import Plan
from compare.results import MB, Result
from compare.work.kind import LEAST_STORED_BYTES, WINDOWS, Target, Work

_RAW_BYTES = 512 * MB
_OVER_DREAMER = {"crafter": 1.0, "tetris": 1.6, "walker": 0.6}
_TORCHRL = ("torchrl-tensor", "torchrl-memmap", "torchrl-compressed")


def measure(bench: Bench, set_name: str, peers: list[str]) -> list[Result]:
    with Contest(bench, set_name, peers) as contest:
        contest.fill(Plan(_RAW_BYTES * bench.scale), LEAST_STORED_BYTES * bench.scale)
        return contest.results(set_name, contest.interleave(contest.sampling_turns(WINDOWS)))


def targets(case: str) -> list[Target]:
    thrice = 3 if case in _OVER_DREAMER else None
    return [
        Target(("dreamer",), _OVER_DREAMER.get(case)),
        Target(("reverb",), thrice),
        Target(_TORCHRL, thrice),
        Target(("numpy",), None),
    ]


WORK = Work(
    name="windows",
    title="16x65 windows from RAM",
    unit="batches/s",
    sets=tuple(_OVER_DREAMER),
    peers=("replayd", "numpy", "dreamer", "reverb", *_TORCHRL),
    measure=measure,
    targets=targets,
)
