"""Decides when an attempt or a command may start: budgets, back-off, quotas and a quiet machine."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pytest_dynworkflow.agents import retry
from pytest_dynworkflow.engine.clock import Clock
from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.model.calls import Failure, Reply
from pytest_dynworkflow.model.messages import Choice

_YEAR = 365 * 86_400.0
_FIRST_PATIENCE = 4
_MAX_PATIENCE = 64

ITEM_ENDED = "its item has ended"


@dataclass
class _Account:
    """The state of one provider's rate limit, as far as its replies tell."""

    running: int = 0
    width: int | None = None
    """How many attempts may overlap, once the provider has shown that there is a limit."""
    resume_at: float = 0.0
    """By the monotonic clock."""
    pause_cause: str = ""
    pauses_in_all: int = 0
    pauses_since_success: int = 0
    successes: int = 0
    """Since the width last changed."""
    patience: int = _FIRST_PATIENCE
    """How many successes it takes before one more attempt may overlap."""
    stop_reason: str | None = None


@dataclass(frozen=True)
class Permit:
    """Leave for one attempt. It is handed back with `attempt_ended`."""

    index: int
    """Which of the request's choices is to be asked."""
    choice: Choice
    pauses_before: int


@dataclass(eq=False)
class AttemptRequest:
    """A call that waits to ask an agent."""

    owner: object
    choices: list[Choice]
    grant: Callable[[Permit], None]
    refuse: Callable[[str], None]
    show_wait: Callable[[str], None]


@dataclass(eq=False)
class CommandRequest:
    """A command that waits to run. A measurement is `exclusive`: nothing else runs beside it."""

    owner: object
    grant: Callable[[], None]
    refuse: Callable[[str], None]
    exclusive: bool = False


