"""The user's project: which files it has, and what is in them."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.project.contents import (
    Contents,
    Stamp,
    blob_id,
    is_settled,
    stamp_of,
)
from pytest_dynworkflow.project.git import GitFailed, run_git
from pytest_dynworkflow.project.index import GENERATED_FOLDERS, Index, read_index
from pytest_dynworkflow.project.outputs import redirected_files

_GENERATED = re.compile(
    rf"(?:^|/)(?:(?:{'|'.join(map(re.escape, GENERATED_FOLDERS))})/|\.coverage(?:\.[^/]*)?$"
    # Another run may be in the middle of a landing.
    r"|\.dynworkflow-[0-9a-f]{16}\.tmp$)"
)
_GENERATED_HINTS = (*GENERATED_FOLDERS, ".coverage", ".dynworkflow-")
# More names than this may not fit on a command line, and git matches them slowly.
_MOST_PATHSPECS = 50


@dataclass(frozen=True, slots=True)
class Scan:
    ids: dict[str, str]
    """For each file, the blob id that git has or would give it."""
    untracked: set[str]


class Project:
    """A repository, a folder inside one, or a folder with none. Thread-safe."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.contents = Contents()
        self._outputs: frozenset[str] = frozenset()
        self._looked_for_redirects = False
        self._staged_ids: dict[str, tuple[Stamp, str]] = {}

    @cached_property
    def in_repository(self) -> bool:
        """False also in a folder that the repository around it ignores."""
        try:
            inside, _, prefix = run_git(
                self.root, "rev-parse", "--is-inside-work-tree", "--show-prefix"
            ).partition(b"\n")
        except GitFailed:
            return False
        if inside != b"true" or not prefix.strip():
            return inside == b"true"
        try:
            run_git(self.root, "check-ignore", "--quiet", ".")
        except GitFailed:
            return True
        return bool(run_git(self.root, "ls-files"))

    def commit(self) -> str | None:
        if not self.in_repository:
            return None
        try:
            return run_git(self.root, "rev-parse", "--verify", "HEAD").decode("ascii").strip()
        except GitFailed:
            return None

    def exclude(self, paths: Iterable[Path]) -> None:
        """Name files or folders that the run writes, and that are no part of the project."""
        root = self.root.resolve()
        resolved = [(self.root / path).resolve() for path in paths]
        self._outputs |= {p.relative_to(root).as_posix() for p in resolved if root in p.parents}

    @property
    def outputs(self) -> frozenset[str]:
        return self._outputs

    def is_output(self, path: str) -> bool:
        if _GENERATED.search(path):
            return True
        return any(path == name or path.startswith(f"{name}/") for name in self._outputs)

    def paths(self) -> list[str]:
        """Files and links that exist and that git does not ignore, sorted."""
        index = self._index()
        return sorted([*index.clean, *(path for path in index.unsure if self._status(path))])

    def digest(self, ignore: Iterable[str] = ()) -> dict[str, str]:
        """A content id for each path. Equal checkouts give equal ids on any machine."""
        ids = self.scan().ids
        for path in ignore:
            ids.pop(path, None)
        return ids

    def scan(self) -> Scan:
        index = self._index()
        index.clean.update(self.ids_once_staged(index.unsure))
        return Scan(index.clean, index.untracked)

    def scan_only(self, paths: Sequence[str]) -> dict[str, str]:
        """The ids that a scan would give these paths, were none of them ignored."""
        clean = {}
        if self.in_repository and paths:
            clean = self._index(paths if len(paths) <= _MOST_PATHSPECS else ()).clean
        ids = self.ids_once_staged(path for path in paths if path not in clean)
        return ids | {path: clean[path] for path in paths if path in clean}

    def ids_once_staged(self, paths: Iterable[str]) -> dict[str, str]:
        """Blob ids after git's filters, such as autocrlf, so that a commit changes none of them."""
        ids = {}
        unknown = {}
        now = time.time_ns()
        for path in paths:
            status = self._status(path)
            if status is None:
                continue
            stamp = stamp_of(status)
            known = self._staged_ids.get(path)
            if known is not None and known[0] == stamp:
                ids[path] = known[1]
            elif stat.S_ISLNK(status.st_mode):
                ids[path] = blob_id(os.fsencode(os.readlink(self.root / path)))  # noqa: PTH115
            else:
                unknown[path] = stamp
        for path, blob in self._hash(list(unknown)).items():
            ids[path] = blob
            if is_settled(unknown[path], now):
                self._staged_ids[path] = unknown[path], blob
        return ids

    def _hash(self, paths: list[str]) -> dict[str, str]:
        ids: dict[str, str] = {}
        while paths and self.in_repository:
            names = b"".join(_quoted(f"{self.root}/{path}") for path in paths)
            try:
                output = run_git(self.root, "hash-object", "--stdin-paths", stdin=names)
            except GitFailed as error:  # git stops at the first file that it cannot read
                output = error.stdout
            blobs = output.decode("ascii").split()
            ids.update(zip(paths, blobs, strict=False))
            for failed in paths[len(blobs) : len(blobs) + 1]:
                ids[failed] = self.contents.read(f"{self.root}/{failed}")[0]
            paths = paths[len(blobs) + 1 :]
        return ids | {path: self.contents.read(f"{self.root}/{path}")[0] for path in paths}

    def _status(self, path: str) -> os.stat_result | None:
        try:
            status = os.lstat(f"{self.root}/{path}")
        except (OSError, ValueError):
            return None
        return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None

    def _index(self, only: Sequence[str] = ()) -> Index:
        try:
            index = read_index(self.root, in_repository=self.in_repository, only=only)
        except (GitFailed, OSError) as error:
            raise SetupError(f"cannot list the files of {self.root}: {error}") from error
        if index.unsure and not self._looked_for_redirects:
            self.exclude(redirected_files())
        self._looked_for_redirects |= not only
        # One search through all the names at once spares most projects a test of each.
        names = "\0".join([*index.clean, *index.unsure])
        if hints := [hint for hint in (*_GENERATED_HINTS, *self._outputs) if hint in names]:
            hinted = filter(re.compile("|".join(map(re.escape, hints))).search, names.split("\0"))
            for path in filter(self.is_output, hinted):
                index.clean.pop(path, None)
                index.unsure.discard(path)
        return index


def _quoted(path: str) -> bytes:
    """A line for `--stdin-paths`, which has no `-z`."""
    escaped = re.sub(rb'["\\\r\n]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
    return b'"%b"\n' % escaped
