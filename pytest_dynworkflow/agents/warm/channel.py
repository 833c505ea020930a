"""One call's view of a long-lived process: its own messages, its own deadline."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from queue import Empty
from typing import Any

from pytest_dynworkflow.agents.cli.transcript import Event
from pytest_dynworkflow.agents.warm.peer import How, Inbox, Peer
from pytest_dynworkflow.processes.run import OUTPUT_LIMIT

CLEAN_UP_SECONDS = 3.0
_LOOK_AROUND_SECONDS = 0.5


class Ended(Exception):
    """The wait for a message is over."""

    def __init__(self, how: How) -> None:
        super().__init__(how)
        self.how = how


class Refused(Exception):
    """The process answered a request with an error."""


class Channel:
    def __init__(self, peer: Peer, seconds: float) -> None:
        self.peer = peer
        self.clean = False
        """Nothing of this call is left in the process, so that it may serve another."""
        self.patience: Callable[[], bool] = lambda: True
        """Asked now and then during a silence. False ends the wait as a timeout."""
        self._deadline = time.monotonic() + seconds
        self._inbox = Inbox()
        self._topics: list[Hashable] = []
        self._early: deque[Event] = deque()
        self._output: list[bytes] = []
        self._size = 0
        self._cleaning = False

    def listen(self, topic: Hashable) -> None:
        self._topics.append(topic)
        self.peer.route(topic, self._inbox)

    def cancel(self) -> None:
        self._inbox.put("cancelled")

    def close(self) -> None:
        for topic in self._topics:
            self.peer.unroute(topic)

    def output(self) -> str:
        return b"".join(self._output).decode("utf-8", "replace")

    def receive(self) -> Event:
        return self._early.popleft() if self._early else self._take()

    def until(self, wanted: Callable[[Event], bool]) -> Event:
        """Drop messages up to the wanted one."""
        while not wanted(message := self.receive()):
            pass
        return message

    def tell(self, method: str, **params: object) -> None:
        """Send a JSON-RPC request whose answer does not matter."""
        self._send(next(self.peer.numbers), method, params)

    def ask(self, method: str, **params: object) -> Any:
        """Send a JSON-RPC request and wait for its result. Raises Refused."""
        number = next(self.peer.numbers)
        self.listen(number)
        self._send(number, method, params)
        while (message := self._take()).get("id") != number:
            if "method" in message:
                self._early.append(message)
        if "error" in message:
            raise Refused(f"{method}: {message['error']}")
        return message.get("result")

    @contextlib.contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """A moment of its own, even after a cancel. Getting through makes the channel clean."""
        self._cleaning = True
        self._deadline = time.monotonic() + CLEAN_UP_SECONDS
        with contextlib.suppress(Ended, Refused):
            yield
            self.clean = True

    def _send(self, number: int, method: str, params: dict[str, object]) -> None:
        given = {name: value for name, value in params.items() if value is not None}
        self.peer.send({"jsonrpc": "2.0", "id": number, "method": method, "params": given})

    def _take(self) -> Event:
        while (left := self._deadline - time.monotonic()) > 0:
            try:
                arrival = self._inbox.get(timeout=min(left, _LOOK_AROUND_SECONDS))
            except Empty:
                if not self.peer.alive:  # a child of it may hold the pipe open
                    raise Ended("exit") from None
                if not self.patience():
                    break
                continue
            if isinstance(arrival, str):
                if self._cleaning and arrival == "cancelled":
                    continue
                raise Ended(arrival)
            message, data = arrival
            if not self._cleaning:
                self._output.append(data)
                self._size += len(data)
                if self._size > OUTPUT_LIMIT:
                    raise Ended("flood")
            return message
        raise Ended("timeout")
