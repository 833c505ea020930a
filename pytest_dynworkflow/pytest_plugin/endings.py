"""What pytest's reports, and the errors behind them, mean for an item's outcome."""

from __future__ import annotations

import pytest

from pytest_dynworkflow.model.errors import (
    AgentError,
    CutOff,
    Rejected,
    SetupError,
    StartOver,
    UnplacedFinding,
    WorkflowError,
)
from pytest_dynworkflow.model.messages import Aborted, Restart
from pytest_dynworkflow.model.outcome import ItemOutcome
from pytest_dynworkflow.model.run import Status

NO_FAILURES = (Rejected, CutOff, StartOver, SetupError)
"""These end an item without failing it, so pytest is told of a skip."""

Ending = ItemOutcome | Restart | Aborted
"""How an item, or one phase or subtest of it, ended."""

PASSED = ItemOutcome("passed")
_REASON_LENGTH = 500


def ending_of_report(report: pytest.TestReport, error: BaseException | None) -> Ending:
    if error is not None and (report.failed or isinstance(error, NO_FAILURES)):
        return ending_of_error(error)
    if report.failed:
        return _outcome("failed", str(report.longrepr), "gate")
    if report.skipped and hasattr(report, "wasxfail"):
        reason = report.wasxfail or "expected to fail"
        if isinstance(error, AssertionError):
            return _outcome("skipped", reason, "gate")
        return _outcome("skipped", reason)
    if report.skipped:
        return _outcome("skipped", str(error or report.longrepr))
    return PASSED


def ending_of_error(error: BaseException) -> Ending:
    text = str(error)
    match error:
        case StartOver():
            return Restart()
        case SetupError():
            return Aborted("setup error", text)
        case Rejected():
            return _outcome("rejected", " ".join(text.strip().splitlines()))
        case CutOff():
            return _outcome("not run", text)
        case AgentError():
            return _outcome("failed", text, error.cause)
        case UnplacedFinding():
            return _outcome("failed", text, "unplaced")
        case pytest.fail.Exception() if text.startswith("Timeout"):
            # pytest-timeout says nothing against the answers so far, so --lf keeps them.
            return _outcome("failed", text, "timeout")
        case AssertionError() | pytest.fail.Exception():
            return _outcome("failed", text or "assertion failed", "gate")
        case WorkflowError():
            return _outcome("failed", text, "error")
        case _:
            return _outcome("failed", f"{type(error).__name__}: {text}", "error")


def combined(first: Ending, later: Ending) -> Ending:
    """Return the graver of two endings, or the first of two that are as grave."""
    return later if _gravity(later) > _gravity(first) else first


def _gravity(ending: Ending) -> int:
    if isinstance(ending, Aborted):
        return 4
    if isinstance(ending, Restart):
        return 3
    if ending.status in ("failed", "not run"):
        return 2
    return int(ending.status != "passed")


def _outcome(status: Status, reason: str, cause: str | None = None) -> ItemOutcome:
    line = reason.strip().partition("\n")[0]
    if len(line) > _REASON_LENGTH:
        # Secrets are masked later, and only whole ones: so no word is cut in two.
        line = f"{line[:_REASON_LENGTH].rpartition(' ')[0]} ..."
    return ItemOutcome(status, line, cause)
