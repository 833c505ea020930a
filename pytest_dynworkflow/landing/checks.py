"""Runs `verify` commands on stacked edits, and finds by bisection the edits that break them."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace

from pytest_dynworkflow.landing.batch import Batch, QueuedEdit
from pytest_dynworkflow.model.edits import WORKSPACE, Check
from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.commands import (
    CommandNotFound,
    CommandOverran,
    CommandRunner,
    tail_of,
)
from pytest_dynworkflow.workspace.pool import CopyPool
from pytest_dynworkflow.workspace.source import SourceState

RunnerFor = Callable[[str, Cancel], CommandRunner]
"""Gives a runner that records its commands with the named item."""


class LandingCancelled(Exception):
    """The run is ending, so nothing more lands."""


@dataclass(frozen=True, slots=True)
class Blame:
    """An edit that breaks a check."""

    culprit: QueuedEdit
    owner: str
    """The item that the check belongs to."""
    message: str


class BatchChecker:
    """Knows the checks that must go on holding, and tests batches against them.

    Checks are known by their `identity`, so one that many items share runs once on each tree.
    """

    def __init__(
        self,
        pool: CopyPool,
        runner_for: RunnerFor,
        environ: Mapping[str, str],
        width: int,
        cancel: Cancel,
    ) -> None:
        self.required: dict[str, str] = {}
        """The checks of the items that have landed, each with the first such item."""
        self._pool = pool
        self._runner_for = runner_for
        self._environ = environ
        # Checks mostly compute, and each one that runs beside the others needs another copy.
        self._width = min(width, 2 * (os.cpu_count() or 1))
        self._cancel = cancel
        self._checks: dict[str, Check] = {}
        self._failures: dict[tuple[str, str], str | None] = {}
        """By check and by snapshot, how it failed there, or None if it passed."""

    def require(self, item: str, checks: list[Check]) -> None:
        """From now on, these must hold for anything else to land."""
        for check in checks:
            self._checks.setdefault(check.identity, check)
            self.required.setdefault(check.identity, item)

    def passing_batch(
        self, start: SourceState, edits: list[QueuedEdit], blame: Callable[[Blame], None]
    ) -> Batch:
        """Stack the edits, leaving out those that break a check, until the rest hold together."""
        for edit in edits:
            self._learn(edit)
        remaining = list(edits)
        batch = Batch(self._pool.source, start, remaining)
        while True:
            count = len(remaining)
            for check in self._failing(batch):
                while found := self._find_culprit(batch, check):
                    remaining.remove(found.culprit)
                    blame(found)
                    batch = Batch(self._pool.source, start, remaining)
            if len(remaining) == count:
                return batch

    def _learn(self, edit: QueuedEdit) -> None:
        """Note an edit's checks with their longest timeout, and where they have passed."""
        passed_on = edit.verification.passed_on
        for check in edit.verification.checks:
            known = self._checks.get(check.identity)
            if known is None or known.timeout < check.timeout:
                self._checks[check.identity] = check
            if passed_on is not None:
                self._failures.setdefault((check.identity, passed_on), None)

    def _failing(self, batch: Batch) -> list[str]:
        """Return the checks that fail with the whole batch."""
        owners: dict[str, str] = {}
        if any(stacked.writes for stacked in batch.stacked):
            owners = dict.fromkeys(self.required, batch.stacked[-1].edit.item)
        for edit, _ in batch.stacked:
            owners.update((check.identity, edit.item) for check in edit.verification.checks)
        if not owners:
            return []
        state = _state_with(batch, len(batch.stacked))
        with ThreadPoolExecutor(self._width, "dynworkflow-check") as threads:
            failure_of = functools.partial(self._failure, state)
            failures = list(threads.map(failure_of, owners, owners.values()))
        return [check for check, failure in zip(owners, failures, strict=True) if failure]

    def _find_culprit(self, batch: Batch, check: str) -> Blame | None:
        """Return the first edit with which a check fails, unless it fails without the batch too."""

        def failure_with(count: int) -> str | None:
            last_edit = batch.stacked[max(0, count - 1)].edit
            return self._failure(_state_with(batch, count), check, last_edit.item)

        owners = [
            (count, edit.item)
            for count, (edit, _) in enumerate(batch.stacked, 1)
            if any(each.identity == check for each in edit.verification.checks)
        ]
        bad = len(batch.stacked)
        if not bad or not (owners or check in self.required) or not failure_with(bad):
            return None
        if check in self.required and not failure_with(0):
            good = 0
            owner = self.required[check]
        elif owners:
            good, owner = owners[0]
            if failure_with(good):
                bad = good
        else:
            return None
        while bad - good > 1:
            middle = (good + bad) // 2
            if failure_with(middle):
                bad = middle
            else:
                good = middle
        culprit = batch.stacked[bad - 1].edit
        whose = "its check" if owner == culprit.item else f"the check of {owner},"
        message = (
            f"together with what else is in the tree now, this edit fails {whose} "
            f"`{shlex.join(self._checks[check].argv)}`: {failure_with(bad)}"
        )
        return Blame(culprit, owner, message)

    def _failure(self, state: SourceState, check: str, item: str) -> str | None:
        """Return how a check fails on a tree. If it has to run, it is recorded with `item`."""
        key = check, state.files.id
        if key not in self._failures:
            self._failures[key] = self._run(self._checks[check], state, item)
        return self._failures[key]

    def _run(self, check: Check, state: SourceState, item: str) -> str | None:
        if self._cancel.is_set():
            raise LandingCancelled
        runner = self._runner_for(item, self._cancel)
        with closing(self._pool.acquire_state(state)) as copy:
            argv = [word.replace(WORKSPACE, str(copy.path)) for word in check.argv]
            environ = dict(self._environ)
            for name, value in check.variables.items():
                if value is None:
                    environ.pop(name, None)
                else:
                    environ[name] = value.replace(WORKSPACE, str(copy.path))
            try:
                done = runner.run(argv, copy, environ, check.timeout, verify=True)
            except (CommandNotFound, CommandOverran) as error:
                return str(error)
            except ItemError:
                if self._cancel.is_set():
                    raise LandingCancelled from None
                raise
        if self._cancel.is_set():
            raise LandingCancelled
        if done.exit_code == 0:
            return None
        return f"exit code {done.exit_code}\n{tail_of(done)}".strip()


def _state_with(batch: Batch, count: int) -> SourceState:
    return replace(batch.start, files=batch.snapshot(count))
