"""The controller's side of its workers, however they are started."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pytest

from pytest_dynworkflow.engine.job import Task
from pytest_dynworkflow.engine.scheduler import Scheduler
from pytest_dynworkflow.model import wire
from pytest_dynworkflow.model.errors import CutOff, SetupError, WorkflowError
from pytest_dynworkflow.model.messages import Done, Hello, ItemEnd, Message, OpenCall, Recall
from pytest_dynworkflow.workers.checkout import Checkout
from pytest_dynworkflow.workers.pacing import Pacing
from pytest_dynworkflow.workers.report_transport import unpack
from pytest_dynworkflow.workers.worker import ERRORS, UNASKED


class WorkerHandle(Protocol):
    """One worker process. Its text and its end reach the `WorkerPool` on the main thread."""

    id: str
    remote: bool
    node: object
    """What pytest's reporters expect as `report.node`."""

    def send(self, text: str) -> None:
        """From any thread. To a worker that is gone, it does nothing."""

    def interrupt(self) -> None: ...


class Launcher(Protocol):
    @property
    def room(self) -> int:
        """How many more workers may be started now."""

    def start(
        self, on_text: Callable[[WorkerHandle, str], None], on_end: Callable[[WorkerHandle], None]
    ) -> WorkerHandle:
        """Raises SetupError if that worker cannot be had, and never tries it again."""

    def retire(self, link: WorkerHandle) -> None:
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
    greeted: bool = False
    dismissed: bool = False
    task: Task | None = None


class WorkerPool:
    """Gives one item to each idle worker, and starts a worker only when an item waits for one."""

    def __init__(
        self,
        config: pytest.Config,
        engine: Scheduler,
        reporter: ReportReceiver,
        launcher: Launcher,
        checkout: Checkout | None,
    ) -> None:
        self._config = config
        self._engine = engine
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
        engine = self._engine
        while engine.ready and self._idle and not self._pacing.wait():
            link = self._idle.pop()
            self._count_in(link)
            task, job = engine.next_job(link.id, remote=link.remote)
            self._workers[link].task = task
            link.send(wire.encode([UNASKED, job, ""]))
            self._reporter.started(task)
        if self._wants_workers and not self._idle and not self._pacing.wait():
            try:
                link = self._launcher.start(self._on_text, self._on_end)
            except SetupError as error:
                self._note_trouble(str(error))
            else:
                self._workers[link] = _WorkerState()
                self._starting += 1
                self._count_in(link)
        if engine.ready and not self._workers and not self._launcher.room:
            engine.fail(SetupError(f"no worker is left: {self._trouble}"))

    @property
    def next_dispatch(self) -> float | None:
        """Seconds until `dispatch` has more to do. None if only a message can bring that about."""
        waits = self._wants_workers or (self._engine.ready and self._idle)
        return self._pacing.wait() if waits else None

    @property
    def _wants_workers(self) -> bool:
        return self._engine.ready > self._starting and self._launcher.room > 0

    def interrupt(self) -> None:
        for link, worker in self._workers.items():
            if worker.task is not None:
                link.interrupt()

    def dismiss(self) -> None:
        for link in self._workers:
            self._dismiss(link)

    def abandon(self) -> None:
        """Give up on the workers that are left."""
        for link in list(self._workers):
            self._on_end(link)

    def _count_in(self, link: WorkerHandle) -> None:
        if not link.remote:
            self._pacing.started(link.id)

    def _dismiss(self, link: WorkerHandle) -> None:
        if not self._workers[link].dismissed:
            self._workers[link].dismissed = True
            link.send(wire.encode([UNASKED, None, ""]))

    def _note_trouble(self, text: str) -> None:
        self._trouble = text
        self._engine.desk.notice(text)

    def _on_text(self, link: WorkerHandle, text: str) -> None:
        worker = self._workers.get(link)
        if worker is None:
            return
        try:
            number, message = wire.decode(text)
        except ValueError:  # it was interrupted in the middle of a message
            self._on_end(link)
            return
        if isinstance(message, Done):
            self._on_done(link, worker, message)
        elif isinstance(message, Hello):
            self._on_hello(link, worker, message)
        else:
            self._on_message(link, number, message)

    def _on_hello(self, link: WorkerHandle, worker: _WorkerState, hello: Hello) -> None:
        worker.greeted = True
        self._pacing.ended(link.id)
        self._starting -= 1
        problem = hello.error
        if self._checkout is not None and hello.checkout is not None:
            problem = self._checkout.difference(hello.checkout)
        if problem:
            self._note_trouble(f"worker {link.id} was not used: {problem}")
            self._launcher.retire(link)
            self._dismiss(link)
        elif not worker.dismissed:
            self._idle.append(link)

    def _on_done(self, link: WorkerHandle, worker: _WorkerState, done: Done) -> None:
        task, worker.task = worker.task, None
        self._pacing.ended(link.id)
        self._reporter.hold(task, unpack(self._config, done.reports, link.node))
        if task is not None:
            self._idle.append(link)
            self._engine.job_ended(task, done.end)

    def _on_message(self, link: WorkerHandle, number: int, message: Message) -> None:
        if self._checkout is not None and link.remote and isinstance(message, OpenCall | Recall):
            # Whatever its clock says, it sees the project as it was when checkouts were compared.
            message.watch = replace(message.watch, since=self._checkout.taken)
        try:
            reply = self._engine.desk.handle(message)
        except (WorkflowError, CutOff) as error:
            if number != UNASKED:
                _send_error(link, number, error)
            elif isinstance(error, WorkflowError):
                self._engine.fail(error)
            return
        if isinstance(reply, Future):
            reply.add_done_callback(functools.partial(_send_result, link, number))
        elif number != UNASKED:
            link.send(wire.encode([number, reply, ""]))

    def _on_end(self, link: WorkerHandle) -> None:
        worker = self._workers.pop(link, None)
        if worker is None:
            return
        engine, task = self._engine, worker.task
        if link in self._idle:
            self._idle.remove(link)
        if not worker.greeted:
            self._starting -= 1
            self._launcher.retire(link)
            if not worker.dismissed:
                self._note_trouble(f"worker {link.id} ended before it was ready")
        if task is None:
            return
        self._crashes += 1
        limit = self._config.getoption("maxworkerrestart")
        if limit is not None and self._crashes > int(limit):
            self._launcher.retire(link)
        if engine.stopping:
            engine.job_ended(task, ItemEnd("not run", engine.halted))
        elif link.remote and not task.lost:
            task.lost = True
            self._note_trouble(f"worker {link.id} was lost; its item went to another")
            engine.desk.release(task)
            engine.run_again(task)
        else:
            reason = f"worker {link.id} crashed while running {task.nodeid}"
            self._reporter.crashed(task, reason, link.node)
            engine.job_ended(task, ItemEnd("failed", reason, "crash"))


def _send_result(link: WorkerHandle, number: int, future: Future[Any]) -> None:
    if error := future.exception():
        _send_error(link, number, error)
    else:
        link.send(wire.encode([number, future.result(), ""]))


def _send_error(link: WorkerHandle, number: int, error: BaseException) -> None:
    kind = next((name for name, cls in ERRORS.items() if isinstance(error, cls)), "ItemError")
    link.send(wire.encode([number, str(error), kind]))
