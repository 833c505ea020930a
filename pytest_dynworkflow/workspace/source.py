"""The user's tree, as it is now."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass

from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workspace.environment.ignored_files import IgnoredFiles, gather
from pytest_dynworkflow.workspace.ignores import Ignores, is_byproduct, is_installed
from pytest_dynworkflow.workspace.objects import Files
from pytest_dynworkflow.workspace.store import CopyStore
from pytest_dynworkflow.workspace.work_tree import Layout, WorkTree


@dataclass(frozen=True, slots=True)
class Snapshot:
    files: Files
    supplies: IgnoredFiles
    taken: float


class SourceTree:
    """Asks git for the list of files only after a name has come or gone, or a rule has changed."""

    def __init__(self, project: Project, store: CopyStore) -> None:
        self.project = project
        self.store = store
        self.root = project.root.resolve()
        self.disk = WorkTree(self.root, store.objects)
        self.ignores = Ignores(project, store)
        self._lock = threading.Lock()
        self._layout = Layout(())
        self._rule_files: list[str] = []
        self._rules: Files | None = None
        self._ignored: set[str] = set()
        self._unlisted: set[str] = set()
        self._supplies = IgnoredFiles()

    def read(self) -> Snapshot:
        with self._lock, self.store.tree_lock(to_read=True):
            taken = time.time()
            try:
                present, extra = self.disk.survey(self._layout)
                if not self._is_listed(extra):
                    present = self._list()
                return Snapshot(self.disk.read(present), self._supplies, taken)
            except PermissionError as error:
                raise ItemError(
                    f"cannot copy {error.filename} into a workspace: {error.strerror}. "
                    "Make it readable, or have git ignore it."
                ) from error

    def _is_listed(self, extra: list[str]) -> bool:
        unlisted, _ = self.disk.expand(
            extra, lambda paths: [p for p in paths if p in self._ignored or self._is_output(p)]
        )
        return unlisted <= self._unlisted and self.disk.read(self._rule_files) == self._rules

    def _list(self) -> list[str]:
        paths = self.project.paths()
        self._layout = Layout(paths)
        self._rule_files = [path for path in paths if path.endswith(".gitignore")]
        self._rules = self.disk.read(self._rule_files)
        present, extra = self.disk.survey(self._layout)
        unlisted, self._ignored = self.disk.expand(extra, self._stops)
        if any(path[-1] != "/" for path in unlisted - self._unlisted):
            self._rules = None  # it may have come after git looked, so ask once more next time
        self._unlisted = unlisted
        outputs = self.project.outputs
        needed = {path for path in self._ignored if path.removesuffix("/") not in outputs}
        depth = 1 + max(1, self.ignores.prefix.count("/"))
        self._supplies = gather(self.disk, self.store.objects, needed, depth)
        self._supplies.empty_folders = sorted(path for path in unlisted if path[-1] == "/")
        return present

    def _stops(self, paths: list[str]) -> set[str]:
        plain = {path for path in paths if self._is_output(path) or is_installed(self.root, path)}
        return plain | self.ignores.among(self.root, [p for p in paths if p not in plain])

    def _is_output(self, path: str) -> bool:
        return is_byproduct(path) or self.project.is_output(path)
