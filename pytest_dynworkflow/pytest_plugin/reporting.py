"""Tells pytest about items, once their outcomes are final."""

from __future__ import annotations

from typing import Any, Literal

import pytest

from pytest_dynworkflow.engine.task import ItemTask, Task
from pytest_dynworkflow.model.run import ItemRecord
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.pytest_plugin.collection import CollectionPlugin
from pytest_dynworkflow.pytest_plugin.masking import rewrite_failure
from pytest_dynworkflow.reports.text import for_terminal
from pytest_dynworkflow.reports.totals import junit_properties

_MAX_TEXT = 20_000
_WORDS = {"rejected": ("r", "REJECTED"), "partial": ("p", "PARTIAL"), "not run": ("n", "NOT RUN")}
_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")


class Reporter:
    """The plugin that holds pytest's reports back until their item has settled."""

    def __init__(self, session: pytest.Session, collection: CollectionPlugin, mask: Mask) -> None:
        self._collection = collection
        self._config = session.config
        self._mask = mask
        self._held: dict[Task, list[pytest.TestReport]] = {}
        self._started: set[Task] = set()
        self._logging = False
        self.logged = 0
        self._config.pluginmanager.register(self, "dynworkflow-reporter")

    def started(self, task: Task) -> None:
        # An item that may only replay can still turn out to be deselected.
        if not (isinstance(task, ItemTask) and task.only_replays):
            self._log_start(task)

    def _log_start(self, task: Task) -> None:
        if task not in self._started:
            self._started.add(task)
            self._config.hook.pytest_runtest_logstart(nodeid=task.nodeid, location=_location(task))

    def hold(self, task: Task | None, reports: list[pytest.TestReport]) -> None:
        """Keep a task's reports. Log any other, which is of a fixture that outlived its item."""
        if task is not None:
            self._held[task] = [report for report in reports if report.nodeid == task.nodeid]
        for report in reports:
            if task is None or report.nodeid != task.nodeid:
                self._config.hook.pytest_runtest_logreport(report=report)

    def crashed(self, task: Task, reason: str, node: object) -> None:
        reports = self._held[task] = _blank_reports(task, node=node)
        reports[1].outcome = "failed"
        reports[1].longrepr = reason

    def log(self, task: Task) -> None:
        """Log a settled task's reports. An item that did not run counts as deselected."""
        hook = self._config.hook
        reports = self._held.pop(task, [])
        if isinstance(task, ItemTask):
            node = task.item
            if node.record.carried or node.record.status == "deselected":
                item = self._collection.item(task.nodeid, node.step.name, node.id, node.variant)
                hook.pytest_deselected(items=[item])
                return
            reports = reports or _blank_reports(task)
            self._conform(node.record, reports)
        self.logged += 1
        if reports:
            self._log_start(task)
            self._logging = True
            for report in reports:
                hook.pytest_runtest_logreport(report=report)
            self._logging = False
            hook.pytest_runtest_logfinish(nodeid=task.nodeid, location=reports[0].location)
        self._started.discard(task)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Mask a subtest's report, which without workers is logged while its item still runs."""
        if not self._logging and any(
            isinstance(task, ItemTask) and task.nodeid == report.nodeid for task in self._started
        ):
            self._make_safe(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        status = getattr(report, "dynworkflow_status", None)
        return (status, *_WORDS[status]) if status else None

    def _conform(self, record: ItemRecord, reports: list[pytest.TestReport]) -> None:
        """Make pytest's reports say what the record says, in text that is safe to show."""
        phases = {report.when: report for report in reports}  # subtests come before the call
        main = phases.get("call", reports[0])
        if record.status == "failed" and not any(report.failed for report in phases.values()):
            main.outcome = "failed"
            main.longrepr = record.details or record.reason
        elif record.status in _WORDS or (record.status == "skipped" and main.passed):
            text = self._safe(f"{record.status}: {record.reason}")
            main.outcome = "skipped"
            main.longrepr = (main.location[0], (main.location[1] or 0) + 1, text)
            if record.status in _WORDS:
                vars(main)["dynworkflow_status"] = record.status
        for report in reports:
            if report.failed and record.missing:
                _add_note(report, f"This gather is partial: {len(record.missing)} missing.")
            self._make_safe(report)
            if report.failed:
                record.details = record.details or str(report.longrepr)
        if self._config.getoption("xmlpath", None):
            reports[-1].user_properties += junit_properties(record)

    def _make_safe(self, report: pytest.TestReport) -> None:
        if report.failed:
            rewrite_failure(report, self._safe_failure)
        report.sections = [(name, self._safe(text)) for name, text in report.sections]

    def _safe(self, text: str) -> str:
        return for_terminal(self._mask(text), _MAX_TEXT)

    def _safe_failure(self, text: str) -> str:
        return self._mask.with_parts(self._safe(text))


def _add_note(report: pytest.TestReport, note: str) -> None:
    """Add a note to a failure. A traceback stays one, as the short summary reads it."""
    if add_section := getattr(report.longrepr, "addsection", None):
        add_section("note", note)
    else:
        report.longrepr = f"{report.longrepr}\n\n{note}"


def _location(task: Task) -> tuple[str, None, str]:
    path, _, name = task.nodeid.partition("::")
    return path, None, name.replace("::", ".") if "[" not in name else name


def _blank_reports(task: Task, **extra: Any) -> list[pytest.TestReport]:
    location = _location(task)
    return [
        pytest.TestReport(task.nodeid, location, {}, "passed", None, when, **extra)
        for when in _PHASES
    ]
