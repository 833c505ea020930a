"""The ledger: a list of running children, in a nameless file that the watchdog inherits.

Workers append to it. It finds a child that has emptied its environment, and so has lost its tag.
It costs a call two small writes.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import time


def note_start(ledger: int, pid: int, tag: str) -> None:
    """Record that a child has started."""
    _append(ledger, f"+ {pid} {time.time():.0f} {tag}\n")


def note_end(ledger: int, pid: int) -> None:
    """Record that a child has ended."""
    _append(ledger, f"- {pid}\n")


def _append(ledger: int, line: str) -> None:
    # On a full disk the call goes on: its tag still finds it.
    with contextlib.suppress(OSError):
        os.write(ledger, line.encode("utf-8"))


def is_empty(ledger: int) -> bool:
    """Return whether no child was ever started."""
    return os.fstat(ledger).st_size == 0


def in_flight(ledger: int, prefix: str) -> dict[int, float]:
    """Return when each unfinished child with such a tag was started, by process id."""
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
