"""A worker's life: take work, run it, say how it ended. It is the same however it was started."""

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
from pytest_dynworkflow.model.messages import (
    Goodbye,
    Hello,
    Message,
    Question,
    Unusable,
    Work,
    WorkDone,
    WorkResult,
)
from pytest_dynworkflow.workers.report_transport import pack

T = TypeVar("T")
UNASKED = 0
"""Stands in place of a question's number, for work and for a message that wants no reply."""

ERRORS: dict[str, type[BaseException]] = {e.__name__: e for e in (SetupError, CutOff, ItemError)}
"""The errors that the controller may raise in a worker, as the reply to a question."""


class Connection(Protocol):
    """Carries whole texts between a worker and the controller."""

    def send(self, text: str, /) -> None: ...

    def receive(self) -> str: ...


class RemoteChannel:
    """The way to the controller for an item in a worker.

    Whichever thread waits for a reply reads for all, so a lone caller needs no second thread.
    """

    connection: Connection

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._sending = threading.Lock()
        self._arrived = threading.Condition()
        self._reading = False
        self._replies: dict[int, tuple[Any, str | None]] = {}
        self._work: deque[Work | None] = deque()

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

    def tell(self, message: Message | Hello | WorkDone | Goodbye) -> None:
        self._write(UNASKED, message)

    def wait_for_work(self) -> Work | None:
        """Return the next work, or None when the worker is to end."""
        self._read_until(lambda: bool(self._work))
        return self._work.popleft()

    def _write(self, number: int, message: object) -> None:
        text = wire.encode([number, message])
        with self._sending:
            self.connection.send(text)

    def _read_until(self, has_arrived: Callable[[], bool]) -> None:
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: has_arrived() or not self._reading)
                if has_arrived():
                    return
                self._reading = True
            try:
                number, value, error = wire.decode(self.connection.receive())
                if number == UNASKED:
                    self._work.append(value)
                else:
                    self._replies[number] = value, error
            finally:
                with self._arrived:
                    self._reading = False
                    self._arrived.notify_all()


class WorkRunner(Protocol):
    """What runs items inside a worker."""

    reports: list[pytest.TestReport]
    """pytest's reports on the work that ran last."""

    def run(self, work: Work, /) -> WorkResult: ...

    def interrupt(self, signal: int, frame: types.FrameType | None, /) -> None: ...

    def close(self) -> None: ...


class Worker:
    """A worker's main loop, and a pytest plugin. One made before a fork serves in each copy."""

    def __init__(self, config: pytest.Config, channel: RemoteChannel, runner: WorkRunner) -> None:
        self._config = config
        self._channel = channel
        self._runner = runner
        config.pluginmanager.register(self)
        config.option.maxfail = 0  # the controller counts

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Catch the reports of ordinary tests, which pytest's own protocol logs."""
        self._runner.reports.append(report)

    def serve(self, connection: Connection, hello: Hello) -> None:
        """Run what the controller sends, until it says to end."""
        channel = self._channel
        runner = self._runner
        channel.connection = connection
        signal.signal(signal.SIGINT, runner.interrupt)
        signal.signal(signal.SIGTERM, runner.interrupt)
        try:
            channel.tell(hello)
            while (work := channel.wait_for_work()) is not None:
                result = runner.run(work)
                channel.tell(WorkDone(result, pack(self._config, runner.reports)))
        finally:
            runner.close()
        channel.tell(Goodbye(pack(self._config, runner.reports)))


def refuse(connection: Connection, reason: str) -> None:
    """Tell the controller why this worker cannot serve."""
    connection.send(wire.encode([UNASKED, Unusable(reason)]))
