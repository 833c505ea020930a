"""Check the settings, the agents, git and the journal. Spends nothing."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

import pytest

from pytest_dynworkflow.agents.catalog import CLI_PRESETS
from pytest_dynworkflow.agents.command_line import command_for
from pytest_dynworkflow.agents.roster import Roster, describe
from pytest_dynworkflow.cli import context, installation
from pytest_dynworkflow.journal.store import Journal, count_answers
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.places import RUNS
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.project.git import GitFailed, run_git
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.reports.findings import check_baseline
from pytest_dynworkflow.reports.text import counted, for_terminal, join_present


class Diagnosis(NamedTuple):
    """One entry of the output. Only `FIX` makes the command fail."""

    mark: Literal["ok", "note", "FIX"]
    text: str


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `dynworkflow doctor`."""
    context.add_pytest_options(parser, "wf-agent", "wf-agents", "wf-journal")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    """Print the outcome of every check, and return 1 if there is something to fix."""
    config = context.read_config(arguments)
    problems = 0
    for diagnosis in _diagnose(config):
        if diagnosis.mark == "FIX":
            problems += 1
        lines = (for_terminal(line, 2000) for line in diagnosis.text.splitlines())
        print(f"{diagnosis.mark:5}", "\n      ".join(lines))
    if problems:
        print(f"\n{counted(problems, 'problem')} to fix.")
        return 1
    print("\nNothing to fix. Logins are not checked: `dynworkflow smoke` makes four tiny calls.")
    return 0


def _diagnose(config: pytest.Config) -> Iterator[Diagnosis]:
    """Run every check. An error in one is a problem to fix, and the others still run."""
    for check in (_check_project, _check_settings, _check_git, _check_journal, _check_agents):
        try:
            yield from check(config)
        except (WorkflowError, pytest.UsageError) as error:
            yield Diagnosis("FIX", str(error))


def _check_project(config: pytest.Config) -> Iterator[Diagnosis]:
    root = context.project_root(config)
    yield Diagnosis("ok", f"project {root}")
    if blocked := _unwritable(root / RUNS):
        yield Diagnosis("FIX", f"reports cannot be written; make {blocked} a writable folder")


def _check_settings(config: pytest.Config) -> Iterator[Diagnosis]:
    settings = options.read_settings(config)
    options.assignments(config.getini("wf_set"))
    origin = f"settings from {config.inipath}" if config.inipath else "default settings"
    yield Diagnosis(
        "ok", f"pytest {pytest.__version__}, {origin}; at most {settings.max_calls} calls a run"
    )
    if settings.baseline is not None:
        check_baseline(settings.baseline)


def _check_git(config: pytest.Config) -> Iterator[Diagnosis]:
    root = context.project_root(config)
    yield Diagnosis("ok", READABLE.decode(run_git(root, "--version")).strip())
    try:
        shallow = run_git(root, "rev-parse", "--is-shallow-repository").strip() == b"true"
    except GitFailed as error:
        if "not a git repository" not in error.stderr:
            raise
        yield Diagnosis("note", "not a git repository; --wf-since needs one (git init)")
    else:
        if shallow:
            yield Diagnosis("note", "a shallow clone; --wf-since may need git fetch --unshallow")


def _check_journal(config: pytest.Config) -> Iterator[Diagnosis]:
    path = options.journal_path(config)
    backup = context.journal_backup(config)
    elsewhere = "set WF_JOURNAL to a folder"
    if path is None:
        yield Diagnosis(
            "FIX", f"pytest's cache is off, so a rerun pays for every answer again; {elsewhere}"
        )
    elif blocked := _unwritable(path.parent) or _read_only(path):
        yield Diagnosis("FIX", f"answers cannot be kept; make {blocked} writable, or {elsewhere}")
    elif not path.exists() and not (backup and backup.differs()):
        yield Diagnosis("ok", f"journal {path}: none yet")
    else:
        with closing(Journal.open(path, backup=backup, read_only=True)) as journal:
            trouble = " ".join(journal.notices)
        if trouble:
            yield Diagnosis("FIX", f"{trouble} Restore it, or let the next run set it aside.")
        else:
            answers = counted(count_answers(path, backup), "answer")
            yield Diagnosis("ok", f"journal {path}: {answers}")
    if backup is not None:
        yield Diagnosis("ok", f"its backup is kept in {backup.path.parent}")


def _check_agents(config: pytest.Config) -> Iterator[Diagnosis]:
    root = context.project_root(config)
    override = options.agent_override(config)
    roster = Roster.load(root, options.agents_file(config), override)
    if roster.entries:
        yield Diagnosis("ok", f"agents from {roster.file}")
    configured = {}
    roles = list(roster.entries)
    if override or not roles:
        roles = ["default"]
    for role in roles:
        try:
            configured[role] = roster.check([role])[role]
        except WorkflowError as error:
            yield Diagnosis("FIX", str(error))
    presets = {spec.preset for spec in configured.values()}
    spare = {n: spec for n, spec in installation.installed_clis(root).items() if n not in presets}
    # Side by side, because a CLI can take a second to tell its version.
    with ThreadPoolExecutor() as pool:
        in_use = [pool.submit(_check_agent, f"role {r}", spec) for r, spec in configured.items()]
        unused = [pool.submit(_check_agent, "also installed", spec) for spec in spare.values()]
        for future in in_use:
            yield from future.result()
        for future in unused:
            yield Diagnosis("note", future.result()[0].text)
    if roster.entries and "default" not in roster.entries and not override:
        yield Diagnosis("note", 'no entry "default": any other role gets the first CLI on PATH')


def _check_agent(label: str, spec: AgentSpec) -> list[Diagnosis]:
    info = describe(spec, with_version=True)
    is_cli = spec.preset in CLI_PRESETS and not command_for(spec, has_schema=False)
    if is_cli and info.version is None:
        text = f"{label}: `{spec.binary} --version` fails; reinstall {spec.preset}"
        return [Diagnosis("FIX", text)]
    details = [spec.preset, info.version, "(no model)" if info.no_model else info.model]
    found = [Diagnosis("ok", f"{label}: {join_present(' ', details)}")]
    if variables := ", ".join(info.billing_variables):
        fix = '"subscriptionOnly": true in its entry withholds that'
        found.append(Diagnosis("note", f"{label}: pays per use because of {variables}; {fix}"))
    return found


def _unwritable(folder: Path) -> Path | None:
    """Return what keeps this folder from being made or written, if anything does."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return None
    return nearest


def _read_only(file: Path) -> Path | None:
    """Return the file if it exists and cannot be written."""
    if file.exists() and not os.access(file, os.W_OK):
        return file
    return None
