"""Reading and writing a tree of files, fast when little has changed, and never through a link."""

from __future__ import annotations

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_dynworkflow.project.contents import Stamp, is_settled, stamp_of
from pytest_dynworkflow.workspace.objects import (
    EXECUTABLE,
    LINK,
    REGULAR,
    Entry,
    Files,
    Objects,
    parents,
)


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
    def __init__(self, root: Path, objects: Objects) -> None:
        self.root = root
        self._prefix = f"{root}/"
        self._objects = objects
        self._listings: dict[str, tuple[Stamp, set[str]]] = {}
        self._entries: dict[str, tuple[Stamp, Entry]] = {}

    def survey(self, layout: Layout) -> tuple[list[str], list[str]]:
        """The layout's files that exist, and the topmost paths that are no part of it."""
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
        """These paths and all below them, apart from where `stop_at` stopped; and those stops."""
        found: set[str] = set()
        stops: set[str] = set()
        while paths:
            stops.update(stop_at(paths))
            kept = [path for path in paths if path not in stops]
            found.update(kept)
            paths = [child for path in kept if path[-1] == "/" for child in self.children(path)]
        return found, stops

    def children(self, folder: str) -> set[str]:
        now = time.time_ns()
        try:
            stamp = stamp_of(os.lstat(self._prefix + folder))
            known = self._listings.get(folder)
            if known is not None and known[0] == stamp:
                return known[1]
            with os.scandir(self._prefix + folder) as entries:
                found = {
                    f"{folder}{e.name}/" if e.is_dir(follow_symlinks=False) else folder + e.name
                    for e in entries
                }
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return set()
        if is_settled(stamp, now):
            self._listings[folder] = stamp, found
        return found

    def read(self, paths: Iterable[str]) -> Files:
        """Paths that a survey found. Whatever is neither a file nor a link is left out."""
        files = {}
        now = time.time_ns()
        with self._anchor() as (prefix, folder):
            for path in paths:
                try:
                    status = os.lstat(prefix + path, dir_fd=folder)
                    stamp = stamp_of(status)
                    known = self._entries.get(path)
                    if known is not None and known[0] == stamp:
                        files[path] = known[1]
                    elif entry := self._load(self._prefix + path, status.st_mode):
                        files[path] = entry
                        if is_settled(stamp, now):
                            self._entries[path] = stamp, entry
                except (FileNotFoundError, NotADirectoryError):
                    continue
        return files

    def entry(self, path: str) -> Entry | None:
        """Any path. Nothing lies beyond a link."""
        return None if self.is_blocked(path) else self.read([path]).get(path)

    def is_blocked(self, path: str) -> bool:
        """Is there a link or a file where this path needs a folder?"""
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
        mode = 0o666 if permissions is None else permissions
        if bool(mode & stat.S_IXUSR) != (entry.mode == EXECUTABLE):
            mode = mode | (mode & 0o444) >> 2 if entry.mode == EXECUTABLE else mode & ~0o111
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
        """Looking a file up from the open root spares the kernel the folders above it."""
        try:
            folder = os.open(self.root, os.O_RDONLY)
        except OSError:  # as on Windows
            yield self._prefix, None
            return
        try:
            yield "", folder
        finally:
            os.close(folder)

    def _load(self, path: str, mode: int) -> Entry | None:
        if stat.S_ISLNK(mode):
            # Path.readlink would tidy the target.
            return Entry(LINK, self._objects.put(os.fsencode(os.readlink(path))))  # noqa: PTH115
        if not stat.S_ISREG(mode):
            return None
        return Entry(EXECUTABLE if mode & stat.S_IXUSR else REGULAR, self._objects.put_file(path))
