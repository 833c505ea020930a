"""The controller's side of calls: replay them from the journal, or let them run and keep them."""

from __future__ import annotations

import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from pytest_dynworkflow.agents.runner import Runner
from pytest_dynworkflow.engine.clock import Clock
from pytest_dynworkflow.engine.job import Job
from pytest_dynworkflow.engine.limiter import (
    ITEM_ENDED,
    AttemptRequest,
    CommandRequest,
    Limiter,
    Permit,
)
from pytest_dynworkflow.engine.ranks import Ranks
from pytest_dynworkflow.engine.task import ItemTask
from pytest_dynworkflow.journal.cache import Hit, Miss
from pytest_dynworkflow.journal.store import JournalFailed
from pytest_dynworkflow.journal.validity import ProbesNeeded
from pytest_dynworkflow.model import messages
from pytest_dynworkflow.model.answers import Answer
from pytest_dynworkflow.model.calls import Reply, Trace, Usage
from pytest_dynworkflow.model.errors import CutOff
from pytest_dynworkflow.model.messages import EndAttempt, Granted, Refused, Turn
from pytest_dynworkflow.model.outcome import AnsweredCall
from pytest_dynworkflow.model.run import Attempt, CallRecord, ItemRecord
from pytest_dynworkflow.processes.cancel import Cancel

# Threads start only as calls need them, and the limiter decides how many that is.
_MAX_WARM_CALLS = 4096
# A project that keeps changing would have the probes of a call repeated for ever.
_MOST_LOOK_UPS = 100

NOT_SELECTED = "it lies outside the selection"

OnCall = Callable[[ItemRecord, CallRecord, str, str | None], None]
"""Is told of each agent call that has ended, with its prompt and its answer."""


class Calls:
    """Opens calls, and passes later messages on to them. Callers hold the run's lock."""

    def __init__(
        self, limiter: Limiter, on_call: OnCall, clock: Clock, lock: threading.RLock
    ) -> None:
        self._lock = lock
        self.limiter = limiter
        self.on_call = on_call
        self.clock = clock
        self._numbers = itertools.count(1)
        self._open: dict[int, Call] = {}
        self._of_task: dict[ItemTask, list[Call]] = {}
        self._runner = Runner()
        self._threads = ThreadPoolExecutor(_MAX_WARM_CALLS, "dynworkflow-call")
        self._unkept: list[Callable[[], None]] = []

    def open(
        self, task: ItemTask, opening: messages.OpenCall
    ) -> Turn | Future[Turn] | Future[Granted | Refused]:
        number = next(self._numbers)
        call: Call
        if isinstance(opening, messages.OpenAgentCall):
            call = AgentCall(self, number, task, opening)
        else:
            call = Measurement(self, number, task)
        self._open[number] = call
        self._of_task.setdefault(task, []).append(call)
        try:
            return call.open(opening, wait=False)
        except ProbesNeeded as needed:
            return self._threads.submit(self._open_after_probes, call, opening, needed)

    def show_earlier(self, job: Job, item: ItemRecord, calls: list[AnsweredCall]) -> None:
        """Put the calls behind a reused outcome into this run's reports."""
        for call in calls:
            record = CallRecord(next(self._numbers), call.role, call.agent, self.clock.now())
            record.label = call.label
            record.model = call.model
            record.state = "replayed"
            record.saved = call.usage
            item.calls.append(record)
            job.folder.save_replay(item, record, call.prompt, call.answer)

    def next_attempt(self, message: messages.NextAttempt) -> Future[Granted | Refused]:
        return self._agent_call(message.call).request_again(message.why_not_replayed)

    def execute(self, message: messages.Execute) -> Future[Reply]:
        """Run an attempt on a warm agent, in a thread."""
        call = self._agent_call(message.call)
        cancel = call.cancel = Cancel()

        def run() -> Reply:
            reply = self._runner.run(message.request, cancel, call.note_activity)
            call.warm_reply = reply
            return replace(reply, stdout="", stderr="")

        return self._threads.submit(run)

    def note_activity(self, message: messages.Activity) -> None:
        call = self._open.get(message.call)
        if isinstance(call, AgentCall):
            call.note_activity(message.text)

    def end_attempt(self, message: EndAttempt) -> None:
        # A thread that outlived its item finds no call.
        if call := self._open.get(message.call):
            call.end_attempt(message)

    def release(self, task: ItemTask) -> None:
        """Close the calls of an item that has ended, whatever became of them."""
        for call in self._of_task.pop(task, ()):
            del self._open[call.number]
            call.abandon()

    def close(self) -> None:
        for call in self._open.values():
            if isinstance(call, AgentCall) and call.cancel is not None:
                call.cancel.set()
        self._threads.shutdown()
        self._runner.close()

    def write_to_journal(self, write: Callable[[], None]) -> None:
        """Store an answer. If that fails, no further attempt starts, since it could not be kept."""
        try:
            write()
        except JournalFailed as error:
            self._unkept.append(write)
            self.limiter.stop(str(error))
            raise

    def keep_the_rest(self) -> None:
        """Offer the journal once more the answers that it had no room for."""
        for write in self._unkept:
            with suppress(JournalFailed):
                write()

    def _open_after_probes(
        self, call: Call, opening: messages.OpenCall, needed: ProbesNeeded
    ) -> Turn:
        """Repeat a call's probes without the run's lock, so that other calls go on meanwhile."""
        for attempt in itertools.count(1):
            needed.repeat()
            with self._lock:
                if call.number not in self._open:
                    return Refused(ITEM_ENDED)
                try:
                    turn = call.open(opening, wait=attempt >= _MOST_LOOK_UPS)
                except ProbesNeeded as more:
                    needed = more
                    continue
            break
        return turn.result() if isinstance(turn, Future) else turn

    def _agent_call(self, number: int) -> AgentCall:
        call = self._open.get(number)
        if not isinstance(call, AgentCall):
            raise CutOff(ITEM_ENDED)
        return call


