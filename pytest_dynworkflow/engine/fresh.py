"""Answers that hold and yet are not wanted: after `--wf-fresh`, or a failed gate under `--lf`.

A request is a time, and a call is asked afresh until it has an answer from after that. Requests
are stored, so that `--lf` finishes a run that was cut off and asks for nothing a second time.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable

from pytest_dynworkflow.journal.store import KeyValueTable
from pytest_dynworkflow.model.run import ItemRecord

_EVERY = ""


class FreshRequests:
    def __init__(self, shelf: KeyValueTable, clock: Callable[[], int], *, resume: bool) -> None:
        """Without `resume` earlier requests lapse: a mistyped --wf-fresh must not cost it all."""
        self._shelf = shelf
        self._clock = clock
        self._now = 0
        self._asked: dict[str, dict[str, int]] = {k: json.loads(v) for k, v in shelf.items()}
        if not resume:
            self._drop()

    def ask(self, item: str = _EVERY, calls: Iterable[str] = (_EVERY,)) -> None:
        """A run has one time, so an item that starts over keeps its fresh answers."""
        self._now = self._now or self._clock()
        if self.since(item) != self._now:
            self._asked[item] = self._asked.get(item, {}) | dict.fromkeys(calls, self._now)
            self._shelf.put(item, json.dumps(self._asked[item]).encode("ascii"))

    def concerns(self, item: str) -> bool:
        return item in self._asked or _EVERY in self._asked

    def since(self, item: str, call: str = _EVERY) -> int:
        """Answers from before this time are not wanted. 0 if all are."""
        own, shared = self._asked.get(item, {}), self._asked.get(_EVERY, {})
        return max(shared.get(_EVERY, 0), own.get(_EVERY, 0), own.get(call, 0))

    def close(self, records: Iterable[ItemRecord]) -> None:
        if self._asked and all(_has_verdict(r) for r in records if self.concerns(r.name)):
            self._drop()

    def _drop(self) -> None:
        while self._asked:
            self._shelf.delete(self._asked.popitem()[0])


def found_wanting(record: ItemRecord) -> bool:
    """Did its gate fail with all that it needed at hand? Only that speaks against its answers."""
    answered = all(call.state in ("answered", "replayed") for call in record.calls)
    return (record.status, record.cause) == ("failed", "gate") and answered and not record.missing


def _has_verdict(record: ItemRecord) -> bool:
    return record.status in ("passed", "rejected", "partial", "skipped") or found_wanting(record)
