"""The one list of what is no part of a project, even where no .gitignore says so.

Paths are relative to the project root. A folder's path may end in a slash.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

GENERATED_FOLDERS = ("__pycache__", ".pytest_cache", ".dynamic-workflows")
"""Every run writes into these, so they never count, even if git tracks them."""

LITTER = (".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".DS_Store")
"""What other tools leave behind. It counts only if git tracks it, and so do `.pyc` files."""

INSTALLED_FOLDERS = ("node_modules", "site-packages", "__pypackages__", "bower_components")
"""What package managers fill. These too count only if git tracks them."""

VENV_MARK = "pyvenv.cfg"

_GENERATED_FILES = (
    r"\.coverage(?:\.[^/]*)?",
    r"\.dynworkflow-[0-9a-f]{16}\.tmp",  # another run may be in the middle of a landing
)
_GENERATED = re.compile(
    rf"(?:^|/)(?:(?:{'|'.join(map(re.escape, GENERATED_FOLDERS))})/"
    rf"|(?:{'|'.join(_GENERATED_FILES)})$)"
)
GENERATED_HINTS = (*GENERATED_FOLDERS, ".coverage", ".dynworkflow-")
"""Every path that `is_generated` holds one of these, which a plain search finds faster."""

_BYPRODUCTS = frozenset({".git", *GENERATED_FOLDERS, *LITTER})
_NEVER_UNTRACKED = _BYPRODUCTS | frozenset(INSTALLED_FOLDERS)


def is_generated(path: str) -> bool:
    """Return whether a run of pytest writes this path."""
    return _GENERATED.search(path) is not None


def is_byproduct(path: str) -> bool:
    """Return whether this file or folder itself is something that tools leave behind."""
    name = name_of(path)
    return name in _BYPRODUCTS or name.endswith(".pyc") or is_generated(name)


def is_installed(root: Path, path: str) -> bool:
    """Return whether this folder holds what a package manager put there."""
    if name_of(path) in INSTALLED_FOLDERS:
        return True
    return path.endswith("/") and is_environment(root / path)


def is_environment(folder: Path) -> bool:
    """Return whether the folder is a virtual environment or a conda environment."""
    return any(os.path.lexists(folder / mark) for mark in (VENV_MARK, "conda-meta"))


def counts_only_if_tracked(path: str) -> bool:
    """Return whether the list names this path, or a folder above it."""
    return path.endswith(".pyc") or not _NEVER_UNTRACKED.isdisjoint(path.split("/"))


def git_patterns() -> list[str]:
    """Return the list as lines of a .gitignore file."""
    return [*GENERATED_FOLDERS, *LITTER, *INSTALLED_FOLDERS, "*.pyc", ".coverage", ".coverage.*"]


def name_of(path: str) -> str:
    """Return the last part of a path."""
    return path.removesuffix("/").rpartition("/")[2]


def name_with_slash(entry: os.DirEntry[str]) -> str:
    """Return the name of a folder's entry, with a slash after it if it is a folder itself."""
    return f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name
