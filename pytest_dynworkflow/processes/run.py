"""Run a program so that it ends, with all that it started, when the call does."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_dynworkflow.processes import ledger, pipes
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.guard import DETACHED, current_guard
from pytest_dynworkflow.processes.tags import TAG_VARIABLE, with_outer_tags

OUTPUT_LIMIT = 64 * 1024 * 1024
"""Bytes of stdout and stderr together. A process that prints more is ended as a flood."""
# Of each end of a flood. In full, a thousand floods would fill the disk with their records.
FLOOD_KEPT = 64 * 1024

EndReason = Literal["exit", "timeout", "cancelled", "flood", "stopped"]
"""Why a process ended. `stopped` means that a line callback asked for it."""

OnLine = Callable[[bytes], bool | None]
"""Gets each line without its line break. Returning True stops the process."""


@dataclass(frozen=True, slots=True)
class Finished:
    """What a process printed, and how it ended."""

    exit_code: int | None
    """None unless the process ended by itself. Negative if a signal ended it."""
    stdout: bytes
    stderr: bytes
    ended: EndReason


class _TaggedProcess(subprocess.Popen[bytes]):
    """A tagged process in a session of its own, noted in the guard's ledger."""

    def __init__(
        self, argv: list[str] | str, cwd: str | Path, env: Mapping[str, str], bufsize: int
    ) -> None:
        self._guard = current_guard()
        self._tag = self._guard.new_tag()
        self._released = False
        if sys.platform == "win32" and not isinstance(argv, str):
            from pytest_dynworkflow.processes.shims import without_shim

            argv = without_shim(argv, Path(cwd), env.get("PATH"))
        # Some programs take their folder from PWD, which would still name ours.
        folder = os.path.abspath(cwd)  # noqa: PTH100
        try:
            super().__init__(
                argv,
                bufsize=bufsize,
                shell=isinstance(argv, str),
                cwd=folder,
                env={**env, "PWD": folder, TAG_VARIABLE: with_outer_tags(self._tag)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                creationflags=DETACHED,
            )
        except ValueError as error:
            raise OSError(errno.EINVAL, f"bad argument or variable: {error}") from error
        self._started = time.time()
        ledger.note_start(self._guard.ledger, self.pid, self._tag)

    def end_tree(self, grace: float | None = None) -> None:
        """End the process and all that it started, in whatever session."""
        from pytest_dynworkflow.processes.sweep import sweep

        if not self._released:
            sweep(self._tag, {self.pid: self._started}, grace)
            self.kill()
            self.wait()

    def end_group(self) -> None:
        """End its process group, in one system call. Other sessions live until the run ends."""
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

    def release(self) -> None:
        """Take the process off the ledger, if it has ended."""
        if not self._released and self.returncode is not None:
            self._released = True
            ledger.note_end(self._guard.ledger, self.pid)


class _OutputBuffer:
    """Collects one output stream, and passes each complete line to a callback."""

    def __init__(self, on_line: OnLine | None) -> None:
        self.data = bytearray()
        self._on_line = on_line
        self._line_start = 0

    def add(self, chunk: bytes) -> bool:
        """Take a chunk, and return whether the callback asked to stop."""
        self.data += chunk
        if self._on_line is None or b"\n" not in chunk:
            return False
        *lines, rest = bytes(self.data[self._line_start :]).split(b"\n")
        self._line_start = len(self.data) - len(rest)
        return any(self._on_line(line.removesuffix(b"\r")) is True for line in lines)

    def drop_middle(self) -> None:
        """Keep only both ends of a flood."""
        if len(self.data) > 2 * FLOOD_KEPT:
            self.data[FLOOD_KEPT:-FLOOD_KEPT] = b"\n[...]\n"

    def flush(self) -> None:
        """Pass on a last line that has no line break."""
        if self._on_line is not None and self._line_start < len(self.data):
            self._on_line(bytes(self.data[self._line_start :]))


def run_process(
    argv: list[str] | str,
    *,
    cwd: str | Path,
    env: Mapping[str, str],
    timeout: float,
    stdin: bytes = b"",
    cancel: Cancel | None = None,
    on_line: OnLine | None = None,
    on_stderr_line: OnLine | None = None,
) -> Finished:
    """Run an argv, or a shell string, to its end. Raises OSError if it cannot be started."""
    if cancel is not None and cancel.is_set():
        return Finished(None, b"", b"", "cancelled")
    stdout = _OutputBuffer(on_line)
    stderr = _OutputBuffer(on_stderr_line)
    streams = {pipes.STDOUT: stdout, pipes.STDERR: stderr}
    deadline = time.monotonic() + timeout
    ended: EndReason | None = None
    child = _TaggedProcess(argv, cwd, env, bufsize=0)
    try:
        with contextlib.closing(pipes.chunks(child, stdin)) as chunks:
            for stream, chunk in chunks:
                if chunk and streams[stream].add(chunk):
                    ended = "stopped"
                elif len(stdout.data) + len(stderr.data) > OUTPUT_LIMIT:
                    ended = "flood"
                    stdout.drop_middle()
                    stderr.drop_middle()
                # An answer that is complete has been paid for, so it wins over a late stop.
                elif cancel is not None and cancel.is_set() and child.poll() is None:
                    ended = "cancelled"
                elif time.monotonic() > deadline and child.poll() is None:
                    ended = "timeout"
                if ended:
                    break
            else:
                stdout.flush()
                stderr.flush()
                ended = "exit"
    finally:
        if ended == "exit":
            child.end_group()
        else:
            child.end_tree()
        child.release()
        for pipe in (child.stdin, child.stdout, child.stderr):
            if pipe is not None:
                pipe.close()
    exit_code = child.returncode if ended == "exit" else None
    return Finished(exit_code, bytes(stdout.data), bytes(stderr.data), ended)


def start_process(
    argv: list[str] | str, *, cwd: str | Path, env: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    """Start a long-lived process with three pipes, which the caller reads and closes."""
    return _TaggedProcess(argv, cwd, env, bufsize=-1)


def end_process(process: subprocess.Popen[bytes], grace: float | None = None) -> None:
    """End a process from `start_process`, with all that it started."""
    assert isinstance(process, _TaggedProcess)
    process.end_tree(grace)
    process.release()
