"""This module decides where the symbolic links of a copy lead.

A link into the user's project leads into the copy instead. A link out of the project is shut while
agents work, so that they cannot write through it, and open while the workflow's own commands run.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path

SHUT = f"{os.devnull}/outside-the-project"
"""The target of a link that is shut. Nothing can be read or made there."""


def winds(target: str) -> bool:
    """Return whether a link's target has `..` after a name, as `a/../b` has.

    That name may itself be a link, so the text alone does not tell where such a target leads.
    """
    return ".." in dropwhile(lambda part: part in (".", ".."), Path(target).parts)


class Links:
    """The symbolic links of one copy."""

    def __init__(self, root: Path, copy: Path, hoisted: list[str], scratch: Path) -> None:
        """`hoisted` are the copied folders above the project; `scratch` is a path free for use."""
        self._root = root
        self._copy = copy
        self._copied = [root, *(Path(os.path.normpath(root / folder)) for folder in hoisted)]
        self._scratch = scratch
        self._lock = threading.Lock()
        self._running_commands = 0
        self.outward: dict[str, str] = {}
        """The links that lead out of the project, each with its target while it is open."""

    def target_in_copy(self, path: str, target: str) -> str:
        """Return the copy's target for a link of the project. Add it to `outward` if it is SHUT."""
        link = Path(os.path.normpath(self._root / path))
        place = Path(os.path.normpath(link.parent / target))
        if winds(target) or not self._is_copied(place):
            place = Path(os.path.realpath(link.parent / target))
        if place == link or not self._is_copied(place):
            self.outward[path] = str(place)
            return SHUT
        relative = os.path.relpath(place, link.parent)
        if Path(target) == Path(relative):
            return target  # as the user spelled it
        return relative

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Open the outward links for one command. They are shut when the last command ends."""
        try:
            self._count_commands(1)
            yield
        finally:
            self._count_commands(-1)

    def _count_commands(self, change: int) -> None:
        with self._lock:
            self._running_commands += change
            for path, target in list(self.outward.items()):
                if self._running_commands:
                    self._retarget(path, old=SHUT, new=target)
                else:
                    self._retarget(path, old=target, new=SHUT)

    def _retarget(self, path: str, *, old: str, new: str) -> None:
        """Replace a link in one step, unless the item has changed or removed it."""
        link = self._copy / path
        if link.is_symlink() and link.readlink() == Path(old):
            self._scratch.unlink(missing_ok=True)
            self._scratch.symlink_to(new)
            self._scratch.replace(link)

    def _is_copied(self, place: Path) -> bool:
        return any(map(place.is_relative_to, self._copied))
