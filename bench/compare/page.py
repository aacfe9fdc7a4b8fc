"""Writes the results into the docs page, between its two marks, and the chart beside it."""

from collections.abc import Iterator
from pathlib import Path

from compare import chart, tables
from compare.results import Results
from compare.verdicts import Verdict, judge
from compare.work import WORKS

_BEGIN, _END = "<!-- begin results -->", "<!-- end results -->"


def publish(results: Results, page: Path) -> None:
    before, _, rest = page.read_text().partition(_BEGIN)
    _, found, after = rest.partition(_END)
    if not found:
        raise SystemExit(f"compare: {page} lacks the lines {_BEGIN} and {_END}")
    verdicts = [
        verdict
        for work in WORKS.values()
        for case, by_peer in results.cases(work.name).items()
        for verdict in judge(work, case, by_peer)
    ]
    picture = page.with_suffix(".png")
    chart.draw(verdicts, picture)
    parts = _parts(results, verdicts, picture.name)
    page.write_text(before + "\n\n".join([_BEGIN, *parts, _END]) + after)


def _parts(results: Results, verdicts: list[Verdict], picture: str) -> Iterator[str]:
    yield "## Results"
    yield f"![replayd's figure over each other buffer's, beside the target]({picture})"
    yield tables.of_verdicts(verdicts)

    yield "### Where replayd loses"
    yield "\n".join(_losses(verdicts)) or "Nowhere in these results."

    yield "### Hardware and versions"
    versions = sorted({result.version for result in results.results} - {""})
    days = sorted({result.run.partition("T")[0] for result in results.results})
    yield f"{results.conditions['machine']}. Measured on {', '.join(days)}."
    yield f"{', '.join(versions)}."
    if (scale := results.conditions["scale"]) != 1:
        yield f"**This was a trial, with tables {scale:g} times their proper size.**"
    if allocator := results.conditions["allocator"]:
        yield f"All ran with `{allocator}`."

    for work in WORKS.values():
        if cases := results.cases(work.name):
            yield f"### {work.title}"
            rows = (result for by_peer in cases.values() for result in by_peer.values())
            yield tables.of_results(rows, work.unit)


def _losses(verdicts: list[Verdict]) -> Iterator[str]:
    for verdict in verdicts:
        ours, rival = verdict.ours, verdict.rival
        if rival and verdict.figure < 1 and rival.peer in WORKS[ours.work].peers:
            yield (
                f"- {verdict.work.title}, {ours.case}: {rival.peer} has "
                f"{tables.number(rival.median)} {verdict.work.unit}, and replayd "
                f"{tables.number(ours.median)}."
            )
