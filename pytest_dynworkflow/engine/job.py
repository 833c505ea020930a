"""A job: one workflow file with its settings, and all that the controller keeps about it."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property

from pytest_dynworkflow.agents.probes.repeater import Repeater
from pytest_dynworkflow.engine.decide import Decision, Reuse, RunItem, Skip
from pytest_dynworkflow.engine.fresh import EVERY, FreshRequests
from pytest_dynworkflow.engine.late_files import LateFiles
from pytest_dynworkflow.engine.outcomes import Outcomes
from pytest_dynworkflow.engine.selection import Selection
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.journal.cache import JobCache
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.run import Run
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.reports.findings import AcceptedFindings
from pytest_dynworkflow.reports.folder import RunFolder
from pytest_dynworkflow.workflow.graph import Graph, ItemNode
from pytest_dynworkflow.workflow.run_context import FileListing


@dataclass
class Workflow:
    """A workflow as collection found it."""

    run: Run
    graph: Graph
    selection: Selection
    """The items that run."""
    request: Selection
    """The items that the command line asks for. addopts and plugins have no say in this one."""
    listings: list[FileListing]
    """The calls of `files()` that importing it made."""
    code: str
    """A digest of its source, settings and agents."""
    files: list[str]
    """Its own source files and settings, which never count as changes to the project."""
    repeater: Repeater

    def is_rehearsal(self, settings: Settings) -> bool:
        """Return whether the fake agent plays a part in this run."""
        return "fake" in (settings.agent, *(info.preset for info in self.run.agents.values()))


class Job:
    """Joins a collected workflow with its part of the journal and with its run folder."""

    def __init__(
        self, workflow: Workflow, settings: Settings, project: Project, journal: Journal, mask: Mask
    ) -> None:
        self.run = workflow.run
        self.graph = workflow.graph
        self.selection = workflow.selection
        self._request = workflow.request
        self._late_files = LateFiles(self.graph, workflow.listings)
        self.settings = settings
        self.mask = mask
        self.accepted = AcceptedFindings()
        self.run.items = self.graph.records
        name = self.run.workflow
        rehearsal = workflow.is_rehearsal(settings)
        self.cache = JobCache(
            journal,
            project,
            name,
            workflow.files,
            workflow.repeater,
            rehearsal=rehearsal,
            continues_run=settings.last_failed,
        )
        self._repeater = workflow.repeater
        self.outcomes = Outcomes(self.cache, workflow.code)
        self.ranks = journal.table("ranks")
        self.landings = journal.table(f"landings:{name}")
        requests = journal.table(f"afresh:{name}:{rehearsal}")
        self.fresh = FreshRequests(requests, self.cache.now, resume=settings.last_failed)
        # Noted for all at once, so that --lf also renews items that this run never gets to make.
        if settings.fresh and not settings.last_failed and self.selection.matches is None:
            self.fresh.request(EVERY, [EVERY])

    @cached_property
    def folder(self) -> RunFolder:
        """The run folder. It is made on first use, so a plan makes none."""
        return RunFolder(self.run, self.mask)

    def notice(self, text: str) -> None:
        """Add a line to the run's summary, once."""
        if text not in self.run.notices:
            self.run.notices.append(text)

    def start(self) -> list[ItemNode]:
        """Return the items that are ready at the outset."""
        parents = {name: summary.parent for name, summary in self.outcomes.earlier.items()}
        self.selection.trace_sought(parents)
        self._request.trace_sought(parents)
        return self.graph.start(parents)

    def apply(self, item: ItemNode, decision: Decision) -> None:
        """Note a decision. An item that is not to run gets its final outcome."""
        if decision.selected:
            item.selected = True
            item.step.any_selected = True
        elif self._request.excludes(item):
            self.run.selection = self._request.description
        item.record.asked_for = self._request.asks_for(item)
        if decision.ask_afresh:
            self.fresh.request(item.name, decision.ask_afresh)
        match decision.action:
            case Skip(outcome):
                item.set_outcome(outcome)
            case Reuse(earlier):
                item.set_outcome(earlier.outcome)
                item.record.sections = earlier.sections
                for section in earlier.sections:
                    self.accepted.add(section.findings)
                item.record.carried = True
                self.run.add_source_notes(earlier.sources)
                self.cache.mark_used(item.name, earlier.stored)
            case RunItem():
                pass

    def end_item(self, item: ItemNode) -> list[ItemNode]:
        """Note that an item has its final outcome, and return the items that are ready now."""
        ready = self.graph.finish(item)
        self.run.add_gaps(self._late_files.take_gaps())
        return ready

    def close(self) -> None:
        self._repeater.close()
        self.fresh.close(self.graph.records.values())
        self.cache.close()

    def end(self, stopped: str) -> None:
        """Complete the run's record, but for its exit code. `stopped` says what cut it off."""
        run = self.run
        run.ended = time.time()
        run.stopped = stopped
        run.items = {record.name: record for record in self.graph.in_order()}
        for record in run.items.values():
            if record.status in ("pending", "running"):
                record.status = "not run"
                record.reason = stopped or "pytest ended early"
        statuses = {record.status for record in run.items.values()}
        if run.selection == "--lf" and "deselected" not in statuses:
            run.selection = ""  # every item ran, or has an earlier outcome that still holds

    def finish(self, exit_code: int) -> None:
        """Write the reports of the run that has ended."""
        self.run.exit_code = exit_code
        self.folder.finish()
