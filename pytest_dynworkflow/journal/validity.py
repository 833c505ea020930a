"""The one place that decides whether a stored answer or outcome still holds.

An answer holds while everything that its call looked at would look the same now.
"""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pytest_dynworkflow.journal.answers import StoredAnswer
from pytest_dynworkflow.journal.capture import NO_INPUTS, InputState
from pytest_dynworkflow.journal.dependencies import (
    WHOLE_PROJECT,
    Dependencies,
    SearchScope,
    first_covered,
    scopes_of,
)
from pytest_dynworkflow.journal.outcomes import StoredItem
from pytest_dynworkflow.journal.own_edits import IdKind, OwnEdits
from pytest_dynworkflow.journal.unlisted import UnlistedFiles
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.model.calls import Probe
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.repository import (
    IdChanges,
    RepositoryState,
    changes_between,
    committed_files,
)
from pytest_dynworkflow.project.snapshot import MISSING

_SOME_FILE = "the project"
_REPOSITORY = "what is staged or committed"


class ProbeRepeater(Protocol):
    """Does an agent's search or command again, confined as the agent was."""

    def is_same(self, probe: Probe, changed: Sequence[str] | None, state: str) -> bool: ...


class ProbesNeeded(Exception):
    """A probe must be repeated before there is a verdict. `repeat` does that, on any thread."""

    def __init__(self, repeat: Callable[[], object]) -> None:
        self.repeat = repeat


@dataclass(frozen=True)
class _ChangedFiles:
    """The files that have changed since a stored snapshot, other than by own landed edits."""

    paths: list[str]
    by_others: list[str]
    """Those that the workflow's own Python did not write either."""


