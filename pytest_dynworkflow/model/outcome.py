"""How an item ended."""

from __future__ import annotations

from dataclasses import dataclass, field

from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.model.edits import Edit
from pytest_dynworkflow.model.run import Status

DONE: frozenset[Status] = frozenset({"passed", "rejected"})
"""The statuses of an item that did its work and needs no second look."""

WITH_RESULTS: frozenset[Status] = frozenset({"passed", "partial"})
"""The statuses of an item whose results flow on to later steps."""

LACKING: frozenset[Status] = frozenset({"failed", "skipped", "not run", "deselected"})
"""The statuses of an item whose work is missing, which makes a gather after it partial."""


@dataclass(frozen=True, slots=True)
class ItemOutcome:
    """An item's outcome, as workers send it, the journal keeps it and later steps are told it.

    The public `Outcome` and `ItemRecord` are filled in from this.
    """

    status: Status
    reason: str = ""
    """One line that says why the item did not simply pass."""
    cause: str | None = None
    """For a failure: an agent's `Cause`, `gate` (an assert or verify), `error` or `conflict`."""
    results: list[str] = field(default_factory=list)
    """What the step returned or yielded, as JSON texts."""
    edit: Edit | None = None
    """What it changed in its workspace."""
    ends_loop: bool = False
    """Whether it is a round that called `history.stop()`."""


@dataclass(frozen=True, slots=True)
class AnsweredCall:
    """What the reports show of a call. It is kept with an outcome, for the runs that reuse that."""

    role: str
    label: str | None
    agent: str
    model: str | None
    prompt: str
    answer: str
    usage: Usage
