"""This module works out which files an edit must leave alone after `workspace.protect`.

They are the tests, benchmarks and settings that the protected commands use. An edit that changed
them could pass those commands without doing its work.
"""

from __future__ import annotations

import posixpath
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pytest_dynworkflow.project.globs import matcher

_BY_CONVENTION = (
    "**/{test,tests,spec,__tests__,testdata,bench,benches,benchmark,benchmarks,evals}/**",
    "**/{test,tests,bench,benchmark,benchmarks,evaluate,conftest}.*",
    "**/{test_*,bench_*,benchmark_*,*_test.*,*_spec.*,*_bench.*,*.test.*,*.spec.*,*.bench.*}",
    "**/{pytest.ini,.pytest.ini,pytest.toml,tox.ini,setup.cfg,pyproject.toml,noxfile.py}",
    "**/{package.json,jest.config.*,vitest.config.*,Makefile,Cargo.toml}",
)
# A new module with one of these names would be imported in place of the real one.
_SHADOWABLE = sys.stdlib_module_names | {"pytest", "_pytest", "sitecustomize", "usercustomize"}


@dataclass(frozen=True)
class ProtectedFiles:
    """The paths that some commands depend on, besides those that are protected by convention."""

    files: frozenset[str]
    """The files that the commands name."""
    folders: frozenset[str]
    """The folders that the commands name."""
    shadows: frozenset[str]
    """Paths, without suffix, where a new module would be imported in place of a standard one."""

    @classmethod
    def from_commands(cls, root: Path, commands: Sequence[list[str]]) -> ProtectedFiles:
        """Return what these commands name in the tree at `root`."""
        files = set()
        folders = set()
        for command in commands:
            for name in _possible_paths(command, root):
                with suppress(OSError):  # a word that is too long for a file's name
                    if (root / name).is_file():
                        files.add(name)
                    elif name != "." and (root / name).is_dir():
                        folders.add(name)
        import_folders = {"", "src", *map(posixpath.dirname, files)}
        return cls(frozenset(files), frozenset(folders), _shadows(root, import_folders))

    def among(self, paths: list[str], may_write: list[str]) -> list[str]:
        """Return those of `paths` that are protected.

        A file that a command names, or that would shadow a module, always is. The others are only
        guessed, so naming the very file or folder in `may_write` lifts their protection.
        """
        folders = [folder for folder in self.folders if not any(map(matcher([folder]), may_write))]
        is_guessed = matcher([*_BY_CONVENTION, *folders])
        is_shadow = matcher(list(self.shadows))
        return [
            path
            for path in paths
            if path in self.files
            or is_shadow(path.removesuffix(".py"))
            or (is_guessed(path) and path not in may_write)
        ]


def _possible_paths(command: list[str], root: Path) -> list[str]:
    """Return the paths that a command may mean, also inside `sh -c "..."` and `--config=...`."""
    words = list(command)
    for argument in command:
        words += argument.replace("=", " ").split()
    modules = [name.replace(".", "/") for flag, name in pairwise(words) if flag == "-m"]
    for module in modules:
        for folder in ("", "src/"):
            words += [f"{folder}{module}.py", f"{folder}{module}/__main__.py"]
    relative = (word.partition("::")[0].removeprefix(f"{root}/") for word in words)
    return [posixpath.normpath(word) for word in relative]


def _shadows(root: Path, folders: set[str]) -> frozenset[str]:
    """Return where in these folders a new module would shadow one. The project's own may stay."""
    paths = set()
    for folder in folders:
        for module in _SHADOWABLE:
            path = posixpath.join(folder, module)
            if not (root / path).exists() and not (root / f"{path}.py").exists():
                paths.add(path)
    return frozenset(paths)