class Validity:
    """Compares stored dependencies with the project as it is now. It stores nothing itself."""

    def __init__(
        self,
        project: Project,
        own: OwnEdits,
        watcher: ChangeWatcher,
        unlisted: UnlistedFiles,
        repeater: ProbeRepeater,
        *,
        continues_run: bool,
    ) -> None:
        """Under --lf, which `continues_run`, own edits are no change even once committed."""
        self._project = project
        self._own = own
        self._watcher = watcher
        self._unlisted = unlisted
        self._repeater = repeater
        self._continues_run = continues_run
        self._check = -1
        # These two are emptied whenever the project is checked again.
        self._changes: dict[tuple[str, bool], _ChangedFiles | None] = {}
        self._first_changes: dict[tuple[str, bool, SearchScope], str | None] = {}
        self._probe_verdicts: dict[str, bool] = {}
        self._committed_files = functools.cache(functools.partial(committed_files, project.root))
        self._changes_between = functools.cache(functools.partial(changes_between, project.root))

    def why_answer_is_outdated(
        self, stored: StoredAnswer, inputs: InputState | None, *, in_copy: bool, wait: bool = True
    ) -> str | None:
        """Return why an answer cannot be replayed, or None if it can.

        `inputs` is what the call declares now, where that is known. Unless it is to `wait` for
        probes, it raises ProbesNeeded.
        """
        dependencies = stored.dependencies
        if why := self._why_files_differ(dependencies, in_copy):
            return why
        if inputs is not None and not self._declares_the_same(inputs, stored):
            return "inputs changed"
        if inputs is not None and inputs.declared.has_landed and inputs.declared.inputs is not None:
            # A new answer would make the edit again, so only declared inputs may ask for one.
            declared = inputs.dependencies.scopes
            return self._why_scopes_differ(dependencies, declared, in_copy)
        return self._why_searches_differ(dependencies, in_copy, wait)

    def calls_hold(self, stored: StoredItem, signature: str) -> bool:
        """Return whether an item is handed what it was before, and all its calls would replay."""
        if not stored.complete or stored.signature != signature:
            return False
        for each in stored.dependencies:
            if self._why_files_differ(each, False) or self._why_searches_differ(each, False, True):
                return False
        # The workflow's own edits are no change, so one that was undone has to be looked for.
        return all(self.landed_state(path) == state for path, state in stored.landed.items())

    def project_is_unchanged(self, stored: StoredItem) -> bool:
        """Return whether an item's Python, which may look at anything, would find all as it was."""
        project = stored.project
        if project is None or project.spoiled_by or self._why_searches_differ(project, False, True):
            return False
        return project.ignored == self._unlisted.times_of_all()

    def landed_state(self, path: str) -> str:
        """Return what tells whether a landed file is still as it was left."""
        file = self._project.root / path
        if file.is_symlink():
            return str(file.readlink())
        return self._project.content_id(path)

    def _why_files_differ(self, dependencies: Dependencies, in_copy: bool) -> str | None:
        if dependencies.spoiled_by is not None:
            return f"{dependencies.spoiled_by} changed during the call"
        for path, content in dependencies.files.items():
            present = self._project.content_id(path)
            if present != content and not self._is_own_edit(
                "disk", path, content, present, in_copy
            ):
                return f"{path} changed"
        for absolute, relative, content in dependencies.outside:
            if self._outside_file_changed(absolute, relative, content):
                return f"{absolute} changed"
        return None

    def _why_searches_differ(
        self, dependencies: Dependencies, in_copy: bool, wait: bool
    ) -> str | None:
        scopes = [*dependencies.scopes, *(scope for scope, _ in dependencies.unlisted)]
        if why := self._why_scopes_differ(dependencies, scopes, in_copy):
            return why
        sees_repository = WHOLE_PROJECT in dependencies.scopes and not in_copy
        if sees_repository and self._repository_changed(dependencies.repository):
            return f"{_REPOSITORY} changed"
        for probe in dependencies.probes:
            if why := self._why_probe_differs(probe, dependencies, in_copy, wait):
                return why
        return None

    def _why_scopes_differ(
        self, dependencies: Dependencies, scopes: list[SearchScope], in_copy: bool
    ) -> str | None:
        for scope in scopes:
            if path := self._first_change(dependencies.snapshot, scope, in_copy):
                return f"{path} changed"
        for scope, stored in dependencies.unlisted:
            if scope in scopes and self._unlisted.state(scope).digest != stored:
                return f"{scope.pattern} changed"
        return None

    def _why_probe_differs(
        self, probe: Probe, dependencies: Dependencies, in_copy: bool, wait: bool
    ) -> str | None:
        changes = self._changes_since(dependencies.snapshot, in_copy)
        if changes is None:
            return f"{_SOME_FILE} changed"
        paths = changes.by_others if WHOLE_PROJECT in scopes_of(probe) else changes.paths
        changed: list[str] | None = paths
        state = self._watcher.snapshot_id
        if probe.sees_everything:
            ignored = self._unlisted.times_of_all()
            state = digest(state, ignored, repr(self._watcher.repository()))
            repository_changed = not in_copy and self._repository_changed(dependencies.repository)
            if repository_changed or ignored != dependencies.ignored:
                changed = None
        if changed == []:
            return None
        question = digest(probe.how, probe.result, dependencies.snapshot, str(in_copy), state)

        def repeat() -> None:
            self._probe_verdicts[question] = self._repeater.is_same(probe, changed, state)

        if question not in self._probe_verdicts:
            if not wait:
                raise ProbesNeeded(repeat)
            repeat()
        if self._probe_verdicts[question]:
            return None
        if len(paths) == 1:
            return f"{paths[0]} changed what a search or command gives"
        return "a search or command gives another result"

    def _first_change(self, snapshot: str, scope: SearchScope, in_copy: bool) -> str | None:
        changes = self._changes_since(snapshot, in_copy)
        if changes is None:
            return _SOME_FILE
        question = snapshot, in_copy, scope
        if question not in self._first_changes:
            paths = changes.by_others if scope == WHOLE_PROJECT else changes.paths
            self._first_changes[question] = first_covered([scope], paths)
        return self._first_changes[question]

    def _changes_since(self, snapshot: str, in_copy: bool) -> _ChangedFiles | None:
        """Return the changes since a stored snapshot, or None if that snapshot is lost."""
        self._watcher.snapshot()
        if self._check != self._watcher.checks:
            self._check = self._watcher.checks
            self._changes.clear()
            self._first_changes.clear()
        if (snapshot, in_copy) not in self._changes:
            differences = self._watcher.differences(snapshot)
            changes = None if differences is None else self._without_own(differences, in_copy)
            self._changes[snapshot, in_copy] = changes
        return self._changes[snapshot, in_copy]

    def _without_own(self, differences: IdChanges, in_copy: bool) -> _ChangedFiles:
        changes = _ChangedFiles([], [])
        for path, (old, new) in differences.items():
            if self._watcher.counts(path) and not self._is_own_edit("git", path, old, new, in_copy):
                changes.paths.append(path)
                if not self._own.same("python", path, old, new):
                    changes.by_others.append(path)
        return changes

    def _is_own_edit(self, kind: IdKind, path: str, old: str, new: str, in_copy: bool) -> bool:
        """Return whether a file's change is one that the workflow's own landed edits excuse.

        For a call in a copy they always do, even when they were taken back: it replays, so that
        its edit lands again. For any other they do until they are committed.
        """
        if not self._own.same(kind, path, old, new, undone=in_copy):
            return False
        if in_copy or self._continues_run:
            return True
        commit = self._watcher.repository().commit
        if commit is None:
            return True
        committed = self._committed_files(commit).ids.get(path, MISSING)
        return not self._own.came_later(path, committed, kind, old)

    def _repository_changed(self, stored: RepositoryState | None) -> bool:
        """Return whether git would show something else, apart from what is no change anyway."""
        if stored is None:
            return False
        present = self._watcher.repository()
        if stored == present:
            return False
        if self._staged_by_others(stored) != self._staged_by_others(present):
            return True
        if stored.commit == present.commit:
            return False
        if stored.commit is None or present.commit is None:
            return True
        differences = self._changes_between(stored.commit, present.commit)
        # With the same files, it is the history itself that differs.
        return not differences or bool(self._without_own(differences, in_copy=False).by_others)

    def _staged_by_others(self, state: RepositoryState) -> IdChanges:
        paths = self._without_own(state.staged, in_copy=True).by_others
        return {path: state.staged[path] for path in paths}

    def _outside_file_changed(self, absolute: str, relative: str, content: str) -> bool:
        beside_root = posixpath.normpath(self._project.absolute(relative))
        present = self._project.content_id(beside_root)
        if beside_root == absolute:
            return present != content
        # The root has moved. The file moved along, stayed, or is on another machine.
        if present == MISSING:
            present = self._project.content_id(absolute)
        return present not in (content, MISSING)

    def _declares_the_same(self, inputs: InputState, stored: StoredAnswer) -> bool:
        """Return whether a call declares the same inputs as the stored answer did.

        An item's own files are only those that exist. So files that the workflow's own edits have
        created or deleted are not a difference.
        """
        if stored.names in (inputs.names, inputs.names | {NO_INPUTS}):
            return True  # adding `inputs=` only to depend on less asks nothing new
        if not inputs.names - stored.names <= inputs.created:
            return False
        for path in stored.names - inputs.names:
            existed = stored.dependencies.files.get(path, MISSING) != MISSING
            if not existed or self._project.content_id(path) != MISSING:
                return False
        return True
