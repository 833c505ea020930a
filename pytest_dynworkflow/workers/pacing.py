"""How many items may start at once on this machine.

An item that has just started uses a core, and one that has run for a while waits for its agent.
More of the first kind than the cores can serve only cost forks and evict each other from the cache.
"""

from __future__ import annotations

import os
import time

_YOUNG_SECONDS = 0.01


class Pacing:
    """Counts the local workers whose item has only just started."""

    def __init__(self) -> None:
        self._most = (os.cpu_count() or 1) + 1
        self._young: dict[str, float] = {}
        """When each worker that has just been given work stops counting, earliest first."""

    def started(self, worker: str) -> None:
        self._young.pop(worker, None)
        self._young[worker] = time.monotonic() + _YOUNG_SECONDS

    def ended(self, worker: str) -> None:
        self._young.pop(worker, None)

    def seconds_to_wait(self) -> float:
        """Return how long until another item may start, unless one ends sooner."""
        if len(self._young) < self._most:
            return 0.0
        return max(0.0, list(self._young.values())[-self._most] - time.monotonic())
