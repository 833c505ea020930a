"""Paths in a project that are needed before anything heavier is imported."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

RUNS = ".dynamic-workflows/runs"
"""The folder that holds every run folder."""

SETTINGS_FOLDER = ".dynamic-workflows/"
"""Where agents.json, the baseline and the run folders lie."""

StateKind = Literal["journals", "landings", "jobs"]
"""The journal's backup; the records for repair and undo; the locks and settings of runs."""


def state_folder(root: Path, kind: StateKind) -> Path:
    """Return the folder for what must outlive `git clean` and the deletion of pytest's cache.

    It is in the checkout's git directory. Where there is none that can be written, it is beside
    the run folders. Either way it is moved, copied and deleted with the checkout.
    """
    in_git = _state_in_git(root)
    if in_git is None:
        return _state_in_project(root, kind)
    return in_git / kind


def existing_state_folders(root: Path, kind: StateKind) -> list[Path]:
    """Return `state_folder` and the one beside the run folders, as far as they exist.

    Earlier versions used the second, and so did this one before `git init`.
    """
    folders = dict.fromkeys([state_folder(root, kind), _state_in_project(root, kind)])
    return [folder for folder in folders if os.path.isdir(folder)]  # noqa: PTH112 (never raises)


def _state_in_project(root: Path, kind: StateKind) -> Path:
    return root / RUNS / f".{kind}"


def _state_in_git(root: Path) -> Path | None:
    for top in (root, *root.parents):
        if not os.path.lexists(top / ".git"):
            continue
        if top != root and top == Path.home():
            return None  # a repository of dotfiles is not the project's
        git_directory = _git_directory(top)
        if git_directory is None:
            return None
        folder = git_directory / "dynworkflow"
        if not os.access(folder if os.path.lexists(folder) else git_directory, os.W_OK):
            return None
        if top == root:
            return folder
        from pytest_dynworkflow.model.digests import digest

        return folder / f"project-{digest(root.relative_to(top).as_posix())[:12]}"
    return None


def _git_directory(top: Path) -> Path | None:
    """Return the git directory of this checkout alone. Asking git would slow down every pytest."""
    link = top / ".git"
    with suppress(OSError, ValueError):
        folder = link
        if link.is_file():
            folder = top / os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip()
            if _belongs_to_another(folder, link):
                return None
        if (folder / "HEAD").exists():
            return folder
    return None


def _belongs_to_another(git_directory: Path, link: Path) -> bool:
    """Return whether the checkout with this `.git` file is a mere copy of a linked worktree."""
    back_link = git_directory / "gitdir"
    if not back_link.is_file():
        return False
    owner = git_directory / os.fsdecode(back_link.read_bytes()).strip()
    return owner.exists() and not owner.samefile(link)
