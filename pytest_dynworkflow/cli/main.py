"""The `dynworkflow` command: what is needed around a run. pytest stays the only runner.

Each subcommand is a module of its name. The module's docstring is its help, and its `configure`
adds its arguments and names the function that runs it and returns the exit code.
"""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version

import pytest

from pytest_dynworkflow.cli import (
    baseline,
    doctor,
    journal,
    new,
    report,
    skill,
    smoke,
    status,
    undo,
)
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.text import READABLE

_SUBCOMMANDS = (new, doctor, smoke, skill, status, report, undo, baseline, journal)
_INTERRUPTED = 130


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of the command and all its subcommands."""
    parser = argparse.ArgumentParser(
        prog="dynworkflow",
        description="Set up and follow workflows. To run one: pytest workflows/NAME.py -n 8",
    )
    parser.add_argument("--version", action="version", version=version("pytest-dynworkflow"))
    commands = parser.add_subparsers(metavar="COMMAND")
    for module in _SUBCOMMANDS:
        name = module.__name__.rpartition(".")[2]
        module.configure(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=READABLE.errors)
    parser = make_parser()
    arguments = parser.parse_args(argv)
    if "run" not in arguments:
        parser.print_help()
        return 0
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:  # as after `| head`
        return 1
    except (WorkflowError, pytest.UsageError, OSError) as error:
        print(f"dynworkflow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