class Call(ABC):
    """Work whose answer the journal keeps. Its subclasses say who gives that answer."""

    def __init__(self, calls: Calls, number: int, task: ItemTask, identities: list[str]) -> None:
        """`identities` stand in the key for each one who may answer, the first choice first."""
        self.number = number
        self._calls = calls
        self._task = task
        self._identities = identities
        self._rank: str | None = None
        self._lookups: list[Hit | Miss] = []

    def open(self, opening: messages.OpenCall, *, wait: bool) -> Turn | Future[Granted | Refused]:
        """Replay an answer that holds, or else ask the limiter for an attempt.

        Unless it is to `wait` for probes, it raises ProbesNeeded, and is then called again.
        """
        task = self._task
        self._rank = self._rank or self._take_rank(opening)
        fresh = task.job.fresh.not_before(task.item.name)
        for identity in self._identities[len(self._lookups) :]:
            key = replace(opening.key, agent=identity, rank=self._rank)
            self._lookups.append(
                task.job.cache.look_up(key, opening.inputs, fresh=fresh, wait=wait)
            )
        hits = [each for each in self._lookups if isinstance(each, Hit)]
        if hits:
            # The newest, since a fallback may have given the answer that was asked afresh.
            hit = max(hits, key=lambda each: each.stored_at)
            self._note_replay(self._lookups.index(hit), hit.answer)
            return messages.Replay(self.number, hit.answer)
        first = self._lookups[0]
        assert isinstance(first, Miss)
        self._note_miss(first.why)
        if opening.replay_only:
            return messages.NotInJournal()
        if task.only_replays:
            return Refused(NOT_SELECTED)
        return self._request(first=False)

    @abstractmethod
    def end_attempt(self, message: EndAttempt) -> None:
        """Keep the answer, if the attempt gave one, and hand back what the limiter granted."""

    @abstractmethod
    def abandon(self) -> None:
        """Hand back whatever the call still holds, now that its item has ended."""

    @abstractmethod
    def _request(self, *, first: bool) -> Future[Granted | Refused]:
        """Ask the limiter for an attempt."""

    @abstractmethod
    def _note_replay(self, choice: int, answer: Answer) -> None:
        """Tell the reports that the journal gave the answer."""

    @abstractmethod
    def _note_miss(self, why: str) -> None:
        """Tell the reports why the journal gave none."""

    def _keep(self, choice: int, answer: Answer, trace: Trace, prompt: str = "") -> None:
        pending = self._lookups[choice].pending
        write = functools.partial(self._task.job.cache.record, pending, answer, trace, prompt)
        self._calls.write_to_journal(write)

    def _take_rank(self, opening: messages.OpenCall) -> str:
        execution = self._task.execution
        if execution.ranks is None:
            execution.ranks = Ranks(self._task.job.ranks)
        key = opening.key
        parts = key.workflow, key.item, key.prompt, key.schema, self._identities[0], key.edits
        return execution.ranks.take("\0".join(parts), opening.branch)


class Measurement(Call):
    """A call that commands answer, with the machine to themselves. Reports show those commands."""

    def __init__(self, calls: Calls, number: int, task: ItemTask) -> None:
        super().__init__(calls, number, task, ["measurement"])

    def end_attempt(self, message: EndAttempt) -> None:
        reply = message.reply
        try:
            if reply.failure is None:
                self._keep(0, Answer(reply.text), reply.trace)
        finally:
            self._calls.limiter.release(self)

    def abandon(self) -> None:
        self._calls.limiter.release(self)

    def _request(self, *, first: bool) -> Future[Granted | Refused]:
        turn: Future[Granted | Refused] = Future()
        request = CommandRequest(
            self,
            grant=lambda: turn.set_result(Granted(self.number)),
            refuse=lambda reason: turn.set_result(Refused(reason)),
            exclusive=True,
        )
        self._calls.limiter.request(request, first=first)
        return turn

    def _note_replay(self, choice: int, answer: Answer) -> None:
        pass

    def _note_miss(self, why: str) -> None:
        pass


