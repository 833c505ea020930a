"""A run from start to end: which item goes next, and what follows when one ends."""

from __future__ import annotations

import heapq
import itertools
import json
import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace

from pytest_dynworkflow.engine.calls import OnCall
from pytest_dynworkflow.engine.caught import honest_outcome
from pytest_dynworkflow.engine.clock import Clock
from pytest_dynworkflow.engine.decide import Reuse, RunItem, decide
from pytest_dynworkflow.engine.handler import RequestHandler
from pytest_dynworkflow.engine.job import Job, Workflow
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.engine.task import Execution, ItemTask, Task
from pytest_dynworkflow.journal.backup import backup_of
from pytest_dynworkflow.journal.store import Journal, JournalFailed
from pytest_dynworkflow.model.edits import Landing
from pytest_dynworkflow.model.errors import SetupError, WorkflowError
from pytest_dynworkflow.model.messages import (
    Aborted,
    Assignment,
    ItemEnded,
    OrdinaryTest,
    Restart,
    Work,
    WorkResult,
)
from pytest_dynworkflow.model.outcome import DONE, ItemOutcome
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workflow.graph import ItemNode

_FEW_CHECKS = 8
# A rough pace for a model that reads a file.
_BYTES_PER_SECOND = 1000


class Scheduler:
    """Queues the items that are ready, hands them out, and takes in how they ended.

    Only the main thread uses it. Other threads go through `handler`, or through `post`.
    """

    def __init__(
        self,
        settings: Settings,
        project: Project,
        workflows: list[Workflow],
        mask: Mask,
        on_call: OnCall,
        post: Callable[[Callable[[], None]], None],
        clock: Clock,
    ) -> None:
        """`post` has a callback run on the main thread."""
        backup = backup_of(project.root, settings.journal, settings.cache)
        self.journal = Journal.open(settings.journal, backup=backup, mask=mask)
        if settings.journal is None:
            self.journal.notices.append(
                "pytest's cache is off, so answers cannot be kept and a rerun pays for all again. "
                "--wf-journal PATH keeps them elsewhere."
            )
        self.jobs = [Job(each, settings, project, self.journal, mask) for each in workflows]
        self.handler = RequestHandler(settings, project, self.jobs, on_call, clock)
        self.settled: deque[Task] = deque()
        """Tasks with a final outcome that pytest has yet to hear of."""
        self.cut_off: str | None = None
        """Why some item did not run to its end, other than -x."""
        self.halted: str | None = None
        """Why no further item starts."""
        self.interrupted = False
        """Whether the items under way are to end too."""
        self.error: WorkflowError | None = None
        self._settings = settings
        self._root = project.root
        self._post = post
        self._clock = clock
        self._queue: list[tuple[tuple[float, ...], Task]] = []
        self._numbers = itertools.count(1)
        self._ordinary_tests = 0
        self._waiting_to_land = 0
        self._saw_writes = False
        self._checks: set[str] = set()

    @property
    def ready(self) -> int:
        """How many tasks could start now."""
        # With one worker, each item sees the edits of those before it, while checking is cheap.
        lands_in_turn = self._settings.workers <= 1 and len(self._checks) <= _FEW_CHECKS
        if lands_in_turn and self._waiting_to_land:
            return 0
        return len(self._queue)

    @property
    def unsettled(self) -> int:
        """How many tasks are queued, running, or waiting for their edit to land."""
        return len(self._queue) + len(self.handler.running) + self._waiting_to_land

    @property
    def upcoming(self) -> int:
        """How many known tasks have not settled, those that are not ready yet included."""
        return self._ordinary_tests + sum(job.graph.unfinished for job in self.jobs)

    def start(self, ordinary_tests: Iterable[str]) -> None:
        for notice in self.journal.notices:
            self.handler.notice(notice)
        for nodeid in ordinary_tests:
            self._ordinary_tests += 1
            self._enqueue(Task(nodeid))
        for job in self.jobs:
            job.folder.heartbeat()
            self._take_ready(job, job.start())

    def start_next(self, worker: str, *, remote: bool) -> tuple[Task, Work]:
        """Take the next task off the queue. Returns it, with what to tell the worker."""
        _, task = heapq.heappop(self._queue)
        task.number = next(self._numbers)
        with self.handler.lock:
            self.handler.running[task.number] = task
            if not isinstance(task, ItemTask):
                return task, OrdinaryTest(task.nodeid)
            task.execution = Execution(remote)
            record = task.item.record
            record.status = "running"
            record.worker = worker
            record.started = self._clock.now()
            try:
                task.job.cache.begin_item(record.name, record.parent)
            except JournalFailed as error:
                self.handler.note_storage_failure(error)
            task.job.folder.event("item", item=record.name, status="running", worker=worker)
        return task, self._assignment(task)

    def task_ended(self, task: Task, result: WorkResult) -> None:
        self.handler.release(task)
        if isinstance(result, Aborted):
            if result.kind == "setup error":
                self.fail(SetupError(result.reason))
            else:
                self.interrupt(result.reason)
            result = ItemEnded(ItemOutcome("not run", result.reason))
        if not isinstance(task, ItemTask):
            self._ordinary_tests -= 1
            self.settled.append(task)
            return
        if failure := self.handler.storage_failure:
            # An edit must not land while the answer behind it may be lost: a rerun would redo it.
            result = ItemEnded(ItemOutcome("not run", failure))
            self._halt_for_storage()
        elif limit := task.execution.exceeded_limit:
            result = ItemEnded(ItemOutcome("failed", limit, "error"))
        if isinstance(result, Restart):
            calls = task.item.record.calls
            task.restarted = True
            task.why_restarted = calls[-1].why if calls else None
            self._requeue(task)
        elif task.only_replays and result.outcome.status not in DONE:
            self._leave_out(task)
        else:
            self._item_ended(task, result)

    def run_again(self, task: Task) -> None:
        """Queue a running task anew, since its worker was lost."""
        self.handler.release(task)
        self._requeue(task)

    def land_what_waits(self) -> None:
        """Have the merge queues stop waiting for larger batches, if nothing else can happen."""
        if self._waiting_to_land and not self.ready and not self.handler.running:
            for edits in self.handler.edits.values():
                edits.flush()

    def halt(self, reason: str) -> None:
        """Start no further item. Those under way go on."""
        self.halted = self.halted or reason
        while self._queue:
            _, task = self._queue.pop()
            if isinstance(task, ItemTask):
                task.item.set_outcome(ItemOutcome("not run", self.halted))
                self._take_ready(task.job, self._settle(task))
            else:
                self._ordinary_tests -= 1

    def interrupt(self, reason: str) -> None:
        """Stop the run, with the items that are under way."""
        if not self.interrupted:
            self.interrupted = True
            self.cut_off = reason
        self._stop_calls(reason)

    def fail(self, error: WorkflowError) -> None:
        """Stop the run, which then ends as a usage error."""
        self.error = self.error or error
        self._stop_calls("the run stopped on an error")

    def stop_landing(self) -> None:
        for edits in self.handler.edits.values():
            with suppress(OSError):  # the next run removes the copies that are left
                edits.cancel()

    def close(self) -> None:
        self.handler.calls.close()
        self.stop_landing()
        self.handler.calls.keep_the_rest()
        for job in self.jobs:
            try:
                job.close()
            except WorkflowError as error:
                job.notice(str(error))
        self.journal.close()
        for notice in self.journal.notices:
            self.handler.notice(notice)

    def will_write(self, path: str) -> None:
        """Note that a hook or a plugin is about to write a file of the project."""
        self._saw_writes = True
        for job in self.jobs:
            job.cache.will_write(path)

    def note_late_writes(self) -> None:
        """Store what plugins wrote at the end of the session, when the journal was closed."""
        if not self._saw_writes or self._settings.journal is None:
            return
        path = self._settings.journal
        mask = self.journal.redactor.mask
        # If this fails those files count as changes, which is safe.
        with suppress(WorkflowError), closing(Journal.open(path, mask=mask)) as journal:
            for job in self.jobs:
                job.cache.note_late_writes(journal)

    def _take_ready(self, job: Job, items: list[ItemNode]) -> None:
        """Queue the ready items that are to run, and settle the others."""
        ready = deque(items)
        while ready:
            item = ready.popleft()
            task = ItemTask(item.record.nodeid, job, item)
            try:
                with self.handler.lock:
                    decision = decide(item, job)
                    job.apply(item, decision)
                    action = decision.action
                    if isinstance(action, Reuse):
                        self.handler.edits[job].reuse(item, action.earlier.outcome)
                        self.handler.calls.show_earlier(job, item.record, action.earlier.calls)
            except (JournalFailed, OSError) as error:
                self.handler.note_storage_failure(error)
                self._halt_for_storage()
                action = RunItem()
            if isinstance(action, RunItem):
                task.only_replays = action.only_replays
                if self.halted is None:
                    self._enqueue(task)
                    continue
                item.set_outcome(ItemOutcome("not run", self.halted))
            ready += self._settle(task)

    def _enqueue(self, task: Task) -> None:
        priority: tuple[float, ...] = (0, 0, 0)
        if isinstance(task, ItemTask):
            priority = self._priority(task)
        heapq.heappush(self._queue, ((*priority, next(self._numbers)), task))

    def _priority(self, task: ItemTask) -> tuple[float, ...]:
        """Put failures first under --ff, then started chains, then the longest items."""
        earlier = task.job.outcomes.earlier.get(task.item.name)
        was_done = earlier is not None and earlier.status in DONE
        seconds = 0.0
        if self._settings.workers > 1:  # with one worker, the order does not change the time
            seconds = earlier.seconds if earlier else self._guess_seconds(task.item)
        return self._settings.failed_first and was_done, -len(task.item.step.upstream), -seconds

    def _guess_seconds(self, item: ItemNode) -> float:
        """Guess how long a new item takes, from the size of the file that is its value."""
        value = item.record.value or ""
        if value.startswith('"'):
            with suppress(OSError, ValueError):
                size = os.path.getsize(f"{self._root}/{json.loads(value)}")  # noqa: PTH202
                return size / _BYTES_PER_SECOND
        return 0.0

    def _requeue(self, task: Task) -> None:
        if isinstance(task, ItemTask):
            record = task.item.record
            record.status = "pending"
            record.sections = []
            record.calls = [call for call in record.calls if call.attempts]
        self._enqueue(task)
        if self.halted:
            self.halt(self.halted)

    def _assignment(self, task: ItemTask) -> Assignment:
        item = task.item
        lineage = item.lineage
        lacks_edits = task.execution.remote or not self._settings.apply
        return Assignment(
            task=task.number,
            nodeid=task.nodeid,
            workflow=task.job.run.workflow,
            name=item.name,
            step=item.step.name,
            id=item.id,
            variant=item.variant,
            value=item.record.value,
            feeds=item.step.feeds,
            history=item.earlier_rounds,
            lineage=lineage,
            needs_copy=bool(lineage) and lacks_edits,
        )

    def _leave_out(self, task: ItemTask) -> None:
        """Settle an item outside the selection that did not get through on its old answers."""
        record = task.item.record
        record.calls = []
        record.sections = []
        task.item.set_outcome(ItemOutcome("deselected", "its earlier outcome no longer holds"))
        self._take_ready(task.job, self._settle(task))

    def _item_ended(self, task: ItemTask, ended: ItemEnded) -> None:
        """Take in how an item's Python ended. An edit that may land makes the outcome wait."""
        ended.outcome = honest_outcome(task, ended.outcome)
        if ended.outcome.status == "not run" and self.halted is None:
            self.cut_off = self.cut_off or ended.outcome.reason
        record = task.item.record
        try:
            with self.handler.lock:
                record.seconds = self._clock.now() - (record.started or 0.0)
                record.missing = task.item.missing
                task.job.run.add_source_notes(ended.sources)
                if record.missing and ended.outcome.status == "passed":
                    ended.outcome = _partial(ended.outcome, record.missing)
                landing = self.handler.edits[task.job].submit(task, ended)
        except (WorkflowError, OSError) as error:
            self._conclude(task, ended, _not_applied(error))
            return
        if landing is None:
            self._conclude(task, ended, None)
            return
        self._waiting_to_land += 1
        self._checks.update(check.identity for check in ended.verification.checks)
        landing.add_done_callback(lambda _: self._post(lambda: self._landed(task, ended, landing)))

    def _landed(self, task: ItemTask, ended: ItemEnded, future: Future[Landing]) -> None:
        self._waiting_to_land -= 1
        try:
            landing = future.result()
        except (WorkflowError, OSError) as error:
            landing = _not_applied(error)
        self._conclude(task, ended, landing)

    def _conclude(self, task: ItemTask, ended: ItemEnded, landing: Landing | None) -> None:
        """Give an item that ran its final outcome, and keep that in the journal."""
        outcome = ended.outcome
        execution = task.execution
        try:
            with self.handler.lock:
                if landing is not None:
                    outcome = self.handler.edits[task.job].after_landing(
                        task.item, outcome, landing
                    )
                task.item.set_outcome(outcome)
                task.job.outcomes.keep(
                    task.item,
                    outcome,
                    execution.answered,
                    ended.sources,
                    used_workspace=execution.base is not None,
                )
        except (JournalFailed, OSError) as error:
            self.handler.note_storage_failure(error)
            self._halt_for_storage()
        except WorkflowError as error:
            self.fail(error)
        self._take_ready(task.job, self._settle(task))

    def _settle(self, task: ItemTask) -> list[ItemNode]:
        """Announce an item's final outcome, and return the items that are ready because of it."""
        record = task.item.record
        self.settled.append(task)
        with self.handler.lock:
            folder = task.job.folder
            folder.event("item", item=record.name, status=record.status, reason=record.reason)
            try:
                return task.job.end_item(task.item)
            except SetupError as error:
                self.fail(error)
                return []

    def _halt_for_storage(self) -> None:
        reason = self.handler.storage_failure
        assert reason is not None
        self.cut_off = self.cut_off or reason
        self.halt(reason)

    def _stop_calls(self, reason: str) -> None:
        with self.handler.lock:
            self.handler.limiter.stop(reason)
        self.halt(reason)


def _partial(outcome: ItemOutcome, missing: list[str]) -> ItemOutcome:
    reason = f"missing {', '.join(missing[:3])}"
    if len(missing) > 3:
        reason += f" and {len(missing) - 3} more"
    return replace(outcome, status="partial", reason=reason)


def _not_applied(error: Exception) -> Landing:
    return Landing("conflict", f"its edit could not be applied: {error}")
