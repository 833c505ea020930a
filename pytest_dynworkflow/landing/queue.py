"""The merge queue: brings the edits of items that passed into the user's tree."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from pytest_dynworkflow.landing import neighbours
from pytest_dynworkflow.landing.base import Bases
from pytest_dynworkflow.landing.batch import Batch, QueuedEdit
from pytest_dynworkflow.landing.checks import BatchChecker, Blame, Cancelled
from pytest_dynworkflow.landing.log import KeyValueTable, store_updates
from pytest_dynworkflow.landing.records import LandingRecord, LandingRecords
from pytest_dynworkflow.landing.writer import OwnEdit, Writer
from pytest_dynworkflow.model.bases import Base
from pytest_dynworkflow.model.edits import Check, Edit, Landing
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workspace.objects import Entry, outcome
from pytest_dynworkflow.workspace.patches import Conflict
from pytest_dynworkflow.workspace.pool import CopyPool

# A small batch waits for company this long, or some times as long as the last batch took.
_PATIENCE_SECONDS = 60.0
_PATIENCE_FACTOR = 4
# How often a batch starts over because someone typed into its files meanwhile.
_ATTEMPTS = 3


class MergeQueue:
    """Thread-safe. Its thread starts with the first edit, and resolves the futures.

    Each batch repeats the checks of all that landed before it. So a batch waits until it has as
    many edits as there are such checks, which keeps the total linear.
    """

    def __init__(
        self,
        project: Project,
        workflow: str,
        run_id: str,
        shelf: KeyValueTable,
        own_edit: OwnEdit,
        *,
        apply: bool,
        width: int,
    ) -> None:
        self._root = project.root
        self._workflow = workflow
        self._run = run_id
        self._shelf = shelf
        self._own_edit = own_edit
        self._apply = apply
        self._pool = CopyPool(project)
        self._cancel = Cancel()
        self._checker = BatchChecker(self._pool, width, self._cancel)
        self._starts = Bases(self._pool, shelf, workflow, run_id, apply=apply)
        self._changed = threading.Condition()
        self._waiting: list[QueuedEdit] = []
        self._seen: set[str] = set()
        self._carried: list[str] = []
        self._kept: neighbours.Checks = {}
        self._due = 0.0
        self._patience = _PATIENCE_SECONDS
        self._closed = False
        self._has_written = False
        self._thread: threading.Thread | None = None

    def base_for(
        self,
        item: str,
        *,
        rewind: Sequence[str],
        after: Sequence[str],
        remote: bool,
        worker: str = "",
        anew: bool = False,
    ) -> Base:
        """Raises ItemError if the edits of `after`, kept only as patches, exclude each other."""
        return self._starts.base_for(item, rewind, after, worker if remote else None, anew=anew)

    def guard(self, item: str) -> None:
        """The item's landing of an earlier run counts in this one, so its checks must hold."""
        self._carried.append(item)

    def submit(self, item: str, base: Base, edit: Edit, checks: list[Check]) -> Future[Landing]:
        proposal = QueuedEdit(item, base, edit, checks)
        with self._changed:
            if self._apply and not self._closed:
                if not self._waiting:
                    self._due = time.monotonic() + self._patience
                self._waiting.append(proposal)
                if self._thread is None:
                    self._thread = threading.Thread(
                        target=self._serve, name="dynworkflow-lander", daemon=True
                    )
                    self._thread.start()
                self._changed.notify()
                return proposal.future
        if self._closed:
            _answer(proposal, Landing("patch only", "the run ended before it could land"))
        elif self._resolve(proposal):
            self._starts.accept(item, proposal.effect)
            _answer(proposal, Landing("patch only"))
        return proposal.future

    def flush(self) -> None:
        """Land what waits, without waiting for more. Returns at once."""
        with self._changed:
            self._due = 0.0
            self._changed.notify()

    def close(self, *, cancel: bool) -> None:
        """Land what waits or, with `cancel`, leave it as patches. A write is never cut off."""
        if cancel:
            self._cancel.set()
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._thread is not None:
            self._thread.join()
        if self._has_written:
            with suppress(OSError):
                LandingRecords(self._root).trim()
        self._pool.close()

    def _serve(self) -> None:
        while batch := self._next_batch():
            started = time.monotonic()
            try:
                with neighbours.turn(self._pool.source.store, self._cancel):
                    self._land(batch)
            except Cancelled:
                for proposal in batch:
                    _answer(proposal, Landing("patch only", "the run ended before it could land"))
            except (OSError, Conflict, WorkflowError) as error:
                for proposal in batch:
                    _answer(proposal, Landing("conflict", f"the edit could not land: {error}"))
            except Exception as error:  # whoever waits must hear of it
                for proposal in batch:
                    if not proposal.future.done():
                        proposal.future.set_exception(error)
            self._patience = max(_PATIENCE_SECONDS, _PATIENCE_FACTOR * (time.monotonic() - started))

    def _next_batch(self) -> list[QueuedEdit]:
        with self._changed:
            while not self._closed:
                left = self._due - time.monotonic()
                if self._waiting and (
                    left <= 0 or len(self._waiting) >= len(self._checker.earlier)
                ):
                    break
                self._changed.wait(left if self._waiting else None)
            batch, self._waiting = self._waiting, []
            return batch

    def _land(self, batch: list[QueuedEdit]) -> None:
        source = self._pool.source
        with source.store.tree_lock():
            Writer(self._root, source.store).repair()  # another run may have been killed meanwhile
        self._recall_checks(batch)
        for attempt in range(1, _ATTEMPTS + 1):
            if self._cancel.is_set():
                raise Cancelled
            proposals = [p for p in batch if not p.future.done() and self._resolve(p)]
            stack = self._checker.weed(source.read(), proposals, self._blame)
            try:
                self._write(stack)
                break
            except Conflict as conflict:
                if attempt == _ATTEMPTS:
                    raise
                # Whoever types into a file again and again must not hold up the other edits.
                for proposal, writes in stack.steps if attempt > 1 else ():
                    files = stack.snapshot.files
                    if any(source.disk.entry(path) != files.get(path) for path in writes):
                        _answer(proposal, Landing("conflict", str(conflict)))
        for proposal, _ in stack.steps:
            self._keep(proposal.item, proposal.checks)
        with suppress(OSError):  # these edits are in place, and must be reported so
            neighbours.publish(source.store, self._workflow, self._kept)
        for proposal, writes in stack.steps:
            _answer(proposal, Landing("applied" if writes else "already applied"))
        for proposal, why in stack.conflicts:
            _answer(proposal, Landing("conflict", why))

    def _keep(self, item: str, checks: list[Check]) -> None:
        self._kept[item] = checks
        self._checker.keep(item, checks)

    def _recall_checks(self, batch: list[QueuedEdit]) -> None:
        source, ledger = self._pool.source, self._starts.ledger()
        for owner, checks in neighbours.checks_of_others(source.store, self._workflow).items():
            self._checker.keep(owner, checks)
        while self._carried:
            owner = self._carried.pop()
            self._keep(owner, ledger.checks_of(owner))
        # An edit that was kept out must not slip in because a rerun tries it first, or alone.
        self._seen.update(proposal.item for proposal in batch)
        for proposal in batch:
            for owner in ledger.broken_by(proposal.item):
                if owner not in self._seen and ledger.standing(owner, source.disk.entry):
                    self._keep(owner, ledger.checks_of(owner))

    def _blame(self, blame: Blame) -> None:
        if blame.owner != blame.culprit.item:
            ledger = self._starts.ledger()
            ledger.add_broken(blame.culprit.item, blame.owner)
            store_updates(self._shelf, ledger.updates)
        _answer(blame.culprit, Landing("broke checks", blame.message))

    def _resolve(self, proposal: QueuedEdit) -> bool:
        source = self._pool.source
        try:
            proposal.resolve(source, self._starts.ledger(), source.disk.entry)
        except Conflict as conflict:
            _answer(proposal, Landing("conflict", str(conflict)))
            return False
        return True

    def _write(self, stack: Batch) -> None:
        source = self._pool.source
        steps = [(proposal, writes) for proposal, writes in stack.steps if writes]
        ledger = self._starts.ledger()
        for proposal, _ in stack.steps:
            ledger.set_checks(proposal.item, proposal.checks)
        if not steps:
            store_updates(self._shelf, ledger.updates)
            return
        tree: dict[str, Entry | None] = dict(stack.snapshot.files)
        for proposal, writes in steps:
            generation = proposal.base.generation
            ledger.add(proposal.item, self._run, generation, proposal.changes, writes, tree.get)
            tree.update(outcome(writes))
        record = LandingRecord(self._workflow, self._run, [(p.item, writes) for p, writes in steps])
        record.ledger = ledger.updates
        with self._starts.lock, source.store.tree_lock():
            pending = Writer(self._root, source.store).write(record, self._own_edit)
            self._has_written = True
            for proposal, writes in steps:
                self._starts.accept(proposal.item, writes)
            # The files are in place. If the rest fails, the next run's repair does it.
            with suppress(OSError, WorkflowError):
                self._starts.file(record, pending)


def _answer(proposal: QueuedEdit, landing: Landing) -> None:
    if not proposal.future.done():
        proposal.future.set_result(landing)
