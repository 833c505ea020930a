"""Runs `verify` commands on stacked edits, and finds the edits that break them."""

from __future__ import annotations

import errno
import os
import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from pytest_dynworkflow.landing.batch import Batch, QueuedEdit
from pytest_dynworkflow.model.edits import Check, mishap
from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.run import run_process
from pytest_dynworkflow.workspace.objects import fingerprint
from pytest_dynworkflow.workspace.pool import CopyPool
from pytest_dynworkflow.workspace.source import Snapshot

_OUTPUT_BYTES = 2_000
_MACHINE_IS_FULL = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC)

Command = tuple[str, ...]


class Cancelled(Exception):
    """The run is ending, so nothing more lands."""


@dataclass(frozen=True, slots=True)
class Blame:
    culprit: QueuedEdit
    owner: str
    """The item that the check belongs to."""
    message: str


class BatchChecker:
    def __init__(self, pool: CopyPool, width: int, cancel: Cancel) -> None:
        self.earlier: dict[Command, str] = {}
        """The commands of the items that have landed, each with the first such item."""
        self._pool = pool
        # Checks mostly compute, and each one that runs beside the others needs another copy.
        self._width = min(width, 2 * (os.cpu_count() or 1))
        self._cancel = cancel
        self._timeouts: dict[Command, float] = {}
        self._failures: dict[tuple[Command, str], str | None] = {}

    def keep(self, item: str, checks: list[Check]) -> None:
        """From now on, these must hold for anything else to land."""
        for check in checks:
            self._timeouts.setdefault(tuple(check.argv), check.timeout)
            self.earlier.setdefault(tuple(check.argv), item)

    def weed(
        self, snapshot: Snapshot, proposals: list[QueuedEdit], blame: Callable[[Blame], None]
    ) -> Batch:
        """Take out of `proposals` those that break a check, until the rest hold together."""
        source = self._pool.source
        for check in (check for proposal in proposals for check in proposal.checks):
            command = tuple(check.argv)
            self._timeouts[command] = max(check.timeout, self._timeouts.get(command, 0))
        stack = Batch(source, snapshot, proposals)
        while True:
            count = len(proposals)
            for command in self._failing(stack):
                while found := self._culprit(stack, command):
                    proposals.remove(found.culprit)
                    blame(found)
                    stack = Batch(source, snapshot, proposals)
            if len(proposals) == count:
                return stack

    def _failing(self, stack: Batch) -> list[Command]:
        commands = list(self.earlier) if any(writes for _, writes in stack.steps) else []
        commands += [tuple(check.argv) for proposal, _ in stack.steps for check in proposal.checks]
        commands = list(dict.fromkeys(commands))
        if not commands:
            return []
        failure = self._on(stack, len(stack.steps))
        with ThreadPoolExecutor(self._width, "dynworkflow-check") as threads:
            failures = list(threads.map(failure, commands))
        return [command for command, failed in zip(commands, failures, strict=True) if failed]

    def _culprit(self, stack: Batch, command: Command) -> Blame | None:
        def failure(count: int) -> str | None:
            return self._on(stack, count)(command)

        owners = [
            (count, proposal.item)
            for count, (proposal, _) in enumerate(stack.steps, 1)
            if any(tuple(check.argv) == command for check in proposal.checks)
        ]
        bad = len(stack.steps)
        if not (owners or command in self.earlier) or not failure(bad):
            return None
        if command in self.earlier and not failure(0):
            good, owner = 0, self.earlier[command]
        elif owners:
            good, owner = owners[0]
            if failure(good):
                bad = good
        else:
            return None  # it fails without this batch too
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if failure(middle) else (middle, bad)
        culprit = stack.steps[bad - 1][0]
        whose = "its check" if owner == culprit.item else f"the check of {owner},"
        message = (
            f"together with what else is in the tree now, this edit fails {whose} "
            f"`{shlex.join(command)}`: {failure(bad)}"
        )
        return Blame(culprit, owner, message)

    def _on(self, stack: Batch, count: int) -> Callable[[Command], str | None]:
        """Tells how a command fails on the tree with that many steps. Nothing is run twice."""
        snapshot = replace(stack.snapshot, files=stack.tree(count))
        tree = fingerprint(snapshot.files)
        for proposal, _ in stack.steps[:count]:
            if self._pool.source.store.noted("tested", proposal.base.token, tree):
                for check in proposal.checks:
                    self._failures.setdefault((tuple(check.argv), tree), None)

        def failure(command: Command) -> str | None:
            if (command, tree) not in self._failures:
                self._failures[command, tree] = self._run(command, snapshot)
            return self._failures[command, tree]

        return failure

    def _run(self, command: Command, snapshot: Snapshot) -> str | None:
        if self._cancel.is_set():
            raise Cancelled
        with self._pool.holding(snapshot) as copy, copy.links_opened():
            try:
                finished = run_process(
                    copy.command([word.replace("{workspace}", str(copy.path)) for word in command]),
                    cwd=copy.path,
                    env=os.environ | copy.env,
                    timeout=self._timeouts[command],
                    cancel=self._cancel,
                )
            except OSError as error:
                if error.errno in _MACHINE_IS_FULL:
                    raise
                return f"it cannot start ({error})"
        if self._cancel.is_set():
            raise Cancelled
        if trouble := mishap(finished.exit_code, finished.stdout, finished.stderr):
            raise ItemError(f"`{shlex.join(command)}` {trouble}; run again")
        if finished.ended == "exit" and finished.exit_code == 0:
            return None
        ending = f"exit code {finished.exit_code}" if finished.ended == "exit" else finished.ended
        output = finished.stdout[-_OUTPUT_BYTES:] + finished.stderr[-_OUTPUT_BYTES:]
        return f"{ending}\n{output.decode('utf-8', errors='replace')}".strip()
