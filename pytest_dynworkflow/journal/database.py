"""The journal's SQLite file: its format, and how it is opened and set aside."""

from __future__ import annotations

import errno
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from pytest_dynworkflow.journal import migration
from pytest_dynworkflow.journal.redaction import Redactor
from pytest_dynworkflow.model.errors import SetupError

VERSION = 2
_APPLICATION_ID = int.from_bytes(b"dynw")
_WAIT_FOR_LOCK = 60.0
_EMPTY = 0

# `made` is in nanoseconds and `used` in days, both since 1970. `spoiled` names a file that was
# touched while the work ran. `trees` is a JSON list. A BLOB with a secret is sealed.
TABLES = {
    "answers": "item TEXT, key TEXT, made INT, used INT, fresh INT, parts BLOB, tree TEXT,"
    " spoiled BLOB, body BLOB, UNIQUE (item, key, made)",
    "items": "id TEXT PRIMARY KEY, workflow TEXT, made INT, used INT, finished INT, trees TEXT,"
    " head BLOB, body BLOB",
    "edits": "workflow BLOB, path BLOB, kind TEXT, after TEXT, origin TEXT, made INT,"
    " PRIMARY KEY (workflow, path, kind, after)",
    "trees": "id TEXT PRIMARY KEY, used INT, chunks TEXT",
    "chunks": "id TEXT PRIMARY KEY, data BLOB",
    "outputs": "path BLOB PRIMARY KEY, used INT",
    "shelves": "name TEXT, key BLOB, value BLOB, PRIMARY KEY (name, key)",
}

MARK_USED = "DO UPDATE SET used = excluded.used WHERE used < excluded.used"
"""Ends an insert so that a row which is there is written once a day at most."""


def today() -> int:
    """Return the number of days since 1970."""
    return int(time.time()) // 86_400


def files_of(path: Path) -> list[Path]:
    """Return the paths of a journal, its write-ahead log and that log's index."""
    return [path, Path(f"{path}-wal"), Path(f"{path}-shm")]


def is_journal(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                header = file.read(72)
            return header.startswith(b"SQLite") and int.from_bytes(header[68:]) == _APPLICATION_ID
    return False


def is_damage(error: BaseException) -> bool:
    if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return True
    return isinstance(error, sqlite3.Error) and str(error).startswith(
        ("no such table", "Could not decode", "unsupported file format")
    )


def is_lack_of_space(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    # SQLite reports an I/O error when it has no room for the index of its log.
    name = getattr(error, "sqlite_errorname", "")
    return name in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "SQLITE_IOERR_WRITE")


def in_memory() -> sqlite3.Connection:
    connection = _connect(":memory:")
    _create_tables(connection)
    return connection


def open_for_writing(path: Path, redactor: Redactor) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as on_error:
        connection = on_error.enter_context(closing(_connect(path.absolute().as_uri())))
        version = _version(connection, path)
        _use_write_ahead_log(connection)
        # A commit then survives a kill with no wait for the disk. A power cut loses the last few.
        connection.execute("PRAGMA synchronous = NORMAL")
        # Each checkpoint waits for the disk, and every worker waits for that.
        connection.execute("PRAGMA wal_autocheckpoint = 8000")
        if version == 1:
            migration.upgrade(connection, path, redactor)
        _create_tables(connection)
        on_error.pop_all()
    return connection


@contextmanager
def open_for_reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a journal without creating or changing any file, which SQLite's `mode=ro` would."""
    with ExitStack() as stack:
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        if files_of(path)[1].exists():
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "journal"
            for source, target in zip(files_of(path)[:2], files_of(copy), strict=False):
                with suppress(FileNotFoundError):
                    shutil.copyfile(source, target)
            uri = copy.as_uri()
        if path.exists():
            connection = stack.enter_context(closing(_connect(uri)))
            version = _version(connection, path)
            if version == 1:
                migration.read_as_upgraded(connection)
            if version != _EMPTY:
                yield connection
                return
        yield stack.enter_context(closing(in_memory()))


@contextmanager
def open_for_copying(path: Path, redactor: Redactor) -> Iterator[sqlite3.Connection]:
    """Open a journal for reading. Its rows come sealed, ready to go into another."""
    with open_for_reading(path) as connection:
        connection.row_factory = lambda _, row: redactor.seal_row(row)
        yield connection


def set_aside(path: Path) -> Path:
    """Move a damaged journal out of the way, and return its new path."""
    aside = path.with_name(f"{path.name}.damaged-{time.time_ns()}")
    for source, target in reversed(list(zip(files_of(path), files_of(aside), strict=True))):
        with suppress(FileNotFoundError):
            source.rename(target)
    return aside


def salvage(damaged: Path, target: sqlite3.Connection, redactor: Redactor) -> None:
    """Copy each table as far as it can be read."""
    with (
        suppress(sqlite3.Error, OSError, SetupError),
        open_for_copying(damaged, redactor) as source,
        target,
    ):
        target.execute("BEGIN IMMEDIATE")
        for table in TABLES:
            with suppress(sqlite3.Error):
                for row in source.execute(f"SELECT * FROM {table}"):
                    marks = ", ".join("?" * len(row))
                    target.execute(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", row)


def _connect(uri: str) -> sqlite3.Connection:
    return sqlite3.connect(
        uri, uri=True, timeout=_WAIT_FOR_LOCK, isolation_level=None, check_same_thread=False
    )


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """Return the journal's format, or _EMPTY. Raises SetupError for one that is not ours to use."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != _APPLICATION_ID:
        raise SetupError(f"{path} is another program's database; give the journal another path")
    if version > VERSION:
        raise SetupError(
            f"the journal {path} was written by a newer pytest-dynworkflow (format {version}; this"
            f" one reads format {VERSION}). Upgrade pytest-dynworkflow, or move the file away."
        )
    return int(version) if tables else _EMPTY


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    # When two runs switch a new file at once, one is refused without the usual wait.
    deadline = time.monotonic() + _WAIT_FOR_LOCK
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _create_tables(connection: sqlite3.Connection) -> None:
    """Create what is missing. It always writes, so a read-only file shows before any call."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for table, columns in TABLES.items():
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {VERSION}")


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