class AgentCall(Call):
    """A call that an agent answers, in one attempt or more. Its `CallRecord` follows them."""

    def __init__(
        self, calls: Calls, number: int, task: ItemTask, opening: messages.OpenAgentCall
    ) -> None:
        super().__init__(calls, number, task, [choice.identity for choice in opening.choices])
        self.cancel: Cancel | None = None
        """Ends an attempt that runs on a warm agent."""
        self.warm_reply: Reply | None = None
        """That attempt's reply, whose raw output need not travel to the worker and back."""
        self._prompt = opening.prompt
        self._choices = opening.choices
        self._permit: Permit | None = None
        info = opening.choices[0].info
        self._record = CallRecord(
            number, opening.role, info.name, calls.clock.now(), opening.label, info.model
        )
        task.item.record.calls.append(self._record)
        task.job.run.agents.setdefault(opening.role, info)

    def request_again(self, why_not_replayed: str | None) -> Future[Granted | Refused]:
        if self._task.only_replays:
            raise CutOff(NOT_SELECTED)
        if why_not_replayed is not None:
            self._record.why = why_not_replayed
            self._record.saved = None
        return self._request(first=True)

    def note_activity(self, text: str) -> None:
        self._record.heard = self._calls.clock.now()
        self._record.activity = text or self._record.activity

    def end_attempt(self, message: EndAttempt) -> None:
        permit = self._permit
        if permit is None:
            return
        reply = message.reply
        if self.warm_reply is not None:
            reply = replace(reply, stdout=self.warm_reply.stdout, stderr=self.warm_reply.stderr)
        self._permit = None
        self.warm_reply = None
        self.cancel = None
        record = self._record
        attempt = self._note_attempt(reply)
        job = self._task.job
        item = self._task.item.record
        try:
            if reply.failure is None:
                answer = Answer(reply.text, _total(record.attempts), message.edit, record.denied)
                self._note_answer(answer)
                self._keep(permit.index, answer, message.trace or reply.trace, self._prompt)
        finally:
            prompt = message.repair_prompt or self._prompt
            job.folder.save_attempt(item, record, attempt, prompt, reply)
            self._calls.limiter.attempt_ended(permit, reply)
        if reply.notice:
            job.notice(reply.notice)
        if message.final:
            text = None if reply.failure else reply.text
            self._calls.on_call(item, record, self._prompt, text)

    def abandon(self) -> None:
        if self.cancel is not None:
            self.cancel.set()
        if self._permit is not None:
            self._calls.limiter.attempt_ended(self._permit, None)
        if self._record.state in ("waiting", "running"):
            self._record.state = "not run"

    def _request(self, *, first: bool) -> Future[Granted | Refused]:
        record = self._record
        turn: Future[Granted | Refused] = Future()

        def grant(permit: Permit) -> None:
            self._permit = permit
            self._name_agent(permit.index)
            record.state = "running"
            record.activity = ""
            record.heard = self._calls.clock.now()
            record.attempts.append(Attempt(record.agent, record.heard))
            turn.set_result(Granted(self.number, permit.index))

        def refuse(reason: str) -> None:
            record.state = "not run"
            if reason != ITEM_ENDED:
                self._task.execution.refusal = reason
            turn.set_result(Refused(reason))

        def show_wait(reason: str) -> None:
            record.state = "waiting"
            record.activity = reason

        request = AttemptRequest(self._task, self._choices, grant, refuse, show_wait)
        self._calls.limiter.request(request, first=first)
        return turn

    def _note_replay(self, choice: int, answer: Answer) -> None:
        self._name_agent(choice)
        record = self._record
        record.state = "replayed"
        record.saved = answer.usage
        record.denied = list(answer.denied)
        self._note_answer(answer)
        item = self._task.item.record
        self._task.job.folder.save_replay(item, record, self._prompt, answer.text)
        self._calls.on_call(item, record, self._prompt, answer.text)

    def _note_miss(self, why: str) -> None:
        self._record.why = self._task.why_restarted or why
        self._task.why_restarted = None

    def _note_attempt(self, reply: Reply) -> Attempt:
        record = self._record
        record.denied += reply.denied
        record.model = reply.model or record.model
        record.state = "failed" if reply.failure else "answered"
        attempt = record.attempts[-1]
        attempt.seconds = self._calls.clock.now() - attempt.started
        attempt.usage = reply.usage
        attempt.failure = reply.failure
        return attempt

    def _note_answer(self, answer: Answer) -> None:
        record = self._record
        call = AnsweredCall(
            record.role,
            record.label,
            record.agent,
            record.model,
            self._prompt,
            answer.text,
            answer.usage,
        )
        self._task.execution.answered.append(call)

    def _name_agent(self, choice: int) -> None:
        info = self._choices[choice].info
        self._record.agent = info.name
        self._record.model = info.model


def _total(attempts: list[Attempt]) -> Usage:
    """Return what all attempts used together, as far as that is known."""
    usages = [attempt.usage for attempt in attempts]
    if len(usages) == 1:
        return usages[0]
    totals = {}
    for name in ("input_tokens", "cached_tokens", "output_tokens", "cost"):
        known = [value for usage in usages if (value := getattr(usage, name)) is not None]
        if known:
            totals[name] = sum(known)
    return Usage(**totals, estimated=any(usage.estimated for usage in usages))
