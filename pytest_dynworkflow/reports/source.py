"""The lines that a finding points at. Its path comes from an agent, so it may point anywhere."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

LARGEST_SOURCE = 5_000_000


def project_path(root: Path, file: str) -> str:
    """`./src\\app.py` and `<root>/src/app.py` as `src/app.py`."""
    if not file:
        return file
    path = posixpath.normpath(file.replace("\\", "/"))
    return path.removeprefix(root.as_posix().rstrip("/") + "/")


def is_inside(file: str) -> bool:
    """Whether a result of `project_path` names something below the root."""
    outside = file.startswith(("/", "../")) or file[1:3] == ":/"
    return not outside and file not in ("", ".", "..") and len(file) <= 1024


def read_lines(root: Path, file: str) -> list[str]:
    """No lines for what is missing, huge, not a regular file, or outside the project."""
    try:
        path = Path(os.path.realpath(root / file))
        if not path.is_relative_to(os.path.realpath(root)) or not path.is_file():
            return []
        if path.stat().st_size > LARGEST_SOURCE:
            return []
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except (OSError, ValueError):
        return []
    # Not splitlines: editors and git do not break lines at a form feed.
    return text.removesuffix("\n").split("\n")


def repository_prefix(root: Path) -> str:
    """What goes before a project path for code hosts, which count from the repository's top."""
    for top in (root, *root.parents):
        if (top / ".git").exists():
            return "" if top == root else root.relative_to(top).as_posix() + "/"
    return ""
