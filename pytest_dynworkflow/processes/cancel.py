"""A request to stop, passed from one thread to the work of another."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Cancel:
    """A flag that asks work to stop. It is set once, from any thread, and never cleared."""

    __slots__ = ("_callbacks", "_is_set", "_lock")

    def __init__(self) -> None:
        self._is_set = False
        # Reentrant, because a signal handler may call `set` while its thread holds the lock.
        self._lock = threading.RLock()
        self._callbacks: dict[object, Callable[[], None]] = {}

    def set(self) -> None:
        """Set the flag, and call the callbacks that wait for it."""
        with self._lock:
            self._is_set = True
            callbacks = self._callbacks
            self._callbacks = {}
        for callback in callbacks.values():
            callback()

    def is_set(self) -> bool:
        """Return whether the work should stop."""
        return self._is_set

    @contextmanager
    def on_set(self, callback: Callable[[], None]) -> Iterator[None]:
        """Call `callback` once if this is set inside the block, or at once if it already is."""
        key = object()
        with self._lock:
            self._callbacks[key] = callback
            # A signal handler may have called `set`, and with it the callback, since the last line.
            due = self._is_set and self._callbacks.pop(key, None) is not None
        try:
            if due:
                callback()
            yield
        finally:
            with self._lock:
                self._callbacks.pop(key, None)
