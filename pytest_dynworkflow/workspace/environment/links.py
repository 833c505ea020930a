"""Where a copy's symbolic links lead: never back to the user's tree, and for agents never out."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path

SHUT = f"{os.devnull}/outside-the-project"
"""Nothing can be read or made there."""


def winds(target: str) -> bool:
    """After a name that may itself be a link, the text no longer tells where `..` leads."""
    return ".." in dropwhile(lambda part: part in (".", ".."), Path(target).parts)


class Links:
    def __init__(self, root: Path, copy: Path, hoisted: list[str], scratch: Path) -> None:
        """`hoisted` are the folders above the project that are copied too."""
        self._root = root
        self._copy = copy
        self._copied = [root, *(Path(os.path.normpath(root / folder)) for folder in hoisted)]
        self._scratch = scratch
        self._lock = threading.Lock()
        self._commands = 0
        self.outward: dict[str, str] = {}
        """The links that are shut, each with where it leads for a command."""

    def target_in_copy(self, path: str, target: str) -> str:
        """For the link that has this path and target in the project."""
        link = Path(os.path.normpath(self._root / path))
        place = Path(os.path.normpath(link.parent / target))
        if winds(target) or not self._is_copied(place):
            place = Path(os.path.realpath(link.parent / target))
        if place == link or not self._is_copied(place):
            self.outward[path] = str(place)
            return SHUT
        relative = os.path.relpath(place, link.parent)
        return target if Path(target) == Path(relative) else relative

    @contextmanager
    def opened(self) -> Iterator[None]:
        """While the workflow's own commands run, links lead out as they do in the project."""
        try:
            self._count(1)
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._commands += change
            for path, target in list(self.outward.items()):
                old, new = (SHUT, target) if self._commands else (target, SHUT)
                link = self._copy / path
                if link.is_symlink() and link.readlink() == Path(old):
                    self._scratch.unlink(missing_ok=True)
                    self._scratch.symlink_to(new)
                    self._scratch.replace(link)

    def _is_copied(self, place: Path) -> bool:
        return any(map(place.is_relative_to, self._copied))
