"""The system's processes, read once for all the calls that are being ended at the same time."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass

import psutil

from pytest_dynworkflow.processes.tags import TAG_VARIABLE


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    process: psutil.Process
    session: int
    tags: str
    """Each with a space in front."""


class Table:
    """Every living process that could be ours."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.by_parent: dict[int, list[Row]] = defaultdict(list)
        self.by_session: dict[int, list[Row]] = defaultdict(list)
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
        tags = ""
        with contextlib.suppress(psutil.Error, OSError):
            tags = process.environ().get(TAG_VARIABLE, "")
        row = Row(process, session, f" {tags}")
        self.rows.append(row)
        self.by_parent[parent].append(row)
        self.by_session[session].append(row)


def _session(pid: int) -> int:
    if sys.platform == "win32":
        return pid
    return os.getsid(pid)


class _Reader:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begun = 0
        self._latest: Table | None = None

    def read(self) -> Table:
        """A table whose reading began after this call did."""
        begun_before = self._begun
        with self._lock:
            if self._latest is None or self._begun == begun_before:
                self._begun += 1
                self._latest = None
                self._latest = Table()
            return self._latest


# By process, because a fork may copy the lock while another thread holds it.
_readers: dict[int, _Reader] = {}


def read_table() -> Table:
    return _readers.setdefault(os.getpid(), _Reader()).read()
