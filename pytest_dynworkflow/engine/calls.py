"""The controller's side of agent calls: the journal, admission, and their records."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pytest_dynworkflow.agents.runner import Runner
from pytest_dynworkflow.engine.job import Job, Task
from pytest_dynworkflow.engine.limiter import ITEM_ENDED, Limiter, Waiter
from pytest_dynworkflow.journal.cache import CacheLookup
from pytest_dynworkflow.journal.store import JournalFailed
from pytest_dynworkflow.model.answers import Answer, CallKey
from pytest_dynworkflow.model.calls import Reply, Usage
from pytest_dynworkflow.model.errors import CutOff
from pytest_dynworkflow.model.messages import EndAttempt, Execute, NextAttempt, OpenCall, Turn
from pytest_dynworkflow.model.run import Attempt, CallRecord, ItemRecord
from pytest_dynworkflow.processes.cancel import Cancel
from pytest_dynworkflow.workflow.reads import unwatched

# Threads start only as calls need them, and admission decides how many that is.
_MAX_WARM_CALLS = 4096
OnCall = Callable[[ItemRecord, CallRecord, str, str | None], None]


@dataclass
class _Call:
    flow: Job
    item: ItemRecord
    opening: OpenCall
    record: CallRecord
    lookups: list[CacheLookup] = field(default_factory=list)
    """One for each choice of agent."""
    running: int | None = None
    """The choice that has an attempt under way."""
    cancel: Cancel | None = None
    output: tuple[str, str] | None = None
    """A warm agent's raw output, which need not travel to the worker and back."""


