"""Runs one job as a pytest item, in a worker or in the controller's own process.

Reports are handed back and not logged: an item's outcome is only final once its edit has landed.
"""

from __future__ import annotations

import bdb
import os
import types
from collections.abc import Callable
from typing import Literal

import pytest

from pytest_dynworkflow.fixtures.context import ItemContext, Station
from pytest_dynworkflow.glue import pytest_internals
from pytest_dynworkflow.glue.collection import Collection
from pytest_dynworkflow.glue.fixtures import CONTEXT
from pytest_dynworkflow.glue.items import StepItem
from pytest_dynworkflow.model.errors import (
    AgentError,
    CutOff,
    ItemError,
    Rejected,
    SetupError,
    StartOver,
    WorkflowError,
)
from pytest_dynworkflow.model.messages import ItemEnd, Job
from pytest_dynworkflow.model.run import Status
from pytest_dynworkflow.workflow.reads import Reads

Phase = Literal["setup", "call", "teardown"]
_REASON_LENGTH = 500


class ItemRunner:
    """A pytest plugin."""

    def __init__(self, session: pytest.Session, collection: Collection, station: Station) -> None:
        self._session = session
        self._collection = collection
        self._station = station
        self._last: pytest.Item | None = None
        self._running = False
        self.reports: list[pytest.TestReport] = []
        """Of the job that ran last."""
        session.config.pluginmanager.register(self, "dynworkflow-runner")

    def interrupt(self, signal: int = 0, frame: types.FrameType | None = None) -> None:
        """A signal handler: interrupts the item that runs now, once."""
        if self._running:
            self._running = False
            raise KeyboardInterrupt

    def run(self, job: Job) -> ItemEnd:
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
        end, scope = context.end, self._collection.scope
        scope.in_workflow, scope.left_out = True, end.left_out
        os.chdir(context.root)  # paths from files() are relative to it
        try:
            self._protocol(item, end)
            if end.status in ("passed", "rejected") and context.violation:
                self._note(end, context.violation)
            if not end.start_over and end.status != "not run":
                context.take_edit()
        except (ItemError, OSError) as error:
            self._note(end, error)
        finally:
            scope.in_workflow = False
            context.close()
            del item.stash[CONTEXT]
            pytest_internals.drop_request(item)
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
        hook, end = item.ihook, context.end
        reads = Reads(context.root)

        def set_up() -> None:
            __tracebackhide__ = True
            try:
                hook.pytest_runtest_setup(item=item)
            except BaseException:
                # Fixtures that wanted the step's arguments failed for the lack of them.
                if unusable:
                    raise unusable[0] from None
                raise
            if unusable:
                raise unusable[0]

        unusable = self._give_arguments(item, context.job)
        pytest_internals.begin_request(item)
        try:
            if self._phase(item, "setup", set_up, reads) and not item.config.option.setuponly:
                self._phase(item, "call", lambda: hook.pytest_runtest_call(item=item), reads)
            elif end.status == "passed":
                end.status, end.reason = "skipped", "only its fixtures were set up"
        finally:
            self._phase(
                item,
                "teardown",
                lambda: hook.pytest_runtest_teardown(item=item, nextitem=nextitem),
                reads,
            )
        end.files = list(dict.fromkeys([*context.own_files, *sorted(reads.files)]))
        end.whole_project |= reads.anything
        return True

    def _give_arguments(self, item: pytest.Item, job: Job) -> list[Exception]:
        try:
            if isinstance(item, StepItem):
                item.take_arguments(job)
        except Exception as error:
            return [error]
        return []

    def _protocol(self, item: pytest.Item, end: ItemEnd) -> ItemEnd:
        try:
            self._running = True
            # With its parent as the next item, module and session fixtures live on.
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=item.parent)
            self._running = False
        except (KeyboardInterrupt, pytest.exit.Exception) as error:
            self._running = False
            self.reports = []
            end.status, end.stop, end.reason = "not run", "interrupt", str(error) or "interrupted"
        return end

    def _phase(
        self, item: pytest.Item, when: Phase, action: Callable[[], object], reads: Reads
    ) -> bool:
        end = item.stash[CONTEXT].end
        raised: list[BaseException] = []

        def act() -> None:
            __tracebackhide__ = True
            try:
                with reads:
                    action()
            except BaseException as error:
                raised.append(error)
                if not isinstance(error, Rejected | CutOff | StartOver | WorkflowError):
                    raise
            if (
                raised
                and isinstance(raised[0], WorkflowError)
                and not isinstance(raised[0], SetupError)
            ):
                pytest.fail(str(raised[0]), pytrace=False)
            elif raised:
                pytest.skip(str(raised[0]))

        call = pytest.CallInfo.from_call(act, when, (pytest.exit.Exception, KeyboardInterrupt))
        report = item.ihook.pytest_runtest_makereport(item=item, call=call)
        self.reports.append(report)
        if raised and not hasattr(report, "wasxfail"):
            self._note(end, raised[0])
        elif not report.passed:
            reason = getattr(report, "wasxfail", "") or report.longreprtext
            self._set(end, "skipped" if report.skipped else "failed", reason, None)
        if report.failed and raised and not isinstance(raised[0], bdb.BdbQuit):
            if isinstance(raised[0], ItemError) and item.config.option.usepdb:
                call.excinfo = pytest.ExceptionInfo.from_exception(raised[0])
            item.ihook.pytest_exception_interact(node=item, call=call, report=report)
        return bool(report.passed)

    def _note(self, end: ItemEnd, error: BaseException) -> None:
        text = str(error)
        match error:
            case StartOver():
                end.start_over = True
            case SetupError():
                end.status, end.stop, end.reason = "not run", "setup", text
            case Rejected():
                self._set(end, "rejected", text, None)
            case CutOff():
                self._set(end, "not run", text, None)
            case pytest.skip.Exception():
                self._set(end, "skipped", text, None)
            case AgentError():
                self._set(end, "failed", text, error.cause)
            case AssertionError() | pytest.fail.Exception():
                self._set(end, "failed", text or "assertion failed", "gate")
            case WorkflowError():
                self._set(end, "failed", text, "error")
            case _:
                self._set(end, "failed", f"{type(error).__name__}: {text}", "error")

    def _set(self, end: ItemEnd, status: Status, reason: str, cause: str | None) -> None:
        if end.status == "passed" or (status == "failed" and end.status in ("rejected", "skipped")):
            lines = reason.strip().splitlines() or [""]
            reason = " ".join(lines) if status == "rejected" else lines[0]
            end.status, end.reason, end.cause = status, reason[:_REASON_LENGTH], cause

    def _leave_scope(self, following: pytest.Item | None) -> None:
        if self._last is None:
            return
        call = pytest.CallInfo.from_call(
            lambda: pytest_internals.tear_down_towards(self._session, following), "teardown"
        )
        if call.excinfo is not None:
            self.reports.append(pytest.TestReport.from_item_and_call(self._last, call))
