"""The one runner of a workflow's commands: `shell`, `verify`, measurements and the merge queue."""

from __future__ import annotations

import errno
import json
import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.model.run import CommandRecord
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.processes.run import run_process

_SUMMARY_CHARACTERS = 3000
# HUP, INT, KILL and TERM, directly or as a shell passes them on. A crash of its own is none.
_KILLED = {code for signal in (1, 2, 9, 15) for code in (-signal, 128 + signal)}
_MACHINE_IS_FULL = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC)


class CommandNotFound(ItemError):
    """A command could not start, since its program is missing or cannot be executed."""


class CommandOverran(ItemError):
    """A command was stopped for taking too long or printing too much."""


@dataclass(frozen=True, repr=False)
class Completed:
    """A command that ran to its end."""

    argv: list[str]
    exit_code: int
    stdout: str
    stderr: str

    def __repr__(self) -> str:
        return f"<`{shlex.join(self.argv):.200}` exited with {self.exit_code}>"

    def json(self) -> Any:
        """Return the command's output, read as JSON."""
        try:
            return json.loads(self.stdout)
        except (ValueError, RecursionError) as error:
            raise ItemError(
                f"`{shlex.join(self.argv)}` printed no JSON ({error}): {self.stdout[:200]!r}"
            ) from None

    @property
    def summary(self) -> str:
        """The command, its exit code and the end of its output."""
        return f"`{shlex.join(self.argv)}` exited with {self.exit_code}\n{tail_of(self)}".strip()


def tail_of(done: Completed) -> str:
    """Return the end of what a command printed on each stream."""
    streams = filter(None, (done.stdout, done.stderr))
    return "\n".join(text.strip()[-_SUMMARY_CHARACTERS:] for text in streams)


class CommandFolder(Protocol):
    """Where a command runs: the project itself, or a copy of it."""

    @property
    def path(self) -> Path: ...

    def command(self, argv: list[str]) -> list[str]:
        """Return the command as it has to be spelt here."""

    def variables(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        """Return the variables to set on top of `environ`."""

    def links_opened(self) -> AbstractContextManager[None]:
        """Let symbolic links lead out of the folder while the command runs."""


@dataclass(frozen=True)
class PlainFolder:
    """A folder in which a command needs nothing changed."""

    path: Path

    def command(self, argv: list[str]) -> list[str]:
        return argv

    def variables(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        return {}

    def links_opened(self) -> AbstractContextManager[None]:
        return nullcontext()


@dataclass(frozen=True)
class CommandRunner:
    """Runs commands within the run's limits, and has each one recorded."""

    slot: Callable[[], AbstractContextManager[object]]
    """Is entered around each command, and waits until the limiter lets it start."""
    record: Callable[[CommandRecord, str, str], None]
    """Is given each command that ran, with its stdout and stderr."""
    cancel: Cancel

    def run(
        self,
        argv: list[str],
        folder: CommandFolder,
        environ: Mapping[str, str],
        timeout: float,
        *,
        verify: bool = False,
    ) -> Completed:
        """Run a command to its end, whatever its exit code.

        CommandNotFound and CommandOverran may be an edit's doing. Any other ItemError says that
        the machine got in the way, which is no verdict on an edit.
        """
        __tracebackhide__ = True
        # A pytest that the command starts is no worker of this run.
        env = {k: v for k, v in environ.items() if not k.startswith("PYTEST_XDIST_")}
        env.update(folder.variables(environ))
        with self.slot():
            started = time.time()
            try:
                with folder.links_opened():
                    finished = run_process(
                        folder.command(argv),
                        cwd=folder.path,
                        env=env,
                        timeout=timeout,
                        cancel=self.cancel,
                    )
            except OSError as error:
                problem = f"cannot run {argv[0]!r}: {error.strerror}"
                if error.errno in _MACHINE_IS_FULL:
                    raise ItemError(f"{problem}; run again") from None
                raise CommandNotFound(f"{problem}; is it on PATH?") from None
            stdout = READABLE.decode(finished.stdout)
            stderr = READABLE.decode(finished.stderr)
            code = finished.exit_code
            seconds = time.time() - started
            self.record(CommandRecord(argv, code, started, seconds, verify), stdout, stderr)
        shown = f"`{shlex.join(argv)}`"
        if finished.ended == "timeout":
            advice = "raise timeout= if it needs longer"
            raise CommandOverran(f"{shown} timed out after {timeout:g} s; {advice}")
        if finished.ended == "flood":
            advice = "send its output to a file"
            raise CommandOverran(f"{shown} printed more than the output limit; {advice}")
        if code is None:
            raise ItemError(f"{shown} was cancelled")
        if code in _KILLED:
            raise ItemError(f"{shown} was killed from outside (exit code {code}); run again")
        if code and any("No space left on device" in text for text in (stdout, stderr)):
            raise ItemError(f"{shown} ran out of disk space; run again")
        return Completed(argv, code, stdout, stderr)
