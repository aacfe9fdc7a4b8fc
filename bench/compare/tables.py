"""Results as Markdown tables, lined up so that they also read well in a terminal."""

import math
import textwrap
from collections.abc import Iterable

from compare.results import MB, Result
from compare.verdicts import Verdict


def number(value: float) -> str:
    """To three digits, with no exponent."""
    if value <= 0:
        return "0"
    decimals = 2 - math.floor(math.log10(value))
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def of_results(results: Iterable[Result], unit: str) -> str:
    header = ["case", "buffer", f"{unit}:", "least to most:", "CPU µs each:", "memory MB:"]
    return _table([*header, "steps:", "stored MB:", "notes"], map(_result_row, results))


def of_verdicts(verdicts: Iterable[Verdict]) -> str:
    header = ["work", "case", "against", "replayd:", "least to most:", "target:", "met"]
    return _table(header, map(_verdict_row, verdicts))


def _result_row(result: Result) -> list[str]:
    if result.error:
        cause = textwrap.shorten(result.error.splitlines()[0], 200).replace("|", "\\|")
        return [result.case, result.peer, "none", "", "", "", "", "", cause]
    count = sum(each.count for each in result.rounds)
    cpu_us = count and sum(each.cpu_seconds for each in result.rounds) / count * 1e6
    memory_mb = max(each.memory_bytes for each in result.rounds) / MB
    costs = [cpu_us, memory_mb, result.steps, result.stored_bytes / MB]
    return [
        result.case,
        result.peer,
        number(result.median),
        _span(min(result.values), max(result.values)),
        *(number(cost) if cost else "" for cost in costs),
        result.setting,
    ]


def _verdict_row(verdict: Verdict) -> list[str]:
    against = verdict.rival.peer if verdict.rival else ""
    if not verdict.same_run:
        against += " (another run)"
    if verdict.absent:
        against += f" (without {', '.join(verdict.absent)})"
    unit, sense = ("x", "") if verdict.rival else (f" {verdict.work.unit}", "under ")
    return [
        verdict.work.name,
        verdict.ours.case,
        against,
        number(verdict.figure) + unit,
        _span(*verdict.spread),
        "" if verdict.met is None else f"{sense}{verdict.target.bound:g}{unit}",
        {None: "", True: "yes", False: "**no**"}[verdict.met],
    ]


def _span(least: float, most: float) -> str:
    return "" if least == most else f"{number(least)} to {number(most)}"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    """A heading that ends in a colon is over numbers. Empty columns are left out."""
    columns = []
    for heading, *cells in zip(header, *rows, strict=True):
        if any(cells):
            title, numeric = heading.removesuffix(":"), heading.endswith(":")
            width = max(map(len, [title, *cells]))
            rule = "-" * (width - 1) + (":" if numeric else "-")
            align = str.rjust if numeric else str.ljust
            columns.append([align(cell, width) for cell in (title, rule, *cells)])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*columns, strict=True))
