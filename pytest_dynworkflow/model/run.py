"""The one model of a run, from which every output is made."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pytest_dynworkflow.model.calls import AgentInfo, Failure, Usage

Severity = Literal["critical", "high", "medium", "low", "info"]
SEVERITIES: tuple[Severity, ...] = ("critical", "high", "medium", "low", "info")

Status = Literal[
    "pending",
    "running",
    "passed",
    "rejected",
    "failed",
    "partial",  # a gather that ran to its end with input missing
    "skipped",  # by a mark or by pytest.skip
    "not run",  # cut off by a budget, a quota, a logout, -x or Ctrl-C
    "deselected",  # outside the selection, with no earlier result that still holds
]
StepKind = Literal["each", "gather", "once", "rounds", "test"]


@dataclass(slots=True)
class Attempt:
    """One request to an agent. The `*_file` fields are relative to the run folder."""

    agent: str
    started: float
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)
    failure: Failure | None = None
    prompt_file: str | None = None
    output_file: str | None = None
    stderr_file: str | None = None


@dataclass(slots=True)
class CallRecord:
    """One agent call, with its attempts, as the reports show it."""

    number: int
    """Unique in the run."""
    role: str
    agent: str
    started: float
    label: str | None = None
    model: str | None = None
    state: Literal["waiting", "running", "answered", "replayed", "failed", "not run"] = "waiting"
    why: str = ""
    """Why the journal had no answer for it."""
    attempts: list[Attempt] = field(default_factory=list)
    """Empty when replayed."""
    saved: Usage | None = None
    """What a replayed answer cost when it was new."""
    denied: list[str] = field(default_factory=list)
    activity: str = ""
    """The last tool action, or what a waiting call waits for."""
    heard: float = 0.0
    """When the agent last gave a sign of life."""
    prompt: str = ""
    """The start of the prompt, set by the run folder like the next three."""
    answer: str = ""
    prompt_file: str | None = None
    answer_file: str | None = None


@dataclass(slots=True)
class CommandRecord:
    """One command that an item or the merge queue ran."""

    argv: list[str]
    exit_code: int | None
    """None after a timeout."""
    started: float
    seconds: float
    verify: bool = False
    output_file: str | None = None


@dataclass(slots=True)
class EditRecord:
    """An item's edit, and whether it landed."""

    files: list[str]
    state: str
    """A `Landing.state`."""
    patch_file: str | None = None


@dataclass(slots=True)
class FindingRecord:
    """A finding as the reports show it."""

    severity: Severity
    file: str
    line: int | None
    title: str
    description: str = ""
    suggestion: str = ""
    fingerprint: str = ""
    """Survives moved lines and rewording."""
    accepted: bool = False
    """Listed in the baseline file."""
    drift: int = 0
    """How many lines below the baseline's entry it is, or above it if negative."""
    unplaced: str | None = None
    """Why its file or line does not exist, if that is so."""


@dataclass(slots=True)
class Section:
    """Something that a step added through `report`. Its kind decides which fields count."""

    kind: Literal["findings", "table", "markdown", "metric", "file"]
    title: str = ""
    findings: list[FindingRecord] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    text: str = ""
    """The Markdown, a metric's unit, or a file's path in the run folder."""
    value: float | None = None


@dataclass(slots=True)
class ItemRecord:
    """All that is known about one item of a run."""

    name: str
    """Unique in the run, as in `review[src/app.py]`."""
    step: str
    nodeid: str
    status: Status = "pending"
    reason: str = ""
    """One line: why it was rejected, failed, partial or not run."""
    cause: str | None = None
    """For a failure: an agent's `Cause`, `gate` (an assert or verify), `error` or `conflict`.

    An xfail has the cause of its failure. An item that was rejected unseen has `upstream`.
    """
    details: str = ""
    """pytest's account of a failure."""
    parent: str | None = None
    """The item whose result this one was made from."""
    round: int | None = None
    value: str | None = None
    """The item's input, as JSON text."""
    results: list[str] = field(default_factory=list)
    """JSON texts."""
    missing: list[str] = field(default_factory=list)
    """Items that a gather lacks. Any entry makes it partial, whatever its status."""
    carried: bool = False
    """Not run now: its outcome comes from an earlier run, and still holds."""
    asked_for: bool = True
    """False if the run may pass without it, as when the command line's selection leaves it out."""
    worker: str = ""
    started: float | None = None
    seconds: float = 0.0
    calls: list[CallRecord] = field(default_factory=list)
    commands: list[CommandRecord] = field(default_factory=list)
    edit: EditRecord | None = None
    sections: list[Section] = field(default_factory=list)
    progress: str = ""
    """The last line given to `report.log`."""


