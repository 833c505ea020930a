"""The status of a run as plain data: what status.json holds and what the live view draws."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytest_dynworkflow.model.run import CallRecord, ItemRecord, Run
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.reports.records import FORMAT_VERSION
from pytest_dynworkflow.reports.text import duration, join_present, one_line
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
    """Return a tally as the JSON files and the page hold it."""
    return {
        "total": tally.total,
        "done": tally.total - tally.unfinished,
        "checked": tally.checked,
        "outcomes": {name: count for name, count in tally.outcomes.items() if count},
        "coverage": tally.coverage,
        "calls": tally.calls,
        "replayed": tally.replayed,
        "spent": tally.spent,
        "saved": tally.saved,
        "cost": tally.spent.cost_text if tally.spent.requests else "",
        "spending": tally.spending,
    }


def status_of(run: Run, mask: Mask, totals: Totals | None = None) -> dict[str, Any]:
    """Return the content of status.json. This is safe while the run is changing."""
    now = run.ended or time.time()
    totals = totals or totals_of(run)
    items = list(run.items.values())
    running = [item for item in items if item.status == "running"]
    active = [row for item in running[:LISTED_ACTIVE] for row in _active_rows(item, now, mask)]
    failed = [item for item in items if item.status == "failed"][:LISTED_FAILURES]
    return {
        "version": FORMAT_VERSION,
        "id": run.id,
        "workflow": run.workflow,
        "state": "running" if run.ended is None else "finished",
        "verdict": totals.verdict.word,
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


def _active_rows(item: ItemRecord, now: float, mask: Mask) -> list[dict[str, Any]]:
    """Return a row for each open call of a running item, or one for the item if it has none."""
    item_row = {
        "item": one_line(mask(item.name), 200),
        "role": None,
        "state": "running",
        "seconds": round(now - (item.started or now), 1),
        "silent_seconds": None,
        "activity": "",
        "progress": one_line(mask(item.progress), 200),
    }
    open_calls = [call for call in item.calls if call.state in ("waiting", "running")]
    if not open_calls:
        return [item_row]
    return [item_row | _call_fields(call, now, mask) for call in open_calls]


def _call_fields(call: CallRecord, now: float, mask: Mask) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "role": one_line(mask(call.label or call.role), 60),
        "state": call.state,
        "seconds": round(now - call.started, 1),
        "activity": one_line(mask(call.activity), 200),
    }
    silence = now - max(call.heard, call.started)
    if call.state == "running" and silence >= SILENT_SECONDS:
        fields["silent_seconds"] = round(silence)
    return fields


def _seconds_left(items: list[ItemRecord], running: int) -> float | None:
    """Estimate the time for the items known so far, from those of their step that did work."""
    left: dict[str, float] = {}
    times: dict[str, list[float]] = {}
    for item in items:
        if item.status == "pending":
            left[item.step] = left.get(item.step, 0) + 1
        elif item.status == "running":
            left[item.step] = left.get(item.step, 0) + 0.5
        elif item.seconds and not item.carried and all(call.attempts for call in item.calls):
            times.setdefault(item.step, []).append(item.seconds)
    if not running or sum(map(len, times.values())) < 3:
        return None
    means = {step: sum(seconds) / len(seconds) for step, seconds in times.items()}
    usual = sum(means.values()) / len(means)
    work = sum(count * means.get(step, usual) for step, count in left.items())
    return round(work / running, 1)


def time_and_cost(status: dict[str, Any]) -> list[str]:
    """Return the time so far, the time left and the cost of a run, as far as they are known."""
    parts = [duration(status["updated"] - status["started"])]
    if status["seconds_left"]:
        parts.append(f"about {duration(status['seconds_left'])} left")
    if status["no_model"]:
        parts.append(f"{', '.join(status['no_model'])}: no model")
    if status["totals"]["cost"]:
        parts.append(status["totals"]["cost"])
    return parts


def describe_activity(row: dict[str, Any]) -> str:
    """Say what a row of the status's `active` list is busy with."""
    silence = None
    if row["silent_seconds"]:
        silence = f"silent for {duration(row['silent_seconds'])}"
    activity = row["activity"]
    if row["state"] == "waiting":
        reason = activity.removeprefix("waiting").lstrip(": ")
        activity = join_present(": ", ["waiting", reason])
    return join_present("; ", [silence, activity, row["progress"]])
