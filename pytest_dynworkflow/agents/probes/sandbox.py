"""Runs a stored command in codex's sandbox, with no model: it may only read the project."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NamedTuple

from pytest_dynworkflow.agents import environment
from pytest_dynworkflow.agents.presets.codex import sandbox_prefix
from pytest_dynworkflow.agents.probes.commands import SHELLS, ShellCommand
from pytest_dynworkflow.agents.probes.tree import NotRepeatable
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.secrets import secret_variables
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.run import run_process

_SECONDS = 30.0
_NEEDED = (
    *("PATH", "HOME", "USER", "LOGNAME", "TZ", "XDG_*", "CODEX_HOME", "VIRTUAL_ENV", "PYTHON*"),
    *("VOLTA_HOME", "ASDF_*DIR", "MISE_DATA_DIR"),
)
# What codex sets for its commands.
_PLAIN_OUTPUT = {
    **dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"), "C.UTF-8"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER"), "cat"),
    "NO_COLOR": "1",
    "TERM": "dumb",
}
# The mark shows that the sandbox has started, and parts codex's own warnings from the output.
_MARK = "dynworkflow: confined\n"
_START = 'printf %s "$0"; printf %s "$0" >&2; exec "$@" </dev/null'


class CommandOutput(NamedTuple):
    """How a command ended, and what it printed."""

    exit_code: int
    stdout: str
    stderr: str


def run_confined(agent: AgentSpec, root: str, command: ShellCommand) -> CommandOutput:
    """Run the command on the project. Raises NotRepeatable or OSError."""
    if agent.preset != "codex" or command.shell not in SHELLS or sys.platform == "win32":
        raise NotRepeatable(agent.name)
    env = _environment(agent)
    folder = os.path.normpath(Path(root, command.folder))
    shell = [command.shell, "-c", command.script_in(root)]
    argv = [*sandbox_prefix(agent, env, root, folder), "/bin/sh", "-c", _START, _MARK, *shell]
    done = run_process(argv, cwd=folder, env=env, timeout=_SECONDS)
    _, started, stdout = READABLE.decode(done.stdout).partition(_MARK)
    if done.exit_code is None or not started:
        raise NotRepeatable(command.script)
    return CommandOutput(done.exit_code, stdout, READABLE.decode(done.stderr).partition(_MARK)[2])


def _environment(agent: AgentSpec) -> dict[str, str]:
    is_needed = environment.name_pattern(_NEEDED).match
    env = environment.child_environment(agent)
    secret = secret_variables(env)
    kept = {name: value for name, value in env.items() if is_needed(name) and name not in secret}
    return kept | _PLAIN_OUTPUT
