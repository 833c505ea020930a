"""Reads and writes a tree of files, fast when little has changed, and never through a link."""

from __future__ import annotations

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_dynworkflow.project.ignore import name_with_slash
from pytest_dynworkflow.project.snapshot import EXECUTABLE, LINK, REGULAR, Entry, Snapshot, parents
from pytest_dynworkflow.project.stat_cache import StatCache
from pytest_dynworkflow.workspace.objects import ObjectStore


class Layout:
    """The folders that some paths make up. In this module a folder's path ends in a slash."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = frozenset(paths)
        self.files: dict[str, set[str]] = defaultdict(set)
        self.folders: dict[str, set[str]] = defaultdict(set)
        for path in self.paths:
            self.files[path[: path.rfind("/") + 1]].add(path)
        for folder in list(self.files):
            for parent in parents(folder):
                self.folders[parent[: parent.rfind("/") + 1]].add(f"{parent}/")


class WorkTree:
    """A folder on disk, whose files are read into the object store and written from it."""

    def __init__(self, root: Path, objects: ObjectStore) -> None:
        self.root = root
        self._prefix = f"{root}/"
        self._objects = objects
        self._listings: StatCache[set[str]] = StatCache()
        self._entries: StatCache[Entry] = StatCache()

    def survey(self, layout: Layout) -> tuple[list[str], list[str]]:
        """Return the layout's files that exist, and the topmost paths that are no part of it."""
        present: list[str] = []
        extra: list[str] = []
        folders = [""]
        for folder in folders:
            found = self.children(folder)
            present += found & layout.files[folder]
            folders += found & layout.folders[folder]
            extra += found.difference(layout.files[folder], layout.folders[folder])
        return present, extra

    def expand(
        self, paths: list[str], stop_at: Callable[[list[str]], Collection[str]]
    ) -> tuple[set[str], set[str]]:
        """Return these paths with all below them, and the paths at which `stop_at` stopped that."""
        found: set[str] = set()
        stops: set[str] = set()
        while paths:
            stops.update(stop_at(paths))
            kept = [path for path in paths if path not in stops]
            found.update(kept)
            paths = [child for path in kept if path[-1] == "/" for child in self.children(path)]
        return found, stops

    def children(self, folder: str) -> set[str]:
        """Return the paths directly in a folder, or none if it cannot be listed."""
        began = time.time_ns()
        try:
            status = os.lstat(self._prefix + folder)
            found = self._listings.get(folder, status)
            if found is None:
                with os.scandir(self._prefix + folder) as entries:
                    found = {folder + name_with_slash(entry) for entry in entries}
                self._listings.put(folder, status, found, began)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return set()
        return found

    def read(self, paths: Iterable[str]) -> Snapshot:
        """Read paths that a survey found, and store their contents. Only files and links count."""
        ids = {}
        modes = {}
        began = time.time_ns()
        cached = self._entries.get
        with self._anchor() as (prefix, folder):
            for path in paths:
                try:
                    status = os.lstat(prefix + path, dir_fd=folder)
                    entry = cached(path, status) or self._load(path, status, began)
                except (FileNotFoundError, NotADirectoryError):
                    continue
                if entry is not None:
                    mode, ids[path] = entry
                    if mode != REGULAR:
                        modes[path] = mode
        return Snapshot(ids, modes)

    def entry(self, path: str) -> Entry | None:
        """Return the file at any path. Nothing lies beyond a link."""
        if self.is_blocked(path):
            return None
        return self.read([path]).entry(path)

    def is_blocked(self, path: str) -> bool:
        """Return whether there is a link or a file where this path needs a folder."""
        folders = (self.root / parent for parent in parents(path))
        return any(folder.is_symlink() or folder.is_file() for folder in folders)

    def create(self, path: str, entry: Entry, permissions: int | None = None) -> None:
        """Write a file that is not there yet. The entry alone decides if it can be executed."""
        target = Path(self._prefix + path)
        if not target.parent.is_dir():
            target.parent.mkdir(parents=True)
        if entry.mode == LINK:
            target.symlink_to(os.fsdecode(self._objects.get(entry.blob)))
            return
        mode = _permissions_for(entry, 0o666 if permissions is None else permissions)
        with open(target, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            self._objects.copy_to(entry.blob, file)
        if permissions is not None:
            target.chmod(mode)

    def permissions(self, path: str) -> int | None:
        with suppress(OSError):
            mode = os.lstat(self._prefix + path).st_mode
            if stat.S_ISREG(mode):
                return stat.S_IMODE(mode)
        return None

    def prune(self, path: str) -> None:
        """Remove the folders above a path that are empty, as git does."""
        with suppress(OSError):
            for parent in reversed(parents(path)):
                (self.root / parent).rmdir()

    @contextmanager
    def _anchor(self) -> Iterator[tuple[str, int | None]]:
        """Yield how to look files up. From the open root, the kernel skips the folders above it."""
        try:
            folder = os.open(self.root, os.O_RDONLY)
        except OSError:  # as on Windows
            yield self._prefix, None
            return
        try:
            yield "", folder
        finally:
            os.close(folder)

    def _load(self, path: str, status: os.stat_result, began: int) -> Entry | None:
        file = self._prefix + path
        if stat.S_ISLNK(status.st_mode):
            target = os.readlink(file)  # noqa: PTH115 (Path.readlink would tidy it)
            entry = Entry(LINK, self._objects.put(os.fsencode(target)))
        elif stat.S_ISREG(status.st_mode):
            mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else REGULAR
            entry = Entry(mode, self._objects.put_file(file))
        else:
            return None
        self._entries.put(path, status, entry, began)
        return entry


def _permissions_for(entry: Entry, permissions: int) -> int:
    """Return the permissions, changed only if they disagree with the entry on being executable."""
    is_executable = bool(permissions & stat.S_IXUSR)
    if entry.mode == EXECUTABLE and not is_executable:
        return permissions | (permissions & 0o444) >> 2
    if entry.mode != EXECUTABLE and is_executable:
        return permissions & ~0o111
    return permissions
