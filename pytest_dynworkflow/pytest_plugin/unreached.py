"""Finds the workflows and steps that the command line named, and that collection did not reach."""

from __future__ import annotations

import fnmatch
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_dynworkflow.model.run import Gap
from pytest_dynworkflow.project import ignore
from pytest_dynworkflow.pytest_plugin.call_sites import CallSites
from pytest_dynworkflow.pytest_plugin.collection import CollectedFile, CollectionPlugin
from pytest_dynworkflow.pytest_plugin.discovery import NamedFiles, named_files, typed_options
from pytest_dynworkflow.pytest_plugin.project_root import argument_path, path_in_project
from pytest_dynworkflow.reports.text import for_terminal
from pytest_dynworkflow.reports.verdict import describe_gap
from pytest_dynworkflow.workflow.steps import step_of, steps_made_by

_LISTED = 20


def unreached_work(config: pytest.Config, collection: CollectionPlugin) -> list[Gap]:
    """Return the gaps that belong to none of the collected workflows."""
    gaps = _uncollected_workflows(config, collection)
    for collected in collection.files.values():
        if not collected.is_workflow and collected.module.path in collection.imported_files:
            gaps += hidden_steps(collected)
    if not collection.is_test_suite:
        gaps += deeper_workflows(config, collection)
        gaps += _absent_from_folders(config, collection)
    return gaps


def hidden_steps(collected: CollectedFile) -> list[Gap]:
    """Return the steps that a file made or imported, and then lost to something of their name."""
    module = collected.module.obj
    kept = {definition.step for definition in collected.definitions.values()}
    steps = steps_made_by(module)
    if not steps and not kept:
        return []
    sites = CallSites(collected.module.path)
    if not kept and not sites.has_step_decorator():
        return []  # a helper, whose steps are for others to pick
    for name, imported in sites.imports(module):
        if name in collected.definitions and (step := step_of(imported)):
            steps.append(step)
    names = []
    for step in dict.fromkeys(steps):
        if step not in kept:
            code = step.function.__code__
            place = f"{Path(code.co_filename).name}:{code.co_firstlineno}"
            names.append(f"{step.function.__name__} ({place})")
    if not names:
        return []
    reason = f"in {collected.name}, hidden by something else of that name, or given no name"
    return [Gap("step", reason, "Give each step a name of its own at the top of the file.", names)]


def deeper_workflows(config: pytest.Config, collection: CollectionPlugin | None) -> list[Gap]:
    """Return the workflows that lie below a named folder, but not directly in it."""
    named = named_files(config)
    paths = {path for folder in named.folders for path in _python_files_below(folder)}
    paths -= named.node_ids.keys()
    if not paths:
        return []
    deeper = NamedFiles(config, sorted(map(str, paths)), as_typed=False)
    found = set(_with_own_steps(deeper, collection))
    if collection is not None:
        found |= deeper.may_use_fixtures
    return _workflow_gaps(
        config,
        found,
        "deeper down in a named folder",
        "A folder names only the files directly in it. Name these too, or type --ignore=PATH.",
    )


def end_without_workflow(session: pytest.Session, gaps: list[Gap]) -> None:
    """Report the gaps of a session that has no workflow's report to show them in."""
    terminal: Any = session.config.pluginmanager.get_plugin("terminalreporter")
    for gap in gaps:
        if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        if terminal is not None:
            lines = ["", describe_gap(gap), *(f"  {name}" for name in gap.names[:_LISTED])]
            for line in lines:
                terminal.write_line(for_terminal(line, 1000), yellow=True)


def _uncollected_workflows(config: pytest.Config, collection: CollectionPlugin) -> list[Gap]:
    named = named_files(config)
    found = set(_with_own_steps(named, collection))
    if not collection.is_test_suite:
        found |= named.may_use_fixtures
    return _workflow_gaps(
        config,
        found - collection.imported_files,
        "skipped or ignored as a whole, by the file itself, addopts, a conftest.py or a plugin",
        "To leave one out on purpose, type --ignore=PATH, or name the others.",
    )


def _absent_from_folders(config: pytest.Config, collection: CollectionPlugin) -> list[Gap]:
    """Return the Python files and submodules that git has in a named folder, and the disk lacks."""
    folders = [path_in_project(config, folder) for folder in named_files(config).folders]
    prefixes = tuple(f"{folder}/" for folder in folders if folder)
    if not prefixes:
        return []
    project = collection.run_context.project
    absent = {
        project.root / path
        for path in project.paths_with_unseen()[1]
        if path.startswith(prefixes) and path.endswith((".py", "/"))
    }
    return _workflow_gaps(
        config,
        absent,
        "in a named folder, but not checked out",
        "Use `git sparse-checkout add` or `git submodule update --init`, or type --ignore=PATH.",
    )


def _with_own_steps(named: NamedFiles, collection: CollectionPlugin | None) -> Iterator[Path]:
    """Yield the files that seem to have steps, and that are no helpers of the collected ones."""
    modules = list(sys.modules.values())
    imported = {getattr(module, "__dict__", {}).get("__file__") for module in modules}
    running = set()
    if collection is not None:
        for collected in collection.workflows:
            running |= {each.step.defined_in for each in collected.definitions.values()}
    for path in named.may_have_steps - running:
        if path in named.with_decorator_line and CallSites(path).has_step_decorator():
            yield path
        elif named.is_test_file(path) or path.name == "__init__.py" or collection is None:
            continue
        elif str(path) not in imported:
            yield path


def _python_files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _may_hold_workflows(Path(parent, name))]
        for name in names:
            if name.endswith(".py") and name != "conftest.py":
                yield Path(parent, name)


def _may_hold_workflows(folder: Path) -> bool:
    if folder.name.startswith(".") or ignore.counts_only_if_tracked(folder.name):
        return False
    return not ignore.is_environment(folder)


def _workflow_gaps(config: pytest.Config, paths: set[Path], reason: str, advice: str) -> list[Gap]:
    names = [
        path_in_project(config, path) or str(path)
        for path in sorted(paths)
        if not _is_left_out_on_purpose(config, path)
    ]
    if not names:
        return []
    return [Gap("workflow", reason, advice, names)]


def _is_left_out_on_purpose(config: pytest.Config, path: Path) -> bool:
    typed = typed_options(config)
    for ignored in typed.ignore or ():
        if path.is_relative_to(argument_path(config, ignored)):
            return True
    for glob in typed.ignore_glob or ():
        pattern = str(argument_path(config, glob))
        if any(fnmatch.fnmatch(str(each), pattern) for each in (path, *path.parents)):
            return True
    nodeid = Path(os.path.relpath(path, config.rootpath)).as_posix()
    return nodeid.startswith(tuple(typed.deselect or ()))
