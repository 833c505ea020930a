"""Answers what running items ask of the controller."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from pytest_dynworkflow.engine.admission import Admission, Waiter
from pytest_dynworkflow.engine.calls import Calls, OnCall, ranked
from pytest_dynworkflow.engine.flow import Flow, Task
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.journal.memory import Lookup
from pytest_dynworkflow.model import messages
from pytest_dynworkflow.model.answers import Answer, CallKey
from pytest_dynworkflow.model.calls import UNTRACED
from pytest_dynworkflow.model.errors import CutOff
from pytest_dynworkflow.model.run import Section
from pytest_dynworkflow.reports.findings import identify
from pytest_dynworkflow.workflow.graph import Node


class Desk:
    def __init__(self, settings: Settings, root: Path, flows: list[Flow], on_call: OnCall) -> None:
        self.lock = threading.RLock()
        self.tasks: dict[int, Task] = {}
        """Those that run now, by number."""
        self._settings = settings
        self._root = root
        self._flows = flows
        self.admission = Admission(settings, self.lock, self.notice)
        self.calls = Calls(self.admission, on_call)
        self._measuring: dict[CallKey, Lookup] = {}

    def notice(self, text: str) -> None:
        for flow in self._flows:
            flow.notice(text)

    def handle(self, message: messages.Message) -> object:
        """The reply, or a Future of it."""
        with self.lock:
            match message:
                case messages.EndAttempt():
                    self.calls.end_attempt(message)
                case messages.Execute():
                    return self.calls.execute(message)
                case messages.NextAttempt():
                    return self.calls.next_attempt(message)
                case messages.Activity():
                    self.calls.activity(message.call, message.text)
                case messages.AboutJob():
                    task = self.tasks.get(message.job)
                    if task and task.flow and task.node:
                        return self._for_item(task, task.flow, task.node, message)
                    if isinstance(message, messages.Question):
                        raise CutOff("its item has ended")
            return None

    def release(self, task: Task) -> None:
        """Take back all that a task holds."""
        with self.lock:
            del self.tasks[task.number]
            self.admission.forget(task.number)
            if task.node is not None:
                self.calls.forget(task.node.record)
            while task.commands:
                self.admission.command_ended(alone=task.commands.pop())
            task.ranks = None

    def _for_item(self, task: Task, flow: Flow, node: Node, message: messages.AboutJob) -> object:
        item = node.record
        match message:
            case messages.OpenCall():
                return self.calls.open(task, flow, message, flow.asks_afresh(node))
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
                item.progress = message.text[:1000]
                flow.folder.event("log", item=item.name, text=item.progress)
        return None

    def _take_machine(self, task: Task, alone: bool) -> Future[None]:
        taken: Future[None] = Future()

        def grant(_: int) -> None:
            task.commands.append(alone)
            taken.set_result(None)

        self.admission.request(Waiter(task.number, [], grant, alone=alone))
        return taken
