"""Accept the last run's findings, so that only new ones fail a gate."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from pytest_dynworkflow.cli import context
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.reports.text import counted


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow baseline`."""
    context.add_workflow_argument(parser, "the last to run")
    context.add_pytest_options(parser, "wf-baseline")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Write the baseline from the last run, unless that was a rehearsal."""
    # It imports pydantic, which the other subcommands need not wait for.
    from pytest_dynworkflow.reports.baseline import DEFAULT_BASELINE, write_baseline

    config = context.read_config(arguments)
    root = context.project_root(config)
    last = context.last_run(root, arguments.workflow)
    folder = Path(last["folder"])
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except ValueError as error:
        raise SetupError(f"{folder / 'run.json'} is damaged ({error}); run it again") from None
    if any(agent["preset"] == "fake" for agent in record["agents"].values()):
        raise SetupError(
            f"the last run of {last['workflow']} was a rehearsal with the fake agent, and its "
            "findings are made up; run it with a real agent first"
        )
    path = options.read_settings(config).baseline or root / DEFAULT_BASELINE
    accepted = counted(write_baseline(folder, path), "finding")
    print(
        f"Accepted {accepted} of {last['workflow']} in {os.path.relpath(path)}. Commit that file."
    )
    if not record["complete"] or record["changed_only"]:
        print("That run did not check everything, so earlier entries were kept.")
    return 0
