"""Drop old answers from the journal, or add those of other journals."""

from __future__ import annotations

import argparse
from pathlib import Path

import pytest

from pytest_dynworkflow.cli import context
from pytest_dynworkflow.journal import store
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.project.outputs import hide_journal
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.pytest_plugin.secret_sources import find_secrets
from pytest_dynworkflow.reports.text import counted


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow journal`."""
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    pruning = actions.add_parser("prune", help="drop the answers that no run has used for a while")
    text = "keep those used in the last N days (default: 30; 0 keeps none)"
    pruning.add_argument("--days", type=int, default=30, metavar="N", help=text)
    pruning.set_defaults(run=prune)
    merging = actions.add_parser("merge", help="add other journals, such as those of shards")
    text = "a journal's file, or a folder with journals anywhere below it"
    merging.add_argument("sources", nargs="+", type=Path, metavar="SOURCE", help=text)
    merging.set_defaults(run=merge)
    for action in (pruning, merging):
        context.add_pytest_options(action, "wf-journal")


def prune(arguments: argparse.Namespace) -> int:
    """Drop the answers that no run has used for --days."""
    if not 0 <= arguments.days <= 100_000:
        raise SetupError(f"--days needs a number from 0 to 100000; got {arguments.days}")
    config = context.read_config(arguments)
    path = _journal(config)
    dropped = counted(
        store.prune(
            path, context.journal_backup(config), unused_days=arguments.days, mask=_secrets(config)
        ),
        "answer",
    )
    _hide(config, path)
    print(f"Dropped {dropped} from {path}; {store.count_answers(path)} left.")
    return 0


def merge(arguments: argparse.Namespace) -> int:
    """Add the answers of other journals to the project's."""
    config = context.read_config(arguments)
    path = _journal(config)
    sources = []
    for source in arguments.sources:
        inside = sorted(source.rglob("journal.sqlite"))
        sources += inside or [source]
    backup = context.journal_backup(config)
    added = counted(store.merge(path, sources, _secrets(config), backup), "answer")
    _hide(config, path)
    print(f"Added {added} from {counted(len(sources), 'journal')} to {path}.")
    return 0


def _secrets(config: pytest.Config) -> Mask:
    return find_secrets(config, Project(context.project_root(config)))


def _hide(config: pytest.Config, path: Path) -> None:
    cache = options.cache_folder(config)
    if cache is not None and path.exists():
        hide_journal(path, cache)


def _journal(config: pytest.Config) -> Path:
    path = options.journal_path(config)
    if path is None:
        raise SetupError("pytest's cache is off here; name the journal with --wf-journal PATH")
    return path
