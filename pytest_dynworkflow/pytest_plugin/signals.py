"""Ctrl-C and SIGTERM stop a run between messages, so that nothing is half written."""

from __future__ import annotations

import signal
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_REASONS: dict[int, str] = {
    signal.SIGINT: "interrupted by Ctrl-C",
    signal.SIGTERM: "interrupted by SIGTERM",
}


class Signals:
    """Handles Ctrl-C and SIGTERM for a run.

    While the run is set up or its reports are written, one signal waits. A second does not.
    """

    def __init__(self) -> None:
        self._before: dict[int, Any] = {}
        self._listener: Callable[[str], None] | None = None
        self._waiting: str | None = None

    def take_over(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._handle) for number in _REASONS}

    def give_back(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    @contextmanager
    def sent_to(self, listener: Callable[[str], None]) -> Iterator[str | None]:
        """The listener runs inside the handler. Yields the reason of a signal that has waited."""
        self._listener = listener
        waited = self._waiting
        self._waiting = None
        try:
            yield waited
        finally:
            self._listener = None

    def _handle(self, number: int, frame: types.FrameType | None) -> None:
        if self._listener is not None:
            self._listener(_REASONS[number])
        elif self._waiting:
            raise KeyboardInterrupt
        else:
            self._waiting = _REASONS[number]
