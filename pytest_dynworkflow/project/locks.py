"""Locks between runs.

An empty database serves as a lock. SQLite's lock is portable, ends with its process, is not
inherited by forked workers, and also holds between two runs in one process.
"""

from __future__ import annotations

import sqlite3
from contextlib import closing
from pathlib import Path

# This outlasts a look by `is_held`.
_BRIEFLY = 0.1


class LockHeld(Exception):
    """Another run holds the lock."""


def acquire(file: Path, seconds: float = _BRIEFLY) -> sqlite3.Connection:
    """Take a lock, which closing the result frees. Raise LockHeld after that long, or OSError."""
    try:
        lock = _connect(file, seconds)
    except sqlite3.Error as error:
        raise OSError(f"cannot lock {file}: {error}") from error
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise LockHeld(file) from None
        raise OSError(f"cannot lock {file}: {error}") from error
    return lock


def is_held(file: Path) -> bool:
    """Return whether some run holds this lock."""
    if not file.is_file():
        return False
    try:
        with closing(_connect(file, 0)) as lock:
            lock.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _connect(file: Path, seconds: float) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout=seconds, isolation_level=None, check_same_thread=False)
