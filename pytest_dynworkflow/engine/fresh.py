"""Answers that hold and yet are not wanted: after `--wf-fresh`, or a failed gate under `--lf`."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable

from pytest_dynworkflow.journal.cache import NotBefore
from pytest_dynworkflow.journal.store import KeyValueTable
from pytest_dynworkflow.model.run import ItemRecord

EVERY = ""
"""Stands for every item, or for every call of an item, in a request."""


class FreshRequests:
    """The requests to ask afresh.

    A request is a time, and a call is asked afresh until it has an answer from after that. Requests
    are stored, so that `--lf` finishes a run that was cut off and asks for nothing a second time.
    """

    def __init__(self, table: KeyValueTable, now: Callable[[], int], *, resume: bool) -> None:
        """Without `resume` earlier requests lapse: a mistyped --wf-fresh must not cost it all."""
        self._table = table
        # A run has one time, so that an item which restarts keeps its fresh answers.
        self._time_of_run = functools.cache(now)
        self._times: dict[str, dict[str, int]] = {}
        """By item, and then by call."""
        for item, stored in table.items():
            self._times[item] = json.loads(stored)
        if not resume:
            self._drop_all()

    def request(self, item: str, calls: Iterable[str]) -> None:
        now = self._time_of_run()
        if self._time_for(item, EVERY) != now:
            self._times[item] = self._times.get(item, {}) | dict.fromkeys(calls, now)
            self._table.put(item, json.dumps(self._times[item]).encode("ascii"))

    def covers_all_calls(self, item: str) -> bool:
        return self._time_for(item, EVERY) > 0

    def not_before(self, item: str) -> NotBefore | None:
        """Return what tells the journal which of the item's answers are not wanted, if any."""
        if self._concerns(item):
            return functools.partial(self._time_for, item)
        return None

    def close(self, records: Iterable[ItemRecord]) -> None:
        """Drop the requests if every item that they concern has come to a verdict."""
        if self._times and all(_has_verdict(r) for r in records if self._concerns(r.name)):
            self._drop_all()

    def _concerns(self, item: str) -> bool:
        return item in self._times or EVERY in self._times

    def _time_for(self, item: str, call: str) -> int:
        own = self._times.get(item, {})
        shared = self._times.get(EVERY, {})
        return max(shared.get(EVERY, 0), own.get(EVERY, 0), own.get(call, 0))

    def _drop_all(self) -> None:
        for item in self._times:
            self._table.delete(item)
        self._times.clear()


def failed_its_gate(record: ItemRecord) -> bool:
    """Return whether an item failed a check although it had all its answers and all its input.

    Only such a failure speaks against its answers.
    """
    if record.status != "failed" or record.cause != "gate" or record.missing:
        return False
    return all(call.state in ("answered", "replayed") for call in record.calls)


def _has_verdict(record: ItemRecord) -> bool:
    return record.status in ("passed", "rejected", "partial", "skipped") or failed_its_gate(record)
