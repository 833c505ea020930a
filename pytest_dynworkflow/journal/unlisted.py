"""Folders and globs that git ignores, yet that a call named or searched: `inputs=["build"]`."""

from __future__ import annotations

import os
import posixpath
import time
from bisect import bisect_left
from pathlib import Path

from pytest_dynworkflow.journal import clock
from pytest_dynworkflow.journal.scopes import WHOLE, SearchScope, covers
from pytest_dynworkflow.journal.snapshots import StoredSnapshot
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.contents import Stamp, stamp_of
from pytest_dynworkflow.project.index import GENERATED_FOLDERS, INSTALLED_FOLDERS, is_environment
from pytest_dynworkflow.project.project import Project

# Past this, sizes and times stand in for contents: quick, though a moved copy then misses.
_MOST_BYTES_HASHED = 256 * 2**20
_NOT_ENTERED = frozenset((".git", *GENERATED_FOLDERS, *INSTALLED_FOLDERS))
_FOLDER_KEEPERS = (".gitkeep", ".keep", ".gitignore", "README.md")


class UnlistedFiles:
    def __init__(self, project: Project, watcher: ChangeWatcher) -> None:
        self._project = project
        self._watcher = watcher
        self._tree: StoredSnapshot | None = None
        self._included: dict[SearchScope, bool] = {}
        self._check = -1
        self._states: dict[SearchScope, tuple[str, int]] = {}

    def includes(self, scope: SearchScope) -> bool:
        """Does git list nothing here, beyond a file that only keeps the folder in being?"""
        if scope == WHOLE:
            return False
        tree = self._watcher.tree()
        if tree is not self._tree:
            self._tree, self._included = tree, {}
        if scope not in self._included:
            self._included[scope] = not _lists_any(tree.names, scope)
        return self._included[scope]

    def state(self, scope: SearchScope) -> tuple[str, int]:
        """A digest of the files on disk, and when one was last touched. As fresh as the tree."""
        self._watcher.tree()
        if self._check != self._watcher.checks:
            self._check = self._watcher.checks
            self._states.clear()
        if scope not in self._states:
            start = time.monotonic()
            self._states[scope] = self._read(scope)
            self._watcher.charge(time.monotonic() - start)
        return self._states[scope]

    def _read(self, scope: SearchScope) -> tuple[str, int]:
        stamps = self._walk(scope)
        too_big = sum(stamp[2] for stamp in stamps.values()) > _MOST_BYTES_HASHED
        parts: list[str] = []
        for path, stamp in sorted(stamps.items()):
            on_disk = posixpath.join(self._project.root, path)
            content = stamp[1:3] if too_big else self._project.contents.read(on_disk)[0]
            parts += path, str(content)
        return digest(*parts), max(map(clock.touched_at, stamps.values()), default=0)

    def _walk(self, scope: SearchScope) -> dict[str, Stamp]:
        top = self._project.root / scope.folder
        listed = self._watcher.tree().ids
        stamps = {}
        for folder, inner, names in os.walk(top):
            here = Path(folder)
            inner[:] = [n for n in inner if n not in _NOT_ENTERED and not is_environment(here / n)]
            for name in names:
                path = posixpath.join(scope.folder, (here / name).relative_to(top).as_posix())
                if path in listed or not covers(scope)(path) or not self._watcher.counts(path):
                    continue
                try:
                    stamps[path] = stamp_of((here / name).stat())
                except OSError:
                    continue
        return stamps


def _lists_any(names: list[str], scope: SearchScope) -> bool:
    prefix = f"{scope.folder}/" if scope.folder else ""
    keepers = [prefix + name for name in _FOLDER_KEEPERS if prefix]
    for position in range(bisect_left(names, prefix), len(names)):
        name = names[position]
        if not name.startswith(prefix):
            break
        if name not in keepers and covers(scope)(name):
            return True
    return False
