"""Decides which tree each item starts from."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.landing.log import KeyValueTable, LandingLog, LogEntry, store_updates
from pytest_dynworkflow.landing.records import LandingRecord, LandingRecords
from pytest_dynworkflow.model.bases import Base, BaseFile
from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.workspace.objects import Changes, Entry, outcome
from pytest_dynworkflow.workspace.patches import Conflict, merge
from pytest_dynworkflow.workspace.pool import CopyPool

Overlay = dict[str, Entry | None]


class Bases:
    """Thread-safe."""

    def __init__(
        self, pool: CopyPool, shelf: KeyValueTable, workflow: str, run: str, *, apply: bool
    ) -> None:
        self.lock = threading.RLock()
        """Also held from the write of a landing until the ledger knows of it."""
        self._pool = pool
        self._shelf = shelf
        self._workflow = workflow
        self._run = run
        self._apply = apply
        self._after: dict[str, Sequence[str]] = {}
        self._accepted: dict[str, Changes] = {}
        self._order: dict[str, int] = {}
        self._landed: list[str] = []
        self._told: dict[str, int] = {}
        """How many of those paths each remote worker has been sent."""

    def ledger(self) -> LandingLog:
        return LandingLog(self._shelf, self._workflow, self._pool.source.store.objects)

    def file(self, record: LandingRecord, path: Path) -> None:
        """Enter a record in the ledger, now that its files are written."""
        store_updates(self._shelf, record.ledger)
        path.replace(path.with_suffix(".landed"))

    def accept(self, item: str, changes: Changes) -> None:
        """Items downstream of this one must have these changes."""
        with self.lock:
            self._accepted[item] = changes
            self._order.setdefault(item, len(self._order))
            self._landed += changes if self._apply else ()

    def base_for(
        self,
        item: str,
        rewind: Sequence[str],
        after: Sequence[str],
        remote: str | None,
        *,
        anew: bool,
    ) -> Base:
        """`remote` names the worker, if it has a checkout of its own.

        A rewound tree is the one that old answers saw, and is for replays only. With `anew` it is
        for new answers, which must see what the user typed while the old ones were made.
        """
        source = self._pool.source
        current = source.disk.entry
        with self.lock:
            if not self._after:
                for path in LandingRecords(source.root).written(self._workflow):
                    self.file(LandingRecord.load(path), path)
            if remote is not None and not self._told:
                source.read()  # what remote edits start from is needed here to merge them
            self._after[item] = after
            upstream = self._upstream(item)
            ledger = self.ledger()
            own = ledger.standing(item, current)
            landings = [
                landed
                for name in rewind
                if (landed := own if name == item else ledger.standing(name, current))
                and landed.run != self._run
                and (own is None or landed.order >= own.order)
            ]
            landings.sort(key=lambda landed: landed.order)
            files = None
            if landings:
                with suppress(Conflict):
                    undone = ledger.entangled(landings, upstream, current)
                    files = self._with(self._without(undone, anew=anew), upstream)
            if files is None:
                landings = []
                try:
                    files = self._with({}, upstream)
                except Conflict as conflict:
                    message = f"the edits upstream of {item} do not fit together: {conflict}"
                    raise ItemError(message) from conflict
            news: Overlay = {}
            if remote is not None:
                news = {path: current(path) for path in self._landed[self._told.get(remote, 0) :]}
                self._told[remote] = len(self._landed)
        generation, replaces = "", ""
        if own is not None:
            generation, replaces = (own.generation, own.id) if own in landings else (own.id, "")
        return Base(
            self._spelled_out(files),
            rewound=bool(landings) and not anew,
            generation=generation,
            replaces=replaces,
            token=uuid.uuid4().hex,
            landed=self._spelled_out(news),
        )

    def _spelled_out(self, files: Overlay) -> list[BaseFile]:
        get = self._pool.source.store.objects.get
        return [
            BaseFile(path, entry.mode, get(entry.blob)) if entry else BaseFile(path, 0)
            for path, entry in sorted(files.items())
        ]

    def _upstream(self, item: str) -> set[str]:
        seen: set[str] = set()
        todo = set(self._after[item])
        while todo:
            seen |= todo
            todo = {name for known in todo for name in self._after.get(known, ())} - seen
        return seen

    def _without(self, landings: list[LogEntry], *, anew: bool) -> Overlay:
        """The files before these landings. Where several have a file, the first counts."""
        source = self._pool.source
        before = {path: sides[0] for it in reversed(landings) for path, sides in it.changes.items()}
        if anew:
            files = {path: source.disk.entry(path) for path in before}
            with suppress(Conflict):
                for landed in sorted(landings, key=lambda landed: -landed.order):
                    back = {path: (new, old) for path, (old, new) in landed.changes.items()}
                    files.update(outcome(merge(source.store, back, files.__getitem__)))
                return files
        return before

    def _with(self, files: Overlay, upstream: set[str]) -> Overlay:
        """Add the upstream edits wherever the user's tree does not supply them."""
        source = self._pool.source

        def current(path: str) -> Entry | None:
            return files[path] if path in files else source.disk.entry(path)

        for name in sorted(upstream & self._order.keys(), key=self._order.__getitem__):
            changes = self._accepted[name]
            if self._apply:
                changes = {path: sides for path, sides in changes.items() if path in files}
            files.update(outcome(merge(source.store, changes, current)))
        return files
