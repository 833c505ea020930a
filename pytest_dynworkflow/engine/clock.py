"""Time, as the scheduler and the limiter see it. Tests pass a clock that they move by hand."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable


class Clock:
    """The real clock."""

    def now(self) -> float:
        """Return the time of day, in seconds since 1970."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        """Have another thread call `callback` once `monotonic` has moved on by that much."""
        timer = threading.Timer(seconds + 0.01, callback)
        timer.daemon = True
        timer.start()
