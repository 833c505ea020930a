"""The plugin that is registered when the command line names what may be a workflow."""

from __future__ import annotations

import atexit
import functools
import gc
from collections.abc import Generator

import pytest

from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.pytest_plugin.collection import CollectionPlugin
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.discovery import NamedFiles, typed
from pytest_dynworkflow.pytest_plugin.signals import Signals
from pytest_dynworkflow.workers.xdist import XdistTakeover

_ALLOCATIONS_PER_COLLECTION = 100_000


class ControllerPlugin:
    def __init__(self, config: pytest.Config, targets: NamedFiles) -> None:
        self._config = config
        self._collection = CollectionPlugin(config, targets)
        self._takeover = XdistTakeover()
        self._notes: list[str] = []
        self._signals = Signals()
        config.add_cleanup(self._signals.give_back)
        config.add_cleanup(gc.unfreeze)  # comes after pytest's last collection
        if targets.with_steps:
            # Items and reports live to the end of the run, so most collections would free nothing.
            config.add_cleanup(functools.partial(gc.set_threshold, *gc.get_threshold()))
            atexit.register(gc.freeze)
            gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        config.pluginmanager.register(self._collection)
        config.pluginmanager.register(self._takeover)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if not self._collection.workflows and not session.testsfailed:
            self._takeover.hand_back(session)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        if self._collection.workflows:
            pytest_internals.stop_skipping_stepwise(self._config)
        yield
        goes_on = not session.testsfailed or self._config.option.continue_on_collection_errors
        if self._collection.workflows and goes_on:
            from pytest_dynworkflow.pytest_plugin.session import WorkflowSession

            try:
                running = WorkflowSession(session, self._collection, items, self._signals)
            except WorkflowError as error:
                raise pytest.UsageError(str(error)) from None
            self._config.pluginmanager.register(running, "dynworkflow-running")

    @pytest.hookimpl(specname="pytest_collection_modifyitems", trylast=True)
    def pytest_after_filters(self, items: list[pytest.Item]) -> None:
        """Comes after -k and -m, and before --lf."""
        config, survivors = self._config, set(items)
        marks = config.option.markexpr
        from_addopts = marks and not typed(config, [marks, f"-m{marks}"])
        for collected in self._collection.workflows:
            if not collected.definitions and survivors.isdisjoint(collected.users):
                # A suite that leaves out its paid tests needs no agent.
                del self._collection.files[collected.module.path]
            elif from_addopts and survivors.isdisjoint(collected.items):
                self._notes.append(
                    f"-m {marks!r} in addopts leaves out every step of {collected.name}; "
                    "add -m '' to run them"
                )
        if self._collection.workflows:
            pytest_internals.stop_selecting_last_failed(config)
            if config.option.collectonly and config.getoption("lf", False):
                self._notes.append("--lf picks a workflow's items as it runs; --wf-plan shows them")

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._notes
