"""A call as the journal sees it: its key, its declared inputs and its answer."""

from __future__ import annotations

from dataclasses import dataclass, field

from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.model.edits import Edit


@dataclass(frozen=True, slots=True)
class CallKey:
    """Everything that identifies a call. Never an order, a worker, a time or an absolute path."""

    workflow: str
    """The workflow file, relative to the project root."""
    item: str
    """Step and item id, as in `review[src/app.py]`."""
    prompt: str
    """A digest, like the next three."""
    schema: str
    agent: str
    """The resolved agent, its model and what the call may do."""
    edits: str
    """The edits that the call starts from: its workspace's, and those of items upstream."""
    rank: str
    """Tells identical calls of one item apart, the same way in every run."""


@dataclass(frozen=True, slots=True)
class DeclaredInputs:
    """What a call could see, as far as that is known before it starts."""

    own_files: list[str] = field(default_factory=list)
    inputs: list[str] | None = None
    """Files, folders or globs. They add to what the agent reports having looked at."""
    copied_at: float | None = None
    """For a call in a copy of the project, the time at which the copy was taken."""
    has_landed: bool = False
    """Whether the item's edit has landed, and was taken out of that copy for a replay."""


@dataclass(frozen=True, slots=True)
class Answer:
    """The usable result of a call, which the journal keeps."""

    text: str
    usage: Usage = field(default_factory=Usage)
    """What it cost, over all attempts."""
    edit: Edit | None = None
    denied: list[str] = field(default_factory=list)
