"""Keeps a journal through `git clean` and the deletion of pytest's cache.

The backup is a hard link to each of the journal's files, in the project's state folder. So it is
never behind, not even after a kill, costs nothing to keep up, and holds nothing that the journal
has dropped. Where no link can be made, it is a copy that is written when the journal is closed.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from pytest_dynworkflow.journal import database, upkeep
from pytest_dynworkflow.journal.redaction import Redactor
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.places import state_folder
from pytest_dynworkflow.project import locks
from pytest_dynworkflow.project.outputs import make_state_folder

_WAIT_FOR_LOCK = 60.0


class JournalBackup:
    """The backup of one journal of a project. Whatever changes files needs `locked`."""

    def __init__(self, root: Path, journal: Path) -> None:
        self._root = root
        self._journal = journal
        place = journal.parent.resolve() / journal.name
        if place.is_relative_to(root):
            place = place.relative_to(root)
        self.path = state_folder(root, "journals") / f"{digest(place.as_posix())[:12]}.sqlite"
        self._draft = self.path.with_suffix(".draft")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs from opening or closing the journal, which makes and removes its log."""
        with ExitStack() as stack:
            with suppress(OSError, locks.LockHeld):  # a journal without a backup is still of use
                make_state_folder(self._root, "journals")
                lock = locks.acquire(self.path.with_suffix(".lock"), _WAIT_FOR_LOCK)
                stack.callback(lock.close)
            yield

    def differs(self) -> bool:
        """Return whether the backup may hold what the journal lacks, as after CI restored one."""
        if not os.path.exists(self.path):  # noqa: PTH110 (never raises)
            return False
        return not (_same_file(self.path, self._journal) or self._is_current_copy())

    def restore(self) -> None:
        """Put the journal back if it was deleted."""
        if not self.differs():
            return
        pairs = self._pairs()
        if self._journal.exists():
            # Another journal has taken its place. The log of a killed run would damage that one.
            for kept, file in pairs:
                if _same_file(kept, file):
                    file.unlink()
            return
        with suppress(sqlite3.Error), database.open_for_reading(self.path):
            pass  # one from a newer version is refused here, under its own name
        self._journal.parent.mkdir(parents=True, exist_ok=True)
        # The database comes last, so that it is never there without its log.
        for kept, file in reversed(pairs):
            file.unlink(missing_ok=True)
            if kept.exists():
                _link_or_copy(kept, file)

    def add_to(self, connection: sqlite3.Connection, redactor: Redactor) -> None:
        """Add what the backup holds to an open journal. Of a damaged one, add what can be read."""
        # Beside a linked backup the journal is a stranger. Beside a copy it is the later state.
        is_later = not self._marker_of_copy.exists()
        try:
            with database.open_for_copying(self.path, redactor) as source:
                add_rows(connection, source, source_is_later=is_later)
        except sqlite3.Error as error:
            if not database.is_damage(error):
                raise
            database.salvage(self.path, connection, redactor)

    def link(self) -> bool:
        """Make the backup a link to each file that the journal now has. Return whether it is."""
        pairs = self._pairs()
        try:
            if not _same_file(self.path, self._journal):
                self._draft.unlink(missing_ok=True)
                self._draft.hardlink_to(self._journal.resolve())
                self._replace_with_draft()
                self._marker_of_copy.unlink(missing_ok=True)
            for kept, file in pairs[1:]:
                if not _same_file(kept, file):
                    kept.unlink(missing_ok=True)
                    if file.exists():
                        kept.hardlink_to(file)
        except OSError:
            return False
        return True

    def copy(self, connection: sqlite3.Connection) -> None:
        """Make the backup a copy of the open journal. Raises OSError and sqlite3.Error."""
        self._draft.unlink(missing_ok=True)
        try:
            with closing(sqlite3.connect(self._draft)) as draft:
                connection.backup(draft)
            self._marker_of_copy.write_bytes(b"")
            self._replace_with_draft()
        finally:
            self._draft.unlink(missing_ok=True)

    def note_copied(self) -> None:
        """Note which state of the closed journal the copy is of."""
        self._marker_of_copy.write_bytes(self._journal_stamp())

    @property
    def _marker_of_copy(self) -> Path:
        return self.path.with_suffix(".copied")

    def _is_current_copy(self) -> bool:
        with suppress(OSError):
            return self._marker_of_copy.read_bytes() == self._journal_stamp()
        return False

    def _journal_stamp(self) -> bytes:
        status = self._journal.stat()
        return b"%d %d" % (status.st_size, status.st_mtime_ns)

    def _pairs(self) -> list[tuple[Path, Path]]:
        """Return each file of the backup with that of the journal, the database first."""
        files = database.files_of(self._journal.resolve())
        return list(zip(database.files_of(self.path), files, strict=True))

    def _replace_with_draft(self) -> None:
        for kept in database.files_of(self.path)[1:]:
            kept.unlink(missing_ok=True)
        self._draft.replace(self.path)


def backup_of(root: Path, journal: Path | None, cache: Path | None) -> JournalBackup | None:
    """Return a journal's backup. One outside both the project and pytest's cache has none."""
    if journal is None:
        return None
    is_cached = cache is not None and journal.is_relative_to(cache)
    if is_cached or journal.resolve().is_relative_to(root):
        return JournalBackup(root, journal)
    return None


def add_rows(
    target: sqlite3.Connection, source: sqlite3.Connection, *, source_is_later: bool
) -> None:
    """Add one journal of this checkout to another, with the tables that describe the checkout."""
    conflict = "REPLACE" if source_is_later else "IGNORE"
    with target:
        target.execute("BEGIN IMMEDIATE")
        upkeep.copy_into(target, source)
        rows = source.execute("SELECT * FROM shelves")
        target.executemany(f"INSERT OR {conflict} INTO shelves VALUES (?, ?, ?)", rows)


def _same_file(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        draft = target.with_name(f".{target.name}.draft")
        try:
            shutil.copyfile(source, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
