"""What a terminal or a CI log shows of a run, as lines with a colour each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pytest_dynworkflow.reports.overview import Overview
from pytest_dynworkflow.reports.progress import clock, doing, step_details
from pytest_dynworkflow.reports.text import clip, duration, one_line
from pytest_dynworkflow.reports.totals import Tally
from pytest_dynworkflow.reports.trails import location_of

Line = tuple[str, str]
"""The text, and the name of a pytest markup such as `red`, or "" for none."""

BAR_WIDTH = 16
_SEVERITY_COLOURS = {"critical": "red", "high": "red", "medium": "yellow"}


def live_lines(status: dict[str, Any], width: int, height: int) -> list[Line]:
    """The live area of one run, within `width` and `height`."""
    lines = [(" | ".join([status["workflow"], *clock(status)]), "bold")]
    if status["stopped"]:
        lines.append((f"  stopping: {status['stopped']}", "yellow"))
    steps = status["steps"]
    if len(steps) > height // 2:
        steps = [step for step in steps if step["done"] < step["total"]][: max(1, height // 2)]
    name_width = min(24, max((len(step["name"]) for step in steps), default=0))
    count_width = max((len(f"{step['total']}") for step in steps), default=1)
    for step in steps:
        filled = BAR_WIDTH * step["done"] // max(1, step["total"])
        bar = f"[{'#' * filled:.<{BAR_WIDTH}}] " if width >= 80 else ""
        count = f"{step['done']:>{count_width}}/{step['total']:<{count_width}}"
        cost = [step["cost"]] if step["spent"].cost is not None else []
        name = clip(step["name"], name_width).ljust(name_width)
        text = f"  {name} {bar}{count}  {', '.join(step_details(step) + cost)}"
        lines.append((text, "red" if "failed" in step["outcomes"] else ""))
    # The calls that need attention come first, in case not all of them fit.
    active = sorted(status["active"], key=lambda row: not row["silent_seconds"])
    room = height - len(lines)
    shown = active if len(active) <= room else active[: max(0, room - 1)]
    item_width = min(width * 2 // 5, max((len(row["item"]) for row in shown), default=0))
    for row in shown:
        item = row["item"]
        if len(item) > item_width:
            item = item[: item_width // 3] + "…" + item[item_width // 3 + 1 - item_width :]
        role = row["role"] if width >= 80 else ""
        what = "  ".join(filter(None, [role, doing(row)]))
        mark = "!" if row["silent_seconds"] else " "
        text = f"  {mark} {item:<{item_width}} {duration(row['seconds']):>7}  {what}"
        lines.append((text, "yellow" if mark == "!" or row["state"] == "waiting" else "light"))
    if len(shown) < len(active):
        lines.append((f"    and {len(active) - len(shown)} more", "light"))
    return [(clip(text.rstrip(), width), colour) for text, colour in lines[:height]]


def log_lines(status: dict[str, Any]) -> list[str]:
    """One line of progress for a log, and one for each of the few calls worth a word."""
    steps = []
    for step in status["steps"]:
        details = ", ".join(step_details(step))
        if step["total"]:
            count = f"{step['name']} {step['done']}/{step['total']}"
            steps.append(f"{count} ({details})" if details else count)
    lines = [" | ".join([status["workflow"], *steps, *clock(status)])]
    notable = [
        row
        for row in status["active"]
        if row["silent_seconds"] or row["state"] == "waiting" or row["progress"]
    ]
    return lines + [f"  {r['item']} {duration(r['seconds'])}: {doing(r)}" for r in notable[:3]]


def _colour(tally: Tally) -> str:
    if tally.outcomes["failed"]:
        return "red"
    return "" if not tally.total else "green" if tally.checked == tally.total else "yellow"


def summary_lines(overview: Overview, verbosity: int) -> Iterator[Line]:
    """Coverage and spend, failures, findings, and what else the reader should know."""
    examples = 1 if verbosity < 0 else 3 if verbosity == 0 else 20
    for text, tally in zip(overview.coverage, overview.totals.steps.values(), strict=True):
        yield text, _colour(tally)
    yield overview.totals.whole.spending, ""
    for title, items in overview.failures:
        yield "", ""
        yield title, "red"
        last_reason = None
        for item in items[:examples]:
            if item.reason != last_reason:
                yield f"  {one_line(item.reason, 300)}", ""
            last_reason = item.reason
            yield f"    {overview.rerun(item)}", "cyan"
        if len(items) > examples:
            yield f"  and {len(items) - examples:,} more", ""
    if line := overview.findings_line:
        yield "", ""
        yield line, "bold"
        new = [finding for finding in overview.findings if not finding.accepted]
        shown = new[: 0 if verbosity < 0 else 10 if verbosity == 0 else 100]
        for finding in shown:
            place, title = one_line(location_of(finding), 200), one_line(finding.title, 160)
            colour = _SEVERITY_COLOURS.get(finding.severity, "")
            yield f"  {finding.severity:<8} {place}  {title}", colour
        if shown and len(new) > len(shown):
            yield f"  and {len(new) - len(shown):,} more in the report", ""
    yield from _metrics(overview, examples)
    if overview.notes:
        yield "", ""
    for note in overview.notes[:50]:
        yield note.text, "yellow" if note.warning else ""
        if note.entries and (note.warning or verbosity > 0):
            yield from ((f"  {entry}", "") for entry in note.entries[:examples])
            if note.total > examples:
                yield f"  and {note.total - examples:,} more", ""
    yield "", ""
    if overview.resume:
        yield f"continue with: {overview.resume}", "cyan"


def _metrics(overview: Overview, examples: int) -> Iterator[Line]:
    values: dict[str, list[str]] = {}
    for item in overview.run.items.values():
        for section in item.sections:
            if section.kind == "metric" and section.value is not None:
                state = "partial" if item.missing else item.status
                remark = "" if state == "passed" else f" ({state})"
                value = f"{section.value:,.10g} {one_line(section.text, 20)}".rstrip() + remark
                values.setdefault(one_line(section.title, 80), []).append(value)
    if values:
        yield "", ""
    for title, series in list(values.items())[: 3 * examples]:
        shown = series if len(series) <= 6 else [*series[:2], "…", *series[-3:]]
        yield f"{title}: {', '.join(shown)}", ""
