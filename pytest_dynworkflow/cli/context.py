"""The project and its settings, as a pytest run started in this folder would see them."""

from __future__ import annotations

import argparse
import io
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import pytest

from pytest_dynworkflow.journal.backup import JournalBackup, backup_of
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.pytest_plugin import early, options
from pytest_dynworkflow.pytest_plugin.project_root import find_project_root
from pytest_dynworkflow.reports.status import read_status

_OPTIONS = {
    "rootdir": "DIR",
    "wf-agent": "NAME",
    "wf-agents": "FILE",
    "wf-baseline": "FILE",
    "wf-journal": "PATH",
}
# The project's own plugins need not be installed beside this command.
_ONLY_OURS = ["--disable-plugin-autoload", "-pxdist", "-pdynworkflow", "-orequired_plugins="]


class _ConfigLoaded(Exception):
    """Carries the configuration out of `pytest.main`."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config


class _StopAfterConfig:
    """A plugin that stops pytest once it has read its settings, before it imports the project."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Any:
        vars(early_config.option).update(vars(early_config.known_args_namespace))
        early_config.args = []
        raise _ConfigLoaded(early_config)
        yield  # pytest requires a wrapper to be a generator


def add_pytest_options(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add --rootdir and the named options, which `read_config` passes on to pytest."""
    for name in ("rootdir", *names):
        parser.add_argument(f"--{name}", dest=name, metavar=_OPTIONS[name], help="as for pytest")


def add_workflow_argument(parser: argparse.ArgumentParser, default: str) -> None:
    """Add the optional argument that names a workflow. `default` is for the help."""
    parser.add_argument("workflow", nargs="?", help=f"its file or name (default: {default})")


def read_config(arguments: argparse.Namespace) -> pytest.Config:
    """Return pytest's configuration for this folder and these arguments."""
    given = vars(arguments)
    words = [f"--{name}={given[name]}" for name in _OPTIONS if given.get(name)]
    if (workflow := given.get("workflow")) and Path(workflow).is_file():
        words.append(str(Path(workflow).absolute()))
    try:
        return _load_config(words)
    except (ImportError, SetupError):  # addopts may load one of the project's plugins with -p
        return _load_config([*words, "-oaddopts="])


def _load_config(words: list[str]) -> pytest.Config:
    with redirect_stderr(io.StringIO()) as complaint, early.environment_read_rightly():
        try:
            pytest.main([*_ONLY_OURS, *words], plugins=[_StopAfterConfig()])
        except _ConfigLoaded as loaded:
            return loaded.config
    raise SetupError(complaint.getvalue().strip().removeprefix("ERROR: "))


def project_root(config: pytest.Config) -> Path:
    """Return the root of the project that a run would work on."""
    return find_project_root(config)


def journal_backup(config: pytest.Config) -> JournalBackup | None:
    """Return the backup of the journal that a run would use, if it has one."""
    return backup_of(
        project_root(config), options.journal_path(config), options.cache_folder(config)
    )


def last_run(root: Path, workflow: str | None) -> dict[str, Any]:
    """Return the status of the newest run. Raise SetupError unless it has finished."""
    runs = read_status(root, workflow)
    if not runs:
        known = ", ".join(run["workflow"] for run in read_status(root, None))
        if known:
            raise SetupError(f"no run of {workflow!r} in {root}; these have run: {known}")
        raise SetupError(f"no run yet in {root}; start one with pytest workflows/NAME.py")
    run = max(runs, key=lambda run: run["started"])
    if run["state"] == "running":
        raise SetupError(f"{run['workflow']} is still running; follow it with `dynworkflow status`")
    if run["state"] == "dead":
        raise SetupError(
            f"the last run of {run['workflow']} was killed before it wrote its reports; "
            "run the same command again to continue it"
        )
    return run
