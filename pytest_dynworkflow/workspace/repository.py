"""The repository that an agent sees in a copy. We write it, and never trust or run any of it."""

from __future__ import annotations

import os
import threading
from pathlib import Path

from pytest_dynworkflow.project import ignore
from pytest_dynworkflow.project.snapshot import Snapshot
from pytest_dynworkflow.workspace.objects import RAW_ATTRIBUTES, GitIndex
from pytest_dynworkflow.workspace.source import SourceTree
from pytest_dynworkflow.workspace.store import fill

_CONFIG = b"""\
[core]
repositoryformatversion = 0
autocrlf = false
fsmonitor = false
hooksPath = .git/hooks
[user]
name = dynworkflow
email = dynworkflow@localhost
[commit]
gpgsign = false
[gc]
auto = 0
[maintenance]
auto = false
"""
_FOLDERS = dict.fromkeys(("info", "objects", "objects/info", "refs", "refs/heads"))
_SIGNATURE = "dynworkflow <dynworkflow@localhost> 946684800 +0000"
_SHA1_LENGTH = 40


class CopyRepository:
    """Writes the `.git` of a copy, in which the starting tree is a commit on the user's HEAD.

    So `git diff` shows only the item's work, and `git stash` or `git checkout .` cannot turn the
    user's uncommitted changes into an edit that takes them back. It is thread-safe.
    """

    def __init__(self, source: SourceTree) -> None:
        self._objects = source.store.objects
        self._index = GitIndex(self._objects, source.store.path / "start.index")
        self._lock = threading.Lock()
        self._committed: Snapshot | None = None
        self._parent_line = ""
        rules = source.ignore_rules
        patterns = "\n".join(ignore.git_patterns()).encode("ascii")
        self._files: dict[str, bytes | None] = {
            **_FOLDERS,
            "HEAD": b"ref: refs/heads/workspace\n",
            "config": _CONFIG,
            "info/attributes": RAW_ATTRIBUTES,
            "info/exclude": patterns + b"\n" + rules.rules,
        }
        alternates = [self._objects.path]
        head = source.project.commit() or ""
        if rules.git_folder and not rules.prefix and len(head) == _SHA1_LENGTH:
            self._parent_line = f"parent {head}\n"
            alternates.append(rules.git_folder)
            if (rules.git_folder / "shallow").exists():
                self._files["shallow"] = (rules.git_folder / "shallow").read_bytes()
        lines = [os.fsencode(folder / "objects") + b"\n" for folder in alternates]
        self._files["objects/info/alternates"] = b"".join(lines)

    def write(self, copy: Path, start: Snapshot) -> None:
        """Give a copy a repository in which these files are committed and staged."""
        with self._lock:
            if start != self._committed:
                self._commit(start)
            files = dict(self._files)
        fill(copy / ".git", files)

    def _commit(self, start: Snapshot) -> None:
        self._committed = None
        text = (
            f"tree {self._index.write_tree(start)}\n"
            f"{self._parent_line}"
            f"author {_SIGNATURE}\n"
            f"committer {_SIGNATURE}\n"
            "\n"
            "The project as this workspace found it\n"
        )
        commit = self._objects.put(text.encode("ascii"), b"commit")
        self._files["refs/heads/workspace"] = f"{commit}\n".encode("ascii")
        self._files["index"] = self._index.path.read_bytes()
        self._committed = start
