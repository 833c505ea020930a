"""Compares a remote worker's checkout with the controller's."""

import time

from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.snapshot import Snapshot

_NAMED = 5


class Checkout:
    """The controller's files at the start of a run, which every remote worker must have too."""

    def __init__(self, project: Project) -> None:
        self.taken = time.time()
        self._snapshot = project.snapshot()

    def difference(self, theirs: Snapshot) -> str | None:
        """Return how a worker's checkout differs and what to do about it, if it does."""
        files = self._snapshot.changed_paths(theirs)
        if not files:
            return None
        names = ", ".join(files[:_NAMED])
        if len(files) > _NAMED:
            names += f" and {len(files) - _NAMED} more"
        return (
            f"its checkout differs from this one in {names}. "
            "Bring it to the same commit, with the same uncommitted changes"
        )
