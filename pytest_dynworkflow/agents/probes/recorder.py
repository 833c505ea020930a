"""Takes the result of each search, listing and command of a call, as it is when the call ends."""

from __future__ import annotations

import dataclasses
import os
import posixpath
import re
import stat
import time
from collections.abc import Iterable
from functools import cached_property, lru_cache

from pytest_dynworkflow.agents.probes.commands import ShellCommand, without_root
from pytest_dynworkflow.agents.probes.patterns import UnknownSyntax
from pytest_dynworkflow.agents.probes.queries import FileQuery
from pytest_dynworkflow.agents.probes.rule_files import read_rules
from pytest_dynworkflow.agents.probes.stored import StoredProbe
from pytest_dynworkflow.agents.probes.tree import NotRepeatable, ProjectTree, is_left_out
from pytest_dynworkflow.model.calls import Probe, Request, Search

# The answer is paid for, and is not in the journal until the results are taken.
_SECONDS = 2.0
# Should the rules change during the run, they differ from these later, and the call is made again.
_rules_of_run = lru_cache(maxsize=16)(read_rules)


class ProbeRecorder:
    """Makes the probes of one attempt. It is made when the attempt starts."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._project = request.agent.project or request.root
        self._started_ns = time.time_ns()

    def of_query(self, query: FileQuery, matched: Iterable[str] | None) -> Probe | None:
        """Return the probe for a search or a listing, or None if it cannot be done again.

        `matched` holds every file that the agent's tool found, if that is known. It may hold more.
        """
        try:
            return self._of_query(query, matched)
        except (NotRepeatable, UnknownSyntax, OSError):
            return None

    def of_command(
        self, shell: str, script: str, folder: str, exit_code: int, output: str
    ) -> Probe | None:
        """Return the probe for a read-only command, or None if it cannot be done again."""
        # In a workspace it saw the edited copy, which says nothing about the user's project.
        if self._in_workspace or self._request.write:
            return None
        root = self._request.root
        command = ShellCommand(self._request.agent.name, shell, folder, without_root(script, root))
        try:
            result = command.result(exit_code, output, root, self._tree)
        except OSError:
            return None
        return Probe(*StoredProbe(command, result).to_text(), [Search()], sees_everything=True)

    @cached_property
    def _in_workspace(self) -> bool:
        return os.path.realpath(self._request.root) != os.path.realpath(self._project)

    @cached_property
    def _tree(self) -> ProjectTree:
        if self._in_workspace:
            return ProjectTree(self._project)
        return ProjectTree(self._project, self._started_ns)

    @cached_property
    def _deadline(self) -> float:
        return time.thread_time() + _SECONDS

    def _of_query(self, query: FileQuery, matched: Iterable[str] | None) -> Probe:
        tree = self._tree
        mode = tree.mode(query.start)
        if is_left_out(query.start) or not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
            raise NotRepeatable(query.start)
        query.check_patterns()
        if query.ignored != "included":
            rules = _rules_of_run(tree.root)
            if rules.may_show_ignored or tree.is_unlisted(query.start):
                query = dataclasses.replace(query, ignored="perhaps")
            query = dataclasses.replace(query, rules=query.rules_that_count(rules))
        if matched is None or self._in_workspace or not query.patterns or stat.S_ISREG(mode):
            found = query.run(tree, self._deadline - time.thread_time())
        else:
            found = query.run_on(tree, [path for path in matched if not is_left_out(path)])
        how, result = StoredProbe.of_query(query, found).to_text()
        return Probe(how, result, _scopes(query, mode), query.ignored != "skipped")


def _scopes(query: FileQuery, mode: int) -> list[Search]:
    if stat.S_ISREG(mode):
        folder, name = posixpath.split(query.start)
        if re.fullmatch(r"[\w.-]+", name):
            return [Search(folder, name)]
        return [Search(folder)]
    if query.any_case_names or not query.globs:
        return [Search(query.start)]
    return [Search(query.start, glob) for glob in query.globs]
