"""What the controller and its workers say to each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from pytest_dynworkflow.model.answers import Answer, CallKey, DeclaredInputs
from pytest_dynworkflow.model.bases import Base
from pytest_dynworkflow.model.calls import AgentInfo, Reply, Request, Trace
from pytest_dynworkflow.model.edits import Check, Edit
from pytest_dynworkflow.model.run import CommandRecord, FindingRecord, Section, Status

T = TypeVar("T")


class Message:
    """From a running item to the controller."""


class Question(Message, Generic[T]):
    """A message that gets a reply of type T."""


@dataclass
class TaskMessage(Message):
    job: int


class ControllerChannel(Protocol):
    """An item's way to the controller. Safe to use from several threads."""

    def ask(self, question: Question[T]) -> T: ...

    def tell(self, message: Message) -> None: ...


@dataclass
class Earlier:
    """How an earlier item ended."""

    item: str
    status: Status
    reason: str
    value: str | None
    results: list[str]


@dataclass
class Feed:
    """All that one step, and the steps before it, hand to a later item."""

    results: list[str]
    others: list[Earlier]
    """The items that did not pass."""


@dataclass
class Assignment:
    """One item to run."""

    number: int
    nodeid: str
    workflow: str = ""
    """Empty for an ordinary test that shares the run."""
    name: str = ""
    step: str = ""
    id: str | None = None
    variant: int = 0
    """Which of the step's own pytest parametrizations."""
    value: str | None = None
    feeds: dict[str, Feed] = field(default_factory=dict)
    history: list[Earlier] = field(default_factory=list)
    lineage: str = ""
    """A digest of the edits made upstream."""
    behind: bool = False
    """The worker's tree lacks those edits, so the item runs in a copy that has them."""


@dataclass
class ItemEnd:
    status: Status = "passed"
    reason: str = ""
    cause: str | None = None
    results: list[str] = field(default_factory=list)
    edit: Edit | None = None
    checks: list[Check] = field(default_factory=list)
    checked: bool = True
    """False when the item edited on after one of its checks."""
    files: list[str] = field(default_factory=list)
    """The item's own files, and those that its Python opened."""
    whole_project: bool = False
    """Its Python could have seen anything."""
    ends_loop: bool = False
    start_over: bool = False
    stop: Literal["", "setup", "interrupt"] = ""
    """The item met something that ends the run; `reason` says what."""
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass
class Hello:
    """A worker's first message."""

    error: str = ""
    checkout: dict[str, str] | None = None
    """Content ids of a remote worker's files."""


@dataclass
class Done:
    """A worker's last message about a job."""

    end: ItemEnd
    reports: list[dict[str, Any]]


@dataclass
class Choice:
    """An agent that may serve a call: the role's own, or a fallback."""

    info: AgentInfo
    identity: str
    account: str
    """The same for agents that share a rate limit and a quota."""


@dataclass
class Turn:
    """How a call goes on: with a replayed answer, with an attempt, or not at all."""

    call: int
    answer: Answer | None = None
    choice: int | None = None
    """Set when an attempt may start now."""
    stopped: str = ""


@dataclass
class OpenCall(TaskMessage, Question[Turn]):
    role: str
    label: str | None
    prompt: str
    key: CallKey
    """Its agent and rank are left for the controller to fill in."""
    branch: str
    watch: DeclaredInputs
    choices: list[Choice]
    replay_only: bool


@dataclass
class NextAttempt(Question[Turn]):
    call: int
    why: str = ""
    """Set when a replayed answer turned out to be of no use."""


@dataclass
class Execute(Question[Reply]):
    """Run the attempt on one of the controller's warm agents."""

    call: int
    request: Request


@dataclass
class Activity(Message):
    call: int
    text: str


@dataclass
class EndAttempt(Message):
    call: int
    prompt: str | None
    """Only when it differs from the call's."""
    reply: Reply
    final: bool
    edit: Edit | None = None
    trace: Trace | None = None
    """Of every attempt, when there was more than one."""


@dataclass
class TakeMachine(TaskMessage, Question[None]):
    """Wait until a command may run."""

    alone: bool


@dataclass
class LeaveMachine(TaskMessage):
    alone: bool


@dataclass
class CommandEnded(TaskMessage):
    command: CommandRecord
    stdout: str
    stderr: str


@dataclass
class Recall(TaskMessage, Question[str | None]):
    """Look for a measurement in the journal."""

    key: CallKey
    watch: DeclaredInputs


@dataclass
class Remember(TaskMessage):
    key: CallKey
    text: str


@dataclass
class AskBase(TaskMessage, Question[Base]):
    """How to make the tree that the item starts from."""


@dataclass
class AddFindings(TaskMessage, Question[list[bool]]):
    """The reply tells which of them the baseline accepts."""

    findings: list[FindingRecord]


@dataclass
class AddSection(TaskMessage, Question[None]):
    section: Section
    data: bytes | None = None


@dataclass
class Log(TaskMessage, Question[None]):
    text: str
    notice: bool = False
    """Belongs in the summary, and not only in the live view."""
