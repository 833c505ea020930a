"""A task: an item, or an ordinary test, from when it is ready until its outcome is final."""

from __future__ import annotations

from dataclasses import dataclass, field

from pytest_dynworkflow.engine.job import Job
from pytest_dynworkflow.engine.ranks import Ranks
from pytest_dynworkflow.model.edits import Base
from pytest_dynworkflow.model.outcome import AnsweredCall
from pytest_dynworkflow.workflow.graph import ItemNode


@dataclass(eq=False)
class Task:
    """Something for a worker to run. By itself, it is an ordinary test that shares the run."""

    nodeid: str
    number: int = field(default=0, init=False)
    """Names the task in messages. Each time that it is started it gets a new one."""
    lost_a_worker: bool = field(default=False, init=False)


@dataclass
class Execution:
    """What the controller knows about one start of an item. The next start begins afresh."""

    remote: bool = False
    base: Base | None = None
    ranks: Ranks | None = None
    answered: list[AnsweredCall] = field(default_factory=list)
    records: int = 0
    """How many calls, commands and report entries it has made."""
    reported_bytes: int = 0
    exceeded_limit: str | None = None
    refusal: str | None = None
    """Why one of its calls was not allowed to start."""


@dataclass(eq=False)
class ItemTask(Task):
    """An item of a workflow."""

    job: Job
    item: ItemNode
    execution: Execution = field(default_factory=Execution)
    only_replays: bool = False
    """It lies outside the selection, and so may not ask an agent, run a command or edit."""
    restarted: bool = False
    """It found no answer in a rewound tree, and now runs on the present one."""
    why_restarted: str | None = None
    """Why the journal had no answer then, until its first new call has said so."""
