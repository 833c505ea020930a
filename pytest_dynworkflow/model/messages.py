"""What the controller and the items that it runs say to each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

from pytest_dynworkflow.model.answers import Answer, CallKey, DeclaredInputs
from pytest_dynworkflow.model.calls import AgentInfo, Reply, Request, Trace
from pytest_dynworkflow.model.edits import Base, Edit, Verification
from pytest_dynworkflow.model.outcome import ItemOutcome
from pytest_dynworkflow.model.run import CommandRecord, FindingRecord, Section, SourceNotes

T = TypeVar("T")


class Message:
    """A message from a running item to the controller."""


class Question(Message, Generic[T]):
    """A message that gets a reply of type T."""


@dataclass
class TaskMessage(Message):
    """A message that names the task which sends it."""

    task: int


class ControllerChannel(Protocol):
    """An item's way to the controller. It is safe to use from several threads."""

    def ask(self, question: Question[T]) -> T: ...

    def tell(self, message: Message) -> None: ...


# What the controller gives a worker to run.


@dataclass
class EarlierItem:
    """An item that has ended, as a gather or a later round is told of it."""

    name: str
    value: str | None
    """Its input, as JSON text."""
    outcome: ItemOutcome


@dataclass
class Feed:
    """All that one step, and the steps before it, hand to a later item."""

    results: list[str]
    others: list[EarlierItem]
    """The items that did not pass."""


@dataclass
class Assignment:
    """An order to run one item of a workflow."""

    task: int
    nodeid: str
    workflow: str
    name: str
    step: str
    id: str | None
    variant: int
    """Which of the step's own pytest parametrizations the item is."""
    value: str | None
    feeds: dict[str, Feed]
    history: list[EarlierItem]
    lineage: str
    """A digest of the edits made upstream."""
    needs_copy: bool
    """The worker's tree lacks those edits, so the item runs in a copy that has them."""


@dataclass
class OrdinaryTest:
    """An order to run a test that shares the run with a workflow, and is no part of it."""

    nodeid: str


Work = Assignment | OrdinaryTest


# How that work ended.


@dataclass
class ItemEnded:
    """The item's Python has ended. If it made an edit, the outcome depends on its landing."""

    outcome: ItemOutcome
    verification: Verification = field(default_factory=Verification)
    sources: SourceNotes = field(default_factory=SourceNotes)
    """The notes of the `files()` and `changes()` calls inside the step."""


@dataclass
class Restart:
    """The item needs a new answer in a rewound tree, so it must run again on the present one."""


@dataclass
class Aborted:
    """The item met something that ends the whole run."""

    kind: Literal["setup error", "interrupt"]
    reason: str


WorkResult = ItemEnded | Restart | Aborted


# What a worker says about itself.


@dataclass
class Hello:
    """The first message of a worker that is ready."""

    checkout: dict[str, str] | None = None
    """The content ids of a remote worker's files."""


@dataclass
class Unusable:
    """The only message of a worker that cannot run items."""

    reason: str


@dataclass
class WorkDone:
    """A worker's last message about a piece of work."""

    result: WorkResult
    reports: list[dict[str, Any]]


@dataclass
class Goodbye:
    """A worker's last message, with pytest's reports on fixtures that outlived its last item."""

    reports: list[dict[str, Any]]


# Calls: the controller answers each question with the call's next turn.


@dataclass
class Replay:
    """The journal has an answer that holds."""

    call: int
    answer: Answer


@dataclass
class Granted:
    """An attempt may start now. The item reports its end with `EndAttempt`."""

    call: int
    choice: int = 0
    """Which of the call's agents is to be asked."""


@dataclass
class Refused:
    """No attempt may start, as when a budget is spent."""

    reason: str


@dataclass
class NotInJournal:
    """The call may only be replayed, and no stored answer holds."""


Turn = Replay | Granted | Refused | NotInJournal


@dataclass
class Choice:
    """An agent that may serve a call: the role's own, or a fallback."""

    info: AgentInfo
    identity: str
    account: str
    """The same for agents that share a rate limit and a quota."""


@dataclass
class OpenCall(TaskMessage, Question[Turn]):
    """Begins a call whose answer the journal keeps."""

    key: CallKey
    """Its agent and rank are left for the controller to fill in."""
    branch: str
    """Where the call stands among the item's `parallel` branches."""
    inputs: DeclaredInputs
    replay_only: bool


@dataclass
class OpenMeasurement(OpenCall):
    """Begins a call that commands answer, while they have the machine to themselves."""


@dataclass
class OpenAgentCall(OpenCall):
    """Begins a call that an agent answers."""

    role: str
    label: str | None
    prompt: str
    choices: list[Choice]


@dataclass
class NextAttempt(Question[Granted | Refused]):
    """Asks for another attempt at a call."""

    call: int
    why_not_replayed: str | None = None
    """Set when a replayed answer turned out to be of no use."""


@dataclass
class Execute(Question[Reply]):
    """Has the attempt run on one of the controller's warm agents."""

    call: int
    request: Request


@dataclass
class Activity(Message):
    """A sign of life from an agent, with its last tool action if it named one."""

    call: int
    text: str


@dataclass
class EndAttempt(Message):
    """Ends an attempt. A reply without a failure is the call's answer."""

    call: int
    reply: Reply
    final: bool = True
    repair_prompt: str | None = None
    """What was sent in place of the call's own prompt."""
    edit: Edit | None = None
    trace: Trace | None = None
    """What all attempts together looked at, when there was more than one."""


# Commands, workspaces and reports.


@dataclass
class TakeCommandSlot(TaskMessage, Question[None]):
    """Waits until a command may run, which it may not during a measurement."""


@dataclass
class FreeCommandSlot(TaskMessage):
    """Gives back what `TakeCommandSlot` took."""


@dataclass
class CommandEnded(TaskMessage):
    """Has a command recorded in the run folder."""

    command: CommandRecord
    stdout: str
    stderr: str


@dataclass
class WillWrite(TaskMessage, Question[None]):
    """Says that the item's own Python is about to write a file of the project."""

    path: str


@dataclass
class AskBase(TaskMessage, Question[Base]):
    """Asks how to make the tree that the item starts from."""


@dataclass
class AskIfEdited(TaskMessage, Question[bool]):
    """Asks whether the workflow has landed an edit to a file, in this run or an earlier one."""

    file: str


@dataclass
class AddFindings(TaskMessage, Question[list[bool]]):
    """Adds findings to the report. The reply tells which of them the baseline accepts."""

    findings: list[FindingRecord]


@dataclass
class AddSection(TaskMessage, Question[None]):
    """Adds a section to the report. `data` is the content of a section that is a file."""

    section: Section
    data: bytes | None = None


@dataclass
class Progress(TaskMessage, Question[None]):
    """Shows a line in the live view."""

    text: str


@dataclass
class Notice(TaskMessage):
    """Adds a line to the run's summary."""

    text: str
