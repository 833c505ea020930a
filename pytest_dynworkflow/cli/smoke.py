"""Make four tiny real calls through pytest, to see that the default agent works."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.cli import context
from pytest_dynworkflow.pytest_plugin import options

# Four calls, and room for one repair of each schema answer.
_MAX_CALLS = 7


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow smoke`."""
    context.add_pytest_options(parser, "wf-agent", "wf-agents")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Run the smoke workflow in a pytest of its own, and return its exit code."""
    config = context.read_config(arguments)
    with tempfile.TemporaryDirectory(prefix="dynworkflow-") as scratch:
        # The project's root and agents count. Its test set-up and its journal do not.
        given = {
            "config-file": os.devnull,
            "rootdir": context.project_root(config),
            "wf-agent": options.agent_override(config),
            "wf-agents": options.agents_file(config),
            "wf-journal": Path(scratch, "journal"),
            "wf-max-calls": _MAX_CALLS,
        }
        command = [sys.executable, "-P", "-m", "pytest"]
        command += [str(Path(__file__).with_name("dynworkflow_smoke.py")), "--noconftest"]
        command += ["-pno:cacheprovider", "--no-header", "--tb=no", "-rN"]
        command += [f"--{name}={value}" for name, value in given.items() if value]
        process = subprocess.Popen(command, env=os.environ | {"PYTEST_ADDOPTS": ""})
        while process.returncode is None:
            with suppress(KeyboardInterrupt):  # pytest got it too, and is ending its calls
                process.wait()
    return process.returncode
