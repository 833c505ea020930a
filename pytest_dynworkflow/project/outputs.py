"""The files that a run writes into the project: finding them, and hiding them from git."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.model.places import RUNS, StateKind, state_folder


def hide_from_git(folder: Path) -> None:
    """Make the folder if need be, with a .gitignore that hides all of it."""
    folder.mkdir(parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    if ignore.is_symlink():
        return
    # A full disk may have left the file empty.
    if not ignore.exists() or not ignore.stat().st_size:
        ignore.write_bytes(b"*\n")


def make_state_folder(root: Path, kind: StateKind) -> Path:
    """Make the project's state folder of that kind if need be, and return it."""
    folder = state_folder(root, kind)
    folder.mkdir(parents=True, exist_ok=True)
    if folder.parent == root / RUNS:
        hide_from_git(folder.parent)
    return folder


def hide_journal(journal: Path, cache: Path) -> None:
    """Hide a journal that lies in pytest's cache.

    pytest hides its cache only if it makes that folder itself, which a full disk prevents.
    """
    if not journal.is_relative_to(cache):
        return
    if {path.name for path in cache.glob("*")} <= {"d", "v", ".gitignore"}:
        hide_from_git(cache)
    hide_from_git(journal.parent)


def redirected_files() -> list[Path]:
    """Return the files that pytest's output goes to, as in `pytest > log` or `pytest | tee log`."""
    if sys.platform == "win32":
        return []
    import fcntl

    import psutil

    found = []
    # Capture has moved the real stdout and stderr to descriptors that only pytest knows.
    with suppress(psutil.Error):
        for file in psutil.Process().open_files():
            with suppress(OSError):
                if fcntl.fcntl(file.fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
                    found.append(Path(file.path))
    # A shell puts all the commands of a pipeline in one process group.
    group = os.getpgrp()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if pid != os.getpid() and os.getpgid(pid) == group:
                process = psutil.Process(pid)
                is_tee = process.name() == "tee"
                found += [
                    Path(file.path)
                    for file in process.open_files()
                    if file.fd in (1, 2) or (is_tee and file.fd > 2)
                ]
    return found
