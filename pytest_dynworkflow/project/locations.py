"""Whether a file and a line exist. They come from an agent, so they may point anywhere."""

from __future__ import annotations

import functools
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.project.stat_cache import Stamp, stamp_of


@dataclass(frozen=True, slots=True)
class Location:
    """A path from the project's root, and perhaps a line."""

    file: str
    line: int | None


def exists(root: Path, file: str) -> bool:
    """Return whether a path in normal form names a file or folder of the project, case and all."""
    if not file or os.path.isabs(file) or file.partition("/")[0] == "..":  # noqa: PTH117
        return False
    path = f"{root}/{file}"
    if not os.path.exists(path):  # noqa: PTH110 (pathlib raises for some odd names)
        return False
    if not os.path.lexists(f"{root}/{file.swapcase()}") or file == ".":
        return True
    # The file system ignores case, but git and the code hosts do not.
    names = file.split("/")
    folders = (root.joinpath(*names[:depth]) for depth in range(len(names)))
    return all(name in os.listdir(folder) for folder, name in zip(folders, names, strict=True))  # noqa: PTH208


def has_line(root: Path, location: Location) -> bool:
    """Return whether the path exists and has that line. Line 0 is a model's way to name none."""
    if not exists(root, location.file):
        return False
    line = location.line or 1
    return line == 1 or 0 < line <= last_line(root, location.file)


def last_line(root: Path, file: str) -> int:
    """Return the number of a file's last line. It is 1 for what is empty or cannot be read."""
    path = f"{root}/{file}"
    try:
        status = os.stat(path)  # noqa: PTH116
        if stat.S_ISREG(status.st_mode):
            return max(1, _line_count(path, stamp_of(status)))
    except OSError:
        pass
    return 1


@functools.lru_cache(maxsize=4096)
def _line_count(path: str, _stamp: Stamp) -> int:
    with Path(path).open(encoding="utf-8", errors=READABLE.errors) as file:
        return sum(1 for _ in file)
