"""The entry point. Every pytest run loads it, so it does little unless a workflow is named."""

from __future__ import annotations

import types
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_dynworkflow import hookspecs
from pytest_dynworkflow.model.places import RUNS, existing_state_folders
from pytest_dynworkflow.pytest_plugin import fixtures, options
from pytest_dynworkflow.pytest_plugin.discovery import named_files, only_typed
from pytest_dynworkflow.pytest_plugin.fork_safety import note_open_files
from pytest_dynworkflow.pytest_plugin.project_root import find_project_root
from pytest_dynworkflow.workflow.run_context import STEP_ATTRIBUTE, RunContext, run_contexts


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser)
    pluginmanager.add_hookspecs(hookspecs)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    measures_coverage = getattr(early_config.known_args_namespace, "cov_source", None)
    if measures_coverage or not options.WITH_VALUE.isdisjoint(args):
        from pytest_dynworkflow.pytest_plugin import early

        early.turn_off_coverage_for_workflows(early_config)
        early.restart_if_misread(early_config, args)
    return (yield)


@pytest.hookimpl(specname="pytest_load_initial_conftests", tryfirst=True)
def pytest_before_conftests(early_config: pytest.Config) -> None:
    root = find_project_root(early_config)
    if any(any(folder.glob("*.pending")) for folder in existing_state_folders(root, "landings")):
        from pytest_dynworkflow.pytest_plugin.repair import repair_landings

        repair_landings(early_config, root)
    note_open_files(early_config)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    if config.getoption("cacheclear", False) and not hasattr(config, "workerinput"):
        from pytest_dynworkflow.pytest_plugin import early

        early.clear_cache_except_journal(config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    named = named_files(config)
    run_contexts.append(RunContext(named.root))
    config.add_cleanup(_leave_run_context)
    fixtures.register(config, over_other_plugins=bool(named.with_decorator_line))
    if named.candidates:
        from pytest_dynworkflow.pytest_plugin.compat import faulthandler_timeout, plain_imports

        plain_imports.install(config)
        faulthandler_timeout.install(config, lambda item: fixtures.CONTEXT in item.stash)
    workerinput = getattr(config, "workerinput", None)
    if workerinput is None and named.candidates:
        from pytest_dynworkflow.pytest_plugin.controller import ControllerPlugin

        config.pluginmanager.register(ControllerPlugin(config, named), "dynworkflow-controller")
    elif workerinput is not None and "dynworkflow" in workerinput:
        from pytest_dynworkflow.pytest_plugin.worker_setup import XdistWorker

        config.pluginmanager.register(XdistWorker(config, named), "dynworkflow-worker")
    elif workerinput is None and _is_bare_last_failed(config, named.root):
        from pytest_dynworkflow.pytest_plugin.continuation import UnnamedWorkflowsPlugin

        config.pluginmanager.register(UnnamedWorkflowsPlugin())


def _is_bare_last_failed(config: pytest.Config, root: Path) -> bool:
    """Return whether this is `pytest --lf` with no path, in a project where workflows have run."""
    if not config.getoption("lf", False) or set(only_typed(config, config.args)) - {"."}:
        return False
    return (root / RUNS).exists() or bool(existing_state_folders(root, "jobs"))


def _leave_run_context() -> None:
    run_contexts.pop()


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if config.option.wf_plan and not named_files(config).candidates:
        raise pytest.UsageError(options.PLAN_NEEDS_WORKFLOW)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """Say so if a named folder gave nothing to run because its workflows lie deeper down."""
    config = session.config
    if session.exitstatus != pytest.ExitCode.NO_TESTS_COLLECTED or hasattr(config, "workerinput"):
        return
    named = named_files(config)
    is_filtered = config.option.keyword or config.option.markexpr or config.option.collectonly
    if named.folders and not named.candidates and not is_filtered:
        from pytest_dynworkflow.pytest_plugin import unreached

        unreached.end_without_workflow(session, unreached.deeper_workflows(config, None))


def pytest_pycollect_makeitem(collector: pytest.Module, obj: object) -> list[pytest.Item] | None:
    """Pass over a step in a file that was not named, and refuse one that discovery missed."""
    if type(obj) is not types.FunctionType or STEP_ATTRIBUTE not in vars(obj):
        return None
    if collector.path in named_files(collector.config).node_ids:
        from pytest_dynworkflow.pytest_plugin.collection import has_steps_to_run

        if isinstance(collector, pytest.Module) and has_steps_to_run(collector):
            raise collector.CollectError(fixtures.not_recognised(collector.path))
    return []
