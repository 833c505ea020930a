"""Take back the edits of the last run that made any."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_dynworkflow.cli import context
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.reports.status import read_status
from pytest_dynworkflow.reports.text import counted, for_terminal


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow undo`."""
    context.add_workflow_argument(parser, "any")
    parser.add_argument("--run", dest="run_id", metavar="ID", help="an earlier run, by its id")
    context.add_pytest_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Restore the files, and return 1 if some edit had to stay."""
    from pytest_dynworkflow.engine.job_lock import live_workflows
    from pytest_dynworkflow.landing.undo import undo, workflow_named

    root = context.project_root(context.read_config(arguments))
    runs = read_status(root, arguments.workflow)
    workflow = arguments.workflow
    if workflow:
        path = Path(workflow).resolve()
        if path.is_file() and path.is_relative_to(root):
            workflow = path.relative_to(root).as_posix()
        elif runs:
            workflow = runs[0]["workflow"]
        else:
            workflow = workflow_named(root, workflow)
    for live in sorted(live_workflows(root)):
        if workflow in (None, live):
            raise SetupError(f"{live} is still running; stop it or let it end first")
    result = undo(root, workflow, arguments.run_id)
    restored = counted(len(result.restored), "file")
    lines = [f"Restored {restored} from before {result.workflow} (run {result.run_id})."]
    lines += [f"  {file}" for file in result.restored]
    lines += [
        f"Did not undo {item}, because these have changed since: {', '.join(files)}"
        for item, files in result.refused.items()
    ]
    if result.others:
        lines.append(f"Other runs with edits, for --run: {', '.join(result.others)}")
    print(*(for_terminal(line, 2000) for line in lines), sep="\n")
    return 1 if result.refused else 0
