"""Reads the user's tree, from which copies are made."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass

from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.project.ignore import is_byproduct, is_installed
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.snapshot import Snapshot
from pytest_dynworkflow.workspace.environment.ignored_files import IgnoredFiles, find_ignored_files
from pytest_dynworkflow.workspace.ignore_rules import IgnoreRules
from pytest_dynworkflow.workspace.store import CopyStore
from pytest_dynworkflow.workspace.work_tree import Layout, WorkTree


@dataclass(frozen=True, slots=True)
class SourceState:
    """All that a copy is made from."""

    files: Snapshot
    ignored: IgnoredFiles
    taken: float
    """The time just before the user's tree was read."""


class SourceTree:
    """The user's tree. Git is asked for its files only after a name or an ignore rule changed."""

    def __init__(self, project: Project, store: CopyStore) -> None:
        self.project = project
        self.store = store
        self.root = project.root.resolve()
        self.work_tree = WorkTree(self.root, store.objects)
        self.ignore_rules = IgnoreRules(project, store)
        self._lock = threading.Lock()
        self._layout = Layout(())
        self._rule_files: list[str] = []
        self._rules: Snapshot | None = None
        """Those files as they were at the last listing, if that can be relied on."""
        self._ignored_paths: set[str] = set()
        self._unlisted: set[str] = set()
        """What git neither lists nor ignores, such as empty folders."""
        self._ignored = IgnoredFiles()

    def read(self) -> SourceState:
        """Return the tree as it is now, and never with half of a landing."""
        with self._lock, self.store.tree_lock(to_read=True):
            taken = time.time()
            try:
                present, extra = self.work_tree.survey(self._layout)
                if not self._listing_is_current(extra):
                    present = self._list()
                return SourceState(self.work_tree.read(present), self._ignored, taken)
            except PermissionError as error:
                raise ItemError(
                    f"cannot copy {error.filename} into a workspace: {error.strerror}. "
                    "Make it readable, or have git ignore it."
                ) from error

    def _listing_is_current(self, extra: list[str]) -> bool:
        def known_as_ignored(paths: list[str]) -> list[str]:
            return [path for path in paths if path in self._ignored_paths or self._is_output(path)]

        unlisted, _ = self.work_tree.expand(extra, known_as_ignored)
        return unlisted <= self._unlisted and self.work_tree.read(self._rule_files) == self._rules

    def _list(self) -> list[str]:
        """Ask git for the files, and return those that exist."""
        paths = self.project.paths()
        self._layout = Layout(paths)
        self._rule_files = [path for path in paths if path.endswith(".gitignore")]
        self._rules = self.work_tree.read(self._rule_files)
        present, extra = self.work_tree.survey(self._layout)
        unlisted, self._ignored_paths = self.work_tree.expand(extra, self._ignored_among)
        if any(not path.endswith("/") for path in unlisted - self._unlisted):
            self._rules = None  # it may have come after git looked, so ask once more next time
        self._unlisted = unlisted
        outputs = self.project.outputs
        needed = {path for path in self._ignored_paths if path.removesuffix("/") not in outputs}
        depth = 1 + max(1, self.ignore_rules.prefix.count("/"))
        self._ignored = find_ignored_files(self.work_tree, self.store.objects, needed, depth)
        self._ignored.empty_folders = sorted(path for path in unlisted if path.endswith("/"))
        return present

    def _ignored_among(self, paths: list[str]) -> set[str]:
        known = {path for path in paths if self._is_output(path) or is_installed(self.root, path)}
        others = [path for path in paths if path not in known]
        return known | self.ignore_rules.among(self.root, others)

    def _is_output(self, path: str) -> bool:
        return is_byproduct(path) or self.project.is_output(path)
