"""Decides which tree each item starts from: its base."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.landing.log import LandingLog, LogEntry, LogStorage, store_updates
from pytest_dynworkflow.landing.records import LandingRecord, LandingRecords
from pytest_dynworkflow.model.edits import Base, BaseFile
from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.project.snapshot import Changes, Entry, Overlay, result_of
from pytest_dynworkflow.workspace.patches import Conflict, merge
from pytest_dynworkflow.workspace.pool import CopyPool


class Bases:
    """Works out bases from the landing log and from this run's edits. It is thread-safe."""

    def __init__(
        self, pool: CopyPool, storage: LogStorage, workflow: str, run: str, *, apply: bool
    ) -> None:
        self.lock = threading.RLock()
        """Also held from the write of a landing until the log knows of it."""
        self._pool = pool
        self._storage = storage
        self._workflow = workflow
        self._run = run
        self._apply = apply
        self._upstream: dict[str, Sequence[str]] = {}
        self._accepted: dict[str, Changes] = {}
        """The edits of this run, by item."""
        self._order: dict[str, int] = {}
        self._landed_paths: list[str] = []
        self._paths_sent: dict[str, int] = {}
        """How many of those paths each remote worker has been sent."""

    def open_log(self) -> LandingLog:
        return LandingLog(self._storage, self._workflow, self._pool.source.store.objects)

    def log_written(self, record: LandingRecord, path: Path) -> None:
        """Enter a record in the log, now that its files are written."""
        store_updates(self._storage, record.ledger)
        path.replace(path.with_suffix(".landed"))

    def accept(self, item: str, changes: Changes) -> None:
        """Note an edit that the items downstream of this one must start from."""
        with self.lock:
            self._accepted[item] = changes
            self._order.setdefault(item, len(self._order))
            if self._apply:
                self._landed_paths += changes

    def base_for(
        self,
        item: str,
        *,
        rewind: Sequence[str],
        upstream: Sequence[str],
        remote_worker: str | None = None,
        for_new_answers: bool = False,
    ) -> Base:
        """Return the user's tree without the landings of `rewind`, with the edits of `upstream`.

        A rewound tree is the one that old answers saw, and is for replays only. One that is
        `for_new_answers` keeps what the user typed while the old ones were made.

        Raises ItemError if upstream edits that are kept only as patches exclude each other.
        """
        with self.lock:
            if not self._upstream:
                self._log_what_a_kill_left()
            self._upstream[item] = upstream
            all_upstream = self._all_upstream(item)
            log = self.open_log()
            own = log.standing(item, self._current)
            rewound = self._landings_of(rewind, own, log)
            files = None
            if rewound:
                with suppress(Conflict):
                    undone = log.with_entangled(rewound, all_upstream, self._current)
                    files = self._with(self._without(undone, for_new_answers), all_upstream)
            if files is None:
                rewound = []
                try:
                    files = self._with({}, all_upstream)
                except Conflict as conflict:
                    message = f"the edits upstream of {item} do not fit together: {conflict}"
                    raise ItemError(message) from conflict
            news = {} if remote_worker is None else self._take_news_for(remote_worker)
        generation = ""
        replaces = None
        if own is not None and own in rewound:
            generation = own.generation
            replaces = own.id
        elif own is not None:
            generation = own.id
        return Base(
            self._with_contents(files),
            rewound=bool(rewound) and not for_new_answers,
            generation=generation,
            replaces=replaces,
            landed=self._with_contents(news),
        )

    def files_to_rewind(self, item: str) -> list[str]:
        """Return the files that taking out the item's landing of an earlier run would change."""
        with self.lock:
            log = self.open_log()
            own = log.standing(item, self._current)
            undone = log.with_entangled(self._landings_of([item], own, log), (), self._current)
        return [path for landing in undone for path in landing.changes]

    def _current(self, path: str) -> Entry | None:
        return self._pool.source.work_tree.entry(path)

    def _log_what_a_kill_left(self) -> None:
        for path in LandingRecords(self._pool.source.root).written(self._workflow):
            self.log_written(LandingRecord.load(path), path)

    def _landings_of(
        self, items: Sequence[str], own: LogEntry | None, log: LandingLog
    ) -> list[LogEntry]:
        """Return the items' landings of earlier runs that stand, from `own` on, oldest first."""
        landings = []
        for item in items:
            landing = own if own and own.item == item else log.standing(item, self._current)
            if landing is None or landing.run == self._run:
                continue
            if own is None or landing.order >= own.order:
                landings.append(landing)
        return sorted(landings, key=lambda landing: landing.order)

    def _take_news_for(self, worker: str) -> Overlay:
        """Return what has landed since a remote worker was last told."""
        if not self._paths_sent:
            self._pool.source.read()  # what remote edits start from is needed here to merge them
        paths = self._landed_paths[self._paths_sent.get(worker, 0) :]
        self._paths_sent[worker] = len(self._landed_paths)
        return {path: self._current(path) for path in paths}

    def _with_contents(self, overlay: Overlay) -> list[BaseFile]:
        objects = self._pool.source.store.objects
        files = []
        for path, entry in sorted(overlay.items()):
            if entry is None:
                files.append(BaseFile(path, 0))
            else:
                files.append(BaseFile(path, entry.mode, objects.get(entry.blob)))
        return files

    def _all_upstream(self, item: str) -> set[str]:
        seen: set[str] = set()
        todo = set(self._upstream[item])
        while todo:
            seen |= todo
            todo = {name for known in todo for name in self._upstream.get(known, ())} - seen
        return seen

    def _without(self, landings: list[LogEntry], keep_typing: bool) -> Overlay:
        """Return the files as before these landings. Where several have one, the first counts."""
        before = {}
        for landing in reversed(landings):
            before.update({path: old for path, (old, _) in landing.changes.items()})
        if not keep_typing:
            return before
        store = self._pool.source.store
        files = {path: self._current(path) for path in before}
        try:
            for landing in sorted(landings, key=lambda landing: -landing.order):
                back = {path: (new, old) for path, (old, new) in landing.changes.items()}
                files.update(result_of(merge(store, back, files.__getitem__)))
        except Conflict:
            return before
        return files

    def _with(self, overlay: Overlay, upstream: set[str]) -> Overlay:
        """Add the upstream edits wherever the user's tree does not supply them."""
        files = dict(overlay)

        def current(path: str) -> Entry | None:
            return files[path] if path in files else self._current(path)

        for name in sorted(upstream & self._order.keys(), key=self._order.__getitem__):
            changes = self._accepted[name]
            if self._apply:
                changes = {path: sides for path, sides in changes.items() if path in files}
            files.update(result_of(merge(self._pool.source.store, changes, current)))
        return files
