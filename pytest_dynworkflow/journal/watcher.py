"""Keeps a scan of the project current during a run, within a time budget."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from pytest_dynworkflow.journal import clock
from pytest_dynworkflow.journal.database import is_journal, today
from pytest_dynworkflow.journal.own_edits import OwnEdits, folders_above
from pytest_dynworkflow.journal.redaction import to_bytes, to_text
from pytest_dynworkflow.journal.scopes import SearchScope, first_covered
from pytest_dynworkflow.journal.snapshots import StoredSnapshot, differences
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.project.index import GENERATED_FOLDERS
from pytest_dynworkflow.project.project import Project

# Seconds that checks may take at first, and then their share of the run's time. An urgent check may
# use twice as much, so that a stream of replays cannot crowd it out.
ALLOWANCE = 0.1
SHARE = 0.05
# File times alone miss a new file deep inside folders that were empty, so git is asked as well.
_SECONDS_BETWEEN_SCANS = 1.0

SOME_FILE = "the project"


class ChangeWatcher:
    """Scans when first asked. A later check reads file times, and scans again if one has moved.

    `on_check` is told of each check, with the files found touched since the one before.
    """

    def __init__(
        self,
        journal: Journal,
        project: Project,
        own: OwnEdits,
        workflow_files: Iterable[str],
        on_check: Callable[[dict[str, int]], None],
    ) -> None:
        self._journal = journal
        self._project = project
        self._own = own
        self._workflow_files = frozenset(workflow_files)
        self._on_check = on_check
        self._began = time.monotonic()
        self._floor = self._checked = clock.next_tick()
        self._spent = self._last_cost = self._scanned = 0.0
        self._due = 0
        self._tree: StoredSnapshot | None = None
        self._earlier_outputs: set[str] = set()
        self._noted_outputs: frozenset[str] = frozenset()
        self._folders: set[str] | None = None
        self._landed: set[str] = set()
        self._times: dict[str, int] = {}
        self._touches: dict[str, int] = {}
        self._last_touch = 0
        self._changes: dict[tuple[str, bool], list[str] | None] = {}
        self._verdicts: dict[tuple[tuple[str, bool], SearchScope], str | None] = {}
        self.checks = 0
        self.is_current = False
        """The tree has been checked since it last expired."""

    def expire(self, *, urgent: bool = False) -> None:
        """Have the next use of the tree check it first, if the budget allows."""
        self._due = 2 if urgent else 1
        self.is_current = False

    def scan_once(self) -> None:
        if self._tree is None:
            self.check()

    def tree(self) -> StoredSnapshot:
        weight, self._due = self._due, 0
        if self._tree is None:
            return self.check()
        budget = weight * (ALLOWANCE + SHARE * (time.monotonic() - self._began))
        return self.check() if self._spent + self._last_cost < budget else self._tree

    def check(self, *, thorough: bool = False) -> StoredSnapshot:
        start, tick = time.monotonic(), clock.now()
        self._due = 0
        old = tree = self._tree
        moved = {} if old is None else self._read_times(old)
        if tree is None or moved or thorough or start - self._scanned > _SECONDS_BETWEEN_SCANS:
            # Whatever shares a tick with the times just read is then part of the scan.
            tick = clock.next_tick()
            tree = self._scan()
        touched = {} if old is None else self._touched(old, tree, moved)
        self._touches |= touched
        self._last_touch = max([self._last_touch, *touched.values()])
        self._checked = tick
        self.checks += 1
        self.is_current = True
        self._last_cost = time.monotonic() - start
        self._spent += self._last_cost
        self._on_check(touched)
        return tree

    def charge(self, seconds: float) -> None:
        self._spent += seconds

    def follow(self, landed: list[str]) -> None:
        """Watch files that an own edit made, since that edit brings about no scan."""
        self._landed.update(landed)
        if self._folders is not None:
            self._folders |= folders_above(landed)

    def counts(self, path: str) -> bool:
        return not (
            path in self._workflow_files
            or path in self._earlier_outputs
            or self._project.is_output(path)
        )

    def was_touched(self, path: str, start: int) -> bool:
        return self._touches.get(path, 0) >= start

    def touched_since(self, start: int, scopes: list[SearchScope]) -> str | None:
        if self._last_touch < start:
            return None
        return first_covered(scopes, (path for path, at in self._touches.items() if at >= start))

    def changed_since(self, stored: str, scope: SearchScope, *, undone: bool) -> str | None:
        """A file of the scope that differs between a stored tree and the present one."""
        tree, view = self.tree(), (stored, undone)
        if view not in self._changes:
            found = tree.differences(self._journal, stored)
            self._changes[view] = None if found is None else self._real(found, undone)
        if (view, scope) not in self._verdicts:
            changes = self._changes[view]
            verdict = SOME_FILE if changes is None else first_covered([scope], changes)
            self._verdicts[view, scope] = verdict
        return self._verdicts[view, scope]

    def _real(self, found: list[tuple[str, str, str]], undone: bool = True) -> list[str]:
        return [
            path
            for path, old, new in found
            if self.counts(path)
            and not self._own.same("git", path, old, new, undone=undone)
            and not is_journal(self._project.root / path)  # a shard's, fetched to be merged
        ]

    def _scan(self) -> StoredSnapshot:
        scan = self._project.scan()
        self._scanned = time.monotonic()
        if self._tree is None:
            # Yesterday's log is no change either, unless git has been told to track it since.
            stored = {to_text(row[0]) for row in self._journal.read("SELECT path FROM outputs")}
            self._earlier_outputs = {p for p in stored if p in scan.untracked or p not in scan.ids}
        put = "INSERT OR REPLACE INTO outputs VALUES (?, ?)"
        outputs = self._project.outputs
        self._journal.write_all(
            (put, (to_bytes(p), today())) for p in outputs - self._noted_outputs
        )
        self._noted_outputs = outputs
        if self._tree is None or scan.ids != self._tree.ids:
            self._tree = StoredSnapshot(scan.ids)
            self._changes.clear()
            self._verdicts.clear()
            self._folders = None
        return self._tree

    def _read_times(self, tree: StoredSnapshot) -> dict[str, int]:
        """Files and folders whose time has moved in this run since it was last read."""
        if self._folders is None:
            self._folders = folders_above([*tree.names, *self._landed])
            self._folders.update([inner for f in self._folders for inner in self._folders_in(f)])
        moved = {}
        for path in (*tree.names, *self._landed, *self._folders):
            stamp = self._own.stamp(path)
            if stamp is not None:
                at = self._own.written_at(path, stamp)
                if at >= self._floor and at != self._times.get(path) and self.counts(path):
                    moved[path] = at
        self._times |= moved
        for folder in self._folders & moved.keys():
            self._folders.update(self._folders_in(folder))
        return moved

    def _folders_in(self, folder: str) -> list[str]:
        with suppress(OSError), os.scandir(self._project.root / folder) as entries:
            return [
                f"{folder}/{entry.name}".lstrip("/")
                for entry in entries
                if entry.is_dir(follow_symlinks=False)
                and entry.name not in (".git", *GENERATED_FOLDERS)
            ]
        return []

    def _touched(
        self, old: StoredSnapshot, new: StoredSnapshot, moved: dict[str, int]
    ) -> dict[str, int]:
        touched = {path: at for path, at in moved.items() if path in old.ids or path in new.ids}
        if new is not old:
            for path in self._real(differences(old.ids, new.ids)):
                at = self._own.touched_at(path, self._own.stamp(path))
                # A file keeps its time when its folder is moved, or a rule stops ignoring it.
                touched[path] = at if at >= self._checked else clock.now()
        return touched
