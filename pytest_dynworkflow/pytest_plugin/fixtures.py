"""The fixtures, as pytest sees them."""

from __future__ import annotations

import os
import types
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_dynworkflow.pytest_plugin import discovery
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals

if TYPE_CHECKING:
    from pytest_dynworkflow.fixtures.agent import Agent
    from pytest_dynworkflow.fixtures.context import ItemContext
    from pytest_dynworkflow.fixtures.report import Report
    from pytest_dynworkflow.fixtures.shell import Shell
    from pytest_dynworkflow.fixtures.workspace import Workspace

CONTEXT: pytest.StashKey[ItemContext] = pytest.StashKey()


def register(config: pytest.Config, *, over_others: bool) -> None:
    """Outside a workflow, another plugin's fixture of the same name keeps its place."""
    others = [fixture for fixture in pytest_internals.plugin_fixtures(config) if not fixture.folder]
    taken = set() if over_others else {f.name for f in others if f.name not in f.parameters}
    ours = {name: globals()[name] for name in discovery.FIXTURES - taken}
    # The last to be registered wins, so a plugin's `def agent(agent)` comes once more after ours.
    wrappers = {f.name: f.definition for f in others if f.name in ours and f.name in f.parameters}
    for name, definitions in {"fixtures": ours, "wrappers": wrappers}.items():
        holder = types.ModuleType(f"dynworkflow-{name}")
        vars(holder).update(definitions)
        config.pluginmanager.register(holder)


def not_recognised(path: Path) -> str:
    return (
        f"{path.name} was not recognised as a workflow. Add `import pytest_dynworkflow` to it, "
        "and take `agent` and the like as parameters of its tests, steps or fixtures."
    )


def _context(request: pytest.FixtureRequest) -> ItemContext:
    __tracebackhide__ = True
    context: ItemContext | None = request.node.stash.get(CONTEXT, None)
    if context is not None:
        return context
    from pytest_dynworkflow.processes.guard import inside_workflow

    if inside_workflow():
        pytest.skip("inside a workflow's agent or command, no second workflow starts")
    if request.path not in discovery.of(request.config).named:
        path = os.path.relpath(request.path, request.config.invocation_params.dir)
        pytest.skip(f"a workflow runs only when named: pytest {path}")
    pytest.fail(not_recognised(request.path), pytrace=False)


@pytest.fixture
def agent(request: pytest.FixtureRequest) -> Agent:
    """Call an agent: agent(role, prompt, schema=..., inputs=..., may_write=...)."""
    from pytest_dynworkflow.fixtures.agent import Agent

    return Agent(_context(request))


@pytest.fixture
def shell(request: pytest.FixtureRequest) -> Shell:
    """Run and record a command: shell(argv, check=..., timeout=...)."""
    from pytest_dynworkflow.fixtures.shell import Shell

    return Shell(_context(request))


@pytest.fixture
def workspace(request: pytest.FixtureRequest) -> Workspace:
    """The item's private copy of the project. Its edits land when the item passes."""
    from pytest_dynworkflow.fixtures.workspace import Workspace

    context = _context(request)
    return Workspace(context, context.own_bench())


@pytest.fixture
def report(request: pytest.FixtureRequest) -> Report:
    """Add findings, tables, Markdown, metrics and files to the run's report."""
    from pytest_dynworkflow.fixtures.report import Report

    return Report(_context(request))
