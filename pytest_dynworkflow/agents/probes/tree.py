"""The project's files as a search tool meets them: on disk, with git's ignore rules."""

from __future__ import annotations

import math
import os
import posixpath
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_dynworkflow.agents.probes.rule_files import RuleDigests, read_rules
from pytest_dynworkflow.model.text import EXACT_BYTES
from pytest_dynworkflow.project import ignore
from pytest_dynworkflow.project.git import GitFailed, run_git, split_names

_SETTINGS_FOLDER = ".dynamic-workflows"
_LARGEST_FILE = 64 << 20
_MOST_KEPT = 128 << 20
_NOTHING_IGNORED = 1


class NotRepeatable(Exception):
    """What an action gives on the project cannot be told, or not quickly enough."""


@dataclass(frozen=True, slots=True)
class FileText:
    """The content of a regular file."""

    text: str
    is_recent: bool
    """It was written after the moment that the tree stands for."""


class ProjectTree:
    """Reads one state of a project, each part at most once. It follows no links.

    Paths are relative to the root, which is "". Methods may raise OSError.
    """

    def __init__(self, root: str, as_of_ns: float = math.inf) -> None:
        self.root = os.path.realpath(root)
        self._as_of_ns = as_of_ns
        self._children: dict[str, list[tuple[str, bool]]] = {}
        self._texts: dict[str, FileText | None] = {}
        self._modes: dict[str, int] = {}
        self._unlisted = {"": False}
        self._kept = 0

    def mode(self, path: str) -> int:
        """Return a path's `st_mode`, or 0 if it is missing or lies behind a link."""
        if path not in self._modes:
            self._modes[path] = self._look_up_mode(path)
        return self._modes[path]

    def size(self, path: str) -> int:
        """Return the number of bytes in a file."""
        return os.lstat(f"{self.root}/{path}").st_size

    def children(self, folder: str) -> list[tuple[str, bool]]:
        """Return the paths in a folder, each with whether it is a folder. Litter is left out."""
        if folder not in self._children:
            with os.scandir(f"{self.root}/{folder}") as entries:
                found = [
                    (posixpath.join(folder, entry.name), entry.is_dir(follow_symlinks=False))
                    for entry in entries
                ]
            self._children[folder] = [each for each in found if not _is_left_out(each[0])]
        return self._children[folder]

    def text(self, path: str) -> FileText | None:
        """Return a file's content, or None if the path is no regular file."""
        if path in self._texts:
            return self._texts[path]
        status = os.lstat(f"{self.root}/{path}")
        content = None
        if status.st_size > _LARGEST_FILE:
            raise NotRepeatable(path)
        if stat.S_ISREG(status.st_mode):
            with open(f"{self.root}/{path}", "rb", buffering=0) as file:  # noqa: PTH123
                text = EXACT_BYTES.decode(file.read())
                content = FileText(text, os.fstat(file.fileno()).st_ctime_ns >= self._as_of_ns)
        self._kept += status.st_size
        if self._kept < _MOST_KEPT:
            self._texts[path] = content
        return content

    def is_unlisted(self, path: str) -> bool:
        """Return whether the path is, or lies in, something that git or our own list ignores."""
        if path not in self._unlisted:
            self._unlisted[path] = ignore.counts_only_if_tracked(path) or bool(
                self._ignored([path])
            )
        return self._unlisted[path]

    @cached_property
    def rules(self) -> RuleDigests:
        """The ignore files that bear on the project."""
        return read_rules(self.root)

    @cached_property
    def ignored(self) -> frozenset[str]:
        """The untracked files and folders that git ignores, without what is below such a folder."""
        found = self._list_ignored("--others", "--directory")
        # Git also names a folder that no rule matches, if it ignores all that is in it.
        folders = [path for path in found if path.endswith("/")]
        files = [path for path in found if not path.endswith("/")]
        return frozenset(path.removesuffix("/") for path in [*files, *self._ignored(folders)])

    @cached_property
    def tracked_but_ignored(self) -> frozenset[str]:
        """The tracked files that an ignore rule matches. ripgrep skips them, and git does not."""
        return frozenset(self._list_ignored("--cached"))

    def _look_up_mode(self, path: str) -> int:
        if not path:
            return stat.S_IFDIR
        folder, _, name = path.rpartition("/")
        if name in ("", ".", "..") or "\\" in name or not stat.S_ISDIR(self.mode(folder)):
            return 0
        try:
            return os.lstat(f"{self.root}/{path}").st_mode
        except PermissionError:
            raise
        except (OSError, ValueError):
            return 0

    def _list_ignored(self, *options: str) -> list[str]:
        command = ["ls-files", "-z", "--ignored", "--exclude-standard", *options]
        try:
            return split_names(run_git(Path(self.root), *command))
        except GitFailed as error:
            raise NotRepeatable from error

    def _ignored(self, paths: list[str]) -> list[str]:
        if not paths:
            return []
        # The dot keeps git from reading a leading colon as the start of an option.
        names = b"".join(b"./%b\0" % os.fsencode(path.removesuffix("/")) for path in paths)
        command = ["check-ignore", "-z", "--no-index", "--stdin"]
        try:
            found = split_names(run_git(Path(self.root), *command, stdin=names))
        except GitFailed as error:
            if error.status == _NOTHING_IGNORED:
                return []
            raise NotRepeatable from error
        return [path.removeprefix("./") for path in found]


def is_left_out(path: str) -> bool:
    """Return whether the path is, or lies in, something that runs and tools leave behind."""
    while path:
        if _is_left_out(path):
            return True
        path = posixpath.dirname(path.strip("/"))
    return False


def _is_left_out(path: str) -> bool:
    if path.endswith(f"{_SETTINGS_FOLDER}/runs"):
        return True
    return ignore.name_of(path) != _SETTINGS_FOLDER and ignore.is_byproduct(path)
