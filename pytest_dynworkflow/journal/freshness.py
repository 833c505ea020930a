"""Takes the grounds of a call, and later judges whether they still hold."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.journal.clock import Start
from pytest_dynworkflow.journal.dependencies import Dependencies
from pytest_dynworkflow.journal.own_edits import OwnEdits
from pytest_dynworkflow.journal.scopes import WHOLE, SearchScope
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.journal.unlisted import UnlistedFiles
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.model.answers import DeclaredInputs
from pytest_dynworkflow.model.calls import Search, Trace
from pytest_dynworkflow.project.contents import FOLDER, MISSING
from pytest_dynworkflow.project.globs import is_pattern
from pytest_dynworkflow.project.project import Project

# Stands last among the names of a call that has no `inputs`.
_ALL_SEARCHES = "\0"


@dataclass(slots=True)
class InputState:
    """The files that a call names, as they were before it started."""

    grounds: Dependencies = field(default_factory=Dependencies)
    names: list[str] = field(default_factory=list)
    """What was named, in a form that is the same wherever the project lies."""
    made: set[str] = field(default_factory=set)
    """Own files that exist only through the workflow's edits, and so went unnamed before those."""
    touches: dict[str, int] = field(default_factory=dict)
    follows_searches: bool = False
    checked: bool = False
    """The tree was checked just before the start, so a time that has moved since is later."""

    def tree_start(self, start: Start) -> int:
        return start.tick if self.checked else start.first_that_counts()


