"""What a terminal or a CI log shows of a run, as lines with a colour each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_dynworkflow.reports.findings import location_of
from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.progress import describe_activity, time_and_cost
from pytest_dynworkflow.reports.text import clip, duration, join_present, one_line
from pytest_dynworkflow.reports.totals import Tally

BAR_WIDTH = 16
# A narrower terminal has no room for the bars and the roles.
WIDE_TERMINAL = 80
_SEVERITY_COLOURS = {"critical": "red", "high": "red", "medium": "yellow"}


class ColouredLine(NamedTuple):
    """One line for the terminal."""

    text: str
    colour: str | None = None
    """The name of one of pytest's markups, such as `red` or `bold`."""


_BLANK = ColouredLine("")


def live_lines(status: dict[str, Any], width: int, height: int) -> list[ColouredLine]:
    """Return the live area of one run, within `width` and `height`."""
    lines = [ColouredLine(" | ".join([status["workflow"], *time_and_cost(status)]), "bold")]
    if status["stopped"]:
        lines.append(ColouredLine(f"  stopping: {status['stopped']}", "yellow"))
    lines += _step_lines(status["steps"], width, room=height // 2)
    lines += _active_lines(status["active"], width, room=height - len(lines))
    return [ColouredLine(clip(text.rstrip(), width), colour) for text, colour in lines[:height]]


def _step_lines(steps: list[dict[str, Any]], width: int, room: int) -> Iterator[ColouredLine]:
    if len(steps) > room:
        unfinished = [step for step in steps if step["done"] < step["total"]]
        steps = unfinished[: max(1, room)]
    name_width = min(24, max((len(step["name"]) for step in steps), default=0))
    count_width = max((len(str(step["total"])) for step in steps), default=1)
    for step in steps:
        name = clip(step["name"], name_width).ljust(name_width)
        bar = ""
        if width >= WIDE_TERMINAL:
            filled = BAR_WIDTH * step["done"] // max(1, step["total"])
            bar = f"[{'#' * filled:.<{BAR_WIDTH}}] "
        count = f"{step['done']:>{count_width}}/{step['total']:<{count_width}}"
        details = _step_details(step)
        if step["spent"].cost is not None:
            details.append(step["cost"])
        colour = "red" if "failed" in step["outcomes"] else None
        yield ColouredLine(f"  {name} {bar}{count}  {', '.join(details)}", colour)


def _step_details(step: dict[str, Any]) -> list[str]:
    outcomes = step["outcomes"]
    names = ("running", "failed", "partial", "not run", "rejected")
    details = [f"{outcomes[name]:,} {name}" for name in names if name in outcomes]
    if step["replayed"]:
        details.append(f"{step['replayed']:,} replayed")
    return details


def _active_lines(active: list[dict[str, Any]], width: int, room: int) -> Iterator[ColouredLine]:
    # The calls that need attention come first, in case not all of them fit.
    shown = sorted(active, key=lambda row: not row["silent_seconds"])
    if len(shown) > room:
        shown = shown[: max(0, room - 1)]
    item_width = min(width * 2 // 5, max((len(row["item"]) for row in shown), default=0))
    for row in shown:
        item = _fit_item_name(row["item"], item_width)
        activity = describe_activity(row)
        if width >= WIDE_TERMINAL:
            activity = join_present("  ", [row["role"], activity])
        mark = "!" if row["silent_seconds"] else " "
        colour = "yellow" if _needs_attention(row) else "light"
        yield ColouredLine(f"  {mark} {item} {duration(row['seconds']):>7}  {activity}", colour)
    if len(shown) < len(active):
        yield ColouredLine(f"    and {len(active) - len(shown)} more", "light")


def _fit_item_name(name: str, width: int) -> str:
    """Pad a name to `width`, or cut out its middle: the step is in front, the file at the end."""
    if len(name) <= width:
        return name.ljust(width)
    head = width // 3
    tail = width - head - 1
    return name[:head] + "…" + name[-tail:]


def _needs_attention(row: dict[str, Any]) -> bool:
    return bool(row["silent_seconds"]) or row["state"] == "waiting"


def log_lines(status: dict[str, Any]) -> list[str]:
    """Return a line of progress for a log, and one for each of a few notable calls."""
    steps = []
    for step in status["steps"]:
        if not step["total"]:
            continue
        text = f"{step['name']} {step['done']}/{step['total']}"
        if details := _step_details(step):
            text += f" ({', '.join(details)})"
        steps.append(text)
    lines = [" | ".join([status["workflow"], *steps, *time_and_cost(status)])]
    notable = [row for row in status["active"] if _needs_attention(row) or row["progress"]]
    for row in notable[:3]:
        lines.append(f"  {row['item']} {duration(row['seconds'])}: {describe_activity(row)}")
    return lines


def summary_lines(overview: Overview, verbosity: int) -> Iterator[ColouredLine]:
    """Yield the summary of a finished run: coverage, spend, failures, findings and notes."""
    if verbosity < 0:
        examples = 1
        findings = 0
    elif verbosity == 0:
        examples = 3
        findings = 10
    else:
        examples = 20
        findings = 100
    for text, tally in zip(overview.coverage, overview.totals.steps.values(), strict=True):
        yield ColouredLine(text, _coverage_colour(tally))
    yield ColouredLine(overview.totals.whole.spending)
    yield from _failure_lines(overview, examples)
    yield from _finding_lines(overview, findings)
    yield from _metric_lines(overview, 3 * examples)
    yield from _note_lines(overview, examples, verbose=verbosity > 0)
    yield _BLANK
    if overview.resume:
        yield ColouredLine(f"continue with: {overview.resume}", "cyan")


def _coverage_colour(tally: Tally) -> str | None:
    if not tally.total:
        return None
    if tally.outcomes["failed"]:
        return "red"
    if tally.checked < tally.total:
        return "yellow"
    return "green"


def _failure_lines(overview: Overview, examples: int) -> Iterator[ColouredLine]:
    for title, items in overview.failures:
        yield _BLANK
        yield ColouredLine(title, "red")
        last_reason = None
        for item in items[:examples]:
            if item.reason != last_reason:
                yield ColouredLine(f"  {one_line(item.reason, 300)}")
            last_reason = item.reason
            yield ColouredLine(f"    {overview.rerun(item)}", "cyan")
        if len(items) > examples:
            yield ColouredLine(f"  and {len(items) - examples:,} more")


def _finding_lines(overview: Overview, limit: int) -> Iterator[ColouredLine]:
    heading = overview.findings_line
    if heading is None:
        return
    yield _BLANK
    yield ColouredLine(heading, "bold")
    new = [traced.finding for traced in overview.traced if traced.fate == "new"]
    for finding in new[:limit]:
        location = one_line(location_of(finding), 200)
        text = f"  {finding.severity:<8} {location}  {one_line(finding.title, 160)}"
        yield ColouredLine(text, _SEVERITY_COLOURS.get(finding.severity))
    if 0 < limit < len(new):
        yield ColouredLine(f"  and {len(new) - limit:,} more in the report")


def _metric_lines(overview: Overview, limit: int) -> Iterator[ColouredLine]:
    by_title: dict[str, list[str]] = {}
    for item in overview.run.items.values():
        for section in item.sections:
            if section.kind != "metric" or section.value is None:
                continue
            value = f"{section.value:,.10g} {one_line(section.text, 20)}".rstrip()
            if item.missing:
                value += " (partial)"
            elif item.status != "passed":
                value += f" ({item.status})"
            by_title.setdefault(one_line(section.title, 80), []).append(value)
    if by_title:
        yield _BLANK
    for title, values in list(by_title.items())[:limit]:
        if len(values) > 6:
            values = [*values[:2], "…", *values[-3:]]
        yield ColouredLine(f"{title}: {', '.join(values)}")


def _note_lines(overview: Overview, examples: int, *, verbose: bool) -> Iterator[ColouredLine]:
    if overview.notes:
        yield _BLANK
    for note in overview.notes[:50]:
        yield ColouredLine(note.text, "yellow" if note.warning else None)
        if note.warning or verbose:
            for entry in note.entries[:examples]:
                yield ColouredLine(f"  {entry}")
            if note.total > examples:
                yield ColouredLine(f"  and {note.total - examples:,} more")
