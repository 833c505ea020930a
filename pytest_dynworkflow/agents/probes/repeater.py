"""Does a call's searches, listings and read-only commands again, to see if they give the same."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_dynworkflow.model.calls import Probe

if TYPE_CHECKING:
    from pytest_dynworkflow.agents.probes.checks import StateChecks
    from pytest_dynworkflow.agents.roster import Roster


class Repeater:
    """Repeats the probes of one project. It may be used from several threads."""

    def __init__(self, root: Path, roster: Roster) -> None:
        self._root = root
        self._roster = roster
        self._latest: StateChecks | None = None
        self._lock = threading.Lock()

    def is_same(self, probe: Probe, changed: Sequence[str] | None, state: str) -> bool:
        """Return whether the probe would give its result again. Any doubt gives False.

        `changed` names every file that was added, removed or modified since the result was taken,
        or is None if ignored files or git's own state changed too. `state` is equal for equal
        states of the project.
        """
        from pytest_dynworkflow.agents.probes.checks import StateChecks

        with self._lock:
            if self._latest is None or self._latest.state != state:
                self.close()
                self._latest = StateChecks(str(self._root.absolute()), self._roster, state)
            checks = self._latest
        return checks.is_same(probe, changed)

    def close(self) -> None:
        """End the processes that the repeats started."""
        if self._latest is not None:
            self._latest.close()
