"""What a workflow has landed, so that a rerun can show each item the files it started from."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pytest_dynworkflow.landing.packing import (
    changes_from,
    contents_of,
    entry_from,
    load_contents,
    pack,
    unpack,
)
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import Check
from pytest_dynworkflow.workspace.objects import Changes, Entry, Objects
from pytest_dynworkflow.workspace.patches import EntryLookup

_WHAT = "the journal's list of landed edits"


class KeyValueTable(Protocol):
    def get(self, key: str, /) -> bytes | None: ...
    def put(self, key: str, value: bytes, /) -> None: ...


@dataclass(frozen=True, slots=True)
class LogEntry:
    """An item's latest landing."""

    item: str
    run: str
    id: str
    generation: str
    """That of the tree which the item started from."""
    changes: Changes
    """As the item made them in its copy, before any merge."""
    contents: list[str]
    order: int = field(default_factory=time.time_ns)


Chain = list[tuple[str, Entry | None]]
"""The items that wrote a file since anyone else did, each with what it left there."""


class LandingLog:
    """Reads the shelf. Changes pile up in `updates` until the files have been written."""

    def __init__(self, shelf: KeyValueTable, workflow: str, objects: Objects) -> None:
        self.updates: dict[str, str] = {}
        self._shelf = shelf
        self._workflow = workflow
        self._objects = objects

    def standing(self, item: str, current: EntryLookup) -> LogEntry | None:
        """The item's latest landing, if its files are still as the workflow left them."""
        data = self._get("item", item)
        if data is None:
            return None
        fields = unpack(data, _WHAT)
        fields["changes"] = changes_from(fields["changes"])
        landed = LogEntry(**fields)
        for path in landed.changes:
            chain = self._chain(path)
            present = _up_to(chain, current(path))
            if item not in dict(present) or item in dict(chain[len(present) :]):
                return None
        load_contents(self._objects, landed.contents)
        return landed

    def entangled(
        self, landings: Sequence[LogEntry], keep: Collection[str], current: EntryLookup
    ) -> list[LogEntry]:
        """These landings, and then those that lose their part of a file when they are rewound.

        Such a one goes whole, unless its item is in `keep`: half an edit would break the tests.
        """
        files: set[str] = set()
        todo = list(landings)
        seen = {landed.item for landed in todo} | set(keep)
        for landed in todo:
            for path, (start, _) in landed.changes.items():
                if path in files:
                    continue
                files.add(path)
                for item, left in reversed(_up_to(self._chain(path), current(path))):
                    if left == start:
                        break
                    if item not in seen:
                        seen.add(item)
                        todo += filter(None, [self.standing(item, current)])
        return todo

    def add(
        self,
        item: str,
        run: str,
        generation: str,
        changes: Changes,
        writes: Changes,
        now: EntryLookup,
    ) -> None:
        """`now` is the tree before the writes."""
        contents = contents_of(self._objects, (e for sides in changes.values() for e in sides))
        identity = digest(generation, ascii(sorted(changes.items())))
        landed = LogEntry(item, run, identity, generation, changes, contents)
        self._set("item", item, pack({name: getattr(landed, name) for name in landed.__slots__}))
        for path in changes.keys() | writes.keys():
            before, after = writes.get(path) or (now(path), now(path))
            chain = _up_to(self._chain(path), before)
            # The item's last link may be what it started from. Older ones are of no more use.
            for link in [link for link in chain if link[0] == item][:-1]:
                chain.remove(link)
            self._set("file", path, pack({"chain": [*chain, (item, after)]}))

    def checks_of(self, item: str) -> list[Check]:
        """Those that held when its edit last landed, or was found in place."""
        data = self._get("checks", item)
        return [] if data is None else [Check(*row) for row in unpack(data, _WHAT)["checks"]]

    def set_checks(self, item: str, checks: list[Check]) -> None:
        if checks != self.checks_of(item):
            self._set("checks", item, pack({"checks": [(c.argv, c.timeout) for c in checks]}))

    def broken_by(self, item: str) -> list[str]:
        """The items whose checks have kept this item's edits out."""
        data = self._get("broken", item)
        return [] if data is None else list(unpack(data, _WHAT)["owners"])

    def add_broken(self, item: str, owner: str) -> None:
        self._set("broken", item, pack({"owners": sorted({*self.broken_by(item), owner})}))

    def _chain(self, path: str) -> Chain:
        data = self._get("file", path)
        links = [] if data is None else unpack(data, _WHAT)["chain"]
        return [(item, entry_from(left)) for item, left in links]

    def _get(self, kind: str, name: str) -> bytes | None:
        key = digest(self._workflow, kind, name)
        return self.updates[key].encode("latin-1") if key in self.updates else self._shelf.get(key)

    def _set(self, kind: str, name: str, data: bytes) -> None:
        self.updates[digest(self._workflow, kind, name)] = data.decode("latin-1")


def _up_to(chain: Chain, state: Entry | None) -> Chain:
    """The links that led to this state. The user has taken any later ones back."""
    ends = [number for number, (_, left) in enumerate(chain, 1) if left == state]
    return chain[: max(ends, default=0)]


def store_updates(shelf: KeyValueTable, updates: dict[str, str]) -> None:
    for key, value in updates.items():
        shelf.put(key, value.encode("latin-1"))
