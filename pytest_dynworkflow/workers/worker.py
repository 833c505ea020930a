"""A worker's life: take a job, run it, say how it ended. Forked or started by xdist, alike."""

from __future__ import annotations

import itertools
import signal
import threading
import types
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import pytest

from pytest_dynworkflow.model import wire
from pytest_dynworkflow.model.errors import CutOff, ItemError, SetupError
from pytest_dynworkflow.model.messages import Assignment, Done, Hello, ItemEnd, Message, Question
from pytest_dynworkflow.workers.report_transport import pack

T = TypeVar("T")
UNASKED = 0
"""In place of a question's number: a message that wants no reply, or a job."""
ERRORS: dict[str, type[BaseException]] = {e.__name__: e for e in (SetupError, CutOff, ItemError)}


class Connection(Protocol):
    def send(self, text: str, /) -> None: ...

    def receive(self) -> str: ...


class RemoteChannel:
    """Whichever thread waits for a reply reads for all, so a lone caller needs no second thread."""

    connection: Connection

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._sending = threading.Lock()
        self._arrived = threading.Condition()
        self._reading = False
        self._replies: dict[int, tuple[Any, str]] = {}
        self._jobs: deque[Assignment | None] = deque()

    def ask(self, question: Question[T]) -> T:
        __tracebackhide__ = True
        number = next(self._numbers)
        self._write(number, question)
        self._read_until(lambda: number in self._replies)
        value, error = self._replies.pop(number)
        if error:
            raise ERRORS[error](value)
        reply: T = value
        return reply

    def tell(self, message: Message | Hello | Done) -> None:
        self._write(UNASKED, message)

    def next_job(self) -> Assignment | None:
        self._read_until(lambda: bool(self._jobs))
        return self._jobs.popleft()

    def _write(self, number: int, message: object) -> None:
        text = wire.encode([number, message])
        with self._sending:
            self.connection.send(text)

    def _read_until(self, here: Callable[[], bool]) -> None:
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: here() or not self._reading)
                if here():
                    return
                self._reading = True
            try:
                number, value, error = wire.decode(self.connection.receive())
                if number == UNASKED:
                    self._jobs.append(value)
                else:
                    self._replies[number] = value, error
            finally:
                with self._arrived:
                    self._reading = False
                    self._arrived.notify_all()


class AssignmentRunner(Protocol):
    """What runs items inside a worker."""

    reports: list[pytest.TestReport]
    """pytest's reports on the assignment that ran last."""

    def run(self, assignment: Assignment, /) -> ItemEnd: ...

    def interrupt(self, signal: int, frame: types.FrameType | None, /) -> None: ...

    def close(self) -> None: ...


class Worker:
    """A pytest plugin. One that is made before a fork serves in each copy, at no further cost."""

    def __init__(
        self, config: pytest.Config, channel: RemoteChannel, runner: AssignmentRunner
    ) -> None:
        self._config = config
        self._line = channel
        self._runner = runner
        config.pluginmanager.register(self)
        config.option.maxfail = 0  # the controller counts

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Catches the reports of ordinary tests, which pytest's own protocol logs."""
        self._runner.reports.append(report)

    def serve(self, connection: Connection, hello: Hello) -> None:
        config, line, runner = self._config, self._line, self._runner
        line.connection = connection
        signal.signal(signal.SIGINT, runner.interrupt)
        signal.signal(signal.SIGTERM, runner.interrupt)
        try:
            line.tell(hello)
            while (job := line.next_job()) is not None:
                end = runner.run(job)
                line.tell(Done(end, pack(config, runner.reports)))
        finally:
            runner.close()
        line.tell(Done(ItemEnd(), pack(config, runner.reports)))


def refuse(connection: Connection, reason: str) -> None:
    """In place of serving."""
    connection.send(wire.encode([UNASKED, Hello(reason)]))
