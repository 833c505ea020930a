"""Compares stored probes with one state of the project, and does each distinct one only once."""

from __future__ import annotations

import posixpath
import stat
import threading
from collections import defaultdict
from collections.abc import Sequence

from pytest_dynworkflow.agents.probes.commands import ShellCommand
from pytest_dynworkflow.agents.probes.queries import FileDigests, FileQuery
from pytest_dynworkflow.agents.probes.rule_files import RULE_FILES
from pytest_dynworkflow.agents.probes.sandbox import Sandboxes
from pytest_dynworkflow.agents.probes.stored import StoredProbe, digest_of_all
from pytest_dynworkflow.agents.probes.tree import NotRepeatable, ProjectTree, is_left_out
from pytest_dynworkflow.agents.roster import Roster
from pytest_dynworkflow.model.calls import Probe
from pytest_dynworkflow.model.errors import SetupError

_QUERY_SECONDS = 10.0
# The last three are what a probe of an unexpected shape raises.
_DOUBTS = (NotRepeatable, SetupError, OSError, ValueError, TypeError, AttributeError)


class StateChecks:
    """What probes give on the project while it stays in one state. Thread-safe."""

    def __init__(self, root: str, roster: Roster, state: str) -> None:
        self.state = state
        self._root = root
        self._roster = roster
        self._tree = ProjectTree(root)
        self._sandboxes = Sandboxes(root)
        self._lock = threading.Lock()
        self._turns: defaultdict[FileQuery | ShellCommand, threading.Lock]
        self._turns = defaultdict(threading.Lock)
        self._results: dict[FileQuery | ShellCommand, list[str]] = {}

    def is_same(self, probe: Probe, changed: Sequence[str] | None) -> bool:
        """Return whether the probe would give its result again. Any doubt gives False."""
        try:
            stored = StoredProbe.from_text(probe.how, probe.result)
            if isinstance(stored.action, FileQuery):
                return self._finds_the_same(stored.action, stored.result, changed)
            return stored.result in self._repeated(stored.action)
        except _DOUBTS:
            return False

    def close(self) -> None:
        """End the sandboxes in which commands ran."""
        self._sandboxes.close()

    def _finds_the_same(
        self, query: FileQuery, result: FileDigests | str, changed: Sequence[str] | None
    ) -> bool:
        mode = self._tree.mode(query.start)
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            return False
        if changed is None:
            if self._rules_differ(query):
                return False
        else:
            covered = list(filter(query.covers, changed))
            if any(map(_is_unaccounted, covered)):
                return False
            if any(_holds_rules_for(query, path) for path in changed):
                if query.ignored == "perhaps" or self._rules_differ(query):
                    return False
            elif not covered:
                return True
            elif query.recursive and isinstance(result, dict):
                before = {path: result[path] for path in covered if path in result}
                return query.run_on(self._tree, covered) == before
        if isinstance(result, dict):
            result = digest_of_all(result)
        return result in self._repeated(query)

    def _rules_differ(self, query: FileQuery) -> bool:
        """Return whether the tool may now see other files, in a way that the query would miss."""
        if query.rules != query.rules_that_count(self._tree.rules):
            return True
        return query.follows_git and self._tree.is_unlisted(query.start)

    def _repeated(self, action: FileQuery | ShellCommand) -> list[str]:
        """Return the results that the action may give now. There are none if it fails."""
        with self._lock:
            turn = self._turns[action]
        with turn:
            if action not in self._results:
                self._results[action] = []  # a failure is not tried again
                if isinstance(action, FileQuery):
                    self._results[action] = [digest_of_all(action.run(self._tree, _QUERY_SECONDS))]
                else:
                    self._results[action] = self._run(action)
            return self._results[action]

    def _run(self, command: ShellCommand) -> list[str]:
        if not stat.S_ISDIR(self._tree.mode(command.folder)):
            raise NotRepeatable(command.folder)
        exit_code, stdout, stderr = self._sandboxes.run(self._roster.named(command.agent), command)
        # The CLI joined the two streams in the order in which it happened to read them.
        outputs = {stdout + stderr, stderr + stdout}
        return [command.result(exit_code, each, self._root, self._tree) for each in outputs]


def _holds_rules_for(query: FileQuery, path: str) -> bool:
    """Return whether this is a file of ignore rules that apply to the query's folder."""
    folder, name = posixpath.split(path)
    if name not in RULE_FILES:
        return False
    ours = posixpath.join(query.start, "")
    theirs = posixpath.join(folder, "")
    return ours.startswith(theirs) or theirs.startswith(ours)


def _is_unaccounted(path: str) -> bool:
    """Return whether a result would lack this file even if the agent's tool had found it."""
    return is_left_out(path) or not path.isprintable()