class Limiter:
    """Grants, refuses or holds back requests, in order. Callers hold `lock`."""

    def __init__(
        self, settings: Settings, lock: threading.RLock, notice: Callable[[str], None], clock: Clock
    ) -> None:
        self._settings = settings
        self._lock = lock
        self._notice = notice
        self._clock = clock
        self._accounts: defaultdict[str, _Account] = defaultdict(_Account)
        self._waiting: list[AttemptRequest | CommandRequest] = []
        self._running_commands: list[CommandRequest] = []
        self._running_attempts = 0
        self._attempts = 0
        self._tokens = 0
        self._cost = 0.0
        self._stop_reason: str | None = None

    def request(self, request: AttemptRequest | CommandRequest, *, first: bool = False) -> None:
        """Queue a request. A call that is being tried again goes `first`."""
        if first:
            self._waiting.insert(0, request)
        else:
            self._waiting.append(request)
        self._serve()

    def release(self, owner: object) -> None:
        """Refuse what an owner waits for, and end its commands.

        A thread that outlives its item would else wait for ever, and keep pytest from ending.
        """
        dropped = [request for request in self._waiting if request.owner is owner]
        ended = [command for command in self._running_commands if command.owner is owner]
        for request in dropped:
            self._waiting.remove(request)
            request.refuse(ITEM_ENDED)
        for command in ended:
            self._running_commands.remove(command)
        if dropped or ended:
            self._serve()

    def stop(self, reason: str) -> None:
        """Refuse every further attempt."""
        self._stop_reason = self._stop_reason or reason
        self._serve()

    def command_ended(self, owner: object) -> None:
        """End one of the owner's commands."""
        command = next(each for each in self._running_commands if each.owner is owner)
        self._running_commands.remove(command)
        self._serve()

    def attempt_ended(self, permit: Permit, reply: Reply | None) -> None:
        """Count an attempt, and learn from its reply. That is None if the worker was lost."""
        account = self._accounts[permit.choice.account]
        account.running -= 1
        self._running_attempts -= 1
        if reply is not None:
            self._count_usage(permit.choice, reply)
            failure = reply.failure
            if failure is None or retry.action_for(failure) is retry.RetryAction.REPAIR:
                _note_success(account)
            else:
                self._note_failure(account, permit, failure)
        self._serve()

    def _serve(self) -> None:
        waiting = self._waiting
        self._waiting = []
        reserved = False  # nothing overtakes a measurement that waits for the machine
        for request in waiting:
            if isinstance(request, AttemptRequest):
                self._serve_attempt(request, reserved)
            elif reserved or not self._has_room_for(request):
                self._waiting.append(request)
                reserved = reserved or request.exclusive
            else:
                self._running_commands.append(request)
                request.grant()

    def _serve_attempt(self, request: AttemptRequest, reserved: bool) -> None:
        accounts = [self._accounts[choice.account] for choice in request.choices]
        usable = [index for index, account in enumerate(accounts) if not account.stop_reason]
        refusal = self._why_refused() if usable else accounts[0].stop_reason
        if refusal:
            request.refuse(refusal)
            return
        index = usable[0]
        account = accounts[index]
        if reason := self._why_waiting(account, reserved):
            request.show_wait(reason)
            self._waiting.append(request)
            return
        choice = request.choices[index]
        if index:
            self._notice(f"{accounts[0].stop_reason}. {choice.info.name} took over.")
        account.running += 1
        self._running_attempts += 1
        self._attempts += 1
        request.grant(Permit(index, choice, account.pauses_in_all))

    @property
    def _is_measuring(self) -> bool:
        return bool(self._running_commands) and self._running_commands[0].exclusive

    def _has_room_for(self, command: CommandRequest) -> bool:
        if command.exclusive:
            return not self._running_attempts and not self._running_commands
        return not self._is_measuring

    def _why_refused(self) -> str | None:
        settings = self._settings
        if self._attempts >= settings.max_calls:
            return f"budget reached: --wf-max-calls {settings.max_calls}"
        if settings.max_tokens is not None and self._tokens >= settings.max_tokens:
            return f"budget reached: --wf-max-tokens {settings.max_tokens}"
        if settings.max_cost is not None and self._cost >= settings.max_cost:
            return f"budget reached: --wf-max-cost {settings.max_cost:g}"
        return self._stop_reason

    def _why_waiting(self, account: _Account, reserved: bool) -> str | None:
        if reserved or self._is_measuring:
            return "a measurement needs the machine to itself"
        pause_left = account.resume_at - self._clock.monotonic()
        if pause_left > 0:
            return f"{account.pause_cause}, until {self._time_in(pause_left, '%H:%M:%S')}"
        if account.width is not None and account.running >= account.width:
            return f"{account.pause_cause}, {account.width} at a time"
        if self._running_attempts == self._settings.concurrency:
            return f"--wf-concurrency {self._running_attempts}"
        return None

    def _count_usage(self, choice: Choice, reply: Reply) -> None:
        usage = reply.usage
        self._tokens += usage.tokens or 0
        self._cost += usage.cost or 0.0
        if reply.failure is not None or choice.info.no_model:
            return
        if self._settings.max_tokens is not None and usage.tokens is None:
            option = "--wf-max-tokens"
        elif self._settings.max_cost is not None and usage.cost is None:
            option = "--wf-max-cost"
        else:
            return
        self._stop_reason = (
            f"{option} cannot be kept, since {choice.info.name} did not say what a call used; "
            "use --wf-max-calls"
        )

    def _note_failure(self, account: _Account, permit: Permit, failure: Failure) -> None:
        pause = 0.0
        if retry.action_for(failure) is retry.RetryAction.BACK_OFF:
            pause = _slow_down(account, permit, failure)
        if retry.stops_account(failure, account.pauses_since_success):
            self._stop_account(account, permit.choice, failure)
            return
        resume_at = self._clock.monotonic() + pause
        if pause and resume_at > account.resume_at:
            account.resume_at = resume_at
            self._clock.call_later(pause, self._wake)

    def _stop_account(self, account: _Account, choice: Choice, failure: Failure) -> None:
        if account.stop_reason:
            return
        reason = f"{choice.info.name} stopped ({failure.cause}): {failure.message:.300}"
        if failure.retry_after and failure.retry_after < _YEAR:
            reason += f"; it resets at {self._time_in(failure.retry_after, '%Y-%m-%d %H:%M %Z')}"
        account.stop_reason = reason

    def _time_in(self, seconds: float, format: str) -> str:
        return time.strftime(format, time.localtime(self._clock.now() + seconds))

    def _wake(self) -> None:
        with self._lock:
            self._serve()


def _note_success(account: _Account) -> None:
    account.pauses_since_success = 0
    account.successes += 1
    if account.width is not None and account.successes >= account.patience:
        account.width += 1
        account.successes = 0


def _slow_down(account: _Account, permit: Permit, failure: Failure) -> float:
    """Narrow a busy account to the attempts that are still running. Returns how long to pause."""
    pause = failure.retry_after or 0.0
    # Attempts that were under way together tell of one overload, not of several.
    if permit.pauses_before == account.pauses_in_all:
        widened_too_far = account.width is not None and not account.pauses_since_success
        if widened_too_far:
            account.patience = min(2 * account.patience, _MAX_PATIENCE)
        pause = retry.pause_seconds(failure, account.pauses_since_success)
        account.pauses_in_all += 1
        account.pauses_since_success += 1
    account.width = max(1, min(account.running, account.width or account.running))
    account.successes = 0
    account.pause_cause = failure.cause
    return pause
