"""The environment variables, and the modules behind them, that make a command use a copy."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path

from pytest_dynworkflow.workspace.environment import interpreters, layers, redirect
from pytest_dynworkflow.workspace.environment.ignored_files import IgnoredFiles
from pytest_dynworkflow.workspace.store import fill

_REDIRECT = "_dynworkflow_redirect"
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV")


class CopyEnvironment:
    """Points Python, Node and PATH at one copy, in place of the user's tree."""

    def __init__(self, root: Path, copy: Path, folder: Path) -> None:
        """`folder` is the one around the copy, where this keeps its files."""
        self._root = root
        self._copy = copy
        self._site = folder / "site"
        self._layers = layers.Layers(folder, self._site / f"{_REDIRECT}.py")
        self._redirect = redirect.Redirect(str(root), str(copy), [])
        self._moved: dict[tuple[str | None, ...], dict[str, str]] = {}

    def prepare(self, ignored: IgnoredFiles) -> None:
        """Get ready for an item, and drop whatever the last one installed."""
        arguments = str(self._root), str(self._copy), ignored.outside
        self._redirect = redirect.Redirect(*arguments)
        self._moved.clear()
        script = f"{_redirect_source()}\nREDIRECT = Redirect{arguments!a}\n"
        start = (
            f"import {_REDIRECT} as r\n"
            "r.REDIRECT.install()\n"
            f"r.run_next_sitecustomize({str(self._site)!a})\n"
        )
        modules = {f"{_REDIRECT}.py": script, "sitecustomize.py": start}
        fill(self._site, {name: text.encode("utf-8") for name, text in modules.items()})
        pythons = interpreters.with_project(self._root, layers.search_path(self._root, os.environ))
        self._layers.prepare([*ignored.environments, *layers.active()], pythons)

    def program(self, path: str) -> str:
        """Return a program of the user's virtual environment as this copy's layer has it."""
        return self._layers.moved(path)

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the variables to set on top of `environ`."""
        given = tuple(map(environ.get, _SEARCH_PATHS))
        if given not in self._moved:
            self._moved[given] = self._search_paths(environ)
        return self._moved[given] | {
            # Any other Python is the user's own, with no layer to take what is installed.
            "PIP_REQUIRE_VIRTUALENV": "1",
            # Bytecode is judged by size and whole seconds, so a quick edit can hide behind it.
            "PYTHONDONTWRITEBYTECODE": "1",
            "PWD": str(self._copy),
            "GIT_CEILING_DIRECTORIES": str(self._copy.parent),
            # Else `uv run` points the user's own environment at the copy.
            "UV_NO_SYNC": "1",
        }

    def _search_paths(self, environ: Mapping[str, str]) -> dict[str, str]:
        given = {name: environ.get(name, "") for name in _SEARCH_PATHS}
        given["PATH"] = layers.search_path(self._root, environ)
        moved: dict[str, list[str]] = {name: [] for name in _SEARCH_PATHS}
        moved["PYTHONPATH"].append(str(self._site))
        for name, value in given.items():
            for path in filter(None, value.split(os.pathsep)):
                moved[name] += self._layers.before(path)
                moved[name].append(self._redirect.moved(self._layers.moved(path)))
        return {name: os.pathsep.join(paths) for name, paths in moved.items() if paths}


@functools.cache
def _redirect_source() -> str:
    return Path(redirect.__file__).read_text(encoding="utf-8")
