"""The controller's main loop, with workers or without."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

import pytest

from pytest_dynworkflow.engine.scheduler import Scheduler
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.messages import Message, Question
from pytest_dynworkflow.pytest_plugin.reporting import Reporter
from pytest_dynworkflow.pytest_plugin.runtest import ItemRunner
from pytest_dynworkflow.pytest_plugin.signals import Signals
from pytest_dynworkflow.workers.inbox import Inbox
from pytest_dynworkflow.workers.pool import WorkerPool

T = TypeVar("T")
_POLL_SECONDS = 0.5
# For an interrupted item to end its processes and tear down its fixtures.
_GRACE_SECONDS = 3.0


class LocalChannel:
    """The way to the controller for an item that runs in its process."""

    def __init__(self, engine: Scheduler, inbox: Inbox) -> None:
        self._engine = engine
        self._inbox = inbox

    def ask(self, question: Question[T]) -> T:
        __tracebackhide__ = True
        reply: Any = self._engine.desk.handle(question)
        value: T = reply.result() if isinstance(reply, Future) else reply
        return value

    def tell(self, message: Message) -> None:
        try:
            self._engine.desk.handle(message)
        except WorkflowError as error:
            self._inbox.post(lambda error=error: self._engine.fail(error))  # type: ignore[misc]


class Loop:
    def __init__(
        self,
        session: pytest.Session,
        engine: Scheduler,
        reporter: Reporter,
        inbox: Inbox,
        signals: Signals,
    ) -> None:
        self._session = session
        self._engine = engine
        self._reporter = reporter
        self._signals = signals
        self._inbox = inbox

    def run_here(self, runner: ItemRunner) -> None:
        engine, reporter = self._engine, self._reporter
        with self._interruptible(runner.interrupt):
            try:
                while self._catch_up():
                    if engine.ready:
                        task, job = engine.next_job("main", remote=False)
                        if job.workflow:
                            reporter.started(task)
                        end = runner.run(job)
                        reporter.hold(task, runner.reports)
                        engine.job_ended(task, end)
                        self._inbox.serve(0)
                    else:
                        self._inbox.serve(_POLL_SECONDS)
            finally:
                runner.close()
                reporter.hold(None, runner.reports)

    def run_with(self, crew: WorkerPool) -> None:
        engine = self._engine
        deadline: float | None = None
        with self._interruptible(lambda: None):
            try:
                while self._catch_up() or crew.busy:
                    crew.dispatch()
                    if not engine.unsettled:
                        crew.dismiss()
                    if engine.stopping and deadline is None:
                        deadline = time.monotonic() + _GRACE_SECONDS
                        crew.interrupt()
                    if deadline is not None and time.monotonic() > deadline:
                        break
                    pause = 0 if engine.settled else crew.next_dispatch
                    self._inbox.serve(_POLL_SECONDS if pause is None else pause)
            finally:
                crew.abandon()
            while self._catch_up():
                self._inbox.serve(_POLL_SECONDS)

    def _catch_up(self) -> bool:
        """Tell pytest what has settled. False once nothing is left to do."""
        engine, session, reporter = self._engine, self._session, self._reporter
        if engine.stopping:
            engine.stop_landing()
        while engine.settled:
            session.testscollected = reporter.logged + len(engine.settled) + engine.upcoming
            reporter.log(engine.settled.popleft())
            if session.shouldfail and not engine.halted:
                engine.halt(str(session.shouldfail))
            if session.shouldstop and not engine.halted:
                engine.cut_off = engine.cut_off or str(session.shouldstop)
                engine.halt(engine.cut_off)
        session.testscollected = reporter.logged + engine.upcoming
        engine.land_what_waits()
        return engine.unsettled > 0

    @contextmanager
    def _interruptible(self, interrupt_item: Callable[[], None]) -> Iterator[None]:
        def stop(reason: str) -> None:
            self._inbox.post(lambda: self._engine.interrupt(reason))
            interrupt_item()

        with self._signals.sent_to(stop) as waited:
            if waited:
                self._engine.interrupt(waited)
            yield
