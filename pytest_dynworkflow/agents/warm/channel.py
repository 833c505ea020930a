"""One call's view of a long-lived process: its own messages, its own deadline."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from queue import Empty
from typing import Any

from pytest_dynworkflow.agents.cli.transcript import CliEvent
from pytest_dynworkflow.agents.warm.process import MessageQueue, WaitEndReason, WarmProcess
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.run import OUTPUT_LIMIT

CLEAN_UP_SECONDS = 3.0
_POLL_SECONDS = 0.5


class WaitEnded(Exception):
    """No message will come: after an exit, a timeout, a cancel, or too much output."""

    def __init__(self, reason: WaitEndReason) -> None:
        super().__init__(reason)
        self.reason = reason


class RequestRefused(Exception):
    """The process answered a request with an error."""


class WarmChannel:
    """The messages between one call and a warm process. Every wait can raise WaitEnded."""

    def __init__(self, process: WarmProcess, seconds: float) -> None:
        self.process = process
        self.clean = False
        """Nothing of this call is left in the process, so that it may serve another."""
        self.keep_waiting: Callable[[], bool] = lambda: True
        """Asked now and then during a silence. False ends the wait as a timeout."""
        self._deadline = time.monotonic() + seconds
        self._queue = MessageQueue()
        self._topics: list[Hashable] = []
        self._early: deque[CliEvent] = deque()
        """Notifications that arrived while `ask` waited for a result."""
        self._output: list[bytes] = []
        self._size = 0
        self._cleaning = False

    def listen(self, topic: Hashable) -> None:
        """Receive the messages of this topic too."""
        self._topics.append(topic)
        self.process.route(topic, self._queue)

    def cancel(self) -> None:
        """End the current wait, or the next one. Any thread may call this."""
        self._queue.put("cancelled")

    def close(self) -> None:
        """Stop receiving messages."""
        for topic in self._topics:
            self.process.unroute(topic)

    def output(self) -> str:
        """Return all that was received before the clean-up, as the call's stdout."""
        return READABLE.decode(b"".join(self._output))

    def receive(self) -> CliEvent:
        """Wait for the next message."""
        if self._early:
            return self._early.popleft()
        return self._take()

    def until(self, wanted: Callable[[CliEvent], bool]) -> CliEvent:
        """Drop messages up to the wanted one, and return that."""
        while True:
            message = self.receive()
            if wanted(message):
                return message

    def tell(self, method: str, **params: object) -> None:
        """Send a JSON-RPC request whose answer does not matter."""
        self._send(next(self.process.request_ids), method, params)

    def ask(self, method: str, **params: object) -> Any:
        """Send a JSON-RPC request and wait for its result. Raises RequestRefused."""
        number = next(self.process.request_ids)
        self.listen(number)
        self._send(number, method, params)
        while (message := self._take()).get("id") != number:
            if "method" in message:
                self._early.append(message)
        if "error" in message:
            raise RequestRefused(f"{method}: {message['error']}")
        return message.get("result")

    @contextlib.contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """Give the block its own deadline, even after a cancel. If it completes, set `clean`."""
        self._cleaning = True
        self._deadline = time.monotonic() + CLEAN_UP_SECONDS
        with contextlib.suppress(WaitEnded, RequestRefused):
            yield
            self.clean = True

    def _send(self, number: int, method: str, params: dict[str, object]) -> None:
        given = {name: value for name, value in params.items() if value is not None}
        self.process.send({"jsonrpc": "2.0", "id": number, "method": method, "params": given})

    def _take(self) -> CliEvent:
        while (left := self._deadline - time.monotonic()) > 0:
            try:
                arrival = self._queue.get(timeout=min(left, _POLL_SECONDS))
            except Empty:
                if not self.process.alive:  # a child of it may hold the pipe open
                    raise WaitEnded("exit") from None
                if not self.keep_waiting():
                    break
                continue
            if isinstance(arrival, str):
                if self._cleaning and arrival == "cancelled":
                    continue
                raise WaitEnded(arrival)
            message, data = arrival
            if not self._cleaning:
                self._output.append(data)
                self._size += len(data)
                if self._size > OUTPUT_LIMIT:
                    raise WaitEnded("flood")
            return message
        raise WaitEnded("timeout")
