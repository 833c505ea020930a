"""The run folders of a project: the lock on a live one, and the history of earlier ones."""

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
from pytest_dynworkflow.project import locks
from pytest_dynworkflow.project.outputs import hide_from_git

HISTORY = ".history"
KEPT_RUNS = 10
KEPT_PATCH_BYTES = 200_000_000

_ARCHIVED = re.compile(r"(\d{6,})-\d{8}-\d{6}")


def _lock_file(folder: Path) -> Path:
    return folder.parent / ".locks" / folder.name


def _history_of(folder: Path) -> Path:
    return folder.parent / HISTORY / folder.name


def is_live(folder: Path) -> bool:
    """Return whether a run holds the lock on this folder."""
    return locks.is_held(_lock_file(folder))


def claim(runs: Path, stem: str) -> tuple[Path, sqlite3.Connection]:
    """Lock `runs/<stem>`, or `<stem>.2` and so on if it is live. Closing the lock frees it.

    Shards run at once, and so may two workflows with the same stem.
    """
    (runs / ".locks").mkdir(parents=True, exist_ok=True)
    hide_from_git(runs)
    numbers = itertools.count(2)
    folder = runs / stem
    while True:
        try:
            return folder, locks.acquire(_lock_file(folder))
        except locks.LockHeld:
            folder = runs / f"{stem}.{next(numbers)}"


def _archived_runs(history: Path) -> list[tuple[int, Path]]:
    """Return the runs in one workflow's history with their numbers, oldest first."""
    names = (_ARCHIVED.fullmatch(path.name) for path in history.iterdir())
    return sorted((int(name[1]), history / name[0]) for name in names if name)


def archive(folder: Path) -> None:
    """Move the run in `folder`, which the caller has claimed, to the history."""
    if not folder.exists():
        return
    history = _history_of(folder)
    history.mkdir(parents=True, exist_ok=True)
    number = 1 + max((number for number, _ in _archived_runs(history)), default=0)
    ended = time.strftime("%Y%m%d-%H%M%S", time.localtime(folder.stat().st_mtime))
    folder.rename(history / f"{number:06}-{ended}")


def prune(folder: Path) -> None:
    """Delete all but the latest runs in the history of `folder`, which the caller has claimed."""
    history = _history_of(folder)
    for _, old in _archived_runs(history)[:-KEPT_RUNS]:
        # A run whose patches cannot be rescued stays, and is tried again next time.
        with contextlib.suppress(OSError):
            if not old.is_symlink():
                _rescue_patches(old, history / "patches")
                shutil.rmtree(old)


def _rescue_patches(old: Path, rescued: Path) -> None:
    """Move the patches that never landed out of a run that is about to be deleted."""
    patches = set(old.glob("diffs/*.patch"))
    if patches:
        patches -= _landed_patches(old)
    if not patches:
        return
    rescued.mkdir(exist_ok=True)
    just_moved = {patch.replace(rescued / patch.name) for patch in patches}
    size = 0
    for patch in sorted(rescued.glob("*.patch"), key=lambda path: -path.stat().st_mtime):
        size += patch.stat().st_size
        if size > KEPT_PATCH_BYTES and patch not in just_moved:
            patch.unlink()


def _landed_patches(old: Path) -> set[Path]:
    try:
        items = json.loads((old / "items.json").read_bytes())["items"]
        edits = [item["edit"] for item in items if item["edit"]]
        landed = [edit["patch_file"] for edit in edits if edit["state"] in LANDED]
        return {old / file for file in landed if file}
    except (OSError, ValueError, KeyError, TypeError):
        # A killed run has no items.json, and then any of its patches may be the only copy.
        return set()
