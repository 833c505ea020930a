"""The controller's main loop, with workers or without."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

import pytest

from pytest_dynworkflow.engine.scheduler import Scheduler
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.messages import Assignment, Message, Question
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

    def __init__(self, scheduler: Scheduler, inbox: Inbox) -> None:
        self._scheduler = scheduler
        self._inbox = inbox

    def ask(self, question: Question[T]) -> T:
        __tracebackhide__ = True
        reply: Any = self._scheduler.handler.handle(question)
        if isinstance(reply, Future):
            reply = reply.result()
        value: T = reply
        return value

    def tell(self, message: Message) -> None:
        try:
            self._scheduler.handler.handle(message)
        except WorkflowError as error:
            self._inbox.post(functools.partial(self._scheduler.fail, error))


class Loop:
    """Drives the scheduler until every task has settled."""

    def __init__(
        self,
        session: pytest.Session,
        scheduler: Scheduler,
        reporter: Reporter,
        inbox: Inbox,
        signals: Signals,
    ) -> None:
        self._session = session
        self._scheduler = scheduler
        self._reporter = reporter
        self._signals = signals
        self._inbox = inbox

    def run_here(self, runner: ItemRunner) -> None:
        """Run every item in this process."""
        scheduler = self._scheduler
        reporter = self._reporter
        with self._interruptible(runner.interrupt):
            try:
                while self._catch_up():
                    if scheduler.ready:
                        task, work = scheduler.start_next("main", remote=False)
                        if isinstance(work, Assignment):
                            reporter.started(task)
                        result = runner.run(work)
                        reporter.hold(task, runner.reports)
                        scheduler.task_ended(task, result)
                        self._inbox.serve(0)
                    else:
                        self._inbox.serve(_POLL_SECONDS)
            finally:
                runner.close()
                reporter.hold(None, runner.reports)

    def run_with(self, pool: WorkerPool) -> None:
        """Run every item on a worker."""
        scheduler = self._scheduler
        deadline: float | None = None
        with self._interruptible(lambda: None):
            try:
                while self._catch_up() or pool.busy:
                    pool.dispatch()
                    if not scheduler.unsettled:
                        pool.dismiss()
                    if scheduler.interrupted and deadline is None:
                        deadline = time.monotonic() + _GRACE_SECONDS
                        pool.interrupt()
                    if deadline is not None and time.monotonic() > deadline:
                        break
                    pause = 0 if scheduler.settled else pool.next_dispatch
                    self._inbox.serve(_POLL_SECONDS if pause is None else pause)
            finally:
                pool.abandon()
            while self._catch_up():
                self._inbox.serve(_POLL_SECONDS)

    def _catch_up(self) -> bool:
        """Tell pytest what has settled. Returns whether anything is left to do."""
        scheduler = self._scheduler
        session = self._session
        reporter = self._reporter
        if scheduler.interrupted:
            scheduler.stop_landing()
        while scheduler.settled:
            session.testscollected = reporter.logged + len(scheduler.settled) + scheduler.upcoming
            reporter.log(scheduler.settled.popleft())
            if session.shouldfail and not scheduler.halted:
                scheduler.halt(str(session.shouldfail))
            if session.shouldstop and not scheduler.halted:
                scheduler.cut_off = scheduler.cut_off or str(session.shouldstop)
                scheduler.halt(scheduler.cut_off)
        session.testscollected = reporter.logged + scheduler.upcoming
        scheduler.land_what_waits()
        return scheduler.unsettled > 0

    @contextmanager
    def _interruptible(self, interrupt_item: Callable[[], None]) -> Iterator[None]:
        def stop(reason: str) -> None:
            self._inbox.post(lambda: self._scheduler.interrupt(reason))
            interrupt_item()

        with self._signals.sent_to(stop) as waited:
            if waited:
                self._scheduler.interrupt(waited)
            yield
