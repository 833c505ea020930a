"""Show live runs, and the last run of each workflow."""

from __future__ import annotations

import argparse
import json

from pytest_dynworkflow.cli import context
from pytest_dynworkflow.reports.status import format_status, read_status


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow status`."""
    context.add_workflow_argument(parser, "all")
    parser.add_argument("--json", action="store_true", help="print a JSON list, live runs first")
    context.add_pytest_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Print the status of the project's runs."""
    runs = read_status(context.project_root(context.read_config(arguments)), arguments.workflow)
    if arguments.json:
        print(json.dumps(runs, indent=2))
    else:
        print(format_status(runs))
    return 0
