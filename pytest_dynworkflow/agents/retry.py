"""The retry policy: what follows when an attempt at a call fails.

The item that makes the call asks `Retries` whether to try again. The limiter asks the functions
here how long all calls to that account pause, and when it is given up.
"""

from __future__ import annotations

from collections import Counter
from enum import Enum, auto

from pytest_dynworkflow.model.calls import Cause, Failure

_DEFAULT_REPAIRS = 2
# Pauses double, so one call's back-offs span about half a minute.
_MOST_BACK_OFFS = 5
_FIRST_PAUSE_SECONDS = 1.0
# An account that never answers is given up after about two minutes.
_MOST_PAUSES = 7
# A provider that asks for a longer wait has in effect run out of quota.
_LONGEST_PAUSE_SECONDS = 300.0


class RetryAction(Enum):
    """The ways to respond to a failed attempt."""

    REPAIR = auto()
    """Send the answer back with what is wrong with it."""
    BACK_OFF = auto()
    """Pause the whole account, then ask again."""
    SWITCH_AGENT = auto()
    """Stop the account. A fallback agent takes the call, or else the item is cut off."""
    REPEAT_IF_ASKED = auto()
    """The attempt may have been paid for in full, so only `retries=` repeats it."""
    STOP_ACCOUNT = auto()
    """Fail this call, and stop the account, since every other call would fail alike."""
    FAIL = auto()


_ACTIONS: dict[Cause, RetryAction] = {
    "invalid answer": RetryAction.REPAIR,
    "rate limit": RetryAction.BACK_OFF,
    "overload": RetryAction.BACK_OFF,
    "quota": RetryAction.SWITCH_AGENT,
    "login": RetryAction.SWITCH_AGENT,
    "empty answer": RetryAction.REPEAT_IF_ASKED,
    "truncated": RetryAction.REPEAT_IF_ASKED,
    "timeout": RetryAction.REPEAT_IF_ASKED,
    "crash": RetryAction.REPEAT_IF_ASKED,
    "unknown model": RetryAction.STOP_ACCOUNT,
}


def action_for(failure: Failure) -> RetryAction:
    return _ACTIONS.get(failure.cause, RetryAction.FAIL)


class Retries:
    """Counts the failures of one call against its `retries=`."""

    def __init__(self, retries: int | None) -> None:
        self._retries = retries
        self._failures: Counter[RetryAction] = Counter()

    def count(self, failure: Failure) -> None:
        self._failures[action_for(failure)] += 1

    def allow_another_after(self, failure: Failure) -> bool:
        """Return whether the call goes on after this failure, which has been counted."""
        used = self._failures[RetryAction.REPAIR] + self._failures[RetryAction.REPEAT_IF_ASKED]
        match action_for(failure):
            case RetryAction.SWITCH_AGENT:
                return True
            case RetryAction.BACK_OFF:
                within_limit = self._failures[RetryAction.BACK_OFF] <= _MOST_BACK_OFFS
                return self._retries != 0 and within_limit
            case RetryAction.REPAIR if self._retries is None:
                return used <= _DEFAULT_REPAIRS
            case RetryAction.REPAIR | RetryAction.REPEAT_IF_ASKED:
                return used <= (self._retries or 0)
            case _:
                return False


def pause_seconds(failure: Failure, earlier_pauses: int) -> float:
    """Return how long an account pauses, given how often it has since its last success."""
    return failure.retry_after or _FIRST_PAUSE_SECONDS * 2.0**earlier_pauses


def stops_account(failure: Failure, pauses: int) -> bool:
    """Return whether an account is given up, after this many pauses since its last success."""
    action = action_for(failure)
    if action is RetryAction.BACK_OFF:
        return pauses > _MOST_PAUSES or (failure.retry_after or 0) > _LONGEST_PAUSE_SECONDS
    return action in (RetryAction.SWITCH_AGENT, RetryAction.STOP_ACCOUNT)
