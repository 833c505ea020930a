"""The one place that decides whether a stored answer or outcome still holds."""

from __future__ import annotations

import posixpath

from pytest_dynworkflow.journal.answers import StoredAnswer
from pytest_dynworkflow.journal.capture import NO_INPUTS, InputState
from pytest_dynworkflow.journal.dependencies import Dependencies
from pytest_dynworkflow.journal.outcomes import StoredItem
from pytest_dynworkflow.journal.own_edits import OwnEdits
from pytest_dynworkflow.journal.unlisted import UnlistedFiles
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.snapshot import MISSING


class Validity:
    """Compares stored dependencies with the project as it is now. It stores nothing itself."""

    def __init__(
        self, project: Project, own: OwnEdits, watcher: ChangeWatcher, unlisted: UnlistedFiles
    ) -> None:
        self._project = project
        self._own = own
        self._watcher = watcher
        self._unlisted = unlisted

    def why_answer_is_outdated(
        self, stored: StoredAnswer, inputs: InputState | None, *, in_copy: bool
    ) -> str | None:
        """Return why an answer cannot be replayed, or None if it can.

        `inputs` is what the call declares now, where that is known. When the user takes one of the
        workflow's edits back, that is a change, except to a call `in_copy`. Such a call replays, so
        that its edit lands again.
        """
        if why := self._why_outdated(stored.dependencies, in_copy):
            return why
        if inputs is not None and not self._declares_the_same(inputs, stored):
            return "inputs changed"
        return None

    def outcome_holds(self, stored: StoredItem, signature: str) -> bool:
        """Return whether an item would end as it did, were it to run now with this signature."""
        if not stored.complete or stored.signature != signature:
            return False
        if any(self._why_outdated(each, in_copy=False) for each in stored.dependencies):
            return False
        # The workflow's own edits are no change, so one that was undone has to be looked for.
        return all(self.landed_state(path) == state for path, state in stored.landed.items())

    def landed_state(self, path: str) -> str:
        """Return what tells whether a landed file is still as it was left."""
        file = self._project.root / path
        if file.is_symlink():
            return str(file.readlink())
        return self._project.content_id(path)

    def _why_outdated(self, dependencies: Dependencies, in_copy: bool) -> str | None:
        if dependencies.spoiled_by is not None:
            return f"{dependencies.spoiled_by} changed during the call"
        changed = self._first_change(dependencies, in_copy)
        if changed is None:
            return None
        return f"{changed} changed"

    def _first_change(self, dependencies: Dependencies, in_copy: bool) -> str | None:
        for path, content in dependencies.files.items():
            present = self._project.content_id(path)
            if not self._own.same("disk", path, content, present, undone=in_copy):
                return path
        for absolute, relative, content in dependencies.outside:
            if self._outside_file_changed(absolute, relative, content):
                return absolute
        for scope in dependencies.scopes:
            if changed := self._watcher.changed_since(dependencies.snapshot, scope, undone=in_copy):
                return changed
        for scope, digest in dependencies.unlisted:
            if self._unlisted.state(scope).digest != digest:
                return scope.pattern
        return None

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
        if stored.names in (inputs.names, [*inputs.names, NO_INPUTS]):
            return True  # adding `inputs=` only to depend on less asks nothing new
        added = set(inputs.names) - set(stored.names)
        if not added <= inputs.created:
            return False
        for path in set(stored.names) - set(inputs.names):
            existed = stored.dependencies.files.get(path, MISSING) != MISSING
            if not existed or self._project.content_id(path) != MISSING:
                return False
        return True
