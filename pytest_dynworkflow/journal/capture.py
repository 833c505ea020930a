"""Records the dependencies of a call: its declared inputs before it, and its reads after it."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from pytest_dynworkflow.journal.dependencies import WHOLE_PROJECT, Dependencies, SearchScope
from pytest_dynworkflow.journal.file_times import StartTime
from pytest_dynworkflow.journal.own_edits import OwnEdits
from pytest_dynworkflow.journal.unlisted import UnlistedFiles
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.model.answers import DeclaredInputs
from pytest_dynworkflow.model.calls import Search, Trace
from pytest_dynworkflow.project.globs import is_pattern
from pytest_dynworkflow.project.project import FOLDER, Project, is_absolute
from pytest_dynworkflow.project.snapshot import MISSING

NO_INPUTS = "\0"
"""Stands last among the stored names of a call that has no `inputs=`."""


@dataclass(slots=True)
class InputState:
    """The declared inputs of a call, as they were before it started."""

    follows_searches: bool
    """Whether the agent's searches count, which they do unless `inputs=` is given."""
    dependencies: Dependencies = field(default_factory=Dependencies)
    names: list[str] = field(default_factory=list)
    """What was declared, in a form that is the same wherever the project lies."""
    created: set[str] = field(default_factory=set)
    """The item's own files that exist only through the workflow's edits."""
    write_times: dict[str, int] = field(default_factory=dict)
    project_was_checked: bool = False
    """The project was checked just before the start, so a time that has moved since is later."""

    def changes_count_from(self, start: StartTime) -> int:
        """Return the file time from which a listed file counts as changed during the call."""
        if self.project_was_checked:
            return start.tick
        return start.first_that_counts()


