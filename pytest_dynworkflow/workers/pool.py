"""The controller's side of its workers, however they are started."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pytest

from pytest_dynworkflow.engine.scheduler import Scheduler
from pytest_dynworkflow.engine.task import Task
from pytest_dynworkflow.model import messages, wire
from pytest_dynworkflow.model.errors import CutOff, SetupError, WorkflowError
from pytest_dynworkflow.model.outcome import ItemOutcome
from pytest_dynworkflow.project.snapshot import Snapshot
from pytest_dynworkflow.workers.checkout import Checkout
from pytest_dynworkflow.workers.pacing import Pacing
from pytest_dynworkflow.workers.report_transport import unpack
from pytest_dynworkflow.workers.worker import ERRORS, UNASKED


class WorkerHandle(Protocol):
    """The controller's end of one worker. What it sends reaches the pool on the main thread."""

    id: str
    remote: bool
    node: object
    """What pytest's reporters expect as `report.node`."""

    def send(self, text: str) -> None:
        """Send from any thread. To a worker that is gone, it does nothing."""

    def interrupt(self) -> None: ...


class Launcher(Protocol):
    """What starts workers: by forking, or through xdist."""

    @property
    def room(self) -> int:
        """How many more workers may be started now."""

    def start(
        self, on_text: Callable[[WorkerHandle, str], None], on_end: Callable[[WorkerHandle], None]
    ) -> WorkerHandle:
        """Start a worker. Raises SetupError if it cannot be had, and never tries it again."""

    def retire(self, handle: WorkerHandle) -> None:
        """Start no other worker in this one's place."""

    def close(self) -> None:
        """End every worker that is left."""


class ReportReceiver(Protocol):
    """What passes the workers' reports on to pytest."""

    def started(self, task: Task) -> None: ...

    def hold(self, task: Task | None, reports: list[pytest.TestReport]) -> None: ...

    def crashed(self, task: Task, reason: str, node: object) -> None: ...


@dataclass
class _WorkerState:
    """What the pool knows about one worker."""

    greeted: bool = False
    dismissed: bool = False
    task: Task | None = None


