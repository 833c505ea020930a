"""Runs one item through pytest, in a worker or in the controller's own process.

Reports are handed back and not logged: an item's outcome is only final once its edit has landed.
"""

from __future__ import annotations

import os
import types
from collections.abc import Generator
from dataclasses import replace

import pytest

from pytest_dynworkflow.fixtures.context import ItemContext, Resources
from pytest_dynworkflow.model.edits import Verification
from pytest_dynworkflow.model.errors import CutOff, WorkflowError
from pytest_dynworkflow.model.messages import Aborted, Assignment, ItemEnded, Work, WorkResult
from pytest_dynworkflow.model.outcome import DONE, ItemOutcome
from pytest_dynworkflow.model.run import SourceNotes, Status
from pytest_dynworkflow.project.writes import listening_for_writes
from pytest_dynworkflow.pytest_plugin import endings
from pytest_dynworkflow.pytest_plugin.collection import CollectionPlugin
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.fixtures import CONTEXT


class ItemRunner:
    """The plugin that runs the controller's work in this process, one item at a time."""

    def __init__(
        self, session: pytest.Session, collection: CollectionPlugin, resources: Resources
    ) -> None:
        self.reports: list[pytest.TestReport] = []
        """pytest's reports on the work that ran last."""
        self._session = session
        self._collection = collection
        self._resources = resources
        self._last: pytest.Item | None = None
        self._interruptible = False
        # The next two are about the item that runs now.
        self._made: list[tuple[pytest.TestReport, BaseException | None]] = []
        """Its reports, those of subtests included, each with what was raised."""
        self._ending: endings.Ending = endings.PASSED
        session.config.pluginmanager.register(self, "dynworkflow-runner")

    def interrupt(self, signal: int = 0, frame: types.FrameType | None = None) -> None:
        """Interrupt the item that runs now, once. This is a signal handler."""
        if self._interruptible:
            self._interruptible = False
            raise KeyboardInterrupt

    def run(self, work: Work) -> WorkResult:
        self.reports = []
        if self._resources.environ is None:
            self._resources.environ = dict(os.environ)
        if isinstance(work, Assignment):
            item = self._collection.item(work.nodeid, work.step, work.id, work.variant)
        else:
            item = self._collection.item(work.nodeid, "", None, 0)
        if item is None:
            reason = f"this worker did not collect {work.nodeid}"
            return ItemEnded(ItemOutcome("failed", reason, "error"))
        if self._last is not None and self._last.parent is not item.parent:
            self._leave_scope(item)
        self._last = item
        if isinstance(work, Assignment):
            return self._run_item(item, work)
        os.chdir(self._session.startpath)
        return self._run_protocol(item) or ItemEnded(endings.PASSED)

    def close(self) -> None:
        """End the fixtures that outlived the last item. `reports` tells if that failed."""
        self.reports = []
        self._leave_scope(None)
        self._resources.close()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item) -> bool | None:
        if CONTEXT not in item.stash:
            return None
        self._made = []
        phases = pytest_internals.run_without_logging(item, nextitem)
        self.reports += phases
        for report, error in self._made:
            is_subtest = all(report is not phase for phase in phases)
            if not (is_subtest and report.skipped) or isinstance(error, endings.NO_FAILURES):
                self._note(endings.ending_of_report(report, error))
        if item.config.getoption("setuponly", False):
            self._note(ItemOutcome("skipped", "only its fixtures were set up"))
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
        report = yield
        if error is None and call.excinfo:  # unittest's errors come late
            error = call.excinfo.value
        if isinstance(error, WorkflowError) and report.failed:
            report.longrepr = str(error)
        self._made.append((report, error))
        return report

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """Turn off pytest-timeout's project-wide limit, which would kill paid calls."""
        if CONTEXT not in item.stash:
            return None
        mark = item.get_closest_marker("timeout")
        if mark and (mark.args or "timeout" in mark.kwargs):
            return None
        words = map(str, item.config.invocation_params.args)
        if any(word.partition("=")[0] == "--timeout" for word in words):
            return None
        return True

    def _run_item(self, item: pytest.Item, assignment: Assignment) -> WorkResult:
        context = item.stash[CONTEXT] = ItemContext(self._resources, assignment)
        run_context = self._collection.run_context
        run_context.in_workflow = True
        run_context.sources = SourceNotes()
        run_context.listings = []
        self._ending = endings.PASSED
        edit = None
        verification = Verification()
        try:
            # Paths from files() are relative.
            os.chdir(context.open_workspace().copy.path if assignment.needs_copy else context.root)
            with listening_for_writes(self._resources.project, context.announce_write):
                aborted = self._run_protocol(item)
            if aborted:
                return aborted
            workspace = context.workspace
            if workspace and workspace.violation and self._status in DONE:
                self._note(endings.ending_of_error(workspace.violation))
            if workspace and self._status not in (None, "not run"):
                context.report_escapes()
                edit, verification = workspace.final_edit(item_failed=self._status == "failed")
        except (WorkflowError, CutOff, OSError) as error:
            self._note(endings.ending_of_error(error))
        finally:
            run_context.in_workflow = False
            os.chdir(context.root)
            context.close()
            del item.stash[CONTEXT]
            pytest_internals.forget_captured_output(item)
        if not isinstance(self._ending, ItemOutcome):
            return self._ending
        return ItemEnded(
            replace(self._ending, results=context.results, edit=edit, ends_loop=context.ends_loop),
            verification,
            sources=run_context.sources,
        )

    @property
    def _status(self) -> Status | None:
        """The item's status so far, or None if it is to restart or ends the run."""
        return self._ending.status if isinstance(self._ending, ItemOutcome) else None

    def _note(self, ending: endings.Ending) -> None:
        if isinstance(ending, ItemOutcome) and ending.cause == "gate":
            # pytest shortens the values in an assertion, and later only whole secrets are found.
            ending = replace(ending, reason=self._collection.mask.with_parts(ending.reason))
        self._ending = endings.combined(self._ending, ending)

    def _run_protocol(self, item: pytest.Item) -> Aborted | None:
        """Run pytest's three phases. Returns what interrupted them, if anything did."""
        try:
            self._interruptible = True
            # With its parent as the next item, module and session fixtures live on.
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            self._interruptible = False
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            self._interruptible = False
            self.reports = []
            self._leave_scope(None)
            return Aborted("interrupt", str(error) or "interrupted")
        return None

    def _leave_scope(self, following: pytest.Item | None) -> None:
        if self._last is None:
            return
        call = pytest.CallInfo.from_call(
            lambda: pytest_internals.tear_down_towards(self._session, following), "teardown"
        )
        if call.excinfo is not None:
            self.reports.append(pytest.TestReport.from_item_and_call(self._last, call))
