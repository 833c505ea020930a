"""Workers as copies of the controller, taken after collection.

The controller forks one parent before it has threads or a journal. That parent stays as it is, and
forks a worker whenever the controller sends it a socket to serve.
"""

from __future__ import annotations

import gc
import itertools
import os
import signal
import socket
import sys
import threading
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import pytest

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.messages import Hello
from pytest_dynworkflow.processes.guard import adopt_guard, end_owned, start_guard
from pytest_dynworkflow.workers.inbox import Inbox
from pytest_dynworkflow.workers.pool import WorkerHandle
from pytest_dynworkflow.workers.worker import Worker
from pytest_dynworkflow.workers.xdist import node_like, pose_as_xdist_worker

_CHUNK = 1 << 16
# Unlike the controller's, a worker's objects are short-lived, and there are many workers.
_WORKER_ALLOCATIONS_PER_COLLECTION = 2000


class _Lines:
    """A connection that carries lines of text over a socket."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._pieces: list[bytes] = []
        self._whole: list[str] = []

    def send(self, text: str) -> None:
        self.connection.sendall(text.encode("ascii") + b"\n")

    def read(self) -> list[str]:
        """Wait for more, and return the lines that it completes. Raises EOFError at the end."""
        try:
            chunk = self.connection.recv(_CHUNK)
        except OSError:
            chunk = b""
        if not chunk:
            raise EOFError
        self._pieces.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._pieces).decode("ascii").split("\n")
        self._pieces = [rest.encode("ascii")] if rest else []
        return lines

    def receive(self) -> str:
        while not self._whole:
            self._whole = self.read()
        return self._whole.pop(0)


class _ForkHandle:
    """The controller's end of a forked worker."""

    remote = False

    def __init__(self, id: str, connection: socket.socket, control: socket.socket) -> None:
        self.id = id
        self.node: object = node_like(id)
        self.lines = _Lines(connection)
        self._control = control
        self._sending = threading.Lock()

    def send(self, text: str) -> None:
        with self._sending, suppress(OSError):
            self.lines.send(text)

    def interrupt(self) -> None:
        with suppress(OSError):
            self._control.send(self.id.encode())


class ForkLauncher:
    """Starts workers by forking."""

    def __init__(
        self,
        config: pytest.Config,
        count: int,
        make_worker: Callable[[], Worker],
        after_fork: Callable[[str], None],
    ) -> None:
        """`make_worker` runs once, in the parent. `after_fork` runs in each worker, with its id."""
        self.room = self._count = count
        self._config = config
        self._make_worker = make_worker
        self._after_fork = after_fork
        self._numbers = itertools.count()
        self._retired: set[WorkerHandle] = set()
        self._run = os.urandom(16).hex()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        start_guard()
        sys.stdout.flush()
        sys.stderr.flush()
        # The collector would otherwise write to every page, and so copy it into each worker.
        gc.freeze()
        self._parent = os.fork()
        if not self._parent:
            self._control.close()
            _exit_after(lambda: self._be_parent(theirs))
        theirs.close()
        self.inbox = Inbox()

    def start(
        self, on_text: Callable[[WorkerHandle, str], None], on_end: Callable[[WorkerHandle], None]
    ) -> WorkerHandle:
        self.room -= 1
        try:
            ours, theirs = socket.socketpair()
            handle = _ForkHandle(f"gw{next(self._numbers)}", ours, self._control)
            with theirs:
                socket.send_fds(self._control, [handle.id.encode()], [theirs.fileno()])
        except OSError as error:
            raise SetupError(f"a worker could not be started: {error.strerror}") from None

        def read() -> None:
            try:
                lines = handle.lines.read()
            except EOFError:
                self.inbox.unwatch(ours)
                ours.close()
                end_owned(handle.id)
                on_end(handle)
                if handle not in self._retired:
                    self.room += 1
            else:
                for line in lines:
                    on_text(handle, line)

        self.inbox.watch(ours, read)
        return handle

    def retire(self, handle: WorkerHandle) -> None:
        self._retired.add(handle)

    def close(self) -> None:
        self._control.close()
        os.waitpid(self._parent, 0)
        gc.unfreeze()

    def _be_parent(self, control: socket.socket) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _ignore)
        worker = self._make_worker()
        gc.set_threshold(_WORKER_ALLOCATIONS_PER_COLLECTION)
        gc.freeze()
        workers: dict[str, int] = {}
        try:
            while True:
                name, descriptors, _, _ = socket.recv_fds(control, 64, 1)
                if not name:
                    return
                id = name.decode()
                if not descriptors:
                    os.kill(workers[id], signal.SIGINT)
                    continue
                with socket.socket(fileno=descriptors[0]) as connection:
                    connection.set_inheritable(False)
                    workers[id] = os.fork()
                    if not workers[id]:
                        control.close()
                        _exit_after(lambda: self._be_worker(worker, id, connection))  # noqa: B023
        finally:
            # Workers are reaped only here, so that none of these ids can have been reused.
            for pid in workers.values():
                os.kill(pid, signal.SIGKILL)
            for pid in workers.values():
                os.waitpid(pid, 0)

    def _be_worker(self, worker: Worker, id: str, connection: socket.socket) -> None:
        adopt_guard(id)
        self._after_fork(id)
        pose_as_xdist_worker(self._config, id, self._count, self._run)
        with suppress(EOFError, ConnectionError):  # the controller is gone
            worker.serve(_Lines(connection), Hello())


def _ignore(number: int, frame: types.FrameType | None) -> None:
    """Do nothing. Unlike SIG_IGN, this is not passed on to the programs that a worker starts."""


def _exit_after(life: Callable[[], None]) -> NoReturn:
    """Run `life` and exit. A copy must never return into the controller's code or exit handlers."""
    try:
        life()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
