"""Defines `agent`, `shell`, `workspace` and `report` as pytest fixtures, and registers them."""

from __future__ import annotations

import os
import types
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.discovery import FIXTURE_NAMES, named_files

if TYPE_CHECKING:
    from pytest_dynworkflow.fixtures.agent import Agent
    from pytest_dynworkflow.fixtures.context import ItemContext
    from pytest_dynworkflow.fixtures.report import Report
    from pytest_dynworkflow.fixtures.shell import Shell
    from pytest_dynworkflow.fixtures.workspace import Workspace

CONTEXT: pytest.StashKey[ItemContext] = pytest.StashKey()
_OVER_OTHER_PLUGINS = pytest.StashKey[bool]()


def register(config: pytest.Config, *, over_other_plugins: bool) -> None:
    """Register our fixtures. Another plugin's fixture of the same name wins, unless told not to."""
    config.stash[_OVER_OTHER_PLUGINS] = over_other_plugins
    if over_other_plugins:
        _register(config, FIXTURE_NAMES)
    else:
        _register(config, FIXTURE_NAMES - _names_taken_by_plugins(config))


def override_other_plugins(config: pytest.Config) -> None:
    """Register the rest of our fixtures, for steps that only collection has found."""
    if config.stash[_OVER_OTHER_PLUGINS]:
        return
    config.stash[_OVER_OTHER_PLUGINS] = True
    # pytest 9.2 ranks the rootdir's conftest.py with the plugins, so ours would now win over it.
    of_root_conftest = {
        fixture.name
        for fixture in pytest_internals.plugin_fixtures(config)
        if fixture.conftest_folder and config.rootpath.is_relative_to(fixture.conftest_folder)
    }
    _register(config, _names_taken_by_plugins(config) - of_root_conftest)


def _names_taken_by_plugins(config: pytest.Config) -> frozenset[str]:
    taken = {fixture.name for fixture in _fixtures_of_plugins(config) if not fixture.is_wrapper}
    return FIXTURE_NAMES & taken


def _fixtures_of_plugins(config: pytest.Config) -> list[pytest_internals.PluginFixture]:
    found = pytest_internals.plugin_fixtures(config)
    return [fixture for fixture in found if fixture.conftest_folder is None]


def _register(config: pytest.Config, names: frozenset[str]) -> None:
    _register_as_plugin(config, {name: globals()[name] for name in names})
    # The last to be registered wins, so a plugin's `def agent(agent)` comes once more after ours.
    wrappers = {
        fixture.name: fixture.definition
        for fixture in _fixtures_of_plugins(config)
        if fixture.name in names and fixture.is_wrapper
    }
    _register_as_plugin(config, wrappers)


def _register_as_plugin(config: pytest.Config, definitions: dict[str, object]) -> None:
    if definitions:
        plugin = types.ModuleType("dynworkflow-fixtures")
        vars(plugin).update(definitions)
        config.pluginmanager.register(plugin, f"dynworkflow-fixtures-{id(plugin)}")


def not_recognised(path: Path) -> str:
    """Return the error for a named file whose steps or fixtures discovery did not see."""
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
    if request.path not in named_files(request.config).node_ids:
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
    return Workspace(context, context.open_workspace())


@pytest.fixture
def report(request: pytest.FixtureRequest) -> Report:
    """Add findings, tables, Markdown, metrics and files to the run's report."""
    from pytest_dynworkflow.fixtures.report import Report

    return Report(_context(request))
