"""The files that judge an edit, and that the edit must therefore leave alone."""

from __future__ import annotations

import posixpath
import sys
from collections.abc import Sequence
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
_HIJACKED = sys.stdlib_module_names | {"pytest", "_pytest", "sitecustomize", "usercustomize"}


@dataclass(frozen=True)
class ProtectedFiles:
    files: frozenset[str]
    folders: frozenset[str]
    shadows: frozenset[str]
    """Paths, without suffix, where a new module would be imported in place of a standard one."""

    @classmethod
    def from_commands(cls, root: Path, commands: Sequence[list[str]]) -> ProtectedFiles:
        names = {name for command in commands for name in _names_in(command, root)}
        files = {name for name in names if _is(root / name, "file")}
        folders = {name for name in names if name != "." and _is(root / name, "folder")}
        shadows = {
            posixpath.join(folder, module)
            for folder in {"", "src", *map(posixpath.dirname, files)}
            for module in _HIJACKED
            if not (root / folder / module).exists()
            and not (root / folder / f"{module}.py").exists()
        }
        return cls(frozenset(files), frozenset(folders), frozenset(shadows))

    def among(self, paths: list[str], may_write: list[str]) -> list[str]:
        """To name a file or folder in `may_write` lifts a guess about it, but not a certainty."""
        folders = [f for f in self.folders if not any(map(matcher([f]), may_write))]
        likely, shadow = matcher([*_BY_CONVENTION, *folders]), matcher(list(self.shadows))
        return [
            path
            for path in paths
            if path in self.files
            or shadow(path.removesuffix(".py"))
            or (likely(path) and path not in may_write)
        ]


def _names_in(command: list[str], root: Path) -> list[str]:
    """Paths that a command may mean, also inside `sh -c "..."` and `--config=...`."""
    words = [*command, *(part for word in command for part in word.replace("=", " ").split())]
    modules = [name.replace(".", "/") for flag, name in pairwise(words) if flag == "-m"]
    words += [
        f"{folder}{module}{ending}"
        for module in modules
        for folder in ("", "src/")
        for ending in (".py", "/__main__.py")
    ]
    relative = (word.partition("::")[0].removeprefix(f"{root}/") for word in words)
    return [posixpath.normpath(word) for word in relative]


def _is(path: Path, kind: str) -> bool:
    try:
        return path.is_file() if kind == "file" else path.is_dir()
    except OSError:  # a word that is too long for a name
        return False
