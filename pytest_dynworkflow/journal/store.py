"""The journal: a SQLite file that outlives kills, damage and cleaning, and that runs can share."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from pytest_dynworkflow.journal import database, migration, upkeep
from pytest_dynworkflow.journal.backup import JournalBackup, add_rows
from pytest_dynworkflow.journal.redaction import Redactor
from pytest_dynworkflow.model.errors import SetupError, WorkflowError
from pytest_dynworkflow.model.secrets import Mask, secret_variables
from pytest_dynworkflow.model.text import EXACT_TEXT

T = TypeVar("T")
Statement = tuple[str, Sequence[object]]

_NOT_KEPT = "Answers of this run cannot be kept, so a rerun will pay for them again."


class JournalFailed(WorkflowError):
    """The journal cannot be read or written, as on a full disk."""


class Journal:
    """The connection to a journal, made with `open`. It is thread-safe.

    `read`, `write` and `write_all` seal each blob that holds a secret, and unseal what they can.
    """

    def __init__(
        self, path: Path | None, backup: JournalBackup | None, read_only: bool, mask: Mask
    ) -> None:
        self.path = path
        self._backup = backup
        self.read_only = read_only
        self.notices: list[str] = []
        """What the user should be told about the journal. It grows during a run too."""
        self.redactor = Redactor(mask)
        self.restarts = 0
        """How often a damaged file was replaced. What was written before that may be gone."""
        self._lock = threading.RLock()
        self._resources = ExitStack()
        self._inode: int | None = None
        self._closed = False
        self._connection = self._connect()

    @classmethod
    def open(
        cls,
        path: Path | None,
        *,
        backup: JournalBackup | None = None,
        read_only: bool = False,
        mask: Mask | None = None,
    ) -> Journal:
        """With no path, or one that cannot be written, the journal lives in memory.

        `mask` has the secrets to keep out of it, by default those of the environment.
        Raises SetupError for a journal from a newer version, and JournalFailed on a full disk.
        """
        return cls(path, backup, read_only, mask or Mask(secret_variables(os.environ)))

    def table(self, name: str) -> KeyValueTable:
        return KeyValueTable(self, name)

    def read(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        sealed = self.redactor.seal_row(values)
        rows = self.run(lambda connection: connection.execute(query, sealed).fetchall())
        return list(map(self.redactor.unseal_row, rows))

    def write(self, statement: str, values: Sequence[object]) -> None:
        if not self.read_only:
            sealed = self.redactor.seal_row(values)
            self.run(lambda connection: connection.execute(statement, sealed))

    def write_all(self, statements: Iterable[Statement]) -> None:
        """Run the statements in one transaction."""
        listed = [(text, self.redactor.seal_row(values)) for text, values in statements]
        if listed and not self.read_only:
            self.transact(lambda connection: sum(connection.execute(*s).rowcount for s in listed))

    def transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def in_transaction(connection: sqlite3.Connection) -> T:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return work(connection)

        return self.run(in_transaction)

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do some work on the connection. If the file is damaged, replace it and try again."""
        with self._lock:
            try:
                try:
                    return work(self._connection)
                except sqlite3.Error as error:
                    if not database.is_damage(error):
                        raise
                    self._resources.close()
                    self._connection = self._connect(damage=error)
                    self.restarts += 1
                    return work(self._connection)
            except sqlite3.Error as error:
                raise self._failure(error) from error

    def close(self) -> None:
        """Bound the size. The last run to close leaves one self-contained file."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            with self._resources:
                if self._inode is None or self.path is None:
                    return
                try:
                    if self._connection.total_changes:
                        self.transact(upkeep.bound)
                except JournalFailed as error:
                    self.notices.append(str(error))
                if self._backup is not None:
                    self._close_with_backup(self.path, self._backup)

    def _close_with_backup(self, path: Path, backup: JournalBackup) -> None:
        """Leave the journal and its backup complete, even if one of them was deleted meanwhile."""
        try:
            with backup.locked():
                backup.restore()
                if _inode_of(path) != self._inode:
                    deleted = self._connection
                    self._connection = self._open_file(path, None)
                    add_rows(self._connection, deleted, source_is_later=True)
                    deleted.close()
                if backup.link():
                    self._resources.close()
                    backup.link()  # the last run to close has removed the log
                else:
                    backup.copy(self._connection)
                    self._resources.close()
                    backup.note_copied()
        except (sqlite3.Error, OSError, SetupError) as error:
            self.notices.append(f"The journal's backup {backup.path} is incomplete: {error}")

    def _failure(self, error: Exception) -> JournalFailed:
        return JournalFailed(
            f"cannot use the journal {self.path or 'in memory'}: {error}. Free some space"
            " on its disk or put it elsewhere, then rerun; earlier answers are kept."
        )

    def _connect(self, damage: Exception | None = None) -> sqlite3.Connection:
        path = self.path
        if path is None:
            return self._own(database.in_memory())
        try:
            if self.read_only and damage is None:
                return self._open_to_read(path)
            if not self.read_only:
                return self._open_to_write(path, damage)
        except (sqlite3.Error, OSError) as error:
            if damage is None and database.is_damage(error):
                self._resources.close()
                return self._connect(damage=error)
            # That passes, and a run that went on meanwhile would be paid for again afterwards.
            if database.is_lack_of_space(error) and not self.read_only:
                raise self._failure(error) from error
            damage = error
        self._inode = None
        if self.read_only:
            self.notices.append(f"The journal {path} cannot be read ({damage}).")
        else:
            self.notices.append(f"The journal {path} cannot be written ({damage}). {_NOT_KEPT}")
        connection = self._own(database.in_memory())
        database.salvage(path, connection, self.redactor)
        if self._backup is not None and self._backup.differs():
            database.salvage(self._backup.path, connection, self.redactor)
        return connection

    def _open_to_read(self, path: Path) -> sqlite3.Connection:
        backup = self._backup
        if backup is None or not backup.differs():
            return self._resources.enter_context(database.open_for_reading(path))
        if not path.exists():
            return self._resources.enter_context(database.open_for_reading(backup.path))
        both = self._own(database.in_memory())
        with database.open_for_reading(path) as source:
            add_rows(both, source, source_is_later=True)
        backup.add_to(both, self.redactor)
        return both

    def _open_to_write(self, path: Path, damage: Exception | None) -> sqlite3.Connection:
        backup = self._backup
        if backup is None:
            return self._open_file(path, damage)
        with backup.locked():
            backup.restore()
            differs = backup.differs()
            connection = self._open_file(path, damage)
            if differs:
                backup.add_to(connection, self.redactor)
            backup.link()
            return connection

    def _open_file(self, path: Path, damage: Exception | None) -> sqlite3.Connection:
        aside = None
        # Another run may have met the same damage first, and put a good file in its place.
        if damage is not None and _inode_of(path) == self._inode:
            aside = database.set_aside(path)
        self._inode = _inode_of(path)
        connection = self._own(database.open_for_writing(path, self.redactor))
        self._inode = _inode_of(path)
        if aside is not None:
            database.salvage(aside, connection, self.redactor)
            self.notices.append(
                f"The journal was damaged ({damage}) and is set aside as {aside}."
                " Answers that could not be read from it are asked again."
            )
        return connection

    def _own(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        return self._resources.enter_context(closing(connection))


class KeyValueTable:
    """A named set of keys and values in the journal.

    A value that holds a secret which has since changed reads as absent.
    """

    def __init__(self, journal: Journal, name: str) -> None:
        self._journal = journal
        self._redactor = journal.redactor
        self._name = name

    def get(self, key: str) -> bytes | None:
        query = "SELECT value FROM shelves WHERE name = ? AND key = ?"
        rows = self._journal.read(query, self._place(key))
        return self._redactor.restore(rows[0][0]) if rows else None

    def put(self, key: str, value: bytes) -> None:
        row = (*self._place(key), self._redactor.redact(value))
        self._journal.write("INSERT OR REPLACE INTO shelves VALUES (?, ?, ?)", row)

    def delete(self, key: str) -> None:
        self._journal.write("DELETE FROM shelves WHERE name = ? AND key = ?", self._place(key))

    def items(self) -> list[tuple[str, bytes]]:
        """Return all keys and values, sorted by key."""
        rows = self._journal.read("SELECT key, value FROM shelves WHERE name = ?", (self._name,))
        pairs = [
            (self._redactor.restore(key), self._redactor.restore(value)) for key, value in rows
        ]
        return sorted(
            (EXACT_TEXT.decode(k), v) for k, v in pairs if k is not None and v is not None
        )

    def _place(self, key: str) -> tuple[str, bytes]:
        return self._name, self._redactor.redact(EXACT_TEXT.encode(key))


def count_answers(path: Path, backup: JournalBackup | None = None) -> int:
    """Return how many answers a journal holds, which is 0 if it cannot be read."""
    with (
        suppress(WorkflowError),
        closing(Journal.open(path, backup=backup, read_only=True)) as journal,
    ):
        return int(journal.read("SELECT count(*) FROM answers")[0][0])
    return 0


def prune(
    path: Path,
    backup: JournalBackup | None = None,
    *,
    unused_days: int = 30,
    mask: Mask | None = None,
) -> int:
    """Drop the answers that no run has used for that many days, and say how many. 0 drops all."""
    if not path.exists() and not (backup and backup.differs()):
        return 0
    with closing(_open_on_disk(path, backup, mask)) as journal:
        first_kept = database.today() - unused_days + 1
        dropped = journal.transact(lambda db: upkeep.drop_used_before(db, first_kept))
        journal.run(lambda connection: migration.purge(connection, journal.redactor))
        return dropped


def merge(
    target: Path, sources: list[Path], mask: Mask | None = None, backup: JournalBackup | None = None
) -> int:
    """Add the sources' answers, outcomes and own edits to `target`. Returns how many answers."""
    for source in sources:
        if not source.is_file():
            raise SetupError(f"there is no journal at {source}; check the path")
    others = [source for source in sources if source.resolve() != target.resolve()]
    with closing(_open_on_disk(target, backup, mask)) as journal:
        return journal.transact(
            lambda db: sum(_copy_from(source, db, journal.redactor) for source in others)
        )


def _copy_from(source: Path, target: sqlite3.Connection, redactor: Redactor) -> int:
    try:
        with database.open_for_copying(source, redactor) as connection:
            return upkeep.copy_into(target, connection)
    except (sqlite3.Error, OSError) as error:
        raise SetupError(f"cannot merge the journal {source}: {error}. None was merged.") from error


def _open_on_disk(path: Path, backup: JournalBackup | None, mask: Mask | None) -> Journal:
    journal = Journal.open(path, backup=backup, mask=mask)
    if journal._inode is None:
        journal.close()
        raise SetupError(journal.notices[-1].removesuffix(_NOT_KEPT).strip())
    return journal


def _inode_of(path: Path) -> int | None:
    return path.stat().st_ino if path.exists() else None
