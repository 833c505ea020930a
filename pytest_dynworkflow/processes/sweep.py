"""Find and end all that a call, a worker or a run has started.

Agent CLIs run commands in sessions of their own, and commands leave orphans. So a process is ours
if it carries our tag in its environment, if we started it, or if it shares a session with one of
those or descends from one.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from pytest_dynworkflow.processes.tags import TAG_VARIABLE

# Time to save a login or remove a lock file, between SIGTERM and SIGKILL.
GRACE_SECONDS = 1.0
# A process that SIGKILL does not end is stuck in the kernel, and waiting does not help.
KILL_SECONDS = 2.0
# The system rounds start times. A process that is younger by more has reused the id.
START_TIME_SLACK = 3.0


def sweep(prefix: str, leaders: Mapping[int, float], grace: float | None = None) -> None:
    """End what has a tag that starts with `prefix`. `leaders` maps our children to start times."""
    sessions = {pid for pid, started in leaders.items() if not _is_reused(pid, started)}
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


def _is_reused(pid: int, started: float) -> bool:
    """Return whether this id now belongs to a later process than the one we started."""
    try:
        return psutil.Process(pid).create_time() > started + START_TIME_SLACK
    except psutil.Error:
        return False


def _find(prefix: str, sessions: set[int], known: set[psutil.Process]) -> set[psutil.Process]:
    """Return the living processes that have the tag, session or id, and their relatives."""
    table = _read_table()
    known_ids = {process.pid for process in known}
    pending = [
        info
        for info in table.processes
        if info.has_tag(prefix)
        or info.session in sessions
        or (info.process.pid in known_ids and info.process in known)
    ]
    found = set()
    searched_sessions = set()
    while pending:
        info = pending.pop()
        if info.process in found:
            continue
        found.add(info.process)
        if info.session not in searched_sessions:
            searched_sessions.add(info.session)
            pending += table.by_session[info.session]
        for child in table.by_parent.get(info.process.pid, []):
            # Windows keeps a dead parent's id, which a newer process may have by now.
            if sys.platform != "win32" or child.process.create_time() >= info.process.create_time():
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


@dataclass(frozen=True, slots=True, eq=False)
class _ProcessInfo:
    """A living process, with its session and the tags in its environment."""

    process: psutil.Process
    session: int
    tags: list[str]

    def has_tag(self, prefix: str) -> bool:
        """Return whether one of its tags starts with `prefix`."""
        return any(tag.startswith(prefix) for tag in self.tags)


class _ProcessTable:
    """Every living process that could be ours."""

    def __init__(self) -> None:
        self.processes: list[_ProcessInfo] = []
        self.by_parent: dict[int, list[_ProcessInfo]] = defaultdict(list)
        self.by_session: dict[int, list[_ProcessInfo]] = defaultdict(list)
        own_session = _session(os.getpid())
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                # Every child starts a session, so none is in ours or in the kernel's.
                if (session := _session(pid)) not in (0, own_session):
                    self._add(psutil.Process(pid), session)

    def _add(self, process: psutil.Process, session: int) -> None:
        with process.oneshot():
            if process.status() == psutil.STATUS_ZOMBIE:
                return
            parent = process.ppid()
        tags = []
        with contextlib.suppress(psutil.Error, OSError):
            tags = process.environ().get(TAG_VARIABLE, "").split()
        info = _ProcessInfo(process, session, tags)
        self.processes.append(info)
        self.by_parent[parent].append(info)
        self.by_session[session].append(info)


def _session(pid: int) -> int:
    if sys.platform == "win32":
        return pid
    return os.getsid(pid)


class _SharedTableReader:
    """Reads the process table once for all the calls that are being ended at the same time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begun = 0
        self._latest: _ProcessTable | None = None

    def read(self) -> _ProcessTable:
        """Return a table whose reading began after this call did."""
        begun_before = self._begun
        with self._lock:
            if self._latest is None or self._begun == begun_before:
                self._begun += 1
                self._latest = None
                self._latest = _ProcessTable()
            return self._latest


# By process, because a fork may copy the lock while another thread holds it.
_readers: dict[int, _SharedTableReader] = {}


def _read_table() -> _ProcessTable:
    return _readers.setdefault(os.getpid(), _SharedTableReader()).read()
