"""Finds the commit and the agents' versions. Only reports need them, so no item waits."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pytest_dynworkflow.agents.roster import Roster, describe
from pytest_dynworkflow.model.calls import AgentInfo
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import Run
from pytest_dynworkflow.project.project import Project


class Provenance:
    """Looks these facts up in a thread of its own, and writes them into the runs."""

    def __init__(self, project: Project, roster: Roster, runs: list[Run]) -> None:
        self._project = project
        self._roster = roster
        self._runs = runs
        self._thread = ThreadPoolExecutor(1, "dynworkflow-provenance")
        self._called: set[str] = set()
        self._agents: dict[str, AgentInfo] = {}

    def start(self) -> None:
        self._thread.submit(self._note_commit)

    def agent_was_called(self, role: str) -> None:
        """Look up a role's version. A run that only replays starts no CLI, not even for that."""
        if role not in self._called:
            self._called.add(role)
            with suppress(RuntimeError):  # the run has ended
                self._thread.submit(self._note_version, role)

    def close(self) -> None:
        self._thread.shutdown()

    def _note_commit(self) -> None:
        commit = self._project.commit()
        for run in self._runs:
            run.commit = commit

    def _note_version(self, role: str) -> None:
        with suppress(SetupError):  # it may be installed on remote workers only
            spec = self._roster.resolve(role)
            if spec.name not in self._agents:
                self._agents[spec.name] = describe(spec, with_version=True)
            for run in self._runs:
                if role in run.agents:
                    run.agents[role] = self._agents[spec.name]
