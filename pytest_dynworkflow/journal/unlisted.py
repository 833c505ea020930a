"""The files that git ignores, where a call named or searched them: `inputs=["build"]`."""

from __future__ import annotations

import os
import posixpath
import time
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_dynworkflow.journal import file_times
from pytest_dynworkflow.journal.dependencies import SearchScope, covers
from pytest_dynworkflow.journal.watcher import ChangeWatcher
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project import ignore
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.snapshot import Snapshot
from pytest_dynworkflow.project.stat_cache import Stamp, stamp_of

# Past this, sizes and times stand in for contents: quick, though a moved copy then misses.
_MOST_BYTES_HASHED = 256 * 2**20
_MOST_TIMES_READ = 20_000
_FOLDER_KEEPERS = (".gitkeep", ".keep", ".gitignore", "README.md")


class UnlistedState(NamedTuple):
    """The ignored files of a scope, as they are on disk."""

    digest: str
    last_write: int
    files: int


class UnlistedFiles:
    """Reads the files that the project's snapshot says nothing about."""

    def __init__(self, project: Project, watcher: ChangeWatcher) -> None:
        self._project = project
        self._watcher = watcher
        self._snapshot: Snapshot | None = None
        self._lists_nothing: dict[SearchScope, bool] = {}
        self._check = -1
        self._times_check = -1
        self._times = ""
        self._states: dict[SearchScope, UnlistedState] = {}

    def lists_nothing(self, scope: SearchScope) -> bool:
        """Return whether git lists nothing here, beyond a file that keeps the folder in being."""
        snapshot = self._watcher.snapshot()
        if snapshot is not self._snapshot:
            self._snapshot = snapshot
            self._lists_nothing.clear()
        if scope not in self._lists_nothing:
            self._lists_nothing[scope] = not _lists_any(snapshot.paths, scope)
        return self._lists_nothing[scope]

    def state(self, scope: SearchScope) -> UnlistedState:
        """Return the scope's state. It is read again whenever the project is checked again."""
        self._watcher.snapshot()
        if self._check != self._watcher.checks:
            self._check = self._watcher.checks
            self._states.clear()
        if scope not in self._states:
            start = time.monotonic()
            self._states[scope] = self._read(scope)
            self._watcher.charge(time.monotonic() - start)
        return self._states[scope]

    def times_of_all(self) -> str:
        """Return a digest of the times of all ignored files. It is read again after each check.

        A folder of packages counts as one file. Past a limit, the digest equals no other.
        """
        self._watcher.scan_once()
        if self._times_check != self._watcher.checks:
            start = time.monotonic()
            self._times_check = self._watcher.checks
            self._times = self._read_times()
            self._watcher.charge(time.monotonic() - start)
        return self._times

    def _read_times(self) -> str:
        root = self._project.root
        parts = []
        paths = self._project.ignored_paths()
        for path in paths:
            if ignore.is_byproduct(path) or not self._watcher.counts(path.removesuffix("/")):
                continue
            with suppress(OSError):
                if path.endswith("/") and not ignore.is_installed(root, path):
                    with os.scandir(root / path) as entries:
                        paths += [path + ignore.name_with_slash(entry) for entry in entries]
                else:
                    parts.append(f"{path} {stamp_of((root / path).stat())}")
            if len(paths) > _MOST_TIMES_READ:
                return os.urandom(16).hex()
        return digest(*sorted(set(parts)))

    def _read(self, scope: SearchScope) -> UnlistedState:
        stamps = self._walk(scope)
        too_big = sum(size for _, _, size, _ in stamps.values()) > _MOST_BYTES_HASHED
        parts: list[str] = []
        for path, (_, modified, size, _) in sorted(stamps.items()):
            if too_big:
                parts += path, str((modified, size))
            else:
                parts += path, self._project.content_id(path)
        last_write = max(map(file_times.touched_at, stamps.values()), default=0)
        return UnlistedState(digest(*parts), last_write, len(stamps))

    def _walk(self, scope: SearchScope) -> dict[str, Stamp]:
        top = self._project.root / scope.folder
        stamps = {}
        for folder, inner, names in os.walk(top):
            here = Path(folder)
            inner[:] = [name for name in inner if _is_entered(here, name)]
            for name in names:
                path = posixpath.join(scope.folder, (here / name).relative_to(top).as_posix())
                if self._watcher.is_listed(path) or not covers(scope)(path):
                    continue
                if not self._watcher.counts(path) or ignore.is_byproduct(name):
                    continue
                with suppress(OSError):
                    stamps[path] = stamp_of((here / name).stat())
        return stamps


def _is_entered(parent: Path, name: str) -> bool:
    return not ignore.is_byproduct(name) and not ignore.is_installed(parent, f"{name}/")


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
