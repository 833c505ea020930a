"""The clock that file times come from."""

from __future__ import annotations

import sys
import time
from typing import NamedTuple

from pytest_dynworkflow.project.contents import Stamp

_LINUX_REALTIME_COARSE = 5
_SECOND_NS = 1_000_000_000
_LONGEST_TICK_NS = 20_000_000


def now() -> int:
    """No later write gets an earlier time than this, as it may with `time.time_ns` on Linux."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_LINUX_REALTIME_COARSE)
    return time.time_ns()


def next_tick() -> int:
    """Wait, a few milliseconds at most, until later writes can be told from earlier ones."""
    start = time.time_ns()
    while start - _SECOND_NS < (tick := now()) <= start:
        time.sleep(0.0005)
    return tick


class Start(NamedTuple):
    """When work began. A file time from `tick` up to `moment` may lie before that or after."""

    tick: int
    moment: int

    @classmethod
    def now(cls) -> Start:
        return cls(now(), time.time_ns())

    def first_that_counts(self) -> int:
        """A step may write a file and ask at once. Only an instant agent reads within that tick."""
        return self.moment if time.time_ns() - self.moment > _LONGEST_TICK_NS else self.tick


def touched_at(stamp: Stamp) -> int:
    """The latest that the last write can have been, or 0 when the file's time says nothing."""
    touched = stamp[0]
    if touched > time.time_ns() + _SECOND_NS:
        return 0
    return touched if touched % _SECOND_NS else touched + _SECOND_NS