class Calls:
    """Every method is called with the engine's lock held."""

    def __init__(self, admission: Limiter, on_call: OnCall) -> None:
        self._admission = admission
        self._on_call = on_call
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._runner = Runner()
        self._threads = ThreadPoolExecutor(_MAX_WARM_CALLS, "dynworkflow-call")
        self._unkept: list[Callable[[], None]] = []

    def open(self, task: Task, flow: Job, opening: OpenCall) -> Turn | Future[Turn]:
        assert task.node is not None
        item, info = task.node.record, opening.choices[0].info
        record = CallRecord(
            next(self._numbers), opening.role, info.name, time.time(), opening.label, info.model
        )
        call = self._calls[record.number] = _Call(flow, item, opening, record)
        item.calls.append(record)
        flow.run.agents.setdefault(opening.role, info)
        key = ranked(task, replace(opening.key, agent=opening.choices[0].identity), opening.branch)
        fresh = flow.asks_afresh(task.node)
        for choice in opening.choices:
            own_key = replace(key, agent=choice.identity) if call.lookups else key
            call.lookups.append(flow.memory.look_up(own_key, opening.watch, fresh=fresh))
        # The newest, since a fallback may have given the answer that was asked afresh.
        lookup, choice = max(
            zip(call.lookups, opening.choices, strict=True), key=lambda pair: pair[0].made
        )
        if lookup.answer is not None:
            record.agent, record.model = choice.info.name, choice.info.model
            return self._replay(call, lookup.answer)
        record.why, task.why = task.why or call.lookups[0].why, ""
        return Turn(record.number) if opening.replay_only else self._request(call, again=False)

    def next_attempt(self, message: NextAttempt) -> Future[Turn]:
        call = self._open_call(message.call)
        if message.why:
            call.record.why, call.record.saved = message.why, None
        return self._request(call, again=True)

    def execute(self, message: Execute) -> Future[Reply]:
        call = self._open_call(message.call)
        cancel = call.cancel = Cancel()

        @unwatched()
        def run() -> Reply:
            reply = self._runner.run(message.request, cancel, lambda text: _heard(call, text))
            call.output = reply.stdout, reply.stderr
            return replace(reply, stdout="", stderr="")

        return self._threads.submit(run)

    def activity(self, number: int, text: str) -> None:
        if call := self._calls.get(number):
            _heard(call, text)

    def end_attempt(self, message: EndAttempt) -> None:
        call = self._calls.get(message.call)
        if call is None or call.running is None:
            return  # from a thread that outlived its item
        reply, record, flow, chosen = message.reply, call.record, call.flow, call.running
        if call.output is not None:
            reply = replace(reply, stdout=call.output[0], stderr=call.output[1])
        call.running = call.output = call.cancel = None
        attempt = record.attempts[-1]
        attempt.seconds = time.time() - attempt.started
        attempt.usage, attempt.failure = reply.usage, reply.failure
        record.denied += reply.denied
        record.model = reply.model or record.model
        record.state = "failed" if reply.failure else "answered"
        try:
            if reply.failure is None:
                answer = Answer(reply.text, _total(record.attempts), message.edit, record.denied)
                ticket, trace = call.lookups[chosen].ticket, message.trace or reply.trace
                self._keep(functools.partial(flow.memory.record, ticket, answer, trace))
        finally:
            prompt = message.prompt or call.opening.prompt
            flow.folder.save_attempt(call.item, record, attempt, prompt, reply)
            self._admission.attempt_ended(call.opening.choices[chosen], attempt.started, reply)
        if reply.notice:
            flow.notice(reply.notice)
        if message.final:
            self._on_call(
                call.item, record, call.opening.prompt, None if reply.failure else reply.text
            )

    def forget(self, item: ItemRecord) -> None:
        """The item has ended, whatever became of its calls."""
        for record in item.calls:
            call = self._calls.pop(record.number, None)
            if call is not None and call.running is not None:
                if call.cancel is not None:
                    call.cancel.set()
                self._admission.attempt_ended(call.opening.choices[call.running], 0.0, None)
            if record.state in ("waiting", "running"):
                record.state = "not run"

    def close(self) -> None:
        for call in self._calls.values():
            if call.cancel is not None:
                call.cancel.set()
        self._threads.shutdown()
        self._runner.close()

    def keep_the_rest(self) -> None:
        """Offer the journal once more the answers that it had no room for."""
        for record in self._unkept:
            with suppress(JournalFailed):
                record()

    def _keep(self, record: Callable[[], None]) -> None:
        try:
            record()
        except JournalFailed as error:
            self._unkept.append(record)
            self._admission.stop(str(error))  # before this attempt's end lets another start
            raise

    def _open_call(self, number: int) -> _Call:
        if number not in self._calls:
            raise CutOff(ITEM_ENDED)
        return self._calls[number]

    def _replay(self, call: _Call, answer: Answer) -> Turn:
        record, prompt = call.record, call.opening.prompt
        record.state, record.saved, record.denied = "replayed", answer.usage, list(answer.denied)
        call.flow.folder.save_replay(call.item, record, prompt, answer.text)
        self._on_call(call.item, record, prompt, answer.text)
        return Turn(record.number, answer)

    def _request(self, call: _Call, *, again: bool) -> Future[Turn]:
        record = call.record
        turn: Future[Turn] = Future()

        def grant(choice: int) -> None:
            info = call.opening.choices[choice].info
            call.running = choice
            record.agent, record.model = info.name, info.model
            record.state, record.activity, record.heard = "running", "", time.time()
            record.attempts.append(Attempt(info.name, record.heard))
            turn.set_result(Turn(record.number, choice=choice))

        def refuse(reason: str) -> None:
            record.state = "not run"
            turn.set_result(Turn(record.number, stopped=reason))

        def note(reason: str) -> None:
            record.state, record.activity = "waiting", reason

        waiter = Waiter(call.opening.job, call.opening.choices, grant, refuse, note)
        self._admission.request(waiter, again=again)
        return turn


def ranked(task: Task, key: CallKey, branch: str = "") -> CallKey:
    assert task.flow is not None
    task.ranks = task.ranks or task.flow.new_ranks()
    same = "\0".join((key.workflow, key.item, key.prompt, key.schema, key.agent, key.edits))
    return replace(key, rank=task.ranks.take(same, branch))


def _heard(call: _Call, text: str) -> None:
    call.record.heard = time.time()
    call.record.activity = text or call.record.activity


def _total(attempts: list[Attempt]) -> Usage:
    usages = [attempt.usage for attempt in attempts]
    if len(usages) == 1:
        return usages[0]
    known = {
        name: sum(values)
        for name in ("input_tokens", "cached_tokens", "output_tokens", "cost")
        if (values := [value for u in usages if (value := getattr(u, name)) is not None])
    }
    return Usage(**known, estimated=any(usage.estimated for usage in usages))
