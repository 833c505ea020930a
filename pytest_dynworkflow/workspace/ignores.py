"""Which files are no part of a project: what tools leave behind, and what git ignores."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.project.git import GitFailed, run_git, split_names
from pytest_dynworkflow.project.index import GENERATED_FOLDERS, INSTALLED_FOLDERS, is_environment
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workspace.store import CopyStore

_CACHES = (".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".DS_Store")
BYPRODUCTS = frozenset({".git", ".coverage", *GENERATED_FOLDERS, *_CACHES})
_INSTALLED = frozenset({*INSTALLED_FOLDERS, "__pypackages__", "bower_components"})


def name_of(path: str) -> str:
    return path.removesuffix("/").rpartition("/")[2]


def is_byproduct(path: str) -> bool:
    name = name_of(path)
    return name in BYPRODUCTS or name.endswith(".pyc") or name.startswith(".coverage.")


def is_installed(root: Path, path: str) -> bool:
    """Does this folder hold what a package manager put there?"""
    return name_of(path) in _INSTALLED or (path[-1] == "/" and is_environment(root / path))


class Ignores:
    """The user's ignore rules, for the project or for a copy of it."""

    def __init__(self, project: Project, store: CopyStore) -> None:
        self._objects = store.objects
        self._excludes = store.path / "excludes"
        self.prefix = ""
        """Where the project lies in its repository. Empty, or ending in a slash."""
        self.git_folder: Path | None = None
        root = project.root.resolve()
        rules = [Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")]
        with suppress(GitFailed):
            rules = [root / _line(root, "config", "--path", "core.excludesFile")]
        if project.in_repository:
            self.prefix = _line(root, "rev-parse", "--show-prefix")
            self.git_folder = root / _line(root, "rev-parse", "--git-common-dir")
            rules.append(self.git_folder / "info/exclude")
        self.rules = b"\n".join(path.read_bytes() for path in rules if path.is_file())
        self._excludes.write_bytes(self.rules)
        above = root.parents[: self.prefix.count("/")]
        self._outer = [folder / ".gitignore" for folder in above]

    def mirror(self, copy: Path) -> None:
        """Put the rules of the folders above the project into the folders above its copy."""
        for original, folder in zip(self._outer, copy.parents, strict=False):
            if original.is_file():
                (folder / ".gitignore").write_bytes(original.read_bytes())

    def among(self, root: Path, paths: list[str]) -> set[str]:
        """The paths, all of which exist below `root`, that git would ignore."""
        # "./" keeps a name that starts with a colon from being read as pathspec magic.
        asked = {f"./{self.prefix}{path.removesuffix('/')}": path for path in paths}
        if not asked:
            return set()
        try:
            output = self._objects.git(
                (root, *root.parents)[self.prefix.count("/")],
                *("-c", f"core.excludesFile={self._excludes}"),
                *("check-ignore", "--no-index", "--stdin", "-z"),
                stdin=os.fsencode("\0".join(asked) + "\0"),
            )
        except GitFailed as error:
            if error.status != 1:
                raise
            return set()
        return {asked[name] for name in split_names(output)}


def _line(root: Path, *args: str) -> str:
    return os.fsdecode(run_git(root, *args)).removesuffix("\n")
