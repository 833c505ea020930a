"""The guard, which ends every process that a run started, even if the run itself is killed.

For that case it starts a watchdog: a process that waits for a pipe, the lifeline, to close. Only
the guard's owner holds the other end, so the pipe closes when the owner dies.
"""

from __future__ import annotations

import atexit
import errno
import functools
import itertools
import os
import select
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from pytest_dynworkflow.processes import ledger
from pytest_dynworkflow.processes.tags import TAG_VARIABLE, may_be_in_use, owner_prefix

# The watchdog imports next to nothing until the pipe closes. Its settings are in the environment,
# so that `pkill -f pytest` does not match it. The second sweep meets a child that was starting.
_WATCHDOG = """\
import os, sys, time
os.read(0, 1)
package, *sys.path[len(sys.path):] = os.environ["WATCHDOG_PATH"].split(os.pathsep)
name = os.path.basename(package)
sys.modules[name] = type(sys)(name)
sys.modules[name].__path__ = [package]
parts = __import__(name + ".processes", fromlist=["ledger", "sweep"])
run = os.environ["WATCHDOG_RUN"]
for pause in (0.3, 0):
    parts.sweep.sweep(run, parts.ledger.in_flight(1, run))
    time.sleep(pause)
"""

if sys.platform == "win32":
    # Out of reach of the console's Ctrl-C.
    DETACHED = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
else:
    DETACHED = 0


def _start_watchdog(run: str, lifeline: int, ledger: int) -> subprocess.Popen[bytes]:
    """Start the watchdog. `lifeline` is the reading end of the pipe that it waits on."""
    package = Path(__file__).absolute().parents[1]
    path = [str(package), *(str(Path(folder).absolute()) for folder in sys.path)]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHDOG],
        stdin=lifeline,
        stdout=ledger,
        stderr=subprocess.DEVNULL,
        cwd=package.anchor,
        env={**os.environ, "WATCHDOG_PATH": os.pathsep.join(path), "WATCHDOG_RUN": f"{run}/"},
        start_new_session=True,
        creationflags=DETACHED,
    )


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
        self._watchdog = _start_watchdog(self.run, self._lifeline, self.ledger)

    @property
    def is_owned(self) -> bool:
        """Whether this process made the guard, and did not inherit it through a fork."""
        return self._held_end is not None

    def new_tag(self) -> str:
        """Return the tag for a new child.

        Raises OSError in a worker whose controller is gone: nothing would end its child.
        """
        if sys.platform != "win32" and not self.is_owned:
            lifeline = select.poll()
            lifeline.register(self._lifeline, select.POLLIN)
            if lifeline.poll(0):
                raise OSError(errno.ESRCH, "the run that this worker belongs to has ended")
        return f"{self.prefix}{next(self._numbers)}/"

    def disown(self) -> None:
        """Let go of the lifeline after a fork, so that it still closes when the owner dies."""
        if self._held_end is not None:
            os.close(self._held_end)
            self._held_end = None
        self.prefix = owner_prefix(self.run, f"fork-{os.getpid()}")

    def end(self, prefix: str) -> None:
        """End every process whose tag starts with `prefix`."""
        if ledger.is_empty(self.ledger):
            return
        leaders = ledger.in_flight(self.ledger, prefix)
        if not leaders and not may_be_in_use(prefix):
            return
        # Most runs leave nothing behind, and need not wait for the import of psutil.
        from pytest_dynworkflow.processes.sweep import sweep

        sweep(prefix, leaders)
        for pid in leaders:
            ledger.note_end(self.ledger, pid)

    def stop(self) -> None:
        """End every leftover, and the watchdog. Only the owner may call this."""
        assert self._held_end is not None
        self.end(f"{self.run}/")
        self._watchdog.kill()
        self._watchdog.wait()
        for descriptor in (self._held_end, self._lifeline, self.ledger):
            os.close(descriptor)
        # A call that ends later must not write to a descriptor that has been reused.
        self._held_end = None
        self._lifeline = -1
        self.ledger = -1


# Children belong to the process, not to a pytest session, so the guard does too.
_guard: Guard | None = None
_lock = threading.Lock()


def inside_workflow() -> bool:
    """Return whether this process descends from an agent or a `shell` command of a run."""
    return bool(os.environ.get(TAG_VARIABLE))


def current_guard() -> Guard:
    """Return this process's guard, which is started on first use."""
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
        if _guard is not None and _guard.is_owned:
            _guard.stop()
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
