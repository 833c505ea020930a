"""Find and end all that a call, a worker or a run has started.

Agent CLIs run commands in sessions of their own, and commands leave orphans. So a process is ours
if it carries our tag in its environment, if we started it, or if it shares a session with one of
those or descends from one.
"""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Mapping

import psutil

from pytest_dynworkflow.processes.table import read_table

# Time to save a login or remove a lock file, between SIGTERM and SIGKILL.
GRACE_SECONDS = 1.0
# A process that SIGKILL does not end is stuck in the kernel, and waiting does not help.
KILL_SECONDS = 2.0
# The system rounds start times. A process that is younger by more has reused the id.
START_TIME_SLACK = 3.0


def sweep(prefix: str, leaders: Mapping[int, float], grace: float | None = None) -> None:
    """End what has a tag that starts with `prefix`. `leaders` maps our children to start times."""
    sessions = {pid for pid, started in leaders.items() if not _reused(pid, started)}
    found = _find(prefix, sessions, set())
    if not found:
        return
    for process in found:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    _wait(found, time.monotonic() + (grace or GRACE_SECONDS))
    deadline = time.monotonic() + KILL_SECONDS
    # Again and again, because a process may start another between the scan and the signal.
    while (found := _find(prefix, sessions, found)) and time.monotonic() < deadline:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        _wait(found, deadline)


def _reused(pid: int, started: float) -> bool:
    try:
        return psutil.Process(pid).create_time() > started + START_TIME_SLACK
    except psutil.Error:
        return False


def _find(prefix: str, sessions: set[int], known: set[psutil.Process]) -> set[psutil.Process]:
    table = read_table()
    tag, known_ids = f" {prefix}", {process.pid for process in known}
    pending = [
        row
        for row in table.rows
        if tag in row.tags
        or row.session in sessions
        or (row.process.pid in known_ids and row.process in known)
    ]
    found, searched = set(), set()
    while pending:
        row = pending.pop()
        if row.process in found:
            continue
        found.add(row.process)
        if row.session not in searched:
            searched.add(row.session)
            pending += table.by_session[row.session]
        for child in table.by_parent.get(row.process.pid, []):
            # Windows keeps a dead parent's id, which a newer process may have by now.
            if sys.platform != "win32" or child.process.create_time() >= row.process.create_time():
                pending.append(child)
    return found


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _wait(processes: set[psutil.Process], deadline: float) -> None:
    # Not psutil.wait_procs, which would take the exit codes that our callers wait for.
    pause = 0.002
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
