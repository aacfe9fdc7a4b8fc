"""Draws each ratio beside its target."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from compare import tables
from compare.verdicts import Verdict

_COLOURS = {True: "#2b7bba", False: "#d95f02", None: "#aaaaaa"}
_MEANINGS = {True: "target met", False: "target missed", None: "no target"}
_TARGET = {"marker": "|", "markersize": 14, "markeredgewidth": 2, "color": "black", "ls": ""}


def draw(verdicts: list[Verdict], path: Path) -> None:
    ratios = [(each, each.rival.peer) for each in verdicts if each.rival and each.spread[0] > 0]
    figure = Figure(figsize=(10, 1.4 + 0.27 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for row, (verdict, _) in enumerate(ratios):
        axes.barh(row, verdict.figure - 1, left=1, height=0.65, color=_COLOURS[verdict.met])
        axes.plot(verdict.spread, [row, row], color="#444444", linewidth=1)
        if verdict.target.bound:
            axes.plot(verdict.target.bound, row, **_TARGET)
        label = f"{tables.number(verdict.figure)}x"
        axes.text(1.01, row, label, va="center", transform=axes.get_yaxis_transform())
    labels = [f"{each.work.name}, {each.ours.case}: {rival}" for each, rival in ratios]
    axes.set_yticks(range(len(ratios)), labels)
    axes.set_ylim(len(ratios), -1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("replayd over the other: to the right of 1, replayd is ahead")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    key = [Patch(color=_COLOURS[met], label=meaning) for met, meaning in _MEANINGS.items()]
    key.append(Line2D([], [], label="target", **_TARGET))
    figure.legend(handles=key, loc="outside upper center", ncols=len(key), frameon=False)
    figure.savefig(path, dpi=110)
