"""This process's hold on its children, which lasts even if it is killed."""

from __future__ import annotations

import atexit
import errno
import functools
import itertools
import os
import select
import sys
import tempfile
import threading

from pytest_dynworkflow.processes import ledger
from pytest_dynworkflow.processes.tags import TAG_VARIABLE, owner_prefix
from pytest_dynworkflow.processes.watchdog import start_watchdog


class Guard:
    """A watchdog with its ledger. A forked process shares them, but does not own them."""

    def __init__(self) -> None:
        self.run = os.urandom(8).hex()
        self.prefix = owner_prefix(self.run, "main")
        self._numbers = itertools.count()
        with tempfile.TemporaryFile() as file:
            self.ledger = os.dup(file.fileno())
        if sys.platform != "win32":
            import fcntl

            fcntl.fcntl(self.ledger, fcntl.F_SETFL, os.O_APPEND)
        self._lifeline, held_end = os.pipe()
        self._held_end: int | None = held_end
        self._watchdog = start_watchdog(self.run, self._lifeline, self.ledger)

    def new_tag(self) -> str:
        """Raises OSError in a worker whose controller is gone: nothing would end its child."""
        if sys.platform != "win32" and self._held_end is None:
            lifeline = select.poll()
            lifeline.register(self._lifeline, select.POLLIN)
            if lifeline.poll(0):
                raise OSError(errno.ESRCH, "the run that this worker belongs to has ended")
        return f"{self.prefix}{next(self._numbers)}/"

    def disown(self) -> None:
        if self._held_end is not None:
            os.close(self._held_end)
            self._held_end = None
        self.prefix = owner_prefix(self.run, f"fork-{os.getpid()}")

    def end(self, prefix: str) -> None:
        if ledger.is_empty(self.ledger):
            return
        from pytest_dynworkflow.processes.sweep import sweep

        leaders = ledger.in_flight(self.ledger, prefix)
        sweep(prefix, leaders)
        for pid in leaders:
            ledger.note_end(self.ledger, pid)

    def stop(self) -> bool:
        """False, with nothing done, in a process that does not own the guard."""
        if self._held_end is None:
            return False
        self.end(f"{self.run}/")
        self._watchdog.kill()
        self._watchdog.wait()
        for descriptor in (self._held_end, self._lifeline, self.ledger):
            os.close(descriptor)
        # A call that ends later must not write to a descriptor that has been reused.
        self._held_end, self._lifeline, self.ledger = None, -1, -1
        return True


# Children belong to the process, not to a pytest session, so the guard does too.
_guard: Guard | None = None
_lock = threading.Lock()


def inside_workflow() -> bool:
    """Whether this process descends from an agent or a `shell` command of a run."""
    return bool(os.environ.get(TAG_VARIABLE))


def current_guard() -> Guard:
    global _guard
    with _lock:
        if _guard is None:
            _register_hooks()
            _guard = Guard()
        return _guard


def start_guard() -> None:
    """Start the watchdog, unless there is one. Do so before forking workers, so they share it."""
    current_guard()


def adopt_guard(owner: str) -> None:
    """In a forked worker: mark its children, so that the controller can end them by `owner`."""
    if _guard is not None:
        _guard.prefix = owner_prefix(_guard.run, owner)


def end_owned(owner: str) -> None:
    """End all that a forked worker started."""
    if _guard is not None:
        _guard.end(owner_prefix(_guard.run, owner))


def stop_guard() -> None:
    """End every leftover, and the watchdog. In a forked worker this is left to the controller."""
    global _guard
    with _lock:
        if _guard is not None and _guard.stop():
            _guard = None


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if _guard is not None:
        _guard.disown()


@functools.cache
def _register_hooks() -> None:
    atexit.register(stop_guard)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_after_fork)
