"""The merge queue: brings the edits of items that passed into the user's tree."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress

from pytest_dynworkflow.landing import neighbours
from pytest_dynworkflow.landing.base import Bases
from pytest_dynworkflow.landing.batch import Batch, QueuedEdit
from pytest_dynworkflow.landing.checks import BatchChecker, Blame, LandingCancelled, RunnerFor
from pytest_dynworkflow.landing.log import LogStorage, store_updates
from pytest_dynworkflow.landing.records import LandingRecord, LandingRecords
from pytest_dynworkflow.landing.writer import OwnEdit, Writer
from pytest_dynworkflow.model.edits import Base, Check, Edit, Landing, Verification
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.snapshot import Entry, result_of
from pytest_dynworkflow.workspace.patches import Conflict
from pytest_dynworkflow.workspace.pool import CopyPool

# A small batch waits for more edits this long, or some times as long as the last batch took.
_PATIENCE_SECONDS = 60.0
_PATIENCE_FACTOR = 4
# How often a batch starts over because someone typed into its files meanwhile.
_ATTEMPTS = 3

_TOO_LATE = Landing("patch only", "the run ended before it could land")


class MergeQueue:
    """Lands one job's edits in batches, in a thread that starts with the first. Thread-safe.

    Each batch repeats the checks of all that landed before it. So a batch waits until it has as
    many edits as there are such checks, which keeps the total linear.
    """

    def __init__(
        self,
        project: Project,
        workflow: str,
        run_id: str,
        storage: LogStorage,
        own_edit: OwnEdit,
        runner_for: RunnerFor,
        environ: Mapping[str, str],
        *,
        apply: bool,
        width: int,
    ) -> None:
        """Checks run in `environ` with their own variables added, up to `width` at once."""
        self._root = project.root
        self._workflow = workflow
        self._run = run_id
        self._storage = storage
        self._own_edit = own_edit
        self._apply = apply
        self._pool = CopyPool(project)
        self._cancel = Cancel()
        self._checker = BatchChecker(self._pool, runner_for, environ, width, self._cancel)
        self.bases = Bases(self._pool, storage, workflow, run_id, apply=apply)
        self._changed = threading.Condition()
        self._waiting: list[QueuedEdit] = []
        self._submitted: set[str] = set()
        self._reused: list[str] = []
        self._checks_in_force: neighbours.ChecksByItem = {}
        self._due = 0.0
        self._patience = _PATIENCE_SECONDS
        self._closed = False
        self._has_written = False
        self._thread: threading.Thread | None = None

    def keep_checks_of(self, item: str) -> None:
        """Have the checks of an earlier run's landing hold, since this run counts on it."""
        self._reused.append(item)

    def submit(
        self, item: str, base: Base, edit: Edit, verification: Verification
    ) -> Future[Landing]:
        """Queue an edit. When edits are not to be applied, only later items get to see it."""
        queued = QueuedEdit(item, base, edit, verification)
        with self._changed:
            if self._closed:
                queued.answer(_TOO_LATE)
            elif self._apply:
                self._enqueue(queued)
        if not self._apply and self._readable_among([queued]):
            self.bases.accept(item, queued.effect)
            queued.answer(Landing("patch only"))
        return queued.future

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

    def _enqueue(self, queued: QueuedEdit) -> None:
        if not self._waiting:
            self._due = time.monotonic() + self._patience
        self._waiting.append(queued)
        if self._thread is None:
            self._thread = threading.Thread(
                target=self._serve, name="dynworkflow-land", daemon=True
            )
            self._thread.start()
        self._changed.notify()

    def _serve(self) -> None:
        while edits := self._wait_for_edits():
            started = time.monotonic()
            try:
                with neighbours.turn(self._pool.source.store, self._cancel):
                    self._land(edits)
            except LandingCancelled:
                for queued in edits:
                    queued.answer(_TOO_LATE)
            except (OSError, Conflict, WorkflowError) as error:
                for queued in edits:
                    queued.answer(Landing("conflict", f"the edit could not land: {error}"))
            except Exception as error:  # whoever waits must hear of it
                for queued in edits:
                    if not queued.future.done():
                        queued.future.set_exception(error)
            self._patience = max(_PATIENCE_SECONDS, _PATIENCE_FACTOR * (time.monotonic() - started))

    def _wait_for_edits(self) -> list[QueuedEdit]:
        """Return the next batch's edits, or none once the queue is closed and empty."""
        with self._changed:
            while not self._closed:
                left = self._due - time.monotonic()
                if not self._waiting:
                    self._changed.wait()
                elif left > 0 and len(self._waiting) < len(self._checker.required):
                    self._changed.wait(left)
                else:
                    break
            edits = self._waiting
            self._waiting = []
            return edits

    def _land(self, edits: list[QueuedEdit]) -> None:
        source = self._pool.source
        with source.store.tree_lock():
            Writer(self._root, source.store).repair()  # another run may have been killed meanwhile
        self._require_earlier_checks(edits)
        batch = self._check_and_write(edits)
        for queued, _ in batch.stacked:
            self._require(queued.item, queued.verification.checks)
        with suppress(OSError):  # these edits are in place, and must be reported so
            neighbours.publish(source.store, self._workflow, self._checks_in_force)
        for queued, writes in batch.stacked:
            queued.answer(Landing("applied" if writes else "already applied"))
        for queued, why in batch.conflicts:
            queued.answer(Landing("conflict", why))

    def _check_and_write(self, edits: list[QueuedEdit]) -> Batch:
        """Write the edits that pass together. It starts over if the user typed in between."""
        source = self._pool.source
        attempt = 1
        while not self._cancel.is_set():
            readable = self._readable_among(edits)
            batch = self._checker.passing_batch(source.read(), readable, self._blame)
            try:
                self._write(batch)
            except Conflict as conflict:
                if attempt == _ATTEMPTS:
                    raise
                if attempt > 1:
                    self._drop_typed_over(batch, conflict)
                attempt += 1
            else:
                return batch
        raise LandingCancelled

    def _drop_typed_over(self, batch: Batch, conflict: Conflict) -> None:
        """Whoever types into a file again and again must not hold up the other edits."""
        tree = self._pool.source.work_tree
        for queued, writes in batch.stacked:
            if any(tree.entry(path) != batch.start.files.entry(path) for path in writes):
                queued.answer(Landing("conflict", str(conflict)))

    def _require(self, item: str, checks: list[Check]) -> None:
        self._checks_in_force[item] = checks
        self._checker.require(item, checks)

    def _require_earlier_checks(self, edits: list[QueuedEdit]) -> None:
        """Add the checks of other jobs, of reused items, and of those that blocked these edits."""
        source = self._pool.source
        log = self.bases.open_log()
        for owner, checks in neighbours.checks_of_others(source.store, self._workflow).items():
            self._checker.require(owner, checks)
        while self._reused:
            owner = self._reused.pop()
            self._require(owner, log.checks_of(owner))
        # An edit that was kept out must not slip in because a rerun tries it first, or alone.
        self._submitted.update(queued.item for queued in edits)
        for queued in edits:
            for owner in log.blockers_of(queued.item):
                if owner not in self._submitted and log.standing(owner, source.work_tree.entry):
                    self._require(owner, log.checks_of(owner))

    def _blame(self, blame: Blame) -> None:
        if blame.owner != blame.culprit.item:
            log = self.bases.open_log()
            log.add_blocker(blame.culprit.item, blame.owner)
            store_updates(self._storage, log.updates)
        blame.culprit.answer(Landing("broke checks", blame.message))

    def _readable_among(self, edits: list[QueuedEdit]) -> list[QueuedEdit]:
        """Read the patches of the edits that are still open. One that cannot be read is refused."""
        for queued in edits:
            if not queued.future.done():
                try:
                    queued.read_patch(self._pool.source, self.bases.open_log())
                except Conflict as conflict:
                    queued.answer(Landing("conflict", str(conflict)))
        return [queued for queued in edits if not queued.future.done()]

    def _write(self, batch: Batch) -> None:
        store = self._pool.source.store
        log = self.bases.open_log()
        written: dict[str, Entry | None] = {}

        def current(path: str) -> Entry | None:
            return written[path] if path in written else batch.start.files.entry(path)

        steps = []
        for queued, writes in batch.stacked:
            log.set_checks(queued.item, queued.verification.checks)
            if writes:
                generation = queued.base.generation
                log.add(queued.item, self._run, generation, queued.changes, writes, current)
                written.update(result_of(writes))
                steps.append((queued.item, writes))
        if not steps:
            store_updates(self._storage, log.updates)
            return
        record = LandingRecord(self._workflow, self._run, steps, ledger=log.updates)
        with self.bases.lock, store.tree_lock():
            pending = Writer(self._root, store).write(record, self._own_edit)
            self._has_written = True
            for item, writes in steps:
                self.bases.accept(item, writes)
            # The files are in place. If the rest fails, the next run's repair does it.
            with suppress(OSError, WorkflowError):
                self.bases.log_written(record, pending)
