"""What the user's .gitignore files and git settings ignore, in the project or in a copy."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.project.git import GitFailed, git_line, split_names
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workspace.store import CopyStore


class IgnoreRules:
    """The user's ignore rules, as git applies them."""

    def __init__(self, project: Project, store: CopyStore) -> None:
        self._objects = store.objects
        self._excludes = store.path / "excludes"
        self.prefix = ""
        """Where the project lies in its repository. Empty, or ending in a slash."""
        self.git_folder: Path | None = None
        root = project.root.resolve()
        rules = [Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")]
        with suppress(GitFailed):
            rules = [root / git_line(root, "config", "--path", "core.excludesFile")]
        if project.in_repository:
            self.prefix = git_line(root, "rev-parse", "--show-prefix")
            self.git_folder = root / git_line(root, "rev-parse", "--git-common-dir")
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
        """Return those of the paths that git would ignore. All of them exist below `root`."""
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