class DependencyRecorder:
    """Turns what a call declared and what it read into `Dependencies`."""

    def __init__(
        self, project: Project, own: OwnEdits, watcher: ChangeWatcher, unlisted: UnlistedFiles
    ) -> None:
        self._project = project
        self._root = project.root.absolute().as_posix()
        self._own = own
        self._watcher = watcher
        self._unlisted = unlisted
        self._found_missing: set[str] = set()

    def before(self, declared: DeclaredInputs) -> InputState:
        """Read the declared inputs, before the call starts."""
        state = InputState(follows_searches=declared.inputs is None)
        inputs = set(map(self._project.relative, declared.inputs or ()))
        own_files = set(map(self._project.relative, declared.own_files))
        for path in sorted(own_files | inputs):
            content, written = self._read(path)
            state.names.append(f"/{content}" if is_absolute(path) else path)
            if content == FOLDER:
                self._add_scope(state.dependencies, SearchScope(path), SearchScope(path))
                continue
            self._add_file(state.dependencies, path, content)
            state.write_times[path] = written
            if path not in inputs and self._own.same("disk", path, MISSING, content):
                state.created.add(path)
            if content == MISSING and is_pattern(path) and path not in declared.own_files:
                scope = SearchScope.from_glob(path)
                self._add_scope(state.dependencies, scope, scope)
        if state.follows_searches:
            state.names.append(NO_INPUTS)
        return state

    def after(
        self,
        state: InputState,
        trace: Trace,
        start: StartTime,
        *,
        saw_start: bool,
        edited: Collection[str] = (),
    ) -> Dependencies:
        """Return all that the finished work depends on.

        `saw_start` says that it saw the files as they were at `start`, as work in a copy does,
        which may be before `state` was read. `edited` are the files that the agent wrote in its
        workspace, and that may be missing here.
        """
        dependencies = state.dependencies.copy()
        late = start.first_that_counts()
        late_if_listed = state.changes_count_from(start)
        for path, written_before in state.write_times.items():
            content, written = self._read(path)
            content_before = state.dependencies.files.get(path, content)
            unchanged = self._own.same("disk", path, content_before, content)
            if not unchanged or written != written_before or (saw_start and written >= late):
                dependencies.spoiled_by = path
        reads = set(map(self._project.relative, trace.files))
        if state.follows_searches:
            for search in trace.searches:
                folder = self._project.relative(search.folder)
                if self._is_one_file(folder):
                    reads.add(folder)
                else:
                    self._add_search(dependencies, Search(folder, search.glob))
        for path in sorted(reads - state.write_times.keys()):
            if self._project.is_output(path):
                continue
            content, written = self._read(path)
            if content == FOLDER:
                if state.follows_searches:
                    self._add_search(dependencies, Search(path))
                continue
            self._add_file(dependencies, path, content)
            if content == MISSING and path not in edited:
                written = self._deleted_at(path, late_if_listed, scanned=state.follows_searches)
            if written >= late or (written >= late_if_listed and self._is_listed(path, start.tick)):
                dependencies.spoiled_by = path
        if dependencies.scopes:
            self._add_snapshot(dependencies, late_if_listed, late)
        return dependencies

    def _add_file(self, dependencies: Dependencies, path: str, content: str) -> None:
        if is_absolute(path):
            dependencies.outside.append((path, posixpath.relpath(path, self._root), content))
        else:
            dependencies.files[path] = content

    def _is_one_file(self, target: str) -> bool:
        """Return whether what a search was pointed at is a single file of the project."""
        if not target or _leads_outside(target):
            return False
        return self._project.content_id(target) not in (FOLDER, MISSING)

    def _add_search(self, dependencies: Dependencies, search: Search) -> None:
        scope = WHOLE_PROJECT
        if not _leads_outside(search.folder):
            scope = SearchScope.from_search(search.folder, search.glob)
        if scope not in dependencies.scopes:
            self._add_scope(dependencies, scope, SearchScope(scope.folder))

    def _add_scope(
        self, dependencies: Dependencies, scope: SearchScope, named: SearchScope
    ) -> None:
        """Add a scope, and the ignored files in it if git lists nothing of what was `named`."""
        dependencies.scopes.append(scope)
        if self._unlisted.includes(named):
            dependencies.unlisted.append((scope, self._unlisted.state(scope).digest))

    def _add_snapshot(self, dependencies: Dependencies, late_if_listed: int, late: int) -> None:
        if WHOLE_PROJECT in dependencies.scopes:
            dependencies.scopes = [WHOLE_PROJECT]
        dependencies.snapshot = self._watcher.save_snapshot()
        if dependencies.spoiled_by is None:
            touched = self._watcher.touched_since(late_if_listed, dependencies.scopes)
            dependencies.spoiled_by = touched
        for scope, digest in dependencies.unlisted:
            present = self._unlisted.state(scope)
            if present.digest != digest or present.last_write >= late:
                dependencies.spoiled_by = scope.pattern

    def _deleted_at(self, path: str, start: int, *, scanned: bool) -> int:
        """Return when a missing file may have gone, or 0 if nothing suggests that it was there."""
        if is_absolute(path):
            return 0
        folder_changed = self._own.touched_at(path, None)
        if folder_changed < start:
            self._found_missing.add(path)
            return 0
        if scanned:
            was_there = self._is_listed(path, start)
        else:
            known_missing = path in self._found_missing
            was_there = not known_missing and not self._has_new_output(path, folder_changed)
        return folder_changed if was_there else 0

    def _is_listed(self, path: str, start: int) -> bool:
        """Return whether git lists the file, or did until `start`."""
        return path in self._watcher.snapshot() or self._watcher.was_touched(path, start)

    def _has_new_output(self, path: str, since: int) -> bool:
        """Return whether a new cache or log beside the path explains its folder's time."""
        folder = posixpath.dirname(path)
        with suppress(OSError):
            for child in (self._project.root / folder).iterdir():
                other = posixpath.join(folder, child.name)
                is_output = self._project.is_output(other) or self._project.is_output(f"{other}/")
                if is_output and self._own.written_at(other, self._own.stamp(other)) >= since:
                    return True
        return False

    def _read(self, path: str) -> tuple[str, int]:
        """Return a file's content id, and when anything but an own edit last wrote it."""
        content, stamp = self._project.content_id_and_stamp(path)
        return content, self._own.written_at(path, stamp)


def _leads_outside(folder: str) -> bool:
    return is_absolute(folder) or folder.partition("/")[0] == ".."
