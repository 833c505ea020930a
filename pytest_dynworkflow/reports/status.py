"""Reading the status.json of runs from outside their process, for the `dynworkflow` command."""

from __future__ import annotations

import json
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_dynworkflow.model.places import RUNS
from pytest_dynworkflow.reports.history import HISTORY, is_live
from pytest_dynworkflow.reports.progress import describe_activity, time_and_cost
from pytest_dynworkflow.reports.records import FORMAT_VERSION
from pytest_dynworkflow.reports.text import duration, for_terminal, join_present

SMOKE = "dynworkflow_smoke"


def _load(folder: Path) -> dict[str, Any] | None:
    try:
        status = json.loads((folder / "status.json").read_bytes())
    except (OSError, ValueError):
        return None
    if isinstance(status, dict) and status.get("version") == FORMAT_VERSION:
        return status
    return None


def _read(folder: Path) -> dict[str, Any] | None:
    """Return a folder's status, in which a run that has lost its process is `dead`."""
    status = _load(folder)
    if status and status["state"] == "running" and not is_live(folder):
        # It may have finished between the two looks, or another run may have taken its place.
        run_id = status["id"]
        status = _load(folder)
        if status and status["state"] == "running" and status["id"] == run_id:
            status |= {"state": "dead", "verdict": "stopped", "active": [], "seconds_left": None}
    if status is None:
        return None
    report = folder / "report.html"
    return status | {"folder": str(folder), "report": str(report) if report.exists() else None}


def _is_wanted(root: Path, workflow: str, wanted: str | None) -> bool:
    path = PurePosixPath(workflow)
    if wanted is None:
        return path.stem != SMOKE
    if wanted in (path.stem, path.name):
        return True
    return root / workflow in (root / wanted, Path(wanted).resolve())


def read_status(root: Path, workflow: str | None) -> list[dict[str, Any]]:
    """Return the live runs, and then the last run of each other workflow, newest first.

    `workflow` is a file's path, name or stem. `state` is `running`, `finished` or `dead`.
    `dynworkflow smoke` is not one of the project's runs, and is listed only by name.
    """

    def runs_in(pattern: str) -> list[dict[str, Any]]:
        found = (_read(path.parent) for path in (root / RUNS).glob(pattern))
        return [run for run in found if run and _is_wanted(root, run["workflow"], workflow)]

    # Another workflow with the same stem may have pushed this one into the history.
    runs = runs_in("*/status.json") or runs_in(f"{HISTORY}/*/*/status.json")
    runs.sort(key=lambda status: (status["state"] != "running", -status["started"]))
    seen = set()
    latest = []
    for status in runs:
        if status["state"] == "running" or status["workflow"] not in seen:
            latest.append(status)
        seen.add(status["workflow"])
    return latest


def format_status(runs: list[dict[str, Any]]) -> str:
    """Return what `read_status` found, for a person or an agent to read."""
    if not runs:
        return "No runs yet."
    return "\n\n".join(_format_run(status) for status in runs)


def _format_run(status: dict[str, Any]) -> str:
    state = {
        "running": "running",
        "dead": "dead (its process ended before the run did)",
        "finished": f"finished, {status['verdict']} (exit code {status['exit_code']})",
    }[status["state"]]
    lines = [f"{status['workflow']}: {state}; {', '.join(time_and_cost(status))}"]
    lines += [f"  {step['name']}: {step['coverage']}" for step in status["steps"]]
    lines.append(f"  {status['totals']['spending']}")
    if status["selection"]:
        lines.append(f"  selection only: {status['selection']}")
    if status["stopped"]:
        lines.append(f"  stopped early: {status['stopped']}")
    for row in status["active"][:20]:
        parts = [row["item"], row["role"], duration(row["seconds"]), describe_activity(row)]
        lines.append("  now: " + join_present("  ", parts))
    lines += [f"  failed: {row['item']}: {row['reason']}" for row in status["failures"]]
    if status["state"] == "dead":
        lines.append("  Its answers are in the journal: run the same command again to continue.")
    if status["report"]:
        lines.append(f"  report: {status['report']}")
    else:
        lines.append(f"  {status['folder']}")
    return "\n".join(for_terminal(line, 2000) for line in lines)
