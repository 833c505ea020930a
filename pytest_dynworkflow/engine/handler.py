"""Answers what running items, and the merge queue, ask of the controller."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pytest_dynworkflow.engine.calls import NOT_SELECTED, Calls, OnCall
from pytest_dynworkflow.engine.clock import Clock
from pytest_dynworkflow.engine.edits import JobEdits
from pytest_dynworkflow.engine.job import Job
from pytest_dynworkflow.engine.limiter import ITEM_ENDED, CommandRequest, Limiter
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.engine.task import Execution, ItemTask, Task
from pytest_dynworkflow.journal.store import JournalFailed
from pytest_dynworkflow.model import messages, wire
from pytest_dynworkflow.model.errors import CutOff, ItemError
from pytest_dynworkflow.model.run import CommandRecord, ItemRecord, Section
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.reports.findings import identify
from pytest_dynworkflow.workflow.limits import MAX_ITEM_RECORDS, MAX_RESULT_BYTES

if TYPE_CHECKING:
    from pytest_dynworkflow.landing.queue import MergeQueue
    from pytest_dynworkflow.processes.commands import CommandRunner

_RECORDED = (
    messages.OpenCall,
    messages.TakeCommandSlot,
    messages.AddSection,
    messages.AddFindings,
    messages.Progress,
)


class RequestHandler:
    """Serves requests from any thread, one at a time, under the run's lock."""

    def __init__(
        self, settings: Settings, project: Project, jobs: list[Job], on_call: OnCall, clock: Clock
    ) -> None:
        self.lock = threading.RLock()
        """The run's lock. It guards the limiter, the calls, the records and the run folders."""
        self.running: dict[int, Task] = {}
        """The tasks that run now, by number."""
        self.limiter = Limiter(settings, self.lock, self.notice, clock)
        self.calls = Calls(self.limiter, on_call, clock, self.lock)
        self.edits = {
            job: JobEdits(job, project, functools.partial(self._merge_queue, job)) for job in jobs
        }
        self.storage_failure: str | None = None
        """Why the run can keep nothing more, as on a full disk."""
        self._settings = settings
        self._project = project
        self._jobs = jobs
        # Without workers, an item's fixtures change this process's environment as it runs.
        self._environ = dict(os.environ)

    def notice(self, text: str) -> None:
        """Add a line to the summary of every job."""
        for job in self._jobs:
            job.notice(text)

    def handle(self, message: messages.Message) -> object:
        """Return the reply to a message, or a Future of it."""
        with self.lock:
            try:
                return self._answer(message)
            except (JournalFailed, OSError) as error:
                self.note_storage_failure(error)
            if isinstance(message, messages.Question):
                raise CutOff(self.storage_failure)
            return None

    def note_storage_failure(self, error: JournalFailed | OSError) -> None:
        """Start no further call, since its answer could not be kept."""
        text = str(error)
        if isinstance(error, OSError):
            advice = "Put that right and rerun; earlier answers are kept."
            text = f"the run cannot go on: {error}. {advice}"
        with self.lock:
            self.storage_failure = self.storage_failure or text
            self.limiter.stop(self.storage_failure)

    def release(self, task: Task) -> None:
        """Take back all that a task holds."""
        with self.lock:
            del self.running[task.number]
            if isinstance(task, ItemTask):
                self.limiter.release(task)
                self.calls.release(task)

    def _answer(self, message: messages.Message) -> object:
        match message:
            case messages.EndAttempt():
                self.calls.end_attempt(message)
            case messages.Execute():
                return self.calls.execute(message)
            case messages.NextAttempt():
                return self.calls.next_attempt(message)
            case messages.Activity():
                self.calls.note_activity(message)
            case messages.TaskMessage():
                task = self.running.get(message.task)
                if isinstance(task, ItemTask):
                    _count_against_limits(task.execution, message)
                    return self._answer_item(task, message)
                if isinstance(message, messages.Question):
                    raise CutOff(ITEM_ENDED)
        return None

    def _answer_item(self, task: ItemTask, message: messages.TaskMessage) -> object:
        job = task.job
        record = task.item.record
        match message:
            case messages.OpenCall():
                return self.calls.open(task, message)
            case messages.TakeCommandSlot() | messages.AskBase() if task.only_replays:
                raise CutOff(NOT_SELECTED)
            case messages.WillWrite():
                job.cache.will_write(message.path)
            case messages.TakeCommandSlot():
                return self._request_slot(task)
            case messages.FreeCommandSlot():
                self.limiter.command_ended(task)
            case messages.CommandEnded():
                self._record_command(job, record, message.command, message.stdout, message.stderr)
            case messages.AskBase():
                if task.execution.base is None:
                    task.execution.base = self.edits[job].base_for(task)
                return task.execution.base
            case messages.AskIfEdited():
                from pytest_dynworkflow.landing.log import has_written

                return has_written(job.landings, job.run.workflow, message.file)
            case messages.AddFindings():
                baseline = self._settings.baseline
                identify(self._project.root, message.findings, baseline, job.accepted)
                job.accepted.add(message.findings)
                record.sections.append(Section("findings", findings=message.findings))
                return [finding.accepted for finding in message.findings]
            case messages.AddSection():
                section = message.section
                if message.data is not None:
                    section.text = job.folder.save_artifact(record, section.title, message.data)
                record.sections.append(section)
            case messages.Notice():
                job.notice(message.text)
            case messages.Progress():
                record.progress = job.mask(message.text)[:1000]
                job.folder.event("log", item=record.name, text=record.progress)
        return None

    def _request_slot(self, owner: object) -> Future[None]:
        slot: Future[None] = Future()
        request = CommandRequest(
            owner,
            grant=lambda: slot.set_result(None),
            refuse=lambda reason: slot.set_exception(CutOff(reason)),
        )
        self.limiter.request(request)
        return slot

    def _record_command(
        self, job: Job, item: ItemRecord, command: CommandRecord, stdout: str, stderr: str
    ) -> None:
        with self.lock:
            item.commands.append(command)
            job.folder.save_command(item, command, stdout, stderr)

    def _merge_queue(self, job: Job) -> MergeQueue:
        from pytest_dynworkflow.landing.queue import MergeQueue

        return MergeQueue(
            self._project,
            job.run.workflow,
            job.run.id,
            job.landings,
            job.cache.own_edit,
            functools.partial(self._runner_for_checks, job),
            self._environ,
            apply=self._settings.apply,
            width=max(1, self._settings.workers),
        )

    def _runner_for_checks(self, job: Job, item: str, cancel: Cancel) -> CommandRunner:
        """Return a runner for the merge queue, which records commands with the named item."""
        from pytest_dynworkflow.processes.commands import CommandRunner

        return CommandRunner(
            slot=functools.partial(self._slot_for_check, cancel),
            record=functools.partial(self._record_command, job, job.graph.records[item]),
            cancel=cancel,
        )

    @contextmanager
    def _slot_for_check(self, cancel: Cancel) -> Iterator[None]:
        """Wait for the limiter, but not past a cancel, after which no command starts anyway."""
        may_go_on = threading.Event()
        request = CommandRequest(may_go_on, grant=may_go_on.set, refuse=lambda reason: None)
        with self.lock:
            self.limiter.request(request)
        try:
            with cancel.on_set(may_go_on.set):
                may_go_on.wait()
            yield
        finally:
            with self.lock:
                self.limiter.release(may_go_on)


def _count_against_limits(execution: Execution, message: messages.TaskMessage) -> None:
    """Raise ItemError if the item adds too much to its record, which stays in memory."""
    if not isinstance(message, _RECORDED):
        return
    execution.records += 1
    if isinstance(message, messages.AddSection):
        execution.reported_bytes += len(wire.encode(message.section))
    elif isinstance(message, messages.AddFindings):
        execution.reported_bytes += len(wire.encode(message.findings))
    if execution.records > MAX_ITEM_RECORDS:
        execution.exceeded_limit = (
            f"the item makes over {MAX_ITEM_RECORDS:,} calls, commands and report entries; "
            "does it ever end?"
        )
    elif execution.reported_bytes > MAX_RESULT_BYTES:
        execution.exceeded_limit = (
            f"the item adds over {MAX_RESULT_BYTES >> 20} MB to the report; "
            "keep large data with report.file()"
        )
    if execution.exceeded_limit:
        raise ItemError(execution.exceeded_limit)
