"""The repository that an agent sees in a copy. We write it, and never trust or run any of it."""

from __future__ import annotations

import os
import threading
from pathlib import Path

from pytest_dynworkflow.workspace.ignores import BYPRODUCTS
from pytest_dynworkflow.workspace.objects import RAW_ATTRIBUTES, Files
from pytest_dynworkflow.workspace.source import SourceTree
from pytest_dynworkflow.workspace.store import fill
from pytest_dynworkflow.workspace.trees import Tree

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
    """The starting tree is a commit on top of the user's HEAD.

    So `git diff` shows only the item's work, and `git stash` or `git checkout .` cannot turn the
    user's uncommitted changes into an edit that takes them back.
    """

    def __init__(self, source: SourceTree) -> None:
        self._store = source.store
        self._lock = threading.Lock()
        self._start: tuple[Files, dict[str, bytes]] | None = None
        self._tree = Tree(source.store.objects)
        self._parent = ""
        ignores = source.ignores
        lenders = [self._store.objects.path]
        names = "\n".join(sorted({*BYPRODUCTS, "node_modules"})).encode("ascii")
        self._fixed = {
            "HEAD": b"ref: refs/heads/workspace\n",
            "config": _CONFIG,
            "info/attributes": RAW_ATTRIBUTES,
            "info/exclude": names + b"\n" + ignores.rules,
        }
        head = source.project.commit() or ""
        if ignores.git_folder and not ignores.prefix and len(head) == _SHA1_LENGTH:
            self._parent = f"parent {head}\n"
            lenders.append(ignores.git_folder)
            if (ignores.git_folder / "shallow").exists():
                self._fixed["shallow"] = (ignores.git_folder / "shallow").read_bytes()
        self._fixed["objects/info/alternates"] = b"".join(
            os.fsencode(lender / "objects") + b"\n" for lender in lenders
        )

    def plant(self, copy: Path, files: Files) -> None:
        fill(copy / ".git", {**_FOLDERS, **self._fixed, **self._commit(files)})

    def _commit(self, files: Files) -> dict[str, bytes]:
        objects = self._store.objects
        with self._lock:
            if self._start is None or self._start[0] != files:
                tree = self._tree.update(files)
                text = (
                    f"tree {tree}\n{self._parent}author {_SIGNATURE}\ncommitter {_SIGNATURE}\n\n"
                    "The project as this workspace found it\n"
                )
                commit = objects.put(text.encode("ascii"), b"commit")
                branch = f"{commit}\n".encode("ascii")
                self._start = files, {"index": self._tree.index(), "refs/heads/workspace": branch}
            return self._start[1]
