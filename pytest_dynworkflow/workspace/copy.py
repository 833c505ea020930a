"""A private copy of the project, in which one item edits and tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from pytest_dynworkflow.model.edits import Edit
from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.project.snapshot import Snapshot, parents, result_of
from pytest_dynworkflow.workspace import patches
from pytest_dynworkflow.workspace.folder import CopyFolder
from pytest_dynworkflow.workspace.repository import CopyRepository
from pytest_dynworkflow.workspace.source import SourceState
from pytest_dynworkflow.workspace.store import CopyStore, remove


class Copy:
    """A copy's files, and what has changed in them. Its methods are for one thread at a time."""

    def __init__(
        self,
        store: CopyStore,
        folder: CopyFolder,
        start: SourceState,
        original: Snapshot,
        give_back: Callable[[CopyFolder], None],
    ) -> None:
        self.path: Path = folder.path
        self.start = start
        """What the copy began as."""
        self.original = original
        """The user's tree at that time, without the base that was laid over it."""
        self._store = store
        self._folder = folder
        self._give_back = give_back
        self._edits: dict[frozenset[object], Edit] = {}
        """The patches that are known already, by the changes that they make."""
        self._released = False

    def fill(self, repository: CopyRepository) -> None:
        """Write the starting files and their repository."""
        with explaining_errors():
            self._folder.prepare(self.start.ignored)
            try:
                self._write_start(repository)
            except PermissionError:  # the last item took away our rights to a file or folder
                remove(self.path)
                self._write_start(repository)

    def snapshot(self) -> Snapshot:
        """Return the files as they are now."""
        with explaining_errors():
            return self._folder.read()

    def edit(self, since: Snapshot | None = None, until: Snapshot | None = None) -> Edit:
        """Return what changed between two snapshots, which default to the start and to now."""
        old = since or self.start.files
        new = until or self.snapshot()
        changes = old.changes_to(new)
        key = frozenset(changes.items())
        if key not in self._edits:
            with explaining_errors():
                self._edits[key] = patches.make_edit(self._store, changes)
        return self._edits[key]

    def apply(self, edit: Edit, current: Snapshot | None = None) -> bool:
        """Apply an edit, and return whether it is in place. One that does not fit changes nothing.

        A snapshot that was only just taken spares another look at every file.
        """
        files = current or self.snapshot()
        with explaining_errors():
            try:
                changes = patches.read_edit(self._store, edit, files.entry)
                writes = result_of(patches.merge(self._store, changes, files.entry))
            except patches.Conflict:
                return False
            result = files.overlaid(writes)
            adds_files = any(path not in files for path in writes)
            if adds_files and _has_file_below_file(result):
                return False
            self._folder.change(files, writes)
        if patches.was_made_from(edit, changes):
            self._edits[frozenset(changes.items())] = edit
        return True

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. Ignored files, such as build outputs, stay as they are."""
        files = self.snapshot()
        with explaining_errors():
            self._folder.change(files, files.overlay_to(snapshot))

    def reset(self) -> None:
        """Go back to the very start, in ignored files too."""
        with explaining_errors():
            self._folder.reset(self.start.files)

    def ignored_writes(self) -> list[str]:
        """Return the files that were written here but are no part of the edit, being ignored."""
        with explaining_errors():
            return self._folder.ignored_writes()

    def command(self, argv: list[str]) -> list[str]:
        """Return the command, with a program of the user's environment taken from our layer."""
        return [self._folder.environment.program(argv[0]), *argv[1:]]

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to set on top of `environ`, so that commands test the copy."""
        return self._folder.environment.variables(environ)

    def links_opened(self) -> AbstractContextManager[None]:
        """Let links lead out of the copy during a command of the workflow. For agents none does."""
        return self._folder.links.opened()

    def close(self) -> None:
        """Give the folder back, for another copy."""
        if not self._released:
            self._released = True
            self._give_back(self._folder)

    def _write_start(self, repository: CopyRepository) -> None:
        self._folder.reset(self.start.files)
        repository.write(self.path, self._folder.as_shown(self.start.files))


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turn a failure of the disk into an error that says where copies are kept."""
    try:
        yield
    except OSError as error:
        raise ItemError(
            f"cannot use the workspace: {error}. Workspaces are kept in the temporary folder; "
            "TMPDIR chooses another."
        ) from error


def _has_file_below_file(files: Snapshot) -> bool:
    return any(parent in files for path in files.ids for parent in parents(path))
