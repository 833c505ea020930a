"""One workflow file's part of a run."""

from __future__ import annotations

import itertools
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from pytest_dynworkflow.engine.fresh import FreshRequests
from pytest_dynworkflow.engine.outcomes import Outcomes
from pytest_dynworkflow.engine.ranks import Ranks
from pytest_dynworkflow.engine.selection import Selection
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.journal.cache import JobCache, NotBefore
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.bases import Base
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import LANDED, Edit, Landing
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.messages import Assignment, ItemEnd
from pytest_dynworkflow.model.run import EditRecord, Run, Status
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.reports.folder import RunFolder
from pytest_dynworkflow.workflow.graph import Graph, ItemNode, StepNode
from pytest_dynworkflow.workflow.ids import item_name

if TYPE_CHECKING:
    from pytest_dynworkflow.landing.queue import MergeQueue


@dataclass
class Workflow:
    """A workflow as collection found it."""

    run: Run
    graph: Graph
    selection: Selection
    code: str
    """A digest of its source, settings and agents."""
    files: list[str]
    """Its own source files, which never count as changes to the project."""


@dataclass(eq=False)
class Task:
    """An item from when it is ready until its outcome is final."""

    nodeid: str
    flow: Job | None = None
    """None, like `node`, for an ordinary test that shares the run."""
    node: ItemNode | None = None
    number: int = 0
    remote: bool = False
    rewind: bool = True
    lost: bool = False
    """A machine was already lost while it ran this."""
    why: str = ""
    """Why the journal had no answer, when that made the item start over."""
    base: Base | None = None
    ranks: Ranks | None = None
    commands: list[bool] = field(default_factory=list)
    """Its holds on the machine, and whether each is alone."""
    records: int = 0
    """How many calls, commands and report entries it has made."""
    reported: int = 0
    """The size of those entries."""
    excess: str = ""
    """The limit that it went past."""


