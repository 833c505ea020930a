"""The plugin that is registered when the command line names what may be a workflow."""

from __future__ import annotations

import atexit
import gc
import os
from collections.abc import Generator

import pytest

from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.model.run import Gap
from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.pytest_plugin.collection import CollectedFile, CollectionPlugin
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.continuation import continue_last_runs
from pytest_dynworkflow.pytest_plugin.discovery import NamedFiles, only_typed
from pytest_dynworkflow.pytest_plugin.early import COVERAGE_TURNED_OFF
from pytest_dynworkflow.pytest_plugin.masking import MaskingPlugin
from pytest_dynworkflow.pytest_plugin.selection import typed_selection
from pytest_dynworkflow.pytest_plugin.signals import Signals
from pytest_dynworkflow.pytest_plugin.unreached import end_without_workflow, unreached_work
from pytest_dynworkflow.workers.xdist import XdistTakeover, replace_auto_worker_count

# Items and reports live to the end of the run, so frequent garbage collection would free nothing.
_GC_THRESHOLD = 100_000
# Workers mostly wait for a model, so the number of cores says little. Providers' rate limits do.
_AUTO_WORKERS = 16


class ControllerPlugin:
    """Collects in this process, then starts a workflow session or leaves the run to pytest."""

    def __init__(self, config: pytest.Config, named: NamedFiles) -> None:
        self._config = config
        self._continuation = continue_last_runs(config, named)
        self._collection = CollectionPlugin(config, named)
        self._takeover = XdistTakeover()
        self._notes: list[str] = []
        self._gaps: list[Gap] = []
        """What was not reached, if no workflow was, whose report would say so."""
        self._signals = Signals()
        self._usual_gc_threshold = gc.get_threshold()
        config.add_cleanup(self._signals.give_back)
        config.add_cleanup(gc.unfreeze)  # comes after pytest's last garbage collection
        if named.may_have_steps:
            gc.set_threshold(_GC_THRESHOLD)
            config.add_cleanup(self._restore_gc_threshold)
        config.pluginmanager.register(self._collection)
        config.pluginmanager.register(self._takeover)
        config.pluginmanager.register(MaskingPlugin(config, self._collection))

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # around the hook that records warnings
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        earlier_warnings = pytest_internals.count_warnings(self._config)
        result = yield
        if self._collection.files_with_steps:
            atexit.register(gc.freeze)  # spares the interpreter's last garbage collection
        else:
            self._restore_gc_threshold()
        if not self._collection.workflows and not session.testsfailed:
            if self._config.option.wf_plan:
                raise pytest.UsageError(options.PLAN_NEEDS_WORKFLOW)
            if not self._config.option.collectonly:
                self._gaps = unreached_work(self._config, self._collection)
            if self._takeover.holds_session:
                pytest_internals.forget_collection_counts(self._config, earlier_warnings)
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
            self._start_session(session, items)

    @pytest.hookimpl(specname="pytest_collection_modifyitems", trylast=True)
    def pytest_after_filters(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """See what is left of the workflows after -k and -m, and before --lf."""
        config = self._config
        selected = set(items)
        marks = config.option.markexpr
        marks_from_addopts = marks and not only_typed(config, [marks, f"-m{marks}"])
        for collected in self._collection.workflows:
            if self._leaves_out_paid_tests(collected, selected):
                # A suite that leaves out its paid tests needs no agent.
                del self._collection.files[collected.module.path]
            elif marks_from_addopts and selected.isdisjoint(collected.items):
                self._notes.append(
                    f"-m {marks!r} in addopts leaves out every step of {collected.name}; "
                    "add -m '' to run them"
                )
        if self._collection.workflows:
            pytest_internals.stop_selecting_last_failed(config)
            if config.option.collectonly and config.getoption("lf", False):
                self._notes.append("--lf picks a workflow's items as it runs; --wf-plan shows them")
        elif config.stash.get(COVERAGE_TURNED_OFF, False) and not session.testsfailed:
            self._notes.append(
                "the --cov in addopts is off, as the named files looked like workflows; "
                "type --cov to measure this run"
            )

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._notes

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._gaps:
            end_without_workflow(session, self._gaps)

    def _leaves_out_paid_tests(self, collected: CollectedFile, selected: set[pytest.Item]) -> bool:
        """Return whether a file has no steps, and none of its tests with our fixtures is wanted."""
        if collected.definitions or not selected.isdisjoint(collected.users):
            return False
        return self._collection.is_test_suite or not typed_selection(self._config, collected.users)

    def _start_session(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        from pytest_dynworkflow.pytest_plugin.session import WorkflowSession

        config = self._config
        if self._collection.files_with_steps and "PYTEST_XDIST_AUTO_NUM_WORKERS" not in os.environ:
            replace_auto_worker_count(config, options.concurrency(config) or _AUTO_WORKERS)
        try:
            running = WorkflowSession(
                session, self._collection, items, self._signals, self._continuation
            )
        except WorkflowError as error:
            raise pytest.UsageError(str(error)) from None
        config.pluginmanager.register(running, "dynworkflow-running")

    def _restore_gc_threshold(self) -> None:
        if gc.get_threshold()[0] == _GC_THRESHOLD:  # else the suite has set one of its own
            gc.set_threshold(*self._usual_gc_threshold)