class WorkerPool:
    """Gives one item to each idle worker, and starts a worker only when an item waits for one."""

    def __init__(
        self,
        config: pytest.Config,
        scheduler: Scheduler,
        reporter: ReportReceiver,
        launcher: Launcher,
        checkout: Checkout | None,
    ) -> None:
        self._config = config
        self._scheduler = scheduler
        self._reporter = reporter
        self._launcher = launcher
        self._checkout = checkout
        self._workers: dict[WorkerHandle, _WorkerState] = {}
        self._idle: list[WorkerHandle] = []
        self._pacing = Pacing()
        self._starting = 0
        self._crashes = 0
        self._trouble = "none could be started"

    @property
    def busy(self) -> bool:
        return bool(self._workers)

    def dispatch(self) -> None:
        """Hand ready tasks to idle workers, and start one more worker if tasks are left over."""
        scheduler = self._scheduler
        while scheduler.ready and self._idle and not self._pacing.seconds_to_wait():
            handle = self._idle.pop()
            self._count_in(handle)
            task, work = scheduler.start_next(handle.id, remote=handle.remote)
            self._workers[handle].task = task
            handle.send(wire.encode([UNASKED, work, None]))
            self._reporter.started(task)
        if self._wants_workers and not self._idle and not self._pacing.seconds_to_wait():
            try:
                handle = self._launcher.start(self._on_text, self._on_end)
            except SetupError as error:
                self._note_trouble(str(error))
            else:
                self._workers[handle] = _WorkerState()
                self._starting += 1
                self._count_in(handle)
        if scheduler.ready and not self._workers and not self._launcher.room:
            scheduler.fail(SetupError(f"no worker is left: {self._trouble}"))

    @property
    def next_dispatch(self) -> float | None:
        """Seconds until `dispatch` has more to do. None if only a message can bring that about."""
        if self._wants_workers or (self._scheduler.ready and self._idle):
            return self._pacing.seconds_to_wait()
        return None

    @property
    def _wants_workers(self) -> bool:
        return self._scheduler.ready > self._starting and self._launcher.room > 0

    def interrupt(self) -> None:
        for handle, worker in self._workers.items():
            if worker.task is not None:
                handle.interrupt()

    def dismiss(self) -> None:
        """Tell every worker to end."""
        for handle in self._workers:
            self._dismiss(handle)

    def abandon(self) -> None:
        """Give up on the workers that are left."""
        for handle in list(self._workers):
            self._on_end(handle)

    def _count_in(self, handle: WorkerHandle) -> None:
        if not handle.remote:
            self._pacing.started(handle.id)

    def _dismiss(self, handle: WorkerHandle) -> None:
        if not self._workers[handle].dismissed:
            self._workers[handle].dismissed = True
            handle.send(wire.encode([UNASKED, None, None]))

    def _note_trouble(self, text: str) -> None:
        self._trouble = text
        self._scheduler.handler.notice(text)

    def _on_text(self, handle: WorkerHandle, text: str) -> None:
        worker = self._workers.get(handle)
        if worker is None:
            return
        try:
            number, message = wire.decode(text)
        except ValueError:  # it was interrupted in the middle of a message
            self._on_end(handle)
            return
        match message:
            case messages.WorkDone():
                self._on_done(handle, worker, message)
            case messages.Hello() | messages.Unusable():
                self._on_greeting(handle, worker, message)
            case messages.Goodbye():
                self._reporter.hold(None, unpack(self._config, message.reports, handle.node))
            case _:
                self._on_message(handle, number, message)

    def _on_greeting(
        self,
        handle: WorkerHandle,
        worker: _WorkerState,
        greeting: messages.Hello | messages.Unusable,
    ) -> None:
        worker.greeted = True
        self._pacing.ended(handle.id)
        self._starting -= 1
        problem = None
        if isinstance(greeting, messages.Unusable):
            problem = greeting.reason
        elif self._checkout is not None and greeting.checkout is not None:
            problem = self._checkout.difference(Snapshot(greeting.checkout))
        if problem:
            self._note_trouble(f"worker {handle.id} was not used: {problem}")
            self._launcher.retire(handle)
            self._dismiss(handle)
        elif not worker.dismissed:
            self._idle.append(handle)

    def _on_done(self, handle: WorkerHandle, worker: _WorkerState, done: messages.WorkDone) -> None:
        task = worker.task
        assert task is not None
        worker.task = None
        self._pacing.ended(handle.id)
        self._reporter.hold(task, unpack(self._config, done.reports, handle.node))
        self._idle.append(handle)
        self._scheduler.task_ended(task, done.result)

    def _on_message(self, handle: WorkerHandle, number: int, message: messages.Message) -> None:
        if self._checkout is not None and handle.remote and isinstance(message, messages.OpenCall):
            # Whatever its clock says, it sees the project as it was when checkouts were compared.
            message.inputs = replace(message.inputs, copied_at=self._checkout.taken)
        try:
            reply = self._scheduler.handler.handle(message)
        except (WorkflowError, CutOff) as error:
            if number != UNASKED:
                _send_error(handle, number, error)
            elif isinstance(error, WorkflowError):
                self._scheduler.fail(error)
            return
        if isinstance(reply, Future):
            reply.add_done_callback(functools.partial(_send_result, handle, number))
        elif number != UNASKED:
            handle.send(wire.encode([number, reply, None]))

    def _on_end(self, handle: WorkerHandle) -> None:
        worker = self._workers.pop(handle, None)
        if worker is None:
            return
        if handle in self._idle:
            self._idle.remove(handle)
        if not worker.greeted:
            self._starting -= 1
            self._launcher.retire(handle)
            if not worker.dismissed:
                self._note_trouble(f"worker {handle.id} ended before it was ready")
        if worker.task is not None:
            self._on_crash(handle, worker.task)

    def _on_crash(self, handle: WorkerHandle, task: Task) -> None:
        scheduler = self._scheduler
        self._crashes += 1
        limit = self._config.getoption("maxworkerrestart")
        if limit is not None and self._crashes > int(limit):
            self._launcher.retire(handle)
        if scheduler.interrupted:
            outcome = ItemOutcome("not run", scheduler.halted or "")
        elif handle.remote and not task.lost_a_worker:
            task.lost_a_worker = True
            self._note_trouble(f"worker {handle.id} was lost; its item went to another")
            scheduler.run_again(task)
            return
        else:
            reason = f"worker {handle.id} crashed while running {task.nodeid}"
            self._reporter.crashed(task, reason, handle.node)
            outcome = ItemOutcome("failed", reason, "crash")
        scheduler.task_ended(task, messages.ItemEnded(outcome))


def _send_result(handle: WorkerHandle, number: int, future: Future[Any]) -> None:
    if error := future.exception():
        _send_error(handle, number, error)
    else:
        handle.send(wire.encode([number, future.result(), None]))


def _send_error(handle: WorkerHandle, number: int, error: BaseException) -> None:
    kind = next((name for name, cls in ERRORS.items() if isinstance(error, cls)), "ItemError")
    handle.send(wire.encode([number, str(error), kind]))
