"""The processes in flight, in a nameless file that workers append to and the watchdog inherits.

It finds a child that has emptied its environment, and it costs a call two small writes.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import time


def note_start(ledger: int, pid: int, tag: str) -> None:
    _append(ledger, f"+ {pid} {time.time():.0f} {tag}\n")


def note_end(ledger: int, pid: int) -> None:
    _append(ledger, f"- {pid}\n")


def _append(ledger: int, line: str) -> None:
    # On a full disk the call goes on: its tag still finds it.
    with contextlib.suppress(OSError):
        os.write(ledger, line.encode("utf-8"))


def is_empty(ledger: int) -> bool:
    return os.fstat(ledger).st_size == 0


def in_flight(ledger: int, prefix: str) -> dict[int, float]:
    """When each unfinished process with such a tag was started, by process id."""
    if is_empty(ledger):
        return {}
    started: dict[bytes, float] = {}
    wanted = prefix.encode("utf-8")
    # A mapping, because every writer moves the one shared file position.
    with mmap.mmap(ledger, 0, access=mmap.ACCESS_READ) as view:
        for line in iter(view.readline, b""):
            match line.split():
                case [b"+", pid, when, tag] if tag.startswith(wanted) and when.isdigit():
                    started[pid] = float(when)
                case [b"-", pid]:
                    started.pop(pid, None)
    return {int(pid): when for pid, when in started.items() if pid.isdigit()}
