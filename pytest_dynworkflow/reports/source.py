"""The source file that a finding names. Its path comes from an agent, so it may point anywhere."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

from pytest_dynworkflow.model.text import READABLE

LARGEST_SOURCE = 5_000_000


def project_path(root: Path, file: str) -> str:
    """Return a path from the root: `./src\\app.py` and `<root>/src/app.py` give `src/app.py`."""
    if not file:
        return file
    path = posixpath.normpath(file.replace("\\", "/"))
    return path.removeprefix(root.as_posix().rstrip("/") + "/")


def read_lines(root: Path, file: str) -> list[str]:
    """Return a file's lines, or none if it is missing, huge, special or outside the project."""
    try:
        path = Path(os.path.realpath(root / file))
        if not path.is_relative_to(os.path.realpath(root)) or not path.is_file():
            return []
        if path.stat().st_size > LARGEST_SOURCE:
            return []
        text = path.read_text(encoding="utf-8-sig", errors=READABLE.errors)
    except (OSError, ValueError):
        return []
    # Not splitlines: editors and git do not break lines at a form feed.
    return text.removesuffix("\n").split("\n")


def repository_prefix(root: Path) -> str:
    """Return the way from the repository's top to `root`, as `a/b/`. Code hosts need it."""
    for top in (root, *root.parents):
        if (top / ".git").exists():
            return "".join(f"{folder}/" for folder in root.relative_to(top).parts)
    return ""
