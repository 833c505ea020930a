"""What pytest's reports, and the errors behind them, mean for an item's outcome."""

from __future__ import annotations

import pytest

from pytest_dynworkflow.model.errors import (
    AgentError,
    CutOff,
    Rejected,
    SetupError,
    StartOver,
    WorkflowError,
)
from pytest_dynworkflow.model.messages import ItemEnd
from pytest_dynworkflow.model.run import Status

NO_FAILURES = (Rejected, CutOff, StartOver, SetupError)
"""These end an item without failing it, so pytest is told of a skip."""
_REASON_LENGTH = 500


def note_report(end: ItemEnd, report: pytest.TestReport, error: BaseException | None) -> None:
    if error is not None and (report.failed or isinstance(error, NO_FAILURES)):
        note_error(end, error)
    elif report.failed:
        _set(end, "failed", str(report.longrepr), "gate")
    elif hasattr(report, "wasxfail") and report.skipped:
        _set(end, "skipped", report.wasxfail or "expected to fail")
    elif report.skipped:
        _set(end, "skipped", str(error or report.longrepr))


def note_error(end: ItemEnd, error: BaseException) -> None:
    text = str(error)
    match error:
        case StartOver():
            end.start_over = True
        case SetupError():
            end.status, end.stop, end.reason = "not run", "setup", text
        case Rejected():
            _set(end, "rejected", " ".join(text.strip().splitlines()))
        case CutOff():
            _set(end, "not run", text)
        case AgentError():
            _set(end, "failed", text, error.cause)
        case pytest.fail.Exception() if text.startswith("Timeout"):
            # pytest-timeout says nothing against the answers so far, so --lf keeps them.
            _set(end, "failed", text, "timeout")
        case AssertionError() | pytest.fail.Exception():
            _set(end, "failed", text or "assertion failed", "gate")
        case WorkflowError():
            _set(end, "failed", text, "error")
        case _:
            _set(end, "failed", f"{type(error).__name__}: {text}", "error")


def _set(end: ItemEnd, status: Status, reason: str, cause: str | None = None) -> None:
    """The first outcome stands, except that an item which seemed settled can still go wrong."""
    goes_wrong = status in ("failed", "not run") and end.status in ("rejected", "skipped")
    if end.status == "passed" or goes_wrong:
        line = reason.strip().partition("\n")[0]
        if len(line) > _REASON_LENGTH:
            # Secrets are masked later, and only whole ones: so no word is cut in two.
            line = f"{line[:_REASON_LENGTH].rpartition(' ')[0]} ..."
        end.status, end.reason, end.cause = status, line, cause
