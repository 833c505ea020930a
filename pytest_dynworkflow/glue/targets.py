"""Which files the command line names as workflows, told before anything is imported.

xdist starts its workers before collection, so the text of the files has to be enough.
"""

from __future__ import annotations

import fnmatch
import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

import pytest

from pytest_dynworkflow.glue import pytest_internals

FIXTURES = frozenset({"agent", "shell", "workspace", "report"})
PACKAGE = "pytest_dynworkflow"
_PARAMETERS = rb"def (?!pytest_)\w+\(([^)]*)"
_PARAMETRIZED = rb"""parametrize\(\s*(\([^)]*|\[[^]]*|"[^"]*|'[^']*)"""


class Targets:
    def __init__(self, config: pytest.Config, arguments: Iterable[str]) -> None:
        self._config = config
        self._reaching = functools.cache(self._fixtures_reaching_ours)
        self.root = _project_root(config).resolve()
        self.named: dict[Path, list[str]] = {}
        """Each Python file that is named or lies directly in a named folder, with its node ids."""
        self.candidates: set[Path] = set()
        """Those that may be workflows."""
        self.with_steps: set[Path] = set()
        whole = []
        for argument in arguments:
            nodeid = argument.partition("::")[2]
            for path in self.files_of(argument):
                if path not in self.named:
                    self._look_inside(path, by_name=path == self.path_of(argument))
                self.named.setdefault(path, []).append(nodeid)
                whole += [] if nodeid else [path]
        self.named.update((path, []) for path in whole)

    def path_of(self, argument: str) -> Path:
        path = self._config.invocation_params.dir / argument.partition("::")[0]
        return Path(os.path.normpath(path))

    def files_of(self, argument: str) -> list[Path]:
        path = self.path_of(argument)
        if path.suffix == ".py":
            return [path]
        starts = (self.root, self._config.invocation_params.dir.resolve())
        if any(start.is_relative_to(path.resolve()) for start in starts):
            return []
        return [file for file in path.glob("*.py") if file.name != "conftest.py"]

    def in_project(self, path: Path) -> str | None:
        """Its path from the project root, however symlinks lead there."""
        for root in (self.root, _project_root(self._config)):
            if path.is_relative_to(root):
                return path.relative_to(root).as_posix()
        real = path.parent.resolve() / path.name
        return real.relative_to(self.root).as_posix() if real.is_relative_to(self.root) else None

    def is_test_file(self, path: Path) -> bool:
        patterns = self._config.getini("python_files")
        return any(
            fnmatch.fnmatch(str(path), f"*/{pattern}")
            if "/" in pattern
            else fnmatch.fnmatch(path.name, pattern)
            for pattern in patterns
        )

    def _look_inside(self, path: Path, *, by_name: bool) -> None:
        text, is_test_file = read_source(path), self.is_test_file(path)
        reaching, always = self._reaching(path.parent)
        has_tests = by_name or is_test_file
        if always and has_tests:
            self.candidates.add(path)
        if PACKAGE.encode() not in text and not (has_tests and _has_parameter(text, reaching)):
            return
        from pytest_dynworkflow.glue.outline import Outline

        outline = Outline(text, self._config.getini("python_functions"), is_test_file=is_test_file)
        if outline.has_steps:
            self.with_steps.add(path)
        # A file that is no test file is run by name for the steps that it imports.
        borrows = outline.borrows_fixtures if is_test_file else by_name
        asks = outline.asks_for(reaching) or (borrows and outline.imports_package)
        if outline.has_steps or (has_tests and asks):
            self.candidates.add(path)

    def _fixtures_reaching_ours(self, folder: Path) -> tuple[set[str], bool]:
        """The fixtures there that are ours or need one of ours, and whether one is autouse."""
        others = [
            fixture
            for fixture in pytest_internals.plugin_fixtures(self._config)
            if fixture.folder is None or folder.is_relative_to(fixture.folder)
        ]
        reaching = set(FIXTURES)
        reaching -= {f.name for f in others if f.name not in f.parameters}
        while more := {f.name for f in others if not reaching.isdisjoint(f.parameters)} - reaching:
            reaching |= more
        return reaching, any(fixture.autouse and fixture.name in reaching for fixture in others)


_KEY = pytest.StashKey[Targets]()


def of(config: pytest.Config) -> Targets:
    if _KEY not in config.stash:
        given = config.args if config.args_source == pytest.Config.ArgsSource.ARGS else []
        config.stash[_KEY] = Targets(config, typed(config, given))
    return config.stash[_KEY]


def typed(config: pytest.Config, arguments: Iterable[str]) -> list[str]:
    """An argument from addopts was not named by the person who typed `pytest`."""
    words = set(map(str, config.invocation_params.args))
    return [argument for argument in arguments if argument in words]


def read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""  # pytest says what is wrong with it


def _has_parameter(text: bytes, names: set[str]) -> bool:
    """A quick look, which spares most suites the parsing."""
    mentioned = [word for word in map(str.encode, names) if word in text]
    if not mentioned:
        return False
    taken = re.findall(rb"\w+", b" ".join(re.findall(_PARAMETERS, text)))
    given = re.findall(rb"\w+", b" ".join(re.findall(_PARAMETRIZED, text)))
    return any(taken.count(word) > given.count(word) for word in mentioned)


def _project_root(config: pytest.Config) -> Path:
    """pytest's rootdir, unless that is only the folder where pytest happened to start."""
    root = config.rootpath
    if config.inipath or config.known_args_namespace.rootdir or (root / "setup.py").exists():
        return root
    for folder in (root, *root.parents):
        if folder != root and folder == Path.home():
            break
        if (folder / ".git").exists() or (folder / ".dynamic-workflows" / "agents.json").exists():
            return folder
    return root
