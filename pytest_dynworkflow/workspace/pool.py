"""Hands out private copies of the project, and reuses their folders."""

from __future__ import annotations

import itertools
import threading
from dataclasses import replace

from pytest_dynworkflow.model.edits import Base, BaseFile
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.snapshot import Entry
from pytest_dynworkflow.workspace.copy import Copy, explaining_errors
from pytest_dynworkflow.workspace.folder import CopyFolder
from pytest_dynworkflow.workspace.repository import CopyRepository
from pytest_dynworkflow.workspace.source import SourceState, SourceTree
from pytest_dynworkflow.workspace.store import CopyStore


class CopyPool:
    """One process's copies. It is thread-safe, and touches no file before the first is taken."""

    def __init__(self, project: Project, *, remote: bool = False) -> None:
        """A `remote` process has a checkout of its own, into which nothing lands."""
        self._project = project
        self._remote = remote
        self._lock = threading.RLock()
        self._filling = threading.Lock()
        self._source: SourceTree | None = None
        self._repository: CopyRepository | None = None
        self._free: list[CopyFolder] = []
        self._numbers = itertools.count()
        self._unstored: list[BaseFile] = []
        self._landed: dict[str, Entry | None] = {}
        """For a remote process, all that has landed in the controller's tree."""

    @property
    def source(self) -> SourceTree:
        """The user's tree, which is opened on first use."""
        with self._lock:
            if self._source is None:
                self._source = SourceTree(self._project, CopyStore(self._project.root))
            return self._source

    def acquire(self, base: Base) -> Copy:
        """Return a copy of the user's tree as it is now, with the base laid over it."""
        with self._lock, explaining_errors():
            # The controller tells of a landing only once, so no failure here may lose it.
            self._unstored += base.landed
            objects = self.source.store.objects
            self._landed = self._landed | objects.put_all(self._unstored)
            self._unstored = []
            overlay = self._landed | objects.put_all(base.files)
            now = self.source.read()
        return self._fill(replace(now, files=now.files.overlaid(overlay)), now)

    def acquire_state(self, state: SourceState) -> Copy:
        """Return a copy of a tree that has been read before."""
        with self._filling:  # side by side, threads would only fight over the interpreter's lock
            return self._fill(state, state)

    def escaped_writes(self, copy: Copy) -> list[str]:
        """Return the user's files that changed since a copy was taken, other than by a landing."""
        with explaining_errors():
            changed = copy.original.overlay_to(self.source.read().files)
        if self._remote:
            return list(changed)
        store = self.source.store
        return [path for path, entry in changed.items() if not store.has_landed(path, entry)]

    def close(self) -> None:
        with self._lock:
            source = self._source
            self._source = None
            self._repository = None
            self._free = []
        if source is not None:
            source.store.close()

    def _fill(self, start: SourceState, original: SourceState) -> Copy:
        with self._lock, explaining_errors():
            source = self.source
            if self._repository is None:
                self._repository = CopyRepository(source)
            repository = self._repository
            if self._free:
                folder = self._free.pop()
            else:
                folder = CopyFolder(source.store.path / "copies" / str(next(self._numbers)), source)
        copy = Copy(source.store, folder, start, original.files, self._give_back)
        copy.fill(repository)
        return copy

    def _give_back(self, folder: CopyFolder) -> None:
        with self._lock:
            if self._source is not None:
                self._free.append(folder)
