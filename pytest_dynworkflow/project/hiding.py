"""Keeps the folders that runs write out of the user's commits."""

from __future__ import annotations

from pathlib import Path


def hide_from_git(folder: Path) -> None:
    """Make the folder, if need be. A full disk may have left its .gitignore empty."""
    folder.mkdir(parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    if not ignore.is_symlink() and not (ignore.exists() and ignore.stat().st_size):
        ignore.write_bytes(b"*\n")


def hide_journal(journal: Path, cache: Path) -> None:
    """pytest hides its cache only if it makes that folder itself, which a full disk prevents."""
    if journal.is_relative_to(cache):
        if {path.name for path in cache.glob("*")} <= {"d", "v", ".gitignore"}:
            hide_from_git(cache)
        hide_from_git(journal.parent)
