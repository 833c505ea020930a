"""What a workflow did to the project itself: its landed edits, and its Python's writes."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

from pytest_dynworkflow.journal import file_times
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.model.text import EXACT_TEXT
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.snapshot import MISSING
from pytest_dynworkflow.project.stat_cache import Stamp, stamp_of

IdKind = Literal["disk", "git", "python"]
"""Which id a file is known by: a named file by its content id, a scanned one by its staged id.

The states that the workflow's own Python wrote are a kind apart, by staged id.
"""

_KINDS = ("disk", "git")

# While an edit is being written, its rows have this for the id after it. One more row, of the kind
# _EXPECTED, then holds the id on disk that will show that the write got to its end.
_WRITING = ""
_EXPECTED = "expected"
_PUT = "INSERT OR REPLACE INTO edits VALUES (?, ?, ?, ?, ?, ?)"
_FINISH = f"DELETE FROM edits WHERE workflow = ? AND path = ? AND after = '{_WRITING}'"


class OwnEdits:
    """Knows which states of a file differ only by the workflow's own landed edits."""

    def __init__(self, journal: Journal, project: Project, workflow: str) -> None:
        self._journal = journal
        self._project = project
        self._prefix = f"{project.root}/"
        self._workflow = EXACT_TEXT.encode(workflow)
        self._origins: dict[tuple[str, str, str], str] = {}
        """For each state that an own edit left a file in, its state before the first such edit."""
        self._times: dict[tuple[str, str, str], int] = {}
        """When each of those states was last made."""
        query = "SELECT kind, path, after, origin, made FROM edits WHERE workflow = ?"
        for kind, path, after, origin, made in journal.read(query, (self._workflow,)):
            state = kind, EXACT_TEXT.decode(path), after
            self._origins[state] = origin
            self._times[state] = made
        self._excused: dict[str, tuple[Stamp | None, int]] = {}
        """The stamp that an own edit left on each path, and when the path was written before."""
        self._finish_cut_short()

    def same(self, kind: IdKind, path: str, old: str, new: str, *, undone: bool = True) -> bool:
        """Return whether two states of a file differ by own edits at most.

        An edit that was taken back in between is excused only with `undone`.
        """
        if old == new:
            return True
        old_origin = self._origin(kind, path, old)
        new_origin = self._origin(kind, path, new)
        if old_origin == new:
            return undone
        return new_origin in (old, old_origin)

    def came_later(self, path: str, staged_id: str, kind: IdKind, old: str) -> bool:
        """Return whether an own edit gave a file this staged id after its state `old`."""
        made = self._times.get(("git", path, staged_id))
        return (
            staged_id != old and made is not None and made > self._times.get((kind, path, old), 0)
        )

    def note_python_writes(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        """Note that the workflow's own Python took files from one staged id to another."""
        statements = []
        for path, old in before.items():
            new = after.get(path, MISSING)
            origin = self._origin("python", path, old)
            if self._origin("python", path, new) != origin:
                self._origins["python", path, new] = origin
                statements.append(self._put("python", path, new, origin, time.time_ns()))
        self._journal.write_all(statements)

    def written_at(self, path: str, stamp: Stamp | None) -> int:
        """Return when anything but an own edit last wrote a file, or 0 if it is missing."""
        excused = self._excused.get(path)
        if excused is not None and excused[0] == stamp:
            return excused[1]
        return 0 if stamp is None else file_times.touched_at(stamp)

    def touched_at(self, path: str, stamp: Stamp | None) -> int:
        """Return `written_at`, or for a missing file the time at which its folder last changed."""
        folder = posixpath.dirname(path)
        deleted_by_own_edit = path in self._excused and self._excused[path][0] is None
        if stamp is not None or folder == path or deleted_by_own_edit:
            return self.written_at(path, stamp)
        return self.touched_at(folder, self.stamp(folder))

    def stamp(self, path: str) -> Stamp | None:
        try:
            return stamp_of(os.lstat(path if path[:1] == "/" else self._prefix + path))
        except (OSError, ValueError):
            return None

    @contextmanager
    def writing(self, files: list[str], expected: Mapping[str, str | None]) -> Iterator[None]:
        """Note the files' states before and after the block, which writes an own edit."""
        in_git = self._project.staged_ids(files)
        before = {path: self._on_disk(path) for path in files}
        origins = {("disk", path): self._origin("disk", path, before[path]) for path in files}
        origins |= {("git", p): self._origin("git", p, in_git.get(p, MISSING)) for p in files}
        touches = {p: self.written_at(p, self.stamp(p)) for p in (*files, *folders_above(files))}
        begun = [
            self._put(*place, _WRITING, origin, time.time_ns()) for place, origin in origins.items()
        ]
        self._journal.write_all(
            [*map(self._forget_writing, files), *begun, *self._expect(expected)]
        )
        try:
            yield
        finally:
            after = {path: self._on_disk(path) for path in files}
            self._journal.write_all(self._expect(after))  # at once, for asking git takes a while
            self._excused |= {path: (self.stamp(path), at) for path, at in touches.items()}
            changed = {path: content for path, content in after.items() if content != before[path]}
            self._finish(files, changed, origins)

    def _finish_cut_short(self) -> None:
        """Adopt the files that a killed run wrote, where they are provably as it meant them."""
        written = {
            path: content
            for (kind, path, _), content in self._origins.items()
            if kind == _EXPECTED
            and ("git", path, _WRITING) in self._origins
            and self._on_disk(path) == content
        }
        origins = {(k, p): self._origins[k, p, _WRITING] for p in written for k in _KINDS}
        self._finish(list(written), written, origins)

    def _finish(
        self, files: list[str], written: dict[str, str], origins: dict[tuple[str, str], str]
    ) -> None:
        in_git = self._project.hash_as_staged(written)
        now = time.time_ns()
        statements = [self._forget_writing(path) for path in files]
        for path, on_disk in written.items():
            # Git stores the bytes unfiltered when its index already has CRLF for that file.
            states = {("disk", on_disk), ("git", on_disk), ("git", in_git.get(path, MISSING))}
            for kind, content in states:
                # Taking back a write that was cut short leads to a state whose origin is known.
                if self._origin(kind, path, content) != self._origins.get((kind, path, _WRITING)):
                    self._origins[kind, path, content] = origins[kind, path]
                    self._times[kind, path, content] = now
                    statements.append(self._put(kind, path, content, origins[kind, path], now))
            for kind in _KINDS:
                self._origins.pop((kind, path, _WRITING), None)
        self._journal.write_all(statements)

    def _origin(self, kind: str, path: str, content: str) -> str:
        return self._origins.get((kind, path, content), content)

    def _on_disk(self, path: str) -> str:
        return self._project.content_id(path)

    def _expect(self, ids: Mapping[str, str | None]) -> list[Statement]:
        now = time.time_ns()
        return [self._put(_EXPECTED, path, _WRITING, ids[path] or MISSING, now) for path in ids]

    def _forget_writing(self, path: str) -> Statement:
        return _FINISH, (self._workflow, EXACT_TEXT.encode(path))

    def _put(self, kind: str, path: str, after: str, origin: str, made: int) -> Statement:
        return _PUT, (self._workflow, EXACT_TEXT.encode(path), kind, after, origin, made)


def folders_above(paths: list[str]) -> set[str]:
    """Return every folder that holds one of the paths, with "" for the root."""
    folders = {""}
    for path in paths:
        while (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    return folders
