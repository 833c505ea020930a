"""A job's edits: which tree each item starts from, and handing its edit to the merge queue."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from pytest_dynworkflow.engine.job import Job
from pytest_dynworkflow.engine.task import ItemTask
from pytest_dynworkflow.model.edits import Base, Landing
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.messages import ItemEnded
from pytest_dynworkflow.model.outcome import ItemOutcome
from pytest_dynworkflow.model.run import EditRecord
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workflow.graph import ItemNode, StepNode
from pytest_dynworkflow.workflow.ids import item_name

if TYPE_CHECKING:
    from pytest_dynworkflow.landing.queue import MergeQueue

_ASKED_ON_TOP = (
    "Edits of an earlier run are in place, but the journal no longer has their answers. Those "
    "items were asked again on the project as it is, so any new edit went on top of the old one. "
    "`dynworkflow undo` takes the new ones back."
)


class JobEdits:
    """Stands between a job and its merge queue, which is made only once an item needs it."""

    def __init__(self, job: Job, project: Project, make_queue: Callable[[], MergeQueue]) -> None:
        self._job = job
        self._project = project
        self._make_queue = make_queue
        self._queue: MergeQueue | None = None
        self._later_items: dict[StepNode, list[str]] = {}

    def base_for(self, task: ItemTask) -> Base:
        """Work out the tree that an item starts from.

        At first that is the tree which its old answers saw, with its own landing taken out. An item
        that restarts gets the present tree, or one without its landing if it is to replace that.
        """
        item = task.item
        replaces = task.restarted and self._replaces_its_landing(item)
        rewind = []
        if replaces or not task.restarted:
            rewind = self._with_later_items(item)
        base = self._open_queue().bases.base_for(
            item.name,
            rewind=rewind,
            upstream=item.edited_upstream,
            remote_worker=item.record.worker if task.execution.remote else None,
            for_new_answers=replaces,
        )
        if task.restarted and task.why_restarted == "new item" and base.generation:
            self._job.notice(_ASKED_ON_TOP)
        return base

    def submit(self, task: ItemTask, ended: ItemEnded) -> Future[Landing] | None:
        """Keep the item's patch, if it has one, and queue it for landing if the item passed."""
        edit = ended.outcome.edit
        if edit is None:
            return None
        record = task.item.record
        patch_file = self._job.folder.save_patch(record, edit.patch)
        record.edit = EditRecord(edit.files, "patch only", patch_file)
        base = task.execution.base
        if ended.outcome.status != "passed" or base is None:
            return None
        record.progress = "waiting to land"
        return self._open_queue().submit(record.name, base, edit, ended.verification)

    def after_landing(self, item: ItemNode, outcome: ItemOutcome, landing: Landing) -> ItemOutcome:
        """Record what became of an item's edit, and return the outcome that follows from it."""
        record = item.record
        if record.edit is not None:
            record.edit.state = landing.state
        if landing.failed:
            record.details = landing.message
            reason = landing.message.partition("\n")[0]
            cause = "conflict" if landing.state == "conflict" else "gate"
            return replace(outcome, status="failed", reason=reason, cause=cause)
        if landing.state == "patch only" and self._job.settings.apply:
            return replace(outcome, status="not run", reason="the run ended before its edit landed")
        return outcome

    def reuse(self, item: ItemNode, outcome: ItemOutcome) -> None:
        """Show the edit of a reused outcome in this run. If it has landed, its checks must hold."""
        if outcome.edit is None:
            return
        patch_file = self._job.folder.save_patch(item.record, outcome.edit.patch)
        item.record.edit = EditRecord(outcome.edit.files, "patch only", patch_file)
        if outcome.status == "passed":
            item.record.edit.state = "already applied"
            self._open_queue().keep_checks_of(item.name)

    def flush(self) -> None:
        if self._queue is not None:
            self._queue.flush()

    def cancel(self) -> None:
        """Land nothing more. What waits stays a patch."""
        if self._queue is not None:
            self._queue.close(cancel=True)

    def _open_queue(self) -> MergeQueue:
        if self._queue is None:
            self._queue = self._make_queue()
        return self._queue

    def _replaces_its_landing(self, item: ItemNode) -> bool:
        """Return whether a new answer to the same question replaces the item's landing.

        On top of it, the edit could be made twice. But a round is meant to build on the best so
        far, and what the user has committed is no longer the workflow's to take back.
        """
        if item.name not in self._job.cache.outdated or item.step.kind == "rounds":
            return False
        files = self._open_queue().bases.files_to_rewind(item.name)
        if self._uncommitted is None:
            return bool(files)
        return not self._uncommitted.isdisjoint(files)

    @cached_property
    def _uncommitted(self) -> set[str] | None:
        """The files that differ from HEAD, or None when there is no commit."""
        from pytest_dynworkflow.project.changes import changed_files

        try:
            return changed_files(self._project, "HEAD")
        except SetupError:
            return None

    def _with_later_items(self, item: ItemNode) -> list[str]:
        """Return the item, and those whose edits cannot have been in the tree that it first saw."""
        step = item.step
        names = [item.name]
        if step.kind in ("each", "test"):
            return names
        earlier = self._job.outcomes.earlier
        if item.record.round is not None:
            for number in itertools.count(item.record.round + 1):
                name = item_name(step.name, str(number), step.variants[item.variant])
                if name not in earlier:
                    break
                names.append(name)
        if step not in self._later_items:
            later = {other.name for other in self._job.graph.steps if step in other.upstream}
            self._later_items[step] = [each for each in earlier if each.partition("[")[0] in later]
        return names + self._later_items[step]
