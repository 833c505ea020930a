"""The fixtures, as pytest sees them."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING

import pytest

from pytest_dynworkflow.glue import targets

if TYPE_CHECKING:
    from pytest_dynworkflow.fixtures.agent import Agent
    from pytest_dynworkflow.fixtures.context import ItemContext
    from pytest_dynworkflow.fixtures.report import Report
    from pytest_dynworkflow.fixtures.shell import Shell
    from pytest_dynworkflow.fixtures.workspace import Workspace

CONTEXT: pytest.StashKey[ItemContext] = pytest.StashKey()


def register(config: pytest.Config, *, over_others: bool) -> None:
    """Outside a workflow, another plugin's fixture of the same name keeps its place."""
    others = [
        plugin
        for name, plugin in config.pluginmanager.list_name_plugin()
        if isinstance(plugin, types.ModuleType) and not name.endswith("conftest.py")
    ]
    holder = types.ModuleType("dynworkflow-fixtures")
    for name in targets.FIXTURES:
        if over_others or not any(_defines(plugin, name) for plugin in others):
            setattr(holder, name, globals()[name])
    config.pluginmanager.register(holder)


def _defines(plugin: types.ModuleType, name: str) -> bool:
    fixtures = (value for value in vars(plugin).values() if type(value) is type(agent))
    return any(fixture.name == name for fixture in fixtures)


def _context(request: pytest.FixtureRequest) -> ItemContext:
    __tracebackhide__ = True
    context: ItemContext | None = request.node.stash.get(CONTEXT, None)
    if context is not None:
        return context
    from pytest_dynworkflow.processes.guard import inside_workflow

    if inside_workflow():
        pytest.skip("inside a workflow's agent or command, no second workflow starts")
    if request.path not in targets.of(request.config).named:
        pytest.skip(f"a workflow runs only when named: pytest {request.path.name}")
    pytest.fail(
        f"{request.path.name} was not recognised as a workflow. Make `{request.fixturename}` a "
        "parameter of the test or of a fixture, and add `import pytest_dynworkflow` to the file.",
        pytrace=False,
    )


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
