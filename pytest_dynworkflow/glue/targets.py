"""Which files the command line names as workflows, told before anything is imported.

xdist starts its workers before collection, so the text of the files has to be enough.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

import pytest

FIXTURES = ("agent", "shell", "workspace", "report")
_PACKAGE = b"pytest_dynworkflow"
_STEP = rb"(?m)^\s*@(?:\w+\.)?(?:each|gather|once|rounds)\b"
_PARAMETERS = rb"def (?!pytest_)\w+\(([^)]*)"


class Targets:
    def __init__(self, config: pytest.Config) -> None:
        self.named: dict[Path, list[str]] = {}
        """Each Python file that is named or lies directly in a named folder, with its node ids."""
        self.candidates: dict[Path, bytes] = {}
        """Those that may be workflows, with their text."""
        self._whole: set[Path] = set()
        self._config = config
        self.root = _project_root(config)
        if config.args_source == pytest.Config.ArgsSource.ARGS:
            # An argument from addopts was not named by the person who typed `pytest`.
            for argument in set(config.args) & {str(a) for a in config.invocation_params.args}:
                self._add(argument)
        for path in self._whole:
            self.named[path] = []
        if self.named:
            self._look_inside()
        self.with_steps = {
            path
            for path, text in self.candidates.items()
            if _PACKAGE in text and re.search(_STEP, text)
        }

    def path_of(self, argument: str) -> Path:
        path = self._config.invocation_params.dir / argument.partition("::")[0]
        return Path(os.path.normpath(path))

    def _add(self, argument: str) -> None:
        path, nodeid = self.path_of(argument), argument.partition("::")[2]
        if path.suffix == ".py":
            self.named.setdefault(path, []).append(nodeid)
            self._whole.update([] if nodeid else [path])
        elif not any(
            start.is_relative_to(path) for start in (self.root, self._config.invocation_params.dir)
        ):
            self._whole.update(file for file in path.glob("*.py") if file.name != "conftest.py")

    def _look_inside(self) -> None:
        conftests = b"\n".join(read_source(path) for path in conftest_files(self._config))
        through_fixture = _asks_for(conftests, ["agent"], conftests)
        for path in self.named:
            text = read_source(path)
            if through_fixture or _PACKAGE in text or _asks_for(text, FIXTURES, conftests):
                self.candidates[path] = text


_KEY = pytest.StashKey[Targets]()


def of(config: pytest.Config) -> Targets:
    if _KEY not in config.stash:
        config.stash[_KEY] = Targets(config)
    return config.stash[_KEY]


def conftest_files(config: pytest.Config) -> list[Path]:
    names = (name for name, _ in config.pluginmanager.list_name_plugin())
    return [Path(name) for name in names if name.endswith("conftest.py")]


def read_source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""  # pytest says what is wrong with it


def _asks_for(text: bytes, fixtures: tuple[str, ...] | list[str], conftests: bytes) -> bool:
    """Whether a function takes one of our fixtures, and not the project's own of that name."""
    names = [name.encode() for name in fixtures if name.encode() in text]
    if not names:
        return False
    taken = set(re.findall(rb"\w+", b" ".join(re.findall(_PARAMETERS, text))))
    return any(
        name in taken and not any(b"def %s(" % name in source for source in (text, conftests))
        for name in names
    )


def _project_root(config: pytest.Config) -> Path:
    """pytest's rootdir, unless that is only the folder where pytest happened to start."""
    root = config.rootpath
    if config.inipath or config.option.rootdir or (root / "setup.py").exists():
        return root
    for folder in (root, *root.parents):
        if folder != root and folder == Path.home():
            break
        if (folder / ".git").exists() or (folder / ".dynamic-workflows" / "agents.json").exists():
            return folder
    return root
