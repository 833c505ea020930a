"""Takes back an outcome that a step reached by catching what should have ended its item."""

from __future__ import annotations

from dataclasses import replace

from pytest_dynworkflow.engine.task import ItemTask
from pytest_dynworkflow.model.outcome import ItemOutcome


def honest_outcome(task: ItemTask, outcome: ItemOutcome) -> ItemOutcome:
    """Return the outcome of an item, corrected if it was cut off or none of its calls succeeded."""
    if outcome.status == "not run" or (outcome.status == "failed" and outcome.cause != "gate"):
        return outcome
    if refusal := task.execution.refusal:
        if outcome.status == "failed":
            return outcome
        return ItemOutcome("not run", refusal)
    calls = task.item.record.calls
    if any(call.state in ("answered", "replayed") for call in calls):
        return outcome
    for call in reversed(calls):
        if call.state == "failed" and (failure := call.attempts[-1].failure):
            message = failure.message.strip().partition("\n")[0]
            reason = f"every call failed, and the step caught it: {failure.cause}: {message}"
            return replace(outcome, status="failed", reason=reason, cause=failure.cause)
    return outcome