@dataclass(slots=True)
class StepRecord:
    """A step of the workflow, and the steps that it follows."""

    name: str
    kind: StepKind
    sources: list[str] = field(default_factory=list)
    doc: str = ""


@dataclass(slots=True)
class Gap:
    """Work that was asked for and not checked, all for one reason. A run with one exits 2."""

    kind: Literal["item", "file", "submodule", "step", "workflow", "finding", "run"]
    """What `names` are names of. A gap in the run as a whole has none."""
    reason: str
    advice: str
    """How to close the gap, and how to leave that work out on purpose."""
    names: list[str] = field(default_factory=list)


@dataclass(slots=True)
class SourceNotes:
    """What calls of `files()` and `changes()` have to tell the run's report."""

    left_out: dict[str, str] = field(default_factory=dict)
    """The files that they passed over, each with the reason."""
    gaps: list[Gap] = field(default_factory=list)
    """Those of them that should have been items."""
    compared_with: dict[str, str] = field(default_factory=dict)
    """The merge base with each git ref that they used."""
    changed_only: bool = False
    """Whether `files()` was narrowed to changed files, so that finding none is no mistake."""

    def include(self, other: SourceNotes) -> None:
        """Add the notes of other calls to these."""
        self.left_out.update(other.left_out)
        self.gaps += other.gaps
        self.compared_with.update(other.compared_with)
        self.changed_only |= other.changed_only


@dataclass(slots=True)
class Run:
    """One run of one workflow file."""

    id: str
    workflow: str
    """Relative to the project root."""
    root: str
    started: float
    command: list[str]
    """The command line that started it."""
    rerun_options: list[str] = field(default_factory=list)
    """What `pytest TARGET` needs after it to repeat one item with the same settings."""
    rerun_path: str = ""
    """The workflow file as seen from the folder where pytest was started."""
    ended: float | None = None
    exit_code: int | None = None
    stopped: str = ""
    """Why work was cut off, when it was."""
    selection: str = ""
    """How the command line narrowed it, such as `-k auth`. It then never speaks for the whole."""
    changed_only: bool = False
    """Its items come from the files that have changed since some git ref."""
    commit: str | None = None
    workers: int = 1
    settings: dict[str, Any] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    agents: dict[str, AgentInfo] = field(default_factory=dict)
    """By role."""
    steps: list[StepRecord] = field(default_factory=list)
    items: dict[str, ItemRecord] = field(default_factory=dict)
    """By name. Grows during the run, and is put in a stable order at its end."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Files that matched a source but were not made items, each with the reason."""
    compared_with: dict[str, str] = field(default_factory=dict)
    """The merge base with each git ref that changes were counted from."""
    gaps: list[Gap] = field(default_factory=list)
    """The work that got no item. The verdict adds the items that were passed over."""
    notices: list[str] = field(default_factory=list)

    def add_gaps(self, gaps: Iterable[Gap]) -> None:
        """Note gaps, and join those that have the same reason."""
        for gap in gaps:
            for known in self.gaps:
                if (known.kind, known.reason) == (gap.kind, gap.reason):
                    known.names = list(dict.fromkeys([*known.names, *gap.names]))
                    break
            else:
                self.gaps.append(replace(gap))

    def add_source_notes(self, notes: SourceNotes) -> None:
        """Note what calls of `files()` and `changes()` passed over and compared with."""
        self.left_out.update(notes.left_out)
        self.add_gaps(notes.gaps)
        self.compared_with.update(notes.compared_with)
        self.changed_only |= notes.changed_only
