import shlex
import time

import psutil
import pytest

from pytest_dynworkflow.agents.cli.codex_commands import CodexCommands
from tests.support.cli_homes import CLIS, WARM_CLIS

WARM = [f"{cli}-warm" for cli in WARM_CLIS]
every_mode = pytest.mark.parametrize("mode", [*CLIS, *WARM])
warm_modes = pytest.mark.parametrize("mode", WARM)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def running(*argv):
    """Live processes with exactly this command line."""
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == list(argv)]


def trace_command(tracer, script):
    """Trace a script as if codex had started it, and had not told what it printed."""
    commands = CodexCommands(tracer)
    commands.read_item({"command": shlex.join(["/bin/bash", "-lc", script]), "cwd": tracer.cwd})
    commands.trace()
