"""Where the controller's main thread waits."""

from __future__ import annotations

import selectors
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress


class Inbox:
    """Lets the main thread wait for sockets and for callbacks from other threads at once."""

    def __init__(self) -> None:
        self._callbacks: deque[Callable[[], None]] = deque()
        self._selector = selectors.DefaultSelector()
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self.watch(self._bell, lambda: self._bell.recv(4096))

    def post(self, callback: Callable[[], None]) -> None:
        """Have `callback` run on the main thread. Safe from any thread, and in a signal handler."""
        self._callbacks.append(callback)
        with suppress(OSError):  # full means that it rings already
            self._ringer.send(b".")

    def watch(self, connection: socket.socket, on_readable: Callable[[], object]) -> None:
        self._selector.register(connection, selectors.EVENT_READ, on_readable)

    def unwatch(self, connection: socket.socket) -> None:
        self._selector.unregister(connection)

    def serve(self, timeout: float) -> None:
        """Handle what has arrived, after waiting up to `timeout` seconds for anything to."""
        for key, _ in self._selector.select(timeout):
            key.data()
        while self._callbacks:
            self._callbacks.popleft()()

    def close(self) -> None:
        self._selector.close()
        self._bell.close()
        self._ringer.close()
