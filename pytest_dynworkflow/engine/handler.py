"""Answers what running items ask of the controller."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from pytest_dynworkflow.engine.calls import Calls, OnCall, ranked
from pytest_dynworkflow.engine.job import Job, Task
from pytest_dynworkflow.engine.limiter import ITEM_ENDED, Limiter, Waiter
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.journal.cache import CacheLookup
from pytest_dynworkflow.journal.store import JournalFailed
from pytest_dynworkflow.model import messages, wire
from pytest_dynworkflow.model.answers import Answer, CallKey
from pytest_dynworkflow.model.calls import UNTRACED
from pytest_dynworkflow.model.errors import CutOff, ItemError
from pytest_dynworkflow.model.run import Section
from pytest_dynworkflow.reports.findings import identify
from pytest_dynworkflow.workflow.graph import ItemNode
from pytest_dynworkflow.workflow.limits import MAX_ITEM_RECORDS, MAX_RESULT_BYTES


class RequestHandler:
    def __init__(self, settings: Settings, root: Path, flows: list[Job], on_call: OnCall) -> None:
        self.lock = threading.RLock()
        self.tasks: dict[int, Task] = {}
        """Those that run now, by number."""
        self._settings = settings
        self._root = root
        self._flows = flows
        self.admission = Limiter(settings, self.lock, self.notice)
        self.calls = Calls(self.admission, on_call)
        self._measuring: dict[CallKey, CacheLookup] = {}
        self.out_of_order = ""
        """Why the run can keep nothing more, as on a full disk."""

    def notice(self, text: str) -> None:
        for flow in self._flows:
            flow.notice(text)

    def handle(self, message: messages.Message) -> object:
        """The reply, or a Future of it."""
        with self.lock:
            try:
                return self._answer(message)
            except (JournalFailed, OSError) as error:
                self.give_up(error)
            if isinstance(message, messages.Question):
                raise CutOff(self.out_of_order)
            return None

    def give_up(self, error: JournalFailed | OSError) -> None:
        """Start no further call, since its answer could not be kept."""
        advice = "Put that right and rerun; earlier answers are kept."
        text = f"the run cannot go on: {error}. {advice}" if isinstance(error, OSError) else error
        with self.lock:
            self.out_of_order = self.out_of_order or str(text)
            self.admission.stop(self.out_of_order)

    def release(self, task: Task) -> None:
        """Take back all that a task holds."""
        with self.lock:
            del self.tasks[task.number]
            self.admission.forget(task.number)
            if task.node is not None:
                self.calls.forget(task.node.record)
            while task.commands:
                self.admission.command_ended(alone=task.commands.pop())
            task.ranks, task.records, task.reported = None, 0, 0

    def _answer(self, message: messages.Message) -> object:
        match message:
            case messages.EndAttempt():
                self.calls.end_attempt(message)
            case messages.Execute():
                return self.calls.execute(message)
            case messages.NextAttempt():
                return self.calls.next_attempt(message)
            case messages.Activity():
                self.calls.activity(message.call, message.text)
            case messages.TaskMessage():
                task = self.tasks.get(message.job)
                if task and task.flow and task.node and _has_room(task, message):
                    return self._for_item(task, task.flow, task.node, message)
                if isinstance(message, messages.Question):
                    raise ItemError(task.excess) if task and task.excess else CutOff(ITEM_ENDED)
        return None

    def _for_item(
        self, task: Task, flow: Job, node: ItemNode, message: messages.TaskMessage
    ) -> object:
        item = node.record
        match message:
            case messages.OpenCall():
                return self.calls.open(task, flow, message)
            case messages.TakeMachine():
                flow.memory.observe()
                return self._take_machine(task, message.alone)
            case messages.LeaveMachine():
                task.commands.remove(message.alone)
                self.admission.command_ended(alone=message.alone)
            case messages.CommandEnded():
                item.commands.append(message.command)
                flow.folder.save_command(item, message.command, message.stdout, message.stderr)
            case messages.Recall():
                key = ranked(task, replace(message.key, agent="measurement"))
                lookup = flow.memory.look_up(key, message.watch, fresh=flow.asks_afresh(node))
                self._measuring[message.key] = lookup
                return lookup.answer.text if lookup.answer else None
            case messages.Remember():
                ticket = self._measuring[message.key].ticket
                flow.memory.record(ticket, Answer(message.text), UNTRACED)
            case messages.AskBase():
                flow.memory.observe()
                return flow.base_for(task, node)
            case messages.AddFindings():
                identify(self._root, message.findings, self._settings.baseline)
                item.sections.append(Section("findings", findings=message.findings))
                return [finding.accepted for finding in message.findings]
            case messages.AddSection():
                section = message.section
                if message.data is not None:
                    section.text = flow.folder.save_artifact(item, section.title, message.data)
                item.sections.append(section)
            case messages.Log(notice=True):
                flow.notice(message.text)
            case messages.Log():
                item.progress = flow.mask(message.text)[:1000]
                flow.folder.event("log", item=item.name, text=item.progress)
        return None

    def _take_machine(self, task: Task, alone: bool) -> Future[None]:
        taken: Future[None] = Future()

        def grant(_: int) -> None:
            task.commands.append(alone)
            taken.set_result(None)

        def refuse(reason: str) -> None:
            taken.set_exception(CutOff(reason))

        self.admission.request(Waiter(task.number, [], grant, refuse, alone=alone))
        return taken


def _has_room(task: Task, message: messages.TaskMessage) -> bool:
    """Whether the item may add to its record, which stays in memory until the run ends."""
    if isinstance(message, messages.AddSection):
        task.reported += len(wire.encode(message.section))
    elif isinstance(message, messages.AddFindings):
        task.reported += len(wire.encode(message.findings))
    elif isinstance(message, messages.Log):
        if message.notice:
            return True
    elif not isinstance(message, messages.OpenCall | messages.TakeMachine):
        return True
    task.records += 1
    if task.records > MAX_ITEM_RECORDS:
        task.excess = (
            f"the item makes over {MAX_ITEM_RECORDS:,} calls, commands and report entries; "
            "does it ever end?"
        )
    elif task.reported > MAX_RESULT_BYTES:
        task.excess = (
            f"the item adds over {MAX_RESULT_BYTES >> 20} MB to the report; "
            "keep large data with report.file()"
        )
    return not task.excess
