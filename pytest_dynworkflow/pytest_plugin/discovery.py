"""Lists the files that the command line names, and picks those that may be workflows.

xdist starts its workers before collection, so this first pick goes by a text search. Collection
then decides which of the picked files are workflows, and a file that was missed is refused.
"""

from __future__ import annotations

import argparse
import fnmatch
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_dynworkflow.pytest_plugin import source_text
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.project_root import argument_path, find_project_root

if TYPE_CHECKING:
    from pytest_dynworkflow.pytest_plugin.import_search import ImportSearch

FIXTURE_NAMES = frozenset({"agent", "shell", "workspace", "report"})


class NamedFiles:
    """The Python files that are named, or lie directly in a named folder."""

    def __init__(
        self, config: pytest.Config, arguments: list[str], *, as_typed: bool = True
    ) -> None:
        """Without `as_typed`, each file is looked at as if only its folder had been named."""
        self._config = config
        self.root = find_project_root(config)
        self._fixtures_in = functools.cache(functools.partial(_WorkflowFixtures, config))
        self.node_ids: dict[Path, list[str]] = {}
        """Each file, with what follows its `::` in the arguments. Empty for the whole file."""
        self.named_directly: set[Path] = set()
        if as_typed:
            self.named_directly = {argument_path(config, argument) for argument in arguments}
        self.may_have_steps: set[Path] = set()
        """The files that import a step decorator."""
        self.with_decorator_line: set[Path] = set()
        """Those of them in which a line starts with one, so that they all but surely have steps."""
        self.may_use_fixtures: set[Path] = set()
        """The files whose tests seem to request one of our fixtures."""

        whole_files = []
        for argument in arguments:
            node_id = argument.partition("::")[2]
            for path in self.files_of(argument):
                if node_id:
                    self.node_ids.setdefault(path, []).append(node_id)
                else:
                    whole_files.append(path)
        for path in whole_files:
            self.node_ids[path] = []
        for path in self.node_ids:
            self._search(path)
        self.candidates = self.may_have_steps | self.may_use_fixtures
        """The files that may be workflows."""

    def files_of(self, argument: str) -> list[Path]:
        """Return the files that one argument names. The root and the current folder name none."""
        path = argument_path(self._config, argument)
        if path.suffix == ".py":
            return [path]
        if self._holds_start(path):
            return []
        return [file for file in path.glob("*.py") if file.name != "conftest.py"]

    @property
    def folders(self) -> list[Path]:
        """The named folders, but for the root and the current folder."""
        folders = filter(os.path.isdir, self.named_directly)
        return sorted(folder for folder in folders if not self._holds_start(folder))

    def is_test_file(self, path: Path) -> bool:
        """Return whether the file's name matches pytest's `python_files`."""
        for pattern in self._config.getini("python_files"):
            if "/" in pattern:
                if fnmatch.fnmatch(str(path), f"*/{pattern}"):
                    return True
            elif fnmatch.fnmatch(path.name, pattern):
                return True
        return False

    def is_collected_anyway(self, path: Path) -> bool:
        """Return whether pytest would collect the file without this plugin."""
        return path in self.named_directly or self.is_test_file(path)

    def _holds_start(self, folder: Path) -> bool:
        starts = (self.root, self._config.invocation_params.dir.resolve())
        return any(start.is_relative_to(folder.resolve()) for start in starts)

    def _search(self, path: Path) -> None:
        text = source_text.read_for_search(path)
        if self._may_have_steps(path, text):
            self.may_have_steps.add(path)
            if source_text.has_decorator_line(text):
                self.with_decorator_line.add(path)
        if self.is_collected_anyway(path):
            fixtures = self._fixtures_in(path.parent)
            test_prefixes = self._config.getini("python_functions")
            if fixtures.autouse or source_text.requests_fixture(
                text, fixtures.names, test_prefixes
            ):
                self.may_use_fixtures.add(path)

    def _may_have_steps(self, path: Path, text: bytes) -> bool:
        if self.is_test_file(path) or path.name == "__init__.py":
            # These import workflows to test or to export them, so their imports say nothing.
            return source_text.imports_step_decorator(text)
        if path in self.named_directly and source_text.PACKAGE in text:
            return True
        return source_text.has_decorator_line(text) or self._imports.reaches_step_decorator(path)

    @functools.cached_property
    def _imports(self) -> ImportSearch:
        from pytest_dynworkflow.pytest_plugin.import_search import ImportSearch

        return ImportSearch(self.root)


class _WorkflowFixtures:
    """The fixtures of one folder that are ours, or that request one of ours."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        others = [
            fixture
            for fixture in pytest_internals.plugin_fixtures(config)
            if fixture.conftest_folder is None or folder.is_relative_to(fixture.conftest_folder)
        ]
        replaced = {fixture.name for fixture in others if not fixture.is_wrapper}
        self.names = set(FIXTURE_NAMES - replaced)
        while True:
            users = {other.name for other in others if self.names & set(other.parameters)}
            if users <= self.names:
                break
            self.names |= users
        self.autouse = any(fixture.autouse and fixture.name in self.names for fixture in others)


_NAMED_FILES = pytest.StashKey[NamedFiles]()
_TYPED_OPTIONS = pytest.StashKey[argparse.Namespace]()


def named_files(config: pytest.Config) -> NamedFiles:
    """Return the files that this run's command line names."""
    if _NAMED_FILES not in config.stash:
        arguments = []
        if config.args_source == pytest.Config.ArgsSource.ARGS:
            arguments = only_typed(config, config.args)
        config.stash[_NAMED_FILES] = NamedFiles(config, arguments)
    return config.stash[_NAMED_FILES]


def only_typed(config: pytest.Config, arguments: Iterable[str]) -> list[str]:
    """Return those of the arguments that are on the command line, and not merely in addopts."""
    words = set(typed_words(config))
    return [argument for argument in arguments if argument in words]


def typed_options(config: pytest.Config) -> argparse.Namespace:
    """Return the options as the command line alone sets them, without addopts or any plugin."""
    if _TYPED_OPTIONS not in config.stash:
        config.stash[_TYPED_OPTIONS] = pytest_internals.parse_options(config, typed_words(config))
    return config.stash[_TYPED_OPTIONS]


def typed_words(config: pytest.Config) -> list[str]:
    """Return the command line, with the lines of each `@FILE` in its place."""
    words = []
    for word in map(str, config.invocation_params.args):
        if word.startswith("@"):
            text = source_text.read_source(config.invocation_params.dir / word[1:])
            words += os.fsdecode(text).splitlines()
        else:
            words.append(word)
    return words