class Job:
    def __init__(
        self, workflow: Workflow, settings: Settings, project: Project, journal: Journal, mask: Mask
    ) -> None:
        self.run, self.graph, self.selection = workflow.run, workflow.graph, workflow.selection
        self._settings = settings
        self._project = project
        self._journal = journal
        self.mask = mask
        fake = "fake" in (settings.agent, *(info.preset for info in self.run.agents.values()))
        self.memory = JobCache(journal, project, self.run.workflow, workflow.files, rehearsal=fake)
        self.outcomes = Outcomes(self.memory, project, workflow.code)
        parents = {name: kept.parent for name, kept in self.outcomes.earlier.items()}
        self.selection.trace_sought(parents)
        self.graph.earlier_parents = parents
        requests = journal.shelf(f"afresh:{self.run.workflow}:{fake}")
        self.afresh = FreshRequests(requests, self.memory.now, resume=settings.last_failed)
        if settings.fresh and not settings.last_failed and self.selection.matches is None:
            self.afresh.ask()
        self._later: dict[StepNode, list[str]] = {}
        self.run.items = self.graph.records

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.run, self.mask)

    @cached_property
    def lander(self) -> MergeQueue:
        from pytest_dynworkflow.landing.queue import MergeQueue

        return MergeQueue(
            self._project,
            self.run.workflow,
            self.run.id,
            self._journal.shelf(f"landings:{self.run.workflow}"),
            self.memory.own_edit,
            apply=self._settings.apply,
            width=max(1, self._settings.workers),
        )

    @property
    def edits(self) -> bool:
        return "lander" in vars(self)

    def notice(self, text: str) -> None:
        if text not in self.run.notices:
            self.run.notices.append(text)

    def new_ranks(self) -> Ranks:
        return Ranks(self._journal.shelf("ranks"))

    def picks(self, node: ItemNode) -> bool:
        """Whether the item is selected. This also notes which of its answers are not wanted."""
        picked, name = self.selection.picks(node), node.record.name
        if picked and not self._settings.last_failed:
            self.renew(node)
        retried = self._settings.last_failed and self.outcomes.failed_its_gate(name)
        if retried and (picked or self.selection.needs(node)):
            self.afresh.ask(name, self.memory.last_calls(name))
        return picked

    def renew(self, node: ItemNode) -> None:
        """Apply --wf-fresh to a picked item that has to run. --lf finishes an earlier request."""
        name, matches = node.record.name, self.selection.matches
        if self._settings.fresh and not self.afresh.since(name) and (not matches or matches(node)):
            self.afresh.ask(name)

    def begin(self, node: ItemNode) -> None:
        self.memory.begin_item(node.record.name, node.record.parent)

    def asks_afresh(self, node: ItemNode) -> NotBefore | None:
        name = node.record.name
        return partial(self.afresh.since, name) if self.afresh.concerns(name) else None

    def must_run(self, node: ItemNode) -> bool:
        """Whether a ready item has to run. If not, this gives it its final record."""
        picked = self.picks(node)
        blocker = node.blocker
        if picked and blocker:
            failed = blocker.record.status in ("failed", "not run")
            why = f"{blocker.record.name} gave no result ({blocker.record.status})"
            self.mark(node, "not run" if failed else "skipped", why)
            return False
        # A gather is the gate, so --lf always runs it.
        always = node.stage.kind == "gather" or self.afresh.since(node.record.name)
        runs = picked and (always or not self._settings.last_failed)
        carried, edit = (False, None) if runs or blocker else self.outcomes.carry(node)
        if carried:
            self._pass_on(node, edit)
            return False
        if picked:
            self.renew(node)
        if not blocker and (picked or self.selection.needs(node)):
            return True
        earlier = self.outcomes.earlier.get(node.record.name)
        failed = earlier is not None and earlier.status == "failed"
        self.mark(node, "deselected", "failed in an earlier run" if failed else "")
        return False

    def mark(self, node: ItemNode, status: Status, reason: str) -> None:
        node.record.status, node.record.reason = status, reason

    def job_for(self, task: Task, node: ItemNode) -> Assignment:
        return Assignment(
            task.number,
            task.nodeid,
            self.run.workflow,
            node.record.name,
            node.stage.name,
            node.id,
            node.variant,
            node.record.value,
            node.stage.feeds,
            [earlier.told() for earlier in node.earlier_rounds],
            node.lineage,
            behind=bool(node.lineage) and (task.remote or not self._settings.apply),
        )

    def base_for(self, task: Task, node: ItemNode) -> Base:
        if task.base is None:
            redoes = not task.rewind and self._redoes_its_edit(node)
            task.base = self.lander.base_for(
                node.record.name,
                rewind=self._came_after(node) if task.rewind or redoes else [],
                after=node.edited_upstream,
                remote=task.remote,
                worker=node.record.worker,
                anew=redoes,
            )
        return task.base

    def take_end(self, task: Task, node: ItemNode, end: ItemEnd) -> Future[Landing] | None:
        """Record how the item's Python ended. An edit that may land makes the outcome wait."""
        record = node.record
        record.reason, record.cause, node.ends_loop = end.reason, end.cause, end.ends_loop
        record.missing = node.missing
        self.run.left_out.update(end.left_out)
        if end.status == "passed" and record.missing:
            end.status = "partial"
            more = f" and {len(record.missing) - 3} more" if len(record.missing) > 3 else ""
            record.reason = f"missing {', '.join(record.missing[:3])}{more}"
        if end.status == "not run":
            end.edit = None
        if end.edit is None:
            return None
        patch_file = self.folder.save_patch(record, end.edit.patch)
        record.edit = EditRecord(end.edit.files, "patch only", patch_file)
        if end.status != "passed" or task.base is None:
            return None
        record.progress = "waiting to land"
        # A base with no token tells the lander that the checks have yet to hold on this edit.
        base = task.base if end.checked else replace(task.base, token="")
        return self.lander.submit(record.name, base, end.edit, end.checks)

    def conclude(self, node: ItemNode, end: ItemEnd, landing: Landing | None) -> None:
        record = node.record
        record.status = end.status
        if landing is not None and record.edit is not None:
            record.edit.state = landing.state
            if landing.failed:
                record.status, record.details = "failed", landing.message
                record.reason = landing.message.partition("\n")[0]
                record.cause = "conflict" if landing.state == "conflict" else "gate"
            elif landing.state == "patch only" and self._settings.apply:
                self.mark(node, "not run", "the run ended before its edit landed")
        if record.status in ("passed", "partial"):
            record.results = end.results
        if record.status == "passed" and end.edit:
            node.edit = digest(end.edit.patch)
        self.outcomes.keep(node, end)

    def _pass_on(self, node: ItemNode, edit: Edit | None) -> None:
        record = node.record
        if edit and record.edit:
            node.edit = digest(edit.patch) if record.status == "passed" else ""
            if not self._settings.plan:
                if record.edit.state in LANDED:
                    self.lander.guard(record.name)
                record.edit.patch_file = self.folder.save_patch(record, edit.patch)

    def _redoes_its_edit(self, node: ItemNode) -> bool:
        """Should a new answer to the same question replace the item's landing, or build on it?

        On top, the edit could be made twice. But a round is meant to build on the best so far, and
        what the user has committed is no longer the workflow's to take back.
        """
        name = node.record.name
        if name not in self.memory.outdated or node.stage.kind == "rounds":
            return False
        files = self.lander.base_for(name, rewind=[name], after=[], remote=False).files
        return any(self._uncommitted is None or file.path in self._uncommitted for file in files)

    @cached_property
    def _uncommitted(self) -> set[str] | None:
        """None when there is no commit."""
        from pytest_dynworkflow.project.changes import changed_files

        try:
            return changed_files(self._project, "HEAD")
        except SetupError:
            return None

    def _came_after(self, node: ItemNode) -> list[str]:
        """The item, and those whose edits cannot have been in the tree that it first saw."""
        stage, record = node.stage, node.record
        if stage.kind in ("each", "test"):
            return [record.name]
        earlier = self.outcomes.earlier
        if stage not in self._later:
            steps = {other.name for other in self.graph.stages if stage in other.upstream}
            self._later[stage] = [name for name in earlier if name.partition("[")[0] in steps]
        numbers = itertools.count(record.round + 1) if record.round else ()
        rounds = (item_name(stage.name, str(n), stage.variants[node.variant]) for n in numbers)
        return [
            record.name,
            *itertools.takewhile(earlier.__contains__, rounds),
            *self._later[stage],
        ]
