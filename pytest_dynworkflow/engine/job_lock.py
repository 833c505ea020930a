"""Refuses a second run of a live job, which would pay for its calls and make its edits again."""

from __future__ import annotations

import json
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.places import state_folder
from pytest_dynworkflow.model.run import Run
from pytest_dynworkflow.project import locks
from pytest_dynworkflow.project.outputs import make_state_folder


def lock_job(run: Run, settings: Settings, held: ExitStack) -> None:
    """Hold the run's locks until `held` is closed. Raise SetupError if a live run has one.

    A shard does other items than its fellows, so it needs only its journal to itself.
    """
    names = []
    if settings.shard is None:
        names.append(digest(run.workflow))
    if settings.journal is not None:
        names.append(digest(run.workflow, str(settings.journal.resolve())))
    holder = {"workflow": run.workflow, "id": run.id, "pid": os.getpid(), "started": run.started}
    with suppress(OSError):  # a project that cannot be written can still be reviewed
        folder = make_state_folder(Path(run.root), "jobs")
        for name in names:
            file = folder / f"{name[:12]}.lock"
            try:
                held.callback(locks.acquire(file).close)
            except locks.LockHeld:
                raise SetupError(_refusal(run, settings, file)) from None
            with suppress(OSError):
                file.with_suffix(".holder").write_text(json.dumps(holder), encoding="ascii")


def live_workflows(root: Path) -> set[str]:
    """Return the workflows that are running in this project."""
    found = set()
    for file in state_folder(root, "jobs").glob("*.lock"):
        if locks.is_held(file):
            with suppress(OSError, ValueError):
                found.add(json.loads(file.with_suffix(".holder").read_bytes())["workflow"])
    return found


def _refusal(run: Run, settings: Settings, file: Path) -> str:
    text = f"{run.workflow} is already running"
    with suppress(OSError, ValueError):
        holder = json.loads(file.with_suffix(".holder").read_bytes())
        since = time.strftime("%H:%M:%S", time.localtime(holder["started"]))
        text += f" (run {holder['id']}, process {holder['pid']}, since {since})"
    text += ", and a second run would pay for the same calls. Let it end or stop it;"
    text += " `dynworkflow status` follows it."
    if settings.shard is not None:
        text += " Shards that run at once each need a --wf-journal of their own."
    return text
