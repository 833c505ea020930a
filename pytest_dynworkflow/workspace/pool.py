"""Private copies of the project, for items to edit and test in."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from pytest_dynworkflow.model.bases import Base, BaseFile
from pytest_dynworkflow.model.edits import Edit
from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workspace.folder import CopyFolder
from pytest_dynworkflow.workspace.objects import (
    Entry,
    Files,
    differences,
    fingerprint,
    outcome,
    overlaid,
    parents,
)
from pytest_dynworkflow.workspace.patches import Conflict, make_edit, merge, read_edit
from pytest_dynworkflow.workspace.repository import CopyRepository
from pytest_dynworkflow.workspace.source import Snapshot, SourceTree
from pytest_dynworkflow.workspace.store import CopyStore, remove


class CopyPool:
    """Thread-safe. Each process makes its own, and touches no file before the first copy."""

    def __init__(self, project: Project, *, remote: bool = False) -> None:
        self.remote = remote
        self._project = project
        self._lock = threading.RLock()
        self._filling = threading.Lock()
        self._source: SourceTree | None = None
        self._history: CopyRepository | None = None
        self._free: list[CopyFolder] = []
        self._numbers = itertools.count()
        self._unstored: list[BaseFile] = []
        self._landed: dict[str, Entry | None] = {}

    @property
    def source(self) -> SourceTree:
        with self._lock:
            if self._source is None:
                self._source = SourceTree(self._project, CopyStore(self._project.root))
            return self._source

    @property
    def history(self) -> CopyRepository:
        with self._lock:
            if self._history is None:
                self._history = CopyRepository(self.source)
            return self._history

    def acquire(self, base: Base) -> Copy:
        """A copy of the user's tree as it is now, with the base laid over it."""
        with self._lock, _explained():
            # The controller tells of a landing only once, so no failure here may lose it.
            self._unstored += base.landed
            objects = self.source.store.objects
            self._landed = self._landed | objects.put_all(self._unstored)
            self._unstored = []
            laid = self._landed | objects.put_all(base.files)
            now = self.source.read()
        start = replace(now, files=overlaid(now.files, laid))
        return Copy(self, self._take(), start, now.files, base.token)

    @contextmanager
    def holding(self, snapshot: Snapshot) -> Iterator[Copy]:
        """A copy of a tree that has been read before."""
        with self._filling:  # side by side, threads would only fight over the interpreter's lock
            copy = Copy(self, self._take(), snapshot, snapshot.files)
        try:
            yield copy
        finally:
            copy.release()

    def give_back(self, slot: CopyFolder) -> None:
        with self._lock:
            if self._source is not None:
                self._free.append(slot)

    def close(self) -> None:
        with self._lock:
            source, self._source, self._history, self._free = self._source, None, None, []
        if source is not None:
            source.store.close()

    def _take(self) -> CopyFolder:
        with self._lock, _explained():
            if self._free:
                return self._free.pop()
            return CopyFolder(
                self.source.store.path / "copies" / str(next(self._numbers)), self.source
            )


class Copy:
    """One item's files. Its methods are for one thread at a time."""

    def __init__(
        self, pool: CopyPool, slot: CopyFolder, start: Snapshot, original: Files, token: str = ""
    ) -> None:
        self.path: Path = slot.path
        self.taken = start.taken
        """The time just before the user's tree was read."""
        self._pool = pool
        self._slot = slot
        self._store = pool.source.store
        self._start = start
        self._original = original
        self._token = token
        self._marks: dict[str, Files] = {}
        self._edits: dict[tuple[str | None, str], Edit] = {}
        self._released = False
        with _explained():
            self.env = slot.prepare(start.supplies)
            """Variables that make commands test the copy."""
            try:
                self._plant()
            except PermissionError:  # the last item took away our rights to a file or folder
                remove(self.path)
                self._plant()

    def _plant(self) -> None:
        self._slot.reset(self._start.files)
        self._pool.history.plant(self.path, self._slot.as_shown(self._start.files))

    def mark(self) -> str:
        """Remember the files as they are. Equal files give equal marks."""
        with _explained():
            files = self._slot.read()
        mark = next((mark for mark, known in self._marks.items() if known == files), None)
        if mark is None:
            mark = fingerprint(files)
            self._marks[mark] = files
        return mark

    def edit(self, since: str | None = None, until: str | None = None) -> Edit:
        """What has changed between two marks, which default to the start and to now."""
        until = until or self.mark()
        with _explained():
            if since is None and self._token:
                # Spares the lander this item's checks if it arrives at the very same tree.
                self._store.note("tested", self._token, until)
            old = self._start.files if since is None else self._marks[since]
            sides = None if old == self._start.files else since, until
            if sides not in self._edits:
                self._edits[sides] = make_edit(self._store, old, self._marks[until])
            return self._edits[sides]

    def command(self, argv: list[str]) -> list[str]:
        """With a program of the user's virtual environment taken from this copy's layer over it."""
        return [self._slot.layers.moved(argv[0]), *argv[1:]]

    def links_opened(self) -> AbstractContextManager[None]:
        """Around a command of the workflow. For agents, no link leads out of the copy."""
        return self._slot.links.opened()

    def apply(self, edit: Edit, mark: str | None = None) -> bool:
        """False, with nothing changed, if it does not fit. True too if it is there already.

        A mark that was only just made spares another look at every file.
        """
        with _explained(), suppress(Conflict):
            files = self._slot.read() if mark is None else self._marks[mark]
            writes = outcome(merge(self._store, read_edit(self._store, edit, files.get), files.get))
            result = overlaid(files, writes)
            new = writes.keys() - files.keys()
            if not new or result.keys().isdisjoint(p for path in result for p in parents(path)):
                self._slot.change(files, writes)
                return True
        return False

    def restore(self, mark: str | None = None) -> None:
        """Go back to a mark, keeping ignored files; or to the very start, without them."""
        with _explained():
            if mark is None:
                self._slot.reset(self._start.files)
            else:
                files = self._slot.read()
                self._slot.change(files, outcome(differences(files, self._marks[mark])))

    def ignored_writes(self) -> list[str]:
        """Files that were written here but are no part of the edit, as git ignores them."""
        with _explained():
            return self._slot.ignored_writes()

    @property
    def too_large(self) -> list[str]:
        """The user's ignored files and folders that this copy lacks."""
        return self._start.supplies.too_large

    @contextmanager
    def at_start(self) -> Iterator[Copy]:
        """A second copy, which holds the starting tree."""
        with self._pool.holding(self._start) as copy:
            yield copy

    def escaped(self) -> list[str]:
        """Files of the user's tree that changed since `taken`, other than by a landing."""
        with _explained():
            changes = differences(self._original, self._pool.source.read().files)
        return sorted(
            path
            for path, entry in outcome(changes).items()
            if self._pool.remote or not self._store.noted("landed", path, entry)
        )

    def release(self) -> None:
        if not self._released:
            self._released = True
            self._pool.give_back(self._slot)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ItemError(
            f"cannot use the workspace: {error}. Workspaces are kept in the temporary folder; "
            "TMPDIR chooses another."
        ) from error
