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
from typing import TYPE_CHECKING

import pytest

from pytest_dynworkflow.pytest_plugin.compat import pytest_internals

if TYPE_CHECKING:
    from pytest_dynworkflow.pytest_plugin.helper_modules import HelperModules

FIXTURES = frozenset({"agent", "shell", "workspace", "report"})
PACKAGE = "pytest_dynworkflow"
_PARAMETERS = rb"def (?!pytest_)\w+\(([^)]*)"
_PARAMETRIZED = rb"""parametrize\(\s*(\([^)]*|\[[^]]*|"[^"]*|'[^']*)"""


class NamedFiles:
    def __init__(self, config: pytest.Config, arguments: Iterable[str]) -> None:
        self._config = config
        self._reaching = functools.cache(self._fixtures_reaching_ours)
        self._root_as_reached = _project_root(config)
        self.root = self._root_as_reached.resolve()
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
        for root in (self.root, self._root_as_reached):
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
        # Python refuses UTF-16, and says so only if the file is still recognised.
        text, is_test_file = read_source(path).replace(b"\0", b""), self.is_test_file(path)
        reaching, always = self._reaching(path.parent)
        has_tests = by_name or is_test_file
        if always and has_tests:
            self.candidates.add(path)
        makers, steps = (set(), set()) if is_test_file else self._from_helpers(path, text, by_name)
        is_ours = makers or PACKAGE.encode() in text
        if not is_ours and not (has_tests and _has_parameter(text, reaching)):
            return
        from pytest_dynworkflow.pytest_plugin.outline import Outline

        outline = Outline(text, self._config.getini("python_functions"), makers)
        if outline.has_steps or (steps and outline.only_imports(steps)):
            self.with_steps.add(path)
        # A file that is no test file is run by name for the steps that it imports.
        borrows = outline.borrows_fixtures if is_test_file else by_name
        asks = outline.asks_for(reaching) or (borrows and outline.imports_package)
        if path in self.with_steps or (has_tests and asks):
            self.candidates.add(path)

    def _from_helpers(self, path: Path, text: bytes, by_name: bool) -> tuple[set[str], set[str]]:
        """The makers of steps that it can import, and the steps that would not run without it."""
        if path.name == "__init__.py":
            return set(), set()
        offer = self._helpers.offer_to(path, text)
        steps = {name for name, home in offer.steps if by_name or home.parent != path.parent}
        return offer.makers, steps

    @functools.cached_property
    def _helpers(self) -> HelperModules:
        from pytest_dynworkflow.pytest_plugin.helper_modules import HelperModules

        return HelperModules(self.root)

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


_KEY = pytest.StashKey[NamedFiles]()


def of(config: pytest.Config) -> NamedFiles:
    if _KEY not in config.stash:
        given = config.args if config.args_source == pytest.Config.ArgsSource.ARGS else []
        config.stash[_KEY] = NamedFiles(config, typed(config, given))
    return config.stash[_KEY]


def typed(config: pytest.Config, arguments: Iterable[str]) -> list[str]:
    """An argument from addopts was not named by the person who typed `pytest`."""
    words = set(typed_words(config))
    return [argument for argument in arguments if argument in words]


def typed_words(config: pytest.Config) -> list[str]:
    """The command line, with the lines of each `@FILE` in its place."""
    words = []
    for word in map(str, config.invocation_params.args):
        if word.startswith("@"):
            words += os.fsdecode(read_source(config.invocation_params.dir / word[1:])).splitlines()
        else:
            words.append(word)
    return words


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
    """pytest's rootdir may lie above the project, and agents would then be sent all that is in it.

    pytest follows settings files out of a repository. With none, it takes what the paths on the
    command line have in common, the values of some options among them.
    """
    root, here, given = config.rootpath, config.invocation_params.dir, config.known_args_namespace
    if given.rootdir or given.inifilename:
        return root
    paths = (here / argument.partition("::")[0] for argument in given.file_or_dir)
    named = [Path(os.path.normpath(path)) for path in paths if os.path.exists(path)]  # noqa: PTH110
    if config.inipath or (root / "setup.py").exists():
        top = _nearest_project(here)
        if top is None or not top.is_relative_to(root):
            return root
        reaches_out = not all(path.is_relative_to(top) for path in named)
        return root if reaches_out and _nearest_project(root) else top
    return next(filter(None, map(_nearest_project, (here, *named))), here)


def _nearest_project(start: Path) -> Path | None:
    names = ".git", ".dynamic-workflows/agents.json"
    for folder in (start, *start.parents):
        if folder != start and folder == Path.home():
            break
        if any(os.path.exists(folder / name) for name in names):  # noqa: PTH110 (never raises)
            return folder
    return None
