"""Runs one job as a pytest item, in a worker or in the controller's own process.

Reports are handed back and not logged: an item's outcome is only final once its edit has landed.
"""

from __future__ import annotations

import os
import types
from collections.abc import Generator

import pytest

from pytest_dynworkflow.fixtures.context import ItemContext, Resources
from pytest_dynworkflow.model.errors import CutOff, WorkflowError
from pytest_dynworkflow.model.messages import Assignment, ItemEnd
from pytest_dynworkflow.pytest_plugin import endings
from pytest_dynworkflow.pytest_plugin.collection import CollectionPlugin
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.fixtures import CONTEXT
from pytest_dynworkflow.workflow.reads import Reads, unwatched


class ItemRunner:
    """A pytest plugin."""

    def __init__(
        self, session: pytest.Session, collection: CollectionPlugin, station: Resources
    ) -> None:
        self._session = session
        self._collection = collection
        self._station = station
        self._last: pytest.Item | None = None
        self._running = False
        self._made: list[tuple[pytest.TestReport, BaseException | None]] = []
        """For the item that runs now, its subtests' included, each with what was raised."""
        self.reports: list[pytest.TestReport] = []
        """Of the job that ran last."""
        session.config.pluginmanager.register(self, "dynworkflow-runner")

    def interrupt(self, signal: int = 0, frame: types.FrameType | None = None) -> None:
        """A signal handler: interrupts the item that runs now, once."""
        if self._running:
            self._running = False
            raise KeyboardInterrupt

    def run(self, job: Assignment) -> ItemEnd:
        self.reports = []
        item = self._collection.item(job.nodeid, job.step, job.id, job.variant)
        if item is None:
            return ItemEnd("failed", f"this worker did not collect {job.nodeid}", "error")
        if self._last is not None and self._last.parent is not item.parent:
            self._leave_scope(item)
        self._last = item
        if not job.workflow:
            os.chdir(self._session.startpath)
            return self._protocol(item, ItemEnd())
        context = item.stash[CONTEXT] = ItemContext(self._station, job)
        end, scope = context.end, self._collection.run_context
        scope.in_workflow, scope.left_out = True, end.left_out
        try:
            # Paths from files() are relative.
            os.chdir(context.own_bench().copy.path if job.behind else context.root)
            self._protocol(item, end)
            if end.status in ("passed", "rejected") and context.violation:
                endings.note_error(end, context.violation)
            if not end.start_over and end.status != "not run":
                context.take_edit()
        except (WorkflowError, CutOff, OSError) as error:
            endings.note_error(end, error)
        finally:
            scope.in_workflow = False
            os.chdir(context.root)
            context.close()
            del item.stash[CONTEXT]
            pytest_internals.forget_captured_output(item)
        return end

    def close(self) -> None:
        """End the fixtures that outlived the last item. `reports` tells if that failed."""
        self.reports = []
        self._leave_scope(None)
        self._station.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item) -> bool | None:
        context = item.stash.get(CONTEXT, None)
        if context is None:
            return None
        end, self._made = context.end, []
        with Reads(context.root) as reads:
            phases = pytest_internals.run_without_logging(item, nextitem)
        self.reports += phases
        for report, error in self._made:
            is_subtest = all(report is not phase for phase in phases)
            if not (is_subtest and report.skipped) or isinstance(error, endings.NO_FAILURES):
                endings.note_report(end, report, error)
        if item.config.getoption("setuponly", False) and end.status == "passed":
            end.status, end.reason = "skipped", "only its fixtures were set up"
        end.files = list(dict.fromkeys([*context.own_files, *sorted(reads.files)]))
        end.whole_project |= reads.anything
        self._made = []
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if CONTEXT not in item.stash:
            return (yield)
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, endings.NO_FAILURES):
            call.excinfo = call.from_call(lambda: pytest.skip(str(error)), call.when).excinfo
        with unwatched():
            report = yield
        error = error or (call.excinfo.value if call.excinfo else None)  # unittest's come late
        if isinstance(error, WorkflowError) and report.failed:
            report.longrepr = str(error)
        self._made.append((report, error))
        return report

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """pytest-timeout's project-wide limit is for unit tests, and would kill paid calls."""
        if CONTEXT not in item.stash:
            return None
        mark = item.get_closest_marker("timeout")
        words = map(str, item.config.invocation_params.args)
        is_typed = any(word.partition("=")[0] == "--timeout" for word in words)
        return None if is_typed or (mark and (mark.args or "timeout" in mark.kwargs)) else True

    def _protocol(self, item: pytest.Item, end: ItemEnd) -> ItemEnd:
        try:
            self._running = True
            # With its parent as the next item, module and session fixtures live on.
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            self._running = False
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            self._running = False
            self.reports = []
            self._leave_scope(None)
            end.status, end.stop, end.reason = "not run", "interrupt", str(error) or "interrupted"
        return end

    def _leave_scope(self, following: pytest.Item | None) -> None:
        if self._last is None:
            return
        call = pytest.CallInfo.from_call(
            lambda: pytest_internals.tear_down_towards(self._session, following), "teardown"
        )
        if call.excinfo is not None:
            self.reports.append(pytest.TestReport.from_item_and_call(self._last, call))
