"""What every kind of agent provides. Other packages add one through an entry point."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

if TYPE_CHECKING:
    from pytest_dynworkflow.model.calls import Reply, Request
    from pytest_dynworkflow.processes.cancel import Cancel

ENTRY_POINT_GROUP = "pytest_dynworkflow.presets"

OnActivity = Callable[[str], None]
"""Called with one short line for each tool action, and with "" for a mere sign of life."""


@dataclass(frozen=True, slots=True)
class Traits:
    """Facts about a preset that are known without running it."""

    name: str
    binary: str | None = None
    """The program to find on PATH, unless the agent's entry names another."""
    install: str = ""
    """The command that installs that program."""
    env: tuple[str, ...] = ()
    """Variables that it needs beyond the common ones: names, or patterns with `*`."""
    billing_variables: tuple[str, ...] = ()
    """Variables that switch it from a subscription to pay-per-use."""
    model_variables: tuple[str, ...] = ()
    """Variables that choose the model. Their values are never secret."""
    reports_cost: bool = False
    reports_tokens: bool = False
    warm: bool = False
    """It can serve many calls from long-lived processes."""


class Preset(Protocol):
    """One kind of agent. It is made once per run with no arguments, and used from many threads."""

    traits: ClassVar[Traits]

    def run(
        self, request: Request, env: dict[str, str], cancel: Cancel, on_activity: OnActivity
    ) -> Reply:
        """Make one attempt. `env` is the child's whole environment, `request.env` included.

        The agent's failures come back as `Reply.failure`. Raises OSError if it cannot be started.
        """

    def close(self) -> None:
        """End every process that is kept between calls."""