class DependencyTracker:
    def __init__(
        self, journal: Journal, project: Project, own: OwnEdits, watcher: ChangeWatcher
    ) -> None:
        self._journal = journal
        self._project = project
        self._root = project.root.absolute().as_posix()
        self._own = own
        self._watcher = watcher
        self._unlisted = UnlistedFiles(project, watcher)
        self._found_missing: set[str] = set()

    def begin(self, watch: DeclaredInputs) -> InputState:
        outset = InputState(follows_searches=watch.inputs is None)
        grounds = outset.grounds
        inputs = {*map(self._clean, watch.inputs or ())}
        for path in sorted({*map(self._clean, watch.own_files), *inputs}):
            content, touched = self._read(path)
            scope = None
            if content == FOLDER:
                scope = SearchScope(path)
            else:
                self._add_file(grounds, path, content)
                outset.touches[path] = touched
                if path not in inputs and self._own.same("disk", path, MISSING, content):
                    outset.made.add(path)
                if content == MISSING and is_pattern(path) and path not in watch.own_files:
                    scope = SearchScope.of_glob(path)
            if scope is not None:
                grounds.scopes.append(scope)
                if self._unlisted.includes(scope):
                    grounds.unlisted.append((scope, self._unlisted.state(scope)[0]))
            outset.names.append(f"/{content}" if _is_absolute(path) else path)
        if outset.follows_searches:
            outset.names.append(_ALL_SEARCHES)
        return outset

    def finish(
        self,
        outset: InputState,
        trace: Trace,
        start: Start,
        *,
        copied: bool,
        made: Collection[str] = (),
    ) -> Dependencies:
        """`copied`: the work saw the files as they were at `start`, before the outset was taken.

        `made` are files that the agent wrote in its workspace, and that may be missing here.
        """
        before = outset.grounds
        grounds = Dependencies(dict(before.files), list(before.outside), list(before.scopes))
        grounds.unlisted += before.unlisted
        late, late_in_tree = start.first_that_counts(), outset.tree_start(start)
        for path, touched_before in outset.touches.items():
            content, touched = self._read(path)
            unchanged = self._own.same("disk", path, before.files.get(path, content), content)
            if not unchanged or touched != touched_before or (copied and touched >= late):
                grounds.spoiled = path
        files = {*map(self._clean, trace.files)}
        if outset.follows_searches:
            files.update(*(self._add_search(grounds, search) for search in trace.searches))
        for path in sorted(files - outset.touches.keys()):
            if self._project.is_output(path):
                continue
            content, touched = self._read(path)
            if content == FOLDER:
                if outset.follows_searches:
                    self._add_search(grounds, Search(path))
                continue
            self._add_file(grounds, path, content)
            if content == MISSING and path not in made:
                touched = self._deleted_at(path, late_in_tree, scanned=outset.follows_searches)
            if touched >= late or (touched >= late_in_tree and self._is_listed(path, start.tick)):
                grounds.spoiled = path
        if grounds.scopes:
            self._add_tree(grounds, late_in_tree, late)
        return grounds

    def why_not(self, grounds: Dependencies, *, in_copy: bool = False) -> str | None:
        """None while the grounds hold.

        The user taking an own edit back is a change, except for work in a copy, which is then
        retraced in order to land that edit again.
        """
        if grounds.spoiled is not None:
            return f"{grounds.spoiled} changed during the call"
        changed = self._changed(grounds, in_copy)
        return None if changed is None else f"{changed} changed"

    def names_the_same(self, outset: InputState, names: list[str], grounds: Dependencies) -> bool:
        """Given grounds that hold. An item names as its own only the files that exist."""
        if names in (outset.names, [*outset.names, _ALL_SEARCHES]):
            return True  # adding `inputs=` only to depend on less asks nothing new
        dropped = set(names) - set(outset.names)
        return outset.made >= set(outset.names) - set(names) and all(
            grounds.files.get(path, MISSING) != MISSING and self._content(path) == MISSING
            for path in dropped
        )

    def _changed(self, grounds: Dependencies, in_copy: bool) -> str | None:
        for path, content in grounds.files.items():
            if not self._own.same("disk", path, content, self._content(path), undone=in_copy):
                return path
        for absolute, relative, content in grounds.outside:
            beside = posixpath.normpath(posixpath.join(self._root, relative))
            present = self._content(beside)
            # Under a root that has moved, the file moved along, stayed, or is on another machine.
            if beside != absolute and present == MISSING:
                present = self._content(absolute)
            if present != content and (beside == absolute or present != MISSING):
                return absolute
        for scope in grounds.scopes:
            if changed := self._watcher.changed_since(grounds.tree, scope, undone=in_copy):
                return changed
        for scope, digest in grounds.unlisted:
            if self._unlisted.state(scope)[0] != digest:
                return _name_of(scope)
        return None

    def _add_file(self, grounds: Dependencies, path: str, content: str) -> None:
        if not _is_absolute(path):
            grounds.files[path] = content
        else:
            grounds.outside.append((path, posixpath.relpath(path, self._root), content))

    def _add_search(self, grounds: Dependencies, search: Search) -> list[str]:
        """Returns the search's target if that turns out to be one file."""
        folder = self._clean(search.folder)
        if _is_absolute(folder) or folder.partition("/")[0] == "..":
            scope = WHOLE
        elif folder and self._content(folder) not in (FOLDER, MISSING):
            return [folder]
        else:
            scope = SearchScope.of_search(folder, search.glob)
        if scope not in grounds.scopes:
            grounds.scopes.append(scope)
            if self._unlisted.includes(SearchScope(scope.folder)):
                grounds.unlisted.append((scope, self._unlisted.state(scope)[0]))
        return []

    def _add_tree(self, grounds: Dependencies, start: int, late: int) -> None:
        if WHOLE in grounds.scopes:
            grounds.scopes = [WHOLE]
        tree = self._watcher.tree()
        tree.save(self._journal)
        grounds.tree = tree.id
        grounds.spoiled = grounds.spoiled or self._watcher.touched_since(start, grounds.scopes)
        for scope, digest in grounds.unlisted:
            present, touched = self._unlisted.state(scope)
            if present != digest or touched >= late:
                grounds.spoiled = _name_of(scope)

    def _deleted_at(self, path: str, start: int, *, scanned: bool) -> int:
        """When a missing file may have gone, or 0 if nothing suggests that it was there."""
        if _is_absolute(path):
            return 0
        bound = self._own.touched_at(path, None)
        if bound < start:
            self._found_missing.add(path)
            return 0
        if scanned:
            return bound if self._is_listed(path, start) else 0
        return 0 if path in self._found_missing or self._has_new_output(path, bound) else bound

    def _is_listed(self, path: str, start: int) -> bool:
        """Is it in the tree, or was it until `start`?"""
        return path in self._watcher.tree().ids or self._watcher.was_touched(path, start)

    def _has_new_output(self, path: str, since: int) -> bool:
        """Does a cache or a log that appeared beside the path explain its folder's time?"""
        folder = posixpath.dirname(path)
        with suppress(OSError):
            beside = [posixpath.join(folder, p.name) for p in Path(self._root, folder).iterdir()]
            outputs = [p for p in beside if any(map(self._project.is_output, (p, f"{p}/")))]
            return any(self._own.written_at(p, self._own.stamp(p)) >= since for p in outputs)
        return False

    def _absolute(self, path: str) -> str:
        return path if _is_absolute(path) else f"{self._root}/{path}"

    def _content(self, path: str) -> str:
        return self._project.contents.read(self._absolute(path))[0]

    def _read(self, path: str) -> tuple[str, int]:
        content, stamp = self._project.contents.read(self._absolute(path))
        return content, self._own.written_at(path, stamp)

    def _clean(self, path: str) -> str:
        path = posixpath.normpath(path.replace(os.sep, "/"))
        if _is_absolute(path):
            for root in (self._root, Path(self._root).resolve().as_posix()):
                if f"{path}/".startswith(f"{root}/"):
                    return path[len(root) + 1 :]
        return "" if path == "." else path


def _name_of(scope: SearchScope) -> str:
    return posixpath.join(scope.folder, scope.glob)


def _is_absolute(path: str) -> bool:
    return os.path.isabs(path)  # noqa: PTH117 (pathlib is too slow for every look-up)
