"""Runs stored commands in codex's sandbox, with no model: they may only read the project."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import selectors
import shlex
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pytest_dynworkflow.agents.environment import child_environment
from pytest_dynworkflow.agents.probes.commands import SHELLS, ShellCommand
from pytest_dynworkflow.agents.probes.tree import NotRepeatable
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.secrets import secret_variables
from pytest_dynworkflow.model.text import EXACT_BYTES, READABLE
from pytest_dynworkflow.processes.run import OUTPUT_LIMIT, end_process, start_process

_SECONDS = 30.0
_WITHHELD = re.compile("KEY|SECRET|TOKEN|PROXY", re.IGNORECASE)
# What codex sets for its commands.
_PLAIN_OUTPUT = {
    **dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"), "C.UTF-8"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER"), "cat"),
    "NO_COLOR": "1",
    "TERM": "dumb",
}
_CHUNK = 1 << 16


class CommandOutput(NamedTuple):
    """How a command ended, and what it printed."""

    exit_code: int
    stdout: str
    stderr: str


class Sandboxes:
    """Runs commands on one project. A sandbox is slow to start, so each serves many in turn."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._idle: defaultdict[str, list[_ConfinedShell]] = defaultdict(list)
        """By the agent's name."""
        self._broken: set[str] = set()
        self._closed = False

    def run(self, agent: AgentSpec, command: ShellCommand) -> CommandOutput:
        """Run a command as this agent's CLI would. Raises NotRepeatable or OSError."""
        if agent.preset != "codex" or command.shell not in SHELLS or sys.platform == "win32":
            raise NotRepeatable(agent.name)
        folder = shlex.quote(os.path.normpath(Path(self._root, command.folder)))
        script = shlex.quote(command.script_in(self._root))
        shell = self._take(agent)
        output = shell.run(f"cd {folder} && exec {command.shell} -c {script}")
        with self._lock:
            if not self._closed:
                self._idle[agent.name].append(shell)
                return output
        shell.end()
        return output

    def close(self) -> None:
        """End the sandboxes. One that is in use ends with its command."""
        with self._lock:
            self._closed = True
            shells = [shell for idle in self._idle.values() for shell in idle]
            self._idle.clear()
        for shell in shells:
            shell.end()

    def _take(self, agent: AgentSpec) -> _ConfinedShell:
        with self._lock:
            if agent.name in self._broken:
                raise NotRepeatable(agent.name)
            if self._idle[agent.name]:
                return self._idle[agent.name].pop()
        try:
            shell = _ConfinedShell(agent, self._root)
            shell.run("true")  # shows that the sandbox works, and takes codex's own warnings
        except (NotRepeatable, OSError):
            self._broken.add(agent.name)
            raise
        return shell


class _ConfinedShell:
    """A shell inside the sandbox, which reads commands from its standard input."""

    def __init__(self, agent: AgentSpec, root: str) -> None:
        from pytest_dynworkflow.agents.presets.codex import sandbox_prefix

        env = _environment(agent)
        argv = [*sandbox_prefix(agent, env, root), "/bin/sh"]
        self._process = start_process(argv, cwd=root, env=env)

    def run(self, script: str) -> CommandOutput:
        """Run a script in a subshell. After an error, this shell has ended."""
        mark = secrets.token_hex(16)
        line = f"({script}) </dev/null; printf %03d{mark} $?; printf {mark} >&2\n"
        try:
            assert self._process.stdin
            self._process.stdin.write(EXACT_BYTES.encode(line))
            self._process.stdin.flush()
            stdout, stderr = self._read_up_to(mark.encode())
        except BaseException:
            self.end()
            raise
        return CommandOutput(
            int(stdout[-3:]), READABLE.decode(stdout[:-3]), READABLE.decode(stderr)
        )

    def end(self) -> None:
        """End the sandbox, with all that runs in it."""
        end_process(self._process, 0)
        for pipe in (self._process.stdin, self._process.stdout, self._process.stderr):
            if pipe is not None:
                with contextlib.suppress(OSError):
                    pipe.close()

    def _read_up_to(self, mark: bytes) -> list[bytes]:
        """Return stdout and stderr, each up to the mark that ends it."""
        deadline = time.monotonic() + _SECONDS
        outputs = [bytearray(), bytearray()]
        with selectors.DefaultSelector() as selector:
            pipes = (self._process.stdout, self._process.stderr)
            for pipe, output in zip(pipes, outputs, strict=True):
                assert pipe
                selector.register(pipe, selectors.EVENT_READ, output)
            while selector.get_map():
                ready = selector.select(deadline - time.monotonic())
                if time.monotonic() > deadline:
                    raise NotRepeatable("the command took too long")
                for key, _ in ready:
                    chunk = os.read(key.fd, _CHUNK)
                    key.data.extend(chunk)
                    if not chunk or len(key.data) > OUTPUT_LIMIT:
                        raise NotRepeatable("the sandbox ended, or the command printed too much")
                    if key.data.endswith(mark):
                        selector.unregister(key.fd)
        return [bytes(output[: -len(mark)]) for output in outputs]


def _environment(agent: AgentSpec) -> dict[str, str]:
    env = child_environment(agent)
    withheld = {*secret_variables(env), *filter(_WITHHELD.search, env)}
    kept = {name: value for name, value in env.items() if name not in withheld}
    return kept | _PLAIN_OUTPUT
