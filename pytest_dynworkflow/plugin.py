"""The entry point. Every pytest run loads it, so it does little unless a workflow is named."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

from pytest_dynworkflow import hookspecs
from pytest_dynworkflow.glue import fixtures, options, targets
from pytest_dynworkflow.glue.fork_safety import note_open_files
from pytest_dynworkflow.workflow.scope import STEP_ATTRIBUTE, Scope, scopes

# Workers mostly wait for a model, so the number of cores says little. Providers' rate limits do.
_AUTO_WORKERS = 16
_DROPPED = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add_options(parser)
    pluginmanager.add_hookspecs(hookspecs)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    note_open_files(early_config)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    if config.getoption("cacheclear", False) and not hasattr(config, "workerinput"):
        config.stash[_DROPPED] = options.answers_in_cache(config)
    return (yield)


@pytest.hookimpl(tryfirst=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not targets.of(config).with_steps:
        return None
    return options.concurrency(config) or _AUTO_WORKERS


def pytest_configure(config: pytest.Config) -> None:
    named = targets.of(config)
    scopes.append(Scope(named.root))
    config.add_cleanup(_leave_scope)
    fixtures.register(config, over_others=bool(named.with_steps))
    workerinput = getattr(config, "workerinput", None)
    if workerinput is None and named.candidates:
        from pytest_dynworkflow.glue.controller import Controller

        config.pluginmanager.register(Controller(config, named), "dynworkflow-controller")
    elif workerinput is not None and "dynworkflow" in workerinput:
        from pytest_dynworkflow.glue.xdist_workers import XdistWorker

        config.pluginmanager.register(XdistWorker(config, named), "dynworkflow-worker")


def _leave_scope() -> None:
    scopes.pop()


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    if terminal and (dropped := session.config.stash.get(_DROPPED, 0)):
        answers = "answer" if dropped == 1 else "answers"
        terminal.write_line(f"--cache-clear dropped {dropped} paid {answers}", yellow=True)


def pytest_pycollect_makeitem(obj: object) -> list[pytest.Item] | None:
    """A step in a file that was not named is not collected, whatever it is called."""
    is_step = isinstance(obj, type(pytest_configure)) and STEP_ATTRIBUTE in vars(obj)
    return [] if is_step else None
