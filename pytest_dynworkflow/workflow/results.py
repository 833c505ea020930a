"""What gathers and rounds are told about earlier items."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pytest_dynworkflow.model.outcome import LACKING
from pytest_dynworkflow.model.run import Status

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """How one earlier item ended."""

    # Prompts may quote its repr or its fields, so a new field would change stored keys.
    item: str
    """Its name, as in `review[src/app.py]`."""
    status: Status
    reason: str
    value: Any
    """Its input, as plain JSON data."""
    result: T | None = None
    """What it returned, if it passed."""


class Results(list[T]):
    """The results of a step, in the order of their sources, and what is not among them."""

    def __init__(self, results: Iterable[T] = (), others: Iterable[Outcome[T]] = ()) -> None:
        super().__init__(results)
        self.others = list(others)
        """Every item of that step, or of one before it, that did not pass."""

    @property
    def missing(self) -> list[str]:
        """Names of the items that failed or did not run, so that their results are lacking."""
        return [other.item for other in self.others if other.status in LACKING]

    @property
    def rejected(self) -> list[Outcome[T]]:
        return [other for other in self.others if other.status == "rejected"]


class History(list[Outcome[T]]):
    """The earlier rounds of a loop, oldest first."""

    stopped = False

    @property
    def results(self) -> list[T]:
        """What the rounds that passed returned."""
        return [round.result for round in self if round.result is not None]

    def stop(self) -> None:
        """Make this round the last. It goes on to its own end."""
        self.stopped = True
