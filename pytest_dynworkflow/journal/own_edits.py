"""The edits that a workflow landed itself, which never count as changes."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pytest_dynworkflow.journal import clock
from pytest_dynworkflow.journal.sealing import to_bytes, to_text
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.project.contents import MISSING, Stamp, stamp_of
from pytest_dynworkflow.project.tree import Project

Kind = Literal["disk", "git"]
"""Named files are known by their bytes on disk, scanned ones by what git would store."""

# Stands for the id after an edit while the edit is being written.
_WRITING = ""
_PUT = "INSERT OR REPLACE INTO edits VALUES (?, ?, ?, ?, ?, ?)"
_FINISH = f"DELETE FROM edits WHERE workflow = ? AND path = ? AND after = '{_WRITING}'"


class OwnEdits:
    def __init__(self, journal: Journal, project: Project, workflow: str) -> None:
        self._journal = journal
        self._project = project
        self._prefix = f"{project.root}/"
        self._workflow = to_bytes(workflow)
        query = "SELECT kind, path, after, origin FROM edits WHERE workflow = ?"
        self._origins: dict[tuple[str, str, str], str] = {
            (kind, to_text(path), after): origin
            for kind, path, after, origin in journal.read(query, (self._workflow,))
        }
        self.repairing = True
        """Until the run's first item, an edit is the repair of one that a kill cut short."""
        self._excused: dict[str, tuple[Stamp | None, int]] = {}

    def same(self, kind: Kind, path: str, old: str, new: str) -> bool:
        """Do two states of a file differ by own edits at most?"""
        if old == new:
            return True
        old_origin, new_origin = self._origin(kind, path, old), self._origin(kind, path, new)
        return new_origin in (old, old_origin) or old_origin == new

    def written_at(self, path: str, stamp: Stamp | None) -> int:
        """When anything but an own edit last wrote a file. 0 for a missing one."""
        excused = self._excused.get(path)
        if excused is not None and excused[0] == stamp:
            return excused[1]
        return 0 if stamp is None else clock.touched_at(stamp)

    def touched_at(self, path: str, stamp: Stamp | None) -> int:
        """Likewise, but a missing file is taken to have gone when its folder last changed."""
        folder = posixpath.dirname(path)
        if stamp is not None or folder == path or self._excused.get(path, (0,))[0] is None:
            return self.written_at(path, stamp)
        return self.touched_at(folder, self.stamp(folder))

    def stamp(self, path: str) -> Stamp | None:
        try:
            return stamp_of(os.lstat(path if path[:1] == "/" else self._prefix + path))
        except (OSError, ValueError):
            return None

    @contextmanager
    def writing(self, files: list[str]) -> Iterator[None]:
        before = self._ids(files, self._project.scan_only(files))
        origins = {
            (kind, path): self._origin_before(kind, path, content)
            for (kind, path), content in before.items()
        }
        touches = {p: self.written_at(p, self.stamp(p)) for p in (*files, *folders_above(files))}
        self._journal.write_all(self._put(*place, _WRITING, old) for place, old in origins.items())
        try:
            yield
        finally:
            self._excused |= {path: (self.stamp(path), at) for path, at in touches.items()}
            after = self._ids(files, self._project.ids_once_staged(files))
            statements: list[Statement] = [(_FINISH, (self._workflow, to_bytes(p))) for p in files]
            for (kind, path), origin in origins.items():
                self._origins.pop((kind, path, _WRITING), None)
                # Git stores the bytes unfiltered when the index already has CRLF for that file.
                for content in {after[kind, path], after["disk", path]}:
                    if origin not in (before[kind, path], after[kind, path]) or (
                        before["disk", path] != after["disk", path]
                    ):
                        self._origins[kind, path, content] = origin
                        statements.append(self._put(kind, path, content, origin))
            self._journal.write_all(statements)

    def _origin(self, kind: Kind, path: str, content: str) -> str:
        return self._origins.get((kind, path, content), content)

    def _origin_before(self, kind: Kind, path: str, content: str) -> str:
        cut_short = self._origins.get((kind, path, _WRITING)) if self.repairing else None
        return cut_short or self._origin(kind, path, content)

    def _ids(self, files: list[str], in_git: dict[str, str]) -> dict[tuple[Kind, str], str]:
        ids: dict[tuple[Kind, str], str] = {}
        for path in files:
            ids["disk", path] = self._project.contents.read(f"{self._project.root}/{path}")[0]
            ids["git", path] = in_git.get(path, MISSING)
        return ids

    def _put(self, kind: Kind, path: str, after: str, origin: str) -> Statement:
        return _PUT, (self._workflow, to_bytes(path), kind, after, origin, time.time_ns())


def folders_above(paths: list[str]) -> set[str]:
    """With "" for the root."""
    folders = {""}
    for path in paths:
        while (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    return folders
