"""The user's project: which files it has, and what is in them."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
import stat
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.places import RUNS, SETTINGS_FOLDER
from pytest_dynworkflow.project import ignore
from pytest_dynworkflow.project.git import GitFailed, git_line, run_git
from pytest_dynworkflow.project.index import IndexListing, list_ignored, read_index
from pytest_dynworkflow.project.outputs import redirected_files
from pytest_dynworkflow.project.repository import RepositoryState, read_repository
from pytest_dynworkflow.project.snapshot import MISSING, Snapshot, blob_id
from pytest_dynworkflow.project.stat_cache import Stamp, StatCache, stamp_of

# The content ids of paths that hold no readable file, beside MISSING.
FOLDER = "folder"
SPECIAL = "special"
UNREADABLE = "unreadable"

# More names than this may not fit on a command line, and git matches them slowly.
_MOST_PATHSPECS = 50
_BLOCK = 1 << 20
_NO_REPOSITORY = "not a git repository (or any"


class Project:
    """A repository, a folder inside one, or a folder with none. Thread-safe.

    A file has two ids. Its content id is of its bytes on disk. Its staged id is the one that
    `git add` would give it, after filters such as autocrlf, so that a commit does not change it.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.outputs: frozenset[str] = frozenset()
        """The files and folders that the run writes, and that are no part of the project."""
        self._prefix = f"{root.absolute().as_posix()}/"
        self._looked_for_redirects = False
        self._content_ids: StatCache[str] = StatCache()
        self._staged_ids: StatCache[str] = StatCache()

    @cached_property
    def in_repository(self) -> bool:
        """Whether git tracks the folder. It does not if the repository around it ignores it."""
        if isinstance(self._place_in_repository, GitFailed):
            return False
        inside, _, prefix = self._place_in_repository.partition("\n")
        if inside != "true":
            return False
        if not prefix:
            return True
        try:
            run_git(self.root, "check-ignore", "--quiet", ".")
        except GitFailed:
            return True
        return bool(run_git(self.root, "ls-files"))

    @property
    def repository_problem(self) -> str | None:
        """What git says if there is a repository that it will not read, such as another user's."""
        failure = self._place_in_repository
        if not isinstance(failure, GitFailed):
            return None
        # Git takes a damaged repository for none.
        is_damaged = os.path.lexists(self.root / ".git" / "objects")
        if _NO_REPOSITORY in failure.stderr and not is_damaged:
            return None
        return " ".join(failure.stderr.removeprefix("fatal: ").split())

    @cached_property
    def _place_in_repository(self) -> str | GitFailed:
        question = "rev-parse", "--is-inside-work-tree", "--show-prefix"
        try:
            answer = run_git(self.root, *question, env={"LC_ALL": "C"})
        except GitFailed as error:
            return error
        return os.fsdecode(answer).removesuffix("\n")

    def commit(self) -> str | None:
        """Return the id of HEAD, if there is one."""
        if not self.in_repository:
            return None
        try:
            return git_line(self.root, "rev-parse", "--verify", "HEAD")
        except GitFailed:
            return None

    def exclude(self, paths: Iterable[Path]) -> None:
        """Add files or folders to `outputs`. Those outside the project are passed over."""
        root = self.root.resolve()
        resolved = [(self.root / path).resolve() for path in paths]
        self.outputs |= {p.relative_to(root).as_posix() for p in resolved if root in p.parents}

    def is_output(self, path: str) -> bool:
        """Return whether the run itself writes this path."""
        return ignore.is_generated(path) or self._is_named_output(path)

    def is_settings_file(self, path: str) -> bool:
        """Return whether a path is a file of the user's in our own folder, such as a prompt.

        Sources never list these and edits never touch them, but agents may read them.
        """
        if not path.startswith(SETTINGS_FOLDER) or f"{path}/".startswith(f"{RUNS}/"):
            return False
        inner = path.removeprefix(SETTINGS_FOLDER)
        if ignore.is_generated(inner) or ignore.counts_only_if_tracked(inner):
            return False
        return not self._is_named_output(path)

    def settings_files(self) -> list[str]:
        paths: list[str] = []
        for folder, inner, names in os.walk(self._prefix + SETTINGS_FOLDER):
            prefix = f"{self.relative(folder)}/"
            inner[:] = [name for name in inner if self.is_settings_file(prefix + name)]
            paths += filter(self.is_settings_file, (prefix + name for name in names))
        return paths

    def ignored_paths(self) -> list[str]:
        """Return the topmost files and folders that git ignores. A folder's ends in a slash."""
        try:
            return list_ignored(self.root, in_repository=self.in_repository)
        except (GitFailed, OSError) as error:
            raise SetupError(f"cannot list the files of {self.root}: {error}") from error

    def repository_state(self) -> RepositoryState:
        if not self.in_repository:
            return RepositoryState()
        return read_repository(self.root, self.commit())

    def absolute(self, path: str) -> str:
        return path if is_absolute(path) else self._prefix + path

    def relative(self, path: str) -> str:
        """Return a path in its normal form: relative if it lies in the project, "" for the root."""
        path = posixpath.normpath(path.replace(os.sep, "/"))
        if is_absolute(path):
            for prefix in (self._prefix, f"{self.root.resolve().as_posix()}/"):
                if f"{path}/".startswith(prefix):
                    return path[len(prefix) :]
        return "" if path == "." else path

    def paths(self) -> list[str]:
        """Return the files and links that exist and that git does not ignore, sorted."""
        return self.paths_with_unseen()[0]

    def paths_with_unseen(self) -> tuple[list[str], set[str]]:
        """Return `paths`, and the tracked files and submodules that are not checked out.

        A submodule's path ends in a slash. A file that the user has deleted is in neither.
        """
        listing = self._list()
        paths = sorted([*listing.clean, *filter(self._may_exist, listing.unsure)])
        return paths, {path for path in listing.not_checked_out if not self.is_output(path)}

    def snapshot(self) -> Snapshot:
        """Return the staged id of every file. Equal checkouts give equal ones on any machine."""
        return self.snapshot_with_untracked()[0]

    def snapshot_with_untracked(self) -> tuple[Snapshot, set[str]]:
        """Return a snapshot, and which of its paths git does not track."""
        listing = self._list()
        listing.clean.update(self.hash_as_staged(listing.unsure))
        return Snapshot(listing.clean), listing.untracked

    def staged_ids(self, paths: Sequence[str]) -> dict[str, str]:
        """Return the ids that a snapshot would give these paths, were none of them ignored."""
        clean = {}
        if self.in_repository and paths:
            clean = self._list(paths if len(paths) <= _MOST_PATHSPECS else ()).clean
        ids = self.hash_as_staged(path for path in paths if path not in clean)
        return ids | {path: clean[path] for path in paths if path in clean}

    def hash_as_staged(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the staged ids of those paths that exist, without asking git's index."""
        ids = {}
        unknown = {}
        began = time.time_ns()
        for path in paths:
            status = self._status(path)
            if status is None:
                continue
            if known := self._staged_ids.get(path, status):
                ids[path] = known
            elif stat.S_ISLNK(status.st_mode):
                ids[path] = blob_id(os.fsencode(os.readlink(self.root / path)))  # noqa: PTH115
            else:
                unknown[path] = status
        for path, blob in self._hash_with_git(list(unknown)).items():
            ids[path] = blob
            self._staged_ids.put(path, unknown[path], blob, began)
        return ids

    def content_id(self, path: str) -> str:
        """Return the id of a file's bytes, or MISSING, FOLDER, SPECIAL or UNREADABLE.

        The path may be absolute. Links are followed.
        """
        return self.content_id_and_stamp(path)[0]

    def content_id_and_stamp(self, path: str) -> tuple[str, Stamp | None]:
        """Return `content_id`, and the stamp that goes with it if the path is a regular file."""
        path = self.absolute(path)
        try:
            status = os.stat(path)  # noqa: PTH116 (pathlib would double the cost of a cache hit)
        except PermissionError:
            return UNREADABLE, None
        except (OSError, ValueError):
            return MISSING, None
        if stat.S_ISDIR(status.st_mode):
            return FOLDER, None
        if not stat.S_ISREG(status.st_mode):
            return SPECIAL, None
        content = self._content_ids.get(path, status)
        if content is None:
            began = time.time_ns()
            try:
                content = _hash_file(path, status.st_size)
            except OSError:
                return UNREADABLE, stamp_of(status)
            self._content_ids.put(path, status, content, began)
        return content, stamp_of(status)

    def _is_named_output(self, path: str) -> bool:
        return any(path == name or path.startswith(f"{name}/") for name in self.outputs)

    def _hash_with_git(self, paths: list[str]) -> dict[str, str]:
        ids: dict[str, str] = {}
        remaining = paths
        while remaining and self.in_repository:
            names = b"".join(_quoted(self._prefix + path) for path in remaining)
            try:
                output = run_git(self.root, "hash-object", "--stdin-paths", stdin=names)
            except GitFailed as error:  # git stops at the first file that it cannot read
                output = error.stdout
            blobs = output.decode("ascii").split()
            ids.update(zip(remaining, blobs, strict=False))
            remaining = remaining[len(blobs) + 1 :]
        return ids | {path: self.content_id(path) for path in paths if path not in ids}

    def _status(self, path: str) -> os.stat_result | None:
        """Return the status of a file or link, and None for anything else."""
        try:
            status = os.lstat(self._prefix + path)
        except (OSError, ValueError):
            return None
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            return status
        return None

    def _may_exist(self, path: str) -> bool:
        """Return whether a path is a file or link, or lies in a folder that may not be read."""
        return self._status(path) is not None or self.content_id(path) == UNREADABLE

    def _list(self, only: Sequence[str] = ()) -> IndexListing:
        try:
            listing = read_index(self.root, in_repository=self.in_repository, only=only)
        except (GitFailed, OSError) as error:
            raise SetupError(f"cannot list the files of {self.root}: {error}") from error
        if listing.unsure and not self._looked_for_redirects:
            self.exclude(redirected_files())
        if not only:
            self._looked_for_redirects = True
        for path in self._outputs_among([*listing.clean, *listing.unsure]):
            listing.clean.pop(path, None)
            listing.unsure.discard(path)
        return listing

    def _outputs_among(self, paths: list[str]) -> list[str]:
        # One search through all the names at once spares most projects a test of each.
        names = "\0".join(paths)
        hints = [hint for hint in (*ignore.GENERATED_HINTS, *self.outputs) if hint in names]
        if not hints:
            return []
        has_hint = re.compile("|".join(map(re.escape, hints))).search
        return [path for path in filter(has_hint, paths) if self.is_output(path)]


def is_absolute(path: str) -> bool:
    return os.path.isabs(path)  # noqa: PTH117 (pathlib is too slow for every look-up)


def _hash_file(path: str, size: int) -> str:
    hasher = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    # Files under /proc look regular, claim to be empty and may never end: trust the size.
    if size:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            while size > 0 and (block := file.read(min(size, _BLOCK))):
                hasher.update(block)
                size -= len(block)
    return hasher.hexdigest()


def _quoted(path: str) -> bytes:
    """Return a line for `--stdin-paths`, which has no `-z`."""
    escaped = re.sub(rb'["\\\r\n]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
    return b'"%b"\n' % escaped
