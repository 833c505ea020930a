"""The log of what a workflow has landed, from which a rerun shows each item its starting files."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pytest_dynworkflow.landing import encoding
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import Check
from pytest_dynworkflow.project.snapshot import Changes, Entry
from pytest_dynworkflow.workspace.objects import ObjectStore
from pytest_dynworkflow.workspace.patches import EntryLookup


class LogStorage(Protocol):
    """Where the log is kept: a table in the journal."""

    def get(self, key: str, /) -> bytes | None: ...

    def put(self, key: str, value: bytes, /) -> None: ...


@dataclass(frozen=True, slots=True)
class LogEntry:
    """An item's latest landing. The names of its fields are stored."""

    item: str
    run: str
    id: str
    generation: str
    """The generation of the base which the item started from."""
    changes: Changes
    """As the item made them in its copy, before any merge."""
    contents: list[str]
    order: int = field(default_factory=time.time_ns)


class _Write(NamedTuple):
    """One landing's part in the history of a file."""

    item: str
    left: Entry | None


class LandingLog:
    """Reads the log, and gathers changes to it in `updates` until the files have been written.

    For each file the log holds a chain: the items that wrote it since anyone else did.
    """

    def __init__(self, storage: LogStorage, workflow: str, objects: ObjectStore) -> None:
        self.updates: dict[str, str] = {}
        self._storage = storage
        self._workflow = workflow
        self._objects = objects

    def standing(self, item: str, current: EntryLookup) -> LogEntry | None:
        """Return the item's latest landing, if its files are still as the workflow left them."""
        fields = self._get("item", item)
        if fields is None:
            return None
        fields["changes"] = encoding.changes_from_json(fields["changes"])
        landing = LogEntry(**fields)
        for path in landing.changes:
            chain = self._chain(path)
            in_place = _up_to(chain, current(path))
            taken_back = chain[len(in_place) :]
            if item not in dict(in_place) or item in dict(taken_back):
                return None
        encoding.load_contents(self._objects, landing.contents)
        return landing

    def with_entangled(
        self, landings: Sequence[LogEntry], keep: Collection[str], current: EntryLookup
    ) -> list[LogEntry]:
        """Return these landings, and those that lose their part of a file when these are rewound.

        Such a one goes whole, unless its item is in `keep`: half an edit would break the tests.
        """
        files: set[str] = set()
        found = list(landings)
        seen = {landing.item for landing in found} | set(keep)
        for landing in found:
            for path, (start, _) in landing.changes.items():
                if path in files:
                    continue
                files.add(path)
                for item, left in reversed(_up_to(self._chain(path), current(path))):
                    if left == start:
                        break
                    if item not in seen and (other := self.standing(item, current)):
                        found.append(other)
                    seen.add(item)
        return found

    def add(
        self,
        item: str,
        run: str,
        generation: str,
        changes: Changes,
        writes: Changes,
        current: EntryLookup,
    ) -> None:
        """Log a landing. `writes` bring the item's `changes` into the `current` tree."""
        sides = [entry for pair in changes.values() for entry in pair]
        contents = encoding.contents_to_json(self._objects, sides)
        id = digest(generation, ascii(sorted(changes.items())))
        landing = LogEntry(item, run, id, generation, changes, contents)
        self._set("item", item, {name: getattr(landing, name) for name in landing.__slots__})
        for path in changes.keys() | writes.keys():
            before, after = writes.get(path) or (current(path), current(path))
            chain = _up_to(self._chain(path), before)
            # The item's last write may be what it started from. Older ones are of no more use.
            for write in [write for write in chain if write.item == item][:-1]:
                chain.remove(write)
            self._set("file", path, {"chain": [*chain, _Write(item, after)]})

    def checks_of(self, item: str) -> list[Check]:
        """Return the checks that held when the item's edit last landed, or was found in place."""
        fields = self._get("checks", item)
        if fields is None:
            return []
        return encoding.checks_from_json(fields["checks"])

    def set_checks(self, item: str, checks: list[Check]) -> None:
        if checks != self.checks_of(item):
            self._set("checks", item, {"checks": encoding.checks_to_json(checks)})

    def blockers_of(self, item: str) -> list[str]:
        """Return the items whose checks have kept this item's edits out."""
        fields = self._get("broken", item)
        if fields is None:
            return []
        return list(fields["owners"])

    def add_blocker(self, item: str, blocker: str) -> None:
        self._set("broken", item, {"owners": sorted({*self.blockers_of(item), blocker})})

    def _chain(self, path: str) -> list[_Write]:
        fields = self._get("file", path)
        if fields is None:
            return []
        return [_Write(item, encoding.entry_from_json(left)) for item, left in fields["chain"]]

    def _get(self, kind: str, name: str) -> dict[str, Any] | None:
        key = digest(self._workflow, kind, name)
        if key in self.updates:
            data = encoding.bytes_from_json(self.updates[key])
        elif (stored := self._storage.get(key)) is not None:
            data = stored
        else:
            return None
        return encoding.unpack(data, "the journal's list of landed edits")

    def _set(self, kind: str, name: str, fields: dict[str, Any]) -> None:
        key = digest(self._workflow, kind, name)
        self.updates[key] = encoding.bytes_to_json(encoding.pack(fields))


def has_written(storage: LogStorage, workflow: str, path: str) -> bool:
    """Return whether the workflow has ever landed an edit to this file."""
    return storage.get(digest(workflow, "file", path)) is not None


def store_updates(storage: LogStorage, updates: dict[str, str]) -> None:
    """Make the `updates` of a `LandingLog` last."""
    for key, value in updates.items():
        storage.put(key, encoding.bytes_from_json(value))


def _up_to(chain: list[_Write], state: Entry | None) -> list[_Write]:
    """Return the writes that led to this state. The user has taken any later ones back."""
    ends = [number for number, write in enumerate(chain, 1) if write.left == state]
    return chain[: max(ends, default=0)]
