"""Records the dependencies of a call: its declared inputs before it, and its reads after it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection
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
"""Stands among the stored names of a call that has no `inputs=`."""
# A word with a dot or a slash inside, less the punctuation of the sentence around it.
_PATH_IN_TEXT = re.compile(r"(?<![\w./@+-])(?=[\w@+-]*[./])[\w./@+-]*\w")


@dataclass(slots=True)
class InputState:
    """The declared inputs of a call, as they were before it started."""

    declared: DeclaredInputs
    unmatched: list[str] = field(default_factory=list)
    """The entries of `inputs=` that match nothing."""
    dependencies: Dependencies = field(default_factory=Dependencies)
    names: set[str] = field(default_factory=set)
    """What was declared, in a form that is the same wherever the project lies."""
    created: set[str] = field(default_factory=set)
    """The item's own files that exist only through the workflow's edits."""
    write_times: dict[str, int] = field(default_factory=dict)
    project_was_checked: bool = False
    """The project was checked just before the start, so a time that has moved since is later."""

    @property
    def speaks_for_the_agent(self) -> bool:
        """Whether `inputs=` may stand in for what an agent that reports nothing looked at."""
        return self.declared.inputs is not None and not self.unmatched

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

    def before(self, declared: DeclaredInputs) -> InputState:
        """Read the declared inputs, before the call starts."""
        state = InputState(declared)
        inputs = set(map(self._project.relative, declared.inputs or ()))
        own_files = set(map(self._project.relative, declared.own_files))
        for path in sorted(own_files | inputs):
            content, written = self._read(path)
            state.names.add(f"/{content}" if is_absolute(path) else path)
            if content == FOLDER:
                self._add_scope(state.dependencies, SearchScope(path), with_ignored=True)
                continue
            self._add_file(state.dependencies, path, content)
            state.write_times[path] = written
            if path not in inputs and self._own.same("disk", path, MISSING, content):
                state.created.add(path)
            if content == MISSING and path in inputs and not self._add_glob(state, path):
                state.unmatched.append(path)
        if declared.inputs is None:
            state.names.add(NO_INPUTS)
        return state

    def after(
        self,
        state: InputState,
        trace: Trace,
        start: StartTime,
        surroundings: Dependencies,
        edited: Collection[str] = (),
    ) -> Dependencies:
        """Return all that a finished call depends on.

        `surroundings` has the repository and the ignored files, as of before the call. `edited`
        are the files that the agent wrote in its workspace, and that may be missing here.
        """
        before = state.dependencies
        dependencies = Dependencies(
            dict(before.files), list(before.outside), list(before.scopes), "", list(before.unlisted)
        )
        in_copy = state.declared.copied_at is not None
        late = start.first_that_counts()
        late_if_listed = state.changes_count_from(start)
        for path, written_before in state.write_times.items():
            content, written = self._read(path)
            unchanged = self._own.same("disk", path, before.files.get(path, content), content)
            # A copy is older than `state`, so a write in between counts too.
            if not unchanged or written != written_before or (in_copy and written >= late):
                dependencies.spoiled_by = path
        if not trace.reported and state.speaks_for_the_agent:
            trace = Trace(trace.files)
        reads = set(map(self._project.relative, trace.files))
        for search in trace.searches:
            folder = self._project.relative(search.folder)
            if self._is_one_file(folder):
                reads.add(folder)
            else:
                self._add_search(dependencies, Search(folder, search.glob))
        for path in sorted(reads - state.write_times.keys()):
            if self._project.is_output(path) and not self._project.is_settings_file(path):
                continue
            content, written = self._read(path)
            if content == FOLDER:
                self._add_search(dependencies, Search(path))
                continue
            self._add_file(dependencies, path, content)
            if content == MISSING and path not in edited:
                written = self._deleted_at(path, late_if_listed)
            if written >= late or (written >= late_if_listed and self._is_listed(path, start.tick)):
                dependencies.spoiled_by = path
        dependencies.probes = list(trace.probes)
        if any(probe.sees_everything for probe in trace.probes):
            dependencies.ignored = surroundings.ignored
            dependencies.repository = surroundings.repository
        # A copy has a repository of its own, which shows nothing of the user's index.
        if Search() in trace.searches and not in_copy:
            dependencies.repository = surroundings.repository
        if dependencies.scopes or dependencies.probes:
            self._add_snapshot(dependencies, late_if_listed, late)
        return dependencies

    def add_named_ignored_files(
        self, dependencies: Dependencies, prompt: str, start: StartTime
    ) -> None:
        """For a call that may have seen the whole project, add the ignored files in its prompt.

        Other ignored files do not count, or each build would have every such call asked again.
        """
        for path in set(map(self._project.relative, _PATH_IN_TEXT.findall(prompt))):
            if not self._is_one_file(path) or self._project.is_output(path):
                continue
            content, written = self._read(path)
            # One that was written during the call is taken for the agent's output.
            if written < start.first_that_counts() and not self._is_listed(path, start.tick):
                dependencies.files.setdefault(path, content)

    def _add_glob(self, state: InputState, entry: str) -> bool:
        """Add an input that is no file as a glob, if it is one. Returns whether it matches any."""
        if not is_pattern(entry):
            return False
        scope = SearchScope.from_glob(entry)
        self._add_scope(state.dependencies, scope, with_ignored=True)
        return not self._unlisted.lists_nothing(scope) or self._unlisted.state(scope).files > 0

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
            # A search skips ignored files, unless it is pointed at a folder of nothing else.
            ignored = bool(scope.folder) and self._unlisted.lists_nothing(SearchScope(scope.folder))
            self._add_scope(dependencies, scope, with_ignored=ignored)

    def _add_scope(
        self, dependencies: Dependencies, scope: SearchScope, *, with_ignored: bool
    ) -> None:
        dependencies.scopes.append(scope)
        if with_ignored:
            dependencies.unlisted.append((scope, self._unlisted.state(scope).digest))

    def _add_snapshot(self, dependencies: Dependencies, late_if_listed: int, late: int) -> None:
        dependencies.snapshot = self._watcher.save_snapshot()
        if dependencies.spoiled_by is None:
            touched = self._watcher.touched_since(late_if_listed, dependencies.watched_scopes)
            dependencies.spoiled_by = touched
        for scope, digest in dependencies.unlisted:
            present = self._unlisted.state(scope)
            if present.digest != digest or present.last_write >= late:
                dependencies.spoiled_by = scope.pattern

    def _deleted_at(self, path: str, start: int) -> int:
        """Return when a missing file may have gone, or 0 if nothing suggests that it was there."""
        if is_absolute(path):
            return 0
        folder_changed = self._own.touched_at(path, None)
        if folder_changed >= start and self._is_listed(path, start):
            return folder_changed
        return 0

    def _is_listed(self, path: str, start: int) -> bool:
        """Return whether git lists the file, or did until `start`."""
        return path in self._watcher.snapshot() or self._watcher.was_touched(path, start)

    def _read(self, path: str) -> tuple[str, int]:
        """Return a file's content id, and when anything but an own edit last wrote it."""
        content, stamp = self._project.content_id_and_stamp(path)
        return content, self._own.written_at(path, stamp)


def _leads_outside(folder: str) -> bool:
    return is_absolute(folder) or folder.partition("/")[0] == ".."
