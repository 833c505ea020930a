"""Open the last run's report in a browser."""

from __future__ import annotations

import argparse
import webbrowser
from pathlib import Path

from pytest_dynworkflow.cli import context
from pytest_dynworkflow.model.errors import SetupError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow report`."""
    context.add_workflow_argument(parser, "the last to run")
    parser.add_argument("--path", action="store_true", help="only print where it is")
    context.add_pytest_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Print where the report is, and open it unless --path is given."""
    root = context.project_root(context.read_config(arguments))
    last = context.last_run(root, arguments.workflow)
    if last["report"] is None:
        raise SetupError(f"{last['folder']} has no report.html; run {last['workflow']} again")
    print(last["report"], flush=True)
    if not arguments.path and not webbrowser.open(Path(last["report"]).as_uri()):
        print("No browser could be started. report.md, beside that file, reads well as text.")
    return 0
