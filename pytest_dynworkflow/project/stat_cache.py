"""The stat cache, which spares reading a file again while its times and size are as before."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

# File times come from a clock that ticks coarsely, so a second write in the tick of the first
# leaves them as they were. Ticks are 16 ms at most, or 2 s where times hold no fractions.
FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
SECOND_NS = 1_000_000_000

# On Windows st_ctime is the time of creation.
_LAST_WRITE = "st_mtime_ns" if os.name == "nt" else "st_ctime_ns"

Stamp = tuple[int, int, int, int]
"""What any write to a file changes. The first member is the time of the last write."""

stamp_of: Callable[[os.stat_result], Stamp] = operator.attrgetter(
    _LAST_WRITE, "st_mtime_ns", "st_size", "st_ino"
)


class StatCache(Generic[T]):
    """Remembers what was read from each path, until that path's stamp changes. Thread-safe."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Stamp, T]] = {}

    def get(self, path: str, status: os.stat_result) -> T | None:
        """Return the remembered value, or None if the path has to be read."""
        known = self._known.get(path)
        if known is not None and known[0] == stamp_of(status):
            return known[1]
        return None

    def put(self, path: str, status: os.stat_result, value: T, read_after: int) -> None:
        """Remember a value whose reading began after the time `read_after`, in nanoseconds.

        A file that was written just before is not remembered: a second write might not show.
        """
        stamp = stamp_of(status)
        last_write = stamp[0]
        tick = FINE_TICK_NS if last_write % SECOND_NS else _COARSE_TICK_NS
        if read_after - last_write > tick:
            self._known[path] = stamp, value
