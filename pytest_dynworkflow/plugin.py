"""The entry point. Every pytest run loads it, so it does little unless a workflow is named."""

from __future__ import annotations

import os
import types
from collections.abc import Generator
from typing import Any

import pytest

from pytest_dynworkflow import hookspecs
from pytest_dynworkflow.pytest_plugin import discovery, fixtures, options
from pytest_dynworkflow.pytest_plugin.fork_safety import note_open_files
from pytest_dynworkflow.workflow.run_context import STEP_ATTRIBUTE, RunContext, run_contexts

# Workers mostly wait for a model, so the number of cores says little. Providers' rate limits do.
_AUTO_WORKERS = 16
_DROPPED = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser)
    pluginmanager.add_hookspecs(hookspecs)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    given = early_config.known_args_namespace
    if getattr(given, "cov_source", None) or not options.WITH_VALUE.isdisjoint(args):
        from pytest_dynworkflow.pytest_plugin import early

        early.leave_coverage_to_the_tests(early_config)
        early.restart_if_misread(early_config, args)
    return (yield)


@pytest.hookimpl(specname="pytest_load_initial_conftests", tryfirst=True)
def pytest_before_conftests(early_config: pytest.Config) -> None:
    if (discovery.NamedFiles(early_config, []).root / ".dynamic-workflows" / "runs").exists():
        from pytest_dynworkflow.pytest_plugin.repair import repair_landings

        repair_landings(early_config)
    note_open_files(early_config)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    if config.getoption("cacheclear", False) and not hasattr(config, "workerinput"):
        _before_cache_clear(config)
    return (yield)


def _before_cache_clear(config: pytest.Config) -> None:
    journal = options.pytests_cache(config) / options.JOURNAL_IN_CACHE
    if not journal.exists():
        return
    if not discovery.typed(config, ["--cache-clear"]):
        from pytest_dynworkflow.pytest_plugin import early

        early.spare_the_journal(config)
    elif config.option.wf_plan:
        raise pytest.UsageError("--wf-plan changes nothing, so it cannot go with --cache-clear")
    else:
        from pytest_dynworkflow.journal.store import count_answers

        config.stash[_DROPPED] = count_answers(journal)


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not discovery.of(config).with_steps:
        return None
    return options.concurrency(config) or _AUTO_WORKERS


def pytest_configure(config: pytest.Config) -> None:
    named = discovery.of(config)
    run_contexts.append(RunContext(named.root))
    config.add_cleanup(_leave_scope)
    fixtures.register(config, over_others=bool(named.with_steps))
    if named.candidates:
        from pytest_dynworkflow.pytest_plugin.compat import plain_imports

        plain_imports.install(config)
    workerinput = getattr(config, "workerinput", None)
    if workerinput is None and named.candidates:
        from pytest_dynworkflow.pytest_plugin.controller import ControllerPlugin

        config.pluginmanager.register(ControllerPlugin(config, named), "dynworkflow-controller")
    elif workerinput is not None and "dynworkflow" in workerinput:
        from pytest_dynworkflow.pytest_plugin.worker_setup import XdistWorker

        config.pluginmanager.register(XdistWorker(config, named), "dynworkflow-worker")


def _leave_scope() -> None:
    run_contexts.pop()


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if config.option.wf_plan and not discovery.of(config).candidates:
        raise pytest.UsageError("--wf-plan needs a workflow: name its file on the command line")
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and (dropped := config.stash.get(_DROPPED, 0)):
        answers = "answer" if dropped == 1 else "answers"
        terminal.write_line(f"--cache-clear dropped {dropped} paid {answers}", yellow=True)


def pytest_pycollect_makeitem(collector: pytest.Module, obj: object) -> list[pytest.Item] | None:
    """A step in a file that was not named is not collected, whatever it is called."""
    if type(obj) is not types.FunctionType or STEP_ATTRIBUTE not in vars(obj):
        return None
    is_named = collector.path in discovery.of(collector.config).named
    if is_named and obj.__module__ == collector.obj.__name__:
        raise collector.CollectError(fixtures.not_recognised(collector.path))
    return []
