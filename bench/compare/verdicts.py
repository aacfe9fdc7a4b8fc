"""Sets results beside their targets."""

from collections.abc import Iterator
from dataclasses import dataclass

from compare.results import Result
from compare.work.kind import Target, Work


@dataclass(frozen=True)
class Verdict:
    work: Work
    target: Target
    ours: Result
    rival: Result | None  # the best of the target's that has a figure
    absent: list[str]  # those of the target's that have none, and might have been better

    @property
    def figure(self) -> float:
        return self.ours.median / (self.rival.median if self.rival else 1)

    @property
    def same_run(self) -> bool:
        return self.rival is None or self.rival.run == self.ours.run

    @property
    def spread(self) -> tuple[float, float]:
        """The least and the greatest figure that one round gave."""
        figures = self.ours.values
        if self.rival and self.same_run:
            figures = [a / b for a, b in zip(figures, self.rival.values, strict=True)]
        elif self.rival:
            figures = [a / b for a in figures for b in self.rival.values]
        return min(figures), max(figures)

    @property
    def met(self) -> bool | None:
        if self.target.bound is None:
            return None
        return self.figure >= self.target.bound if self.rival else self.figure < self.target.bound


def judge(work: Work, case: str, results: dict[str, Result]) -> Iterator[Verdict]:
    """A verdict for each target that has a figure on both sides."""
    measured = {peer: result for peer, result in results.items() if result.rounds}
    if "replayd" not in measured:
        return
    for target in work.targets(case):
        rivals = [measured[peer] for peer in target.rivals if peer in measured]
        absent = [peer for peer in target.rivals if peer not in measured]
        if rivals or not target.rivals:
            best = max(rivals, key=lambda rival: rival.median, default=None)
            yield Verdict(work, target, measured["replayd"], best, absent)
