"""What `--wf-fresh` asked for and has not got yet, so that `--lf` can finish that run."""

from __future__ import annotations

import time
from collections.abc import Iterable

from pytest_dynworkflow.engine.settings import Settings
from pytest_dynworkflow.journal.store import Shelf
from pytest_dynworkflow.model.run import ItemRecord

_EVERY_ITEM = ""


class Afresh:
    """Any other run drops the request: a mistyped --wf-fresh must not cost every answer."""

    def __init__(self, shelf: Shelf, settings: Settings) -> None:
        self._shelf = shelf
        self._now = time.time_ns()
        self._asked = {name: int(when) for name, when in shelf.items()}
        if not (settings.last_failed or settings.plan):
            self._drop()

    def ask(self, item: str = _EVERY_ITEM) -> None:
        if self._asked.get(_EVERY_ITEM) != self._now:
            self._asked[item] = self._now
            self._shelf.put(item, b"%d" % self._now)

    def since(self, item: str) -> int:
        """The item's answers from before this time are not wanted. 0 if all are."""
        return max(self._asked.get(_EVERY_ITEM, 0), self._asked.get(item, 0))

    def close(self, records: Iterable[ItemRecord]) -> None:
        if self._asked and not any(self.since(r.name) and _lacks_answers(r) for r in records):
            self._drop()

    def _drop(self) -> None:
        while self._asked:
            self._shelf.delete(self._asked.popitem()[0])


def _lacks_answers(record: ItemRecord) -> bool:
    ended = record.status in ("passed", "rejected", "partial", "skipped")
    return not ended and record.cause != "gate"
