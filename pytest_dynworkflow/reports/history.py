"""Which folder a run gets, who holds it, and what is kept of earlier runs."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import shutil
import sqlite3
import time
from pathlib import Path

from pytest_dynworkflow.model.edits import LANDED
from pytest_dynworkflow.project.hiding import hide_from_git

HISTORY = ".history"
KEPT_RUNS = 10
KEPT_PATCH_BYTES = 200_000_000

_ARCHIVED = re.compile(r"(\d{6,})-\d{8}-\d{6}")


def _connect(folder: Path, timeout: float) -> sqlite3.Connection:
    # An empty database serves as the lock. SQLite's lock is portable, ends with its process, is
    # not inherited by forked workers, and also holds between two runs in one process.
    lock = folder.parent / ".locks" / folder.name
    return sqlite3.connect(lock, timeout=timeout, isolation_level=None, check_same_thread=False)


def is_live(folder: Path) -> bool:
    if not (folder.parent / ".locks" / folder.name).is_file():
        return False
    try:
        with contextlib.closing(_connect(folder, timeout=0)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def claim(runs: Path, stem: str) -> tuple[Path, sqlite3.Connection]:
    """`runs/<stem>`, or `<stem>.2` and so on while that is live. Closing the lock frees it."""
    (runs / ".locks").mkdir(parents=True, exist_ok=True)
    hide_from_git(runs)
    numbers = itertools.count(2)
    folder = runs / stem
    while True:
        # The wait outlasts a probe by `is_live`.
        lock = _connect(folder, timeout=0.1)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            lock.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            folder = runs / f"{stem}.{next(numbers)}"
        else:
            return folder, lock


def earlier_runs(shelf: Path) -> list[tuple[int, Path]]:
    """The numbered runs in one folder of the history, oldest first."""
    names = (_ARCHIVED.fullmatch(path.name) for path in shelf.iterdir())
    return sorted((int(name[1]), shelf / name[0]) for name in names if name)


def archive(folder: Path) -> None:
    """Move the run in `folder`, which the caller has claimed, to the history."""
    if not folder.exists():
        return
    shelf = folder.parent / HISTORY / folder.name
    shelf.mkdir(parents=True, exist_ok=True)
    earlier = earlier_runs(shelf)
    number = earlier[-1][0] + 1 if earlier else 1
    ended = time.strftime("%Y%m%d-%H%M%S", time.localtime(folder.stat().st_mtime))
    folder.rename(shelf / f"{number:06}-{ended}")


def prune(folder: Path) -> None:
    """Delete all but the latest runs in the history of `folder`, which the caller has claimed."""
    shelf = folder.parent / HISTORY / folder.name
    for _, old in earlier_runs(shelf)[:-KEPT_RUNS]:
        # A run whose patches cannot be rescued stays, and is tried again next time.
        with contextlib.suppress(OSError):
            if not old.is_symlink():
                _rescue_patches(old, shelf / "patches")
                shutil.rmtree(old)


def _rescue_patches(old: Path, rescued: Path) -> None:
    patches = set(old.glob("diffs/*.patch"))
    if not patches:
        return
    # A killed run has no items.json, and then any of its patches may be the only copy.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        items = json.loads((old / "items.json").read_bytes())["items"]
        edits = [item["edit"] for item in items if item["edit"]]
        patches -= {old / (e["patch_file"] or "") for e in edits if e["state"] in LANDED}
    if not patches:
        return
    rescued.mkdir(exist_ok=True)
    for patch in patches:
        patch.replace(rescued / patch.name)
    size = 0
    for patch in sorted(rescued.glob("*.patch"), key=lambda path: -path.stat().st_mtime):
        size += patch.stat().st_size
        if size > KEPT_PATCH_BYTES and old / "diffs" / patch.name not in patches:
            patch.unlink()
