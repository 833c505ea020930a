"""Keeps a snapshot of the project current during a run, within a time budget."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from pytest_dynworkflow.journal import file_times
from pytest_dynworkflow.journal.database import MARK_USED, is_journal, today
from pytest_dynworkflow.journal.dependencies import WHOLE_PROJECT, SearchScope, first_covered
from pytest_dynworkflow.journal.own_edits import OwnEdits, folders_above
from pytest_dynworkflow.journal.snapshots import ChunkedSnapshot, SnapshotTable
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.places import SETTINGS_FOLDER
from pytest_dynworkflow.model.text import EXACT_TEXT
from pytest_dynworkflow.project import ignore
from pytest_dynworkflow.project.project import FOLDER, Project
from pytest_dynworkflow.project.repository import IdChanges, RepositoryState
from pytest_dynworkflow.project.snapshot import MISSING, Snapshot

# Seconds that checks may take at first, and then their share of the run's time. An urgent check may
# use twice as much, so that a stream of replays cannot crowd it out.
ALLOWANCE = 0.1
SHARE = 0.05
# File times alone miss a new file deep inside folders that were empty, so git is asked as well.
_SECONDS_BETWEEN_SCANS = 1.0


class ChangeWatcher:
    """Knows the project's present snapshot, and which files were touched during the run.

    It scans the project when first asked. A later check reads file times, and scans again only if
    one has moved. `on_check` is told of each check, with the files touched since the one before.
    """

    def __init__(
        self,
        journal: Journal,
        snapshots: SnapshotTable,
        project: Project,
        own: OwnEdits,
        workflow_files: Iterable[str],
        on_check: Callable[[dict[str, int]], None],
    ) -> None:
        self.checks = 0
        self.is_current = False
        """Whether the project has been checked since the snapshot last expired."""
        self.python_writes: dict[str, str] = {}
        """The files that the workflow's own Python writes, each with its staged id before that."""
        self._journal = journal
        self._snapshots = snapshots
        self._project = project
        self._own = own
        self._workflow_files = frozenset(workflow_files)
        self._on_check = on_check

        self._began = time.monotonic()
        self._seconds_spent = 0.0
        self._last_check_seconds = 0.0
        self._last_scan = 0.0
        self._budgets_allowed = 0
        """How many times the usual budget the next check may use. With 0, none is wanted."""

        self._snapshot = Snapshot()
        self._chunked = ChunkedSnapshot(self._snapshot)
        self._first_chunked = self._chunked
        self._repository: RepositoryState | None = None
        self._earlier_outputs: set[str] = set()
        self._noted_outputs: frozenset[str] = frozenset()

        self._first_tick = file_times.next_tick()
        self._checked_tick = self._first_tick
        self._folders: set[str] | None = None
        self._landed: set[str] = set()
        self._times: dict[str, int] = {}
        self._touches: dict[str, int] = {}
        self._last_touch = 0

    def expire(self, *, urgent: bool = False) -> None:
        """Have the next use of the snapshot check the project first, if the budget allows."""
        self._budgets_allowed = 2 if urgent else 1
        self.is_current = False

    def scan_once(self) -> None:
        if not self.checks:
            self.check()

    def snapshot(self) -> Snapshot:
        """Return the project's snapshot, as current as the budget allows."""
        budget = ALLOWANCE + SHARE * (time.monotonic() - self._began)
        expected = self._seconds_spent + self._last_check_seconds
        if not self.checks or expected < self._budgets_allowed * budget:
            self.check()
        self._budgets_allowed = 0
        return self._snapshot

    def save_snapshot(self) -> str:
        """Store the project's snapshot in the journal, and return its id there."""
        self.snapshot()
        return self._snapshots.put_chunked(self._chunked)

    @property
    def snapshot_id(self) -> str:
        """The id that the snapshot of the last check has in the journal, saved or not."""
        return self._chunked.id

    def save_first_snapshot(self) -> str:
        """Store the snapshot that the run began with, and return its id."""
        self.scan_once()
        return self._snapshots.put_chunked(self._first_chunked)

    def check(self, *, thorough: bool = False) -> None:
        """Look for changes now, whatever the budget."""
        start = time.monotonic()
        tick = file_times.now()
        self._budgets_allowed = 0
        old = self._snapshot
        is_first = not self.checks
        moved = {} if is_first else self._read_times()
        if is_first or moved or thorough or start - self._last_scan > _SECONDS_BETWEEN_SCANS:
            # Whatever shares a tick with the times just read is then part of the scan.
            tick = file_times.next_tick()
            self._scan()
        if is_first:
            self._first_chunked = self._chunked
        self._repository = None
        touched = {} if is_first else self._touched(old, moved)
        self._touches |= touched
        self._last_touch = max([self._last_touch, *touched.values()])
        self._checked_tick = tick
        self.checks += 1
        self.is_current = True
        self._last_check_seconds = time.monotonic() - start
        self._seconds_spent += self._last_check_seconds
        self._on_check(touched)

    def charge(self, seconds: float) -> None:
        """Count other looks at the project against the budget."""
        self._seconds_spent += seconds

    def follow(self, landed: list[str]) -> None:
        """Watch files that an own edit made, since that edit brings about no scan."""
        self._landed.update(landed)
        if self._folders is not None:
            self._folders |= folders_above(landed)

    def counts(self, path: str) -> bool:
        """Return whether a change to this path is a change to the project."""
        if path in self._workflow_files or path in self._earlier_outputs or path == SETTINGS_FOLDER:
            return False
        return not self._project.is_output(path) or self._project.is_settings_file(path)

    def is_listed(self, path: str) -> bool:
        """Return whether the last snapshot has this file, or an own edit has made it since."""
        return path in self._snapshot or path in self._landed

    def staged_id(self, path: str) -> str:
        """Return a file's present id in a snapshot. Git is asked only if this run touched it."""
        stamp = self._own.stamp(path)
        if self.checks and stamp is not None and file_times.touched_at(stamp) < self._first_tick:
            return self._snapshot.ids.get(path, MISSING)
        return self._project.hash_as_staged([path]).get(path, MISSING)

    def was_touched(self, path: str, start: int) -> bool:
        return self._touches.get(path, 0) >= start

    def touched_since(self, start: int, scopes: list[SearchScope]) -> str | None:
        """Return a file whose touch at or after `start` matters to one of the scopes."""
        if self._last_touch < start:
            return None
        return self.first_in(scopes, [path for path, at in self._touches.items() if at >= start])

    def first_in(self, scopes: list[SearchScope], paths: list[str]) -> str | None:
        """Return the first path that matters to the scopes.

        What the workflow's own Python writes is no change to the project as a whole. It is one to
        a call that named its folder, or searched there.
        """
        by_others = [path for path in paths if path not in self.python_writes]
        if by_others and WHOLE_PROJECT in scopes:
            return by_others[0]
        return first_covered([scope for scope in scopes if scope != WHOLE_PROJECT], paths)

    def differences(self, stored_id: str) -> IdChanges | None:
        """Return how the project differs from a stored snapshot, or None if that one is lost."""
        self.snapshot()
        parts = self._snapshots.differing_parts(stored_id, self._chunked)
        return None if parts is None else self._differences(*parts)

    def repository(self) -> RepositoryState:
        """Return what is staged and committed, as of the last check."""
        self.scan_once()
        if self._repository is None:
            start = time.monotonic()
            self._repository = self._project.repository_state()
            self.charge(time.monotonic() - start)
        return self._repository

    def _differences(self, old: Snapshot, new: Snapshot) -> IdChanges:
        paths = old.changed_paths(new)
        if SETTINGS_FOLDER in paths:  # the old one is from a version that left those files out
            paths = [path for path in paths if not path.startswith(SETTINGS_FOLDER)]
        changes = {}
        for path in filter(self.counts, paths):
            if path not in new and ignore.counts_only_if_tracked(path):
                continue
            if not is_journal(self._project.root / path):  # a shard's, fetched to be merged
                changes[path] = old.ids.get(path, MISSING), new.ids.get(path, MISSING)
        return changes

    def _scan(self) -> None:
        snapshot, untracked = self._project.snapshot_with_untracked()
        snapshot.ids.update(self._project.hash_as_staged(self._project.settings_files()))
        snapshot.ids[SETTINGS_FOLDER] = FOLDER
        self._own.note_python_writes(self.python_writes, snapshot.ids)
        self._last_scan = time.monotonic()
        if not self.checks:
            # Yesterday's log is no change either, unless git has been told to track it since.
            for (name,) in self._journal.read("SELECT path FROM outputs"):
                path = EXACT_TEXT.decode(name)
                if path in untracked or path not in snapshot:
                    self._earlier_outputs.add(path)
        outputs = self._project.outputs
        put = f"INSERT INTO outputs VALUES (?, ?) ON CONFLICT (path) {MARK_USED}"
        new_outputs = outputs - self._noted_outputs
        self._journal.write_all((put, (EXACT_TEXT.encode(path), today())) for path in new_outputs)
        self._noted_outputs = outputs
        if snapshot != self._snapshot:
            self._snapshot = snapshot
            self._chunked = ChunkedSnapshot(snapshot)
            self._folders = None

    def _read_times(self) -> dict[str, int]:
        """Return the files and folders whose time has moved in this run since it was last read."""
        files = [*self._snapshot.paths, *self._landed]
        if self._folders is None:
            self._folders = folders_above(files)
            for folder in list(self._folders):
                self._folders.update(self._folders_in(folder))
        moved = {}
        for path in (*files, *self._folders):
            stamp = self._own.stamp(path)
            if stamp is not None:
                at = self._own.written_at(path, stamp)
                if at >= self._first_tick and at != self._times.get(path) and self.counts(path):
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
                if entry.is_dir(follow_symlinks=False) and not ignore.is_byproduct(entry.name)
            ]
        return []

    def _touched(self, old: Snapshot, moved: dict[str, int]) -> dict[str, int]:
        """Return when each file was touched that differs from `old`, or whose time has moved."""
        new = self._snapshot
        touched = {path: at for path, at in moved.items() if path in old or path in new}
        if new is not old:
            for path, ids in self._differences(old, new).items():
                if self._own.same("git", path, *ids):
                    continue
                at = self._own.touched_at(path, self._own.stamp(path))
                # A file keeps its time when its folder is moved, or a rule stops ignoring it.
                touched[path] = at if at >= self._checked_tick else file_times.now()
        return touched
