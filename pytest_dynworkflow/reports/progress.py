"""A snapshot of a run as plain data: what status.json holds and what the live view draws."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytest_dynworkflow.model.run import CallRecord, ItemRecord, Run
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.reports.records import FORMAT_VERSION
from pytest_dynworkflow.reports.text import duration, one_line
from pytest_dynworkflow.reports.totals import Tally, Totals, totals_of

# A model that thinks can be quiet for a minute. Two are worth a look.
SILENT_SECONDS = 120
LISTED_ACTIVE = 100
LISTED_FAILURES = 20


class RefreshTimer:
    """Spaces out a display's refreshes: one per `interval`, or fewer if they are slow.

    Refreshing never takes more than 5% of the time, however large the run is.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._next = 0.0

    def is_due(self) -> bool:
        """Return whether it is time for the next refresh."""
        return time.monotonic() >= self._next

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Measure the refresh inside the block, and set the time of the next one."""
        began = time.thread_time()
        yield
        took = time.thread_time() - began
        self._next = time.monotonic() + max(self._interval, 20 * took)


def counts_of(tally: Tally) -> dict[str, Any]:
    return {
        "total": tally.total,
        "done": tally.total - tally.open,
        "checked": tally.checked,
        "outcomes": dict(+tally.outcomes),
        "coverage": tally.coverage,
        "calls": tally.calls,
        "replayed": tally.replayed,
        "spent": tally.spent,
        "saved": tally.saved,
        "cost": tally.spent.cost_text if tally.spent.requests else "",
        "spending": tally.spending,
    }


def status_of(run: Run, mask: Mask, totals: Totals | None = None) -> dict[str, Any]:
    """Safe to call while the run is changing."""
    now = run.ended or time.time()
    totals = totals or totals_of(run)
    items = list(run.items.values())
    running = [item for item in items if item.status == "running"]
    active = [row for item in running[:LISTED_ACTIVE] for row in _active(item, now, mask)]
    failed = [item for item in items if item.status == "failed"][:LISTED_FAILURES]
    return {
        "version": FORMAT_VERSION,
        "id": run.id,
        "workflow": run.workflow,
        "state": "running" if run.ended is None else "finished",
        "verdict": totals.verdict,
        "exit_code": run.exit_code,
        "started": run.started,
        "updated": now,
        "seconds_left": None if run.ended else _seconds_left(items, len(running)),
        "stopped": one_line(mask(run.stopped), 1000),
        "selection": one_line(mask(run.selection), 300),
        "no_model": sorted({agent.name for agent in list(run.agents.values()) if agent.no_model}),
        "totals": counts_of(totals.whole),
        "steps": [{"name": name} | counts_of(tally) for name, tally in totals.steps.items()],
        "active": sorted(active, key=lambda row: -row["seconds"]),
        "failures": [
            {
                "item": one_line(mask(item.name), 300),
                "cause": item.cause,
                "reason": one_line(mask(item.reason), 300),
            }
            for item in failed
        ],
    }


def _active(item: ItemRecord, now: float, mask: Mask) -> list[dict[str, Any]]:
    calls: list[CallRecord | None] = [c for c in item.calls if c.state in ("waiting", "running")]
    rows = []
    for call in calls or [None]:
        started = call.started if call else item.started or now
        silent = now - max(call.heard, started) if call and call.state == "running" else 0
        rows.append(
            {
                "item": one_line(mask(item.name), 200),
                "role": one_line(mask(call.label or call.role), 60) if call else None,
                "state": call.state if call else "running",
                "seconds": round(now - started, 1),
                "silent_seconds": round(silent) if silent >= SILENT_SECONDS else None,
                "activity": one_line(mask(call.activity), 200) if call else "",
                "progress": one_line(mask(item.progress), 200),
            }
        )
    return rows


def _seconds_left(items: list[ItemRecord], running: int) -> float | None:
    """For the items known so far, at the mean time of their step's items that asked an agent."""
    left: dict[str, float] = {}
    times: dict[str, list[float]] = {}
    for item in items:
        if item.status in ("pending", "running"):
            left[item.step] = left.get(item.step, 0) + (0.5 if item.status == "running" else 1)
        elif item.seconds and not item.carried and all(call.attempts for call in item.calls):
            times.setdefault(item.step, []).append(item.seconds)
    if not running or sum(map(len, times.values())) < 3:
        return None
    means = {step: sum(seconds) / len(seconds) for step, seconds in times.items()}
    usual = sum(means.values()) / len(means)
    return round(sum(count * means.get(step, usual) for step, count in left.items()) / running, 1)


def step_details(step: dict[str, Any]) -> list[str]:
    outcomes = step["outcomes"]
    names = ("running", "failed", "partial", "not run", "rejected")
    parts = [f"{outcomes[name]:,} {name}" for name in names if name in outcomes]
    return [*parts, *([f"{step['replayed']:,} replayed"] if step["replayed"] else [])]


def time_and_cost(status: dict[str, Any]) -> list[str]:
    """Time so far, time left and spend."""
    parts = [duration(status["updated"] - status["started"])]
    if status["seconds_left"]:
        parts.append(f"about {duration(status['seconds_left'])} left")
    if status["no_model"]:
        parts.append(f"{', '.join(status['no_model'])}: no model")
    return [*parts, *filter(None, [status["totals"]["cost"]])]


def describe_activity(row: dict[str, Any]) -> str:
    """What a row of `active` is busy with."""
    parts = [row["activity"], row["progress"]]
    if row["state"] == "waiting":
        reason = row["activity"].removeprefix("waiting").lstrip(": ")
        parts[0] = f"waiting: {reason}" if reason else "waiting"
    if row["silent_seconds"]:
        parts.insert(0, f"silent for {duration(row['silent_seconds'])}")
    return "; ".join(filter(None, parts))
