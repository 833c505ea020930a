"""A snapshot: the content id of every file in a tree, at one moment."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pytest_dynworkflow.model.digests import digest

REGULAR = 0o100644
EXECUTABLE = 0o100755
LINK = 0o120000

MISSING = "-"
"""The content id of a path at which there is no file."""


class Entry(NamedTuple):
    """A file as git describes it. Its repr is part of a landing's id, and so of stored keys."""

    mode: int
    blob: str


Overlay = Mapping[str, Entry | None]
"""What some paths are to hold. None stands for no file."""

Changes = dict[str, tuple[Entry | None, Entry | None]]
"""What each changed path held before, and what it holds after."""


@dataclass(frozen=True)
class Snapshot:
    """The files of a tree, by path relative to its root. It never changes once it is made."""

    ids: dict[str, str] = field(default_factory=dict)
    """Git's blob id for each file."""
    modes: dict[str, int] = field(default_factory=dict)
    """The modes of links and executable files. Snapshots for the journal hold none."""

    def __contains__(self, path: str) -> bool:
        return path in self.ids

    @cached_property
    def paths(self) -> list[str]:
        return sorted(self.ids)

    @cached_property
    def id(self) -> str:
        """A digest that is equal for equal snapshots, in any process."""
        contents = "".join(map(self.ids.__getitem__, self.paths))
        return digest("\0".join(self.paths), contents, ascii(sorted(self.modes.items())))

    def entry(self, path: str) -> Entry | None:
        blob = self.ids.get(path)
        if blob is None:
            return None
        return Entry(self.modes.get(path, REGULAR), blob)

    def changed_paths(self, other: Snapshot) -> list[str]:
        """Return the paths at which the two snapshots differ, sorted."""
        if self == other:
            return []
        paths = {path for path, _ in self.ids.items() ^ other.ids.items()}
        paths.update(path for path, _ in self.modes.items() ^ other.modes.items())
        return sorted(paths)

    def changes_to(self, other: Snapshot) -> Changes:
        return {path: (self.entry(path), other.entry(path)) for path in self.changed_paths(other)}

    def overlay_to(self, other: Snapshot) -> dict[str, Entry | None]:
        """Return what has to be laid over this snapshot to get the other."""
        return {path: other.entry(path) for path in self.changed_paths(other)}

    def overlaid(self, overlay: Overlay) -> Snapshot:
        if not overlay:
            return self
        ids = dict(self.ids)
        modes = dict(self.modes)
        for path, entry in overlay.items():
            modes.pop(path, None)
            if entry is None:
                ids.pop(path, None)
                continue
            ids[path] = entry.blob
            if entry.mode != REGULAR:
                modes[path] = entry.mode
        return Snapshot(ids, modes)


def result_of(changes: Changes) -> dict[str, Entry | None]:
    """Return what each changed path holds once the changes are made."""
    return {path: new for path, (_, new) in changes.items()}


def blob_id(data: bytes) -> str:
    """Return the id that git gives a file with these bytes."""
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def parents(path: str) -> list[str]:
    """Return the folders above a path: `a` and `a/b` for `a/b/c`."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(1, len(names))]
