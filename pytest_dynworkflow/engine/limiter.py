"""When an attempt may start: budgets, shared back-off, quota stops, and a quiet machine."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.model.calls import Failure, Reply
from pytest_dynworkflow.model.messages import Choice

_FIRST_PAUSE = 1.0
# Pauses double, so an agent that never answers is given up after about two minutes.
_MAX_PAUSES = 7
# A provider that asks for a longer wait has in effect run out of quota.
_LONGEST_WAIT = 300.0
_YEAR = 365 * 86_400.0
_FIRST_PATIENCE = 4
_MAX_PATIENCE = 64
ITEM_ENDED = "its item has ended"


@dataclass
class _Account:
    """The state of one provider's rate limit, as far as its replies tell."""

    running: int = 0
    width: int | None = None
    resume_at: float = 0.0
    """By the monotonic clock, like the timer that ends the pause."""
    pause_cause: str = ""
    paused_at: float = 0.0
    pauses: int = 0
    """Since the last success."""
    successes: int = 0
    """Since the width last changed."""
    patience: int = _FIRST_PATIENCE
    """Successes needed before one more call may overlap."""
    stopped: str = ""


@dataclass(eq=False)
class Waiter:
    job: int
    choices: list[Choice]
    """Empty for a command."""
    grant: Callable[[int], None]
    refuse: Callable[[str], None]
    note: Callable[[str], None] = lambda reason: None
    alone: bool = False


class Limiter:
    """Every method is called with `lock` held."""

    def __init__(
        self, settings: Settings, lock: threading.RLock, notice: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._lock = lock
        self._notice = notice
        self._accounts: defaultdict[str, _Account] = defaultdict(_Account)
        self._waiting: list[Waiter] = []
        self._calls = self._tokens = self._running = self._commands = 0
        self._cost = 0.0
        self._alone = False
        self._stopped = ""

    def request(self, waiter: Waiter, *, again: bool = False) -> None:
        self._waiting.insert(0 if again else len(self._waiting), waiter)
        self._admit()

    def forget(self, job: int) -> None:
        """A thread that outlives its item would else wait for ever, and keep pytest from ending."""
        if dropped := [waiter for waiter in self._waiting if waiter.job == job]:
            self._waiting = [waiter for waiter in self._waiting if waiter.job != job]
            for waiter in dropped:
                waiter.refuse(ITEM_ENDED)
            self._admit()

    def stop(self, reason: str) -> None:
        """Refuse every further attempt."""
        self._stopped = self._stopped or reason
        self._admit()

    def command_ended(self, *, alone: bool) -> None:
        self._commands -= 1
        self._alone &= not alone
        self._admit()

    def attempt_ended(self, choice: Choice, started: float, reply: Reply | None) -> None:
        """`reply` is None when the worker was lost."""
        account = self._accounts[choice.account]
        account.running -= 1
        self._running -= 1
        if reply is not None:
            self._count(choice, reply)
            if reply.failure is None or reply.failure.cause == "invalid answer":
                self._widen(account)
            else:
                self._take_in(choice, account, started, reply.failure)
        self._admit()

    def _count(self, choice: Choice, reply: Reply) -> None:
        usage, settings = reply.usage, self._settings
        self._tokens += usage.tokens or 0
        self._cost += usage.cost or 0.0
        if reply.failure is None and not choice.info.no_model:
            for option, cap, spent in (
                ("--wf-max-cost", settings.max_cost, usage.cost),
                ("--wf-max-tokens", settings.max_tokens, usage.tokens),
            ):
                if cap is not None and spent is None:
                    self._stopped = (
                        f"{option} cannot be kept, since {choice.info.name} did not say what a "
                        "call used; use --wf-max-calls"
                    )

    def _widen(self, account: _Account) -> None:
        account.pauses = 0
        account.successes += 1
        if account.width is not None and account.successes >= account.patience:
            account.width += 1
            account.successes = 0

    def _take_in(self, choice: Choice, account: _Account, started: float, failure: Failure) -> None:
        wait = failure.retry_after or 0.0
        busy = failure.cause in ("rate limit", "overload")
        if failure.cause in ("quota", "login", "unknown model") or (busy and wait > _LONGEST_WAIT):
            self._stop_account(choice, account, failure)
        elif busy:
            now = time.monotonic()
            # Attempts that were under way together tell of one overload, not of several.
            if started > account.paused_at:
                if account.width is not None and not account.pauses:
                    account.patience = min(2 * account.patience, _MAX_PATIENCE)
                wait = wait or _FIRST_PAUSE * 2**account.pauses
                account.paused_at, account.pauses = time.time(), account.pauses + 1
            account.width = max(1, min(account.running, account.width or account.running))
            account.successes = 0
            account.pause_cause = failure.cause
            if account.pauses > _MAX_PAUSES:
                self._stop_account(choice, account, failure)
            elif now + wait > account.resume_at:
                account.resume_at = now + wait
                timer = threading.Timer(wait + 0.01, self._wake)
                timer.daemon = True
                timer.start()

    def _stop_account(self, choice: Choice, account: _Account, failure: Failure) -> None:
        if account.stopped:
            return
        account.stopped = f"{choice.info.name} stopped ({failure.cause}): {failure.message:.300}"
        if failure.retry_after and failure.retry_after < _YEAR:
            reset = time.localtime(time.time() + failure.retry_after)
            account.stopped += f"; it resets at {time.strftime('%Y-%m-%d %H:%M %Z', reset)}"

    def _wake(self) -> None:
        with self._lock:
            self._admit()

    def _admit(self) -> None:
        waiting, self._waiting = self._waiting, []
        held = False  # nothing overtakes a measurement that waits for the machine
        for waiter in waiting:
            reason = self._try(waiter, held)
            if reason:
                waiter.note(reason)
                self._waiting.append(waiter)
                held |= waiter.alone

    def _try(self, waiter: Waiter, held: bool) -> str:
        """Grant or refuse, or else return what the waiter waits for."""
        accounts = [self._accounts[choice.account] for choice in waiter.choices]
        index = next((i for i, account in enumerate(accounts) if not account.stopped), None)
        if accounts and (refusal := accounts[0].stopped if index is None else self._over_budget()):
            waiter.refuse(refusal)
            return ""
        if self._alone or held or (waiter.alone and (self._running or self._commands)):
            return "a measurement needs the machine to itself"
        if index is None:
            self._commands += 1
            self._alone = waiter.alone
            waiter.grant(0)
            return ""
        account = accounts[index]
        if (left := account.resume_at - time.monotonic()) > 0:
            until = time.strftime("%H:%M:%S", time.localtime(time.time() + left))
            return f"{account.pause_cause}, until {until}"
        if account.width is not None and account.running >= account.width:
            return f"{account.pause_cause}, {account.width} at a time"
        if self._running == self._settings.concurrency:
            return f"--wf-concurrency {self._running}"
        if index:
            self._notice(f"{accounts[0].stopped}. {waiter.choices[index].info.name} took over.")
        account.running += 1
        self._running += 1
        self._calls += 1
        waiter.grant(index)
        return ""

    def _over_budget(self) -> str:
        settings = self._settings
        if self._calls >= settings.max_calls:
            return f"budget reached: --wf-max-calls {settings.max_calls}"
        if settings.max_tokens is not None and self._tokens >= settings.max_tokens:
            return f"budget reached: --wf-max-tokens {settings.max_tokens}"
        if settings.max_cost is not None and self._cost >= settings.max_cost:
            return f"budget reached: --wf-max-cost {settings.max_cost:g}"
        return self._stopped
