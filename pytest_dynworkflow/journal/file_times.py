"""Compares file times with the start of a call, to find the files that changed during it."""

from __future__ import annotations

import sys
import time
from typing import NamedTuple

from pytest_dynworkflow.project.stat_cache import FINE_TICK_NS, SECOND_NS, Stamp

_LINUX_REALTIME_COARSE = 5


def now() -> int:
    """Return a time that no later write can precede, as it may `time.time_ns` on Linux."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_LINUX_REALTIME_COARSE)
    return time.time_ns()


def next_tick() -> int:
    """Wait, a few milliseconds at most, until later writes can be told from earlier ones."""
    start = time.time_ns()
    while start - SECOND_NS < (tick := now()) <= start:
        time.sleep(0.0005)
    return tick


class StartTime(NamedTuple):
    """When work began. A file time from `tick` up to `moment` may lie before that or after."""

    tick: int
    moment: int

    @classmethod
    def now(cls) -> StartTime:
        return cls(now(), time.time_ns())

    @classmethod
    def from_seconds(cls, seconds: float) -> StartTime:
        moment = int(seconds * SECOND_NS)
        return cls(moment, moment)

    def first_that_counts(self) -> int:
        """Return the earliest file time that counts as a change during the work.

        A step may write a file and ask at once. Only an instant agent reads within that tick.
        """
        if time.time_ns() - self.moment > FINE_TICK_NS:
            return self.moment
        return self.tick


def touched_at(stamp: Stamp) -> int:
    """Return the latest that the last write can have been, or 0 for a time in the future."""
    touched = stamp[0]
    if touched > time.time_ns() + SECOND_NS:
        return 0
    has_fractions = touched % SECOND_NS
    return touched if has_fractions else touched + SECOND_NS
