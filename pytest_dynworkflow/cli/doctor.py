"""Check the settings, the agents, git and the journal. Spends nothing."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Literal

import pytest

from pytest_dynworkflow.agents.catalog import CLI_PRESETS
from pytest_dynworkflow.agents.command_line import command_for
from pytest_dynworkflow.agents.roster import Roster, describe
from pytest_dynworkflow.cli import context, installation
from pytest_dynworkflow.journal.store import Journal, count_answers
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.places import RUNS
from pytest_dynworkflow.project.git import GitFailed, run_git
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.reports.findings import check_baseline
from pytest_dynworkflow.reports.text import counted, for_terminal

Remark = tuple[Literal["ok", "note", "FIX"], str]


def configure(parser: argparse.ArgumentParser) -> None:
    context.add_pytest_options(parser, "wf-agent", "wf-agents", "wf-journal")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    config = context.read_config(arguments)
    problems = 0
    for check in (_project, _settings, _git, _journal, _agents):
        remarks: list[Remark] = []
        try:
            remarks += check(config)
        except (WorkflowError, pytest.UsageError) as error:
            remarks.append(("FIX", str(error)))
        for mark, text in remarks:
            problems += mark == "FIX"
            lines = (for_terminal(line, 2000) for line in text.splitlines())
            print(f"{mark:5}", "\n      ".join(lines))
    if problems:
        print(f"\n{counted(problems, 'problem')} to fix.")
        return 1
    print("\nNothing to fix. Logins are not checked: `dynworkflow smoke` makes four tiny calls.")
    return 0


def _project(config: pytest.Config) -> Iterator[Remark]:
    root = context.project_root(config)
    yield "ok", f"project {root}"
    if blocked := _unwritable(root / RUNS):
        yield "FIX", f"reports cannot be written; make {blocked} a writable folder"


def _settings(config: pytest.Config) -> Iterator[Remark]:
    settings = options.read_settings(config)
    options.assignments(config.getini("wf_set"))
    origin = f"settings from {config.inipath}" if config.inipath else "default settings"
    yield "ok", f"pytest {pytest.__version__}, {origin}; at most {settings.max_calls} calls a run"
    if settings.baseline is not None:
        check_baseline(settings.baseline)


def _git(config: pytest.Config) -> Iterator[Remark]:
    root = context.project_root(config)
    yield "ok", run_git(root, "--version").decode("utf-8", "replace").strip()
    try:
        shallow = run_git(root, "rev-parse", "--is-shallow-repository").strip() == b"true"
    except GitFailed as error:
        if "not a git repository" not in error.stderr:
            raise
        yield "note", "not a git repository; --wf-since needs one (git init)"
    else:
        if shallow:
            yield "note", "a shallow clone; --wf-since may need git fetch --unshallow"


def _journal(config: pytest.Config) -> Iterator[Remark]:
    path = options.journal_path(config)
    elsewhere = "set WF_JOURNAL to a folder"
    if path is None:
        yield "FIX", f"pytest's cache is off, so a rerun pays for every answer again; {elsewhere}"
    elif blocked := _unwritable(path.parent) or (
        path if path.exists() and not os.access(path, os.W_OK) else None
    ):
        yield "FIX", f"answers cannot be kept; make {blocked} writable, or {elsewhere}"
    elif not path.exists():
        yield "ok", f"journal {path}: none yet"
    else:
        with closing(Journal.open(path, read_only=True)) as journal:
            trouble = " ".join(journal.notices)
        if trouble:
            yield "FIX", f"{trouble} Restore it, or let the next run set it aside."
        else:
            yield "ok", f"journal {path}: {counted(count_answers(path), 'answer')}"


def _agents(config: pytest.Config) -> Iterator[Remark]:
    root, override = context.project_root(config), options.agent_override(config)
    roster = Roster.load(root, options.agents_file(config), override)
    if roster.entries:
        yield "ok", f"agents from {roster.file}"
    configured = {}
    for role in ["default"] if override or not roster.entries else roster.entries:
        try:
            configured[role] = roster.check([role])[role]
        except WorkflowError as error:
            yield "FIX", str(error)
    presets = {spec.preset for spec in configured.values()}
    spare = {n: spec for n, spec in installation.installed_clis(root).items() if n not in presets}
    with ThreadPoolExecutor() as pool:
        in_use = pool.map(_agent, (f"role {role}" for role in configured), configured.values())
        unused = pool.map(_agent, ["also installed"] * len(spare), spare.values())
        yield from (remark for remarks in in_use for remark in remarks)
        yield from (("note", remarks[0][1]) for remarks in unused)
    if roster.entries and "default" not in roster.entries and not override:
        yield "note", 'no entry "default": any other role gets the first CLI on PATH'


def _agent(label: str, spec: AgentSpec) -> list[Remark]:
    info = describe(spec, with_version=True)
    is_cli = spec.preset in CLI_PRESETS and not command_for(spec, has_schema=False)
    if is_cli and info.version is None:
        return [("FIX", f"{label}: `{spec.binary} --version` fails; reinstall {spec.preset}")]
    details = [spec.preset, info.version, "(no model)" if info.no_model else info.model]
    remarks: list[Remark] = [("ok", f"{label}: {' '.join(filter(None, details))}")]
    if variables := ", ".join(info.billing_variables):
        fix = '"subscriptionOnly": true in its entry withholds that'
        remarks.append(("note", f"{label}: pays per use because of {variables}; {fix}"))
    return remarks


def _unwritable(folder: Path) -> Path | None:
    """What keeps this folder from being made or written, if anything."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return None if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK) else nearest
