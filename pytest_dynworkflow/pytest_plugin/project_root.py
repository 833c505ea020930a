"""Finds the root folder of the project that a pytest run is about."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

_ROOT_MARKERS = (".git", ".dynamic-workflows/agents.json")
_UNRESOLVED_ROOT = pytest.StashKey[Path]()


def find_project_root(config: pytest.Config) -> Path:
    """Return the project root, with symlinks resolved."""
    return _unresolved_root(config).resolve()


def path_in_project(config: pytest.Config, path: Path) -> str | None:
    """Return a file's path from the project root, or None if it lies outside the project.

    The project may have been reached through a symlink, and the file itself may be one.
    """
    root = find_project_root(config)
    for folder in (root, _unresolved_root(config)):
        if path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
    real_path = path.parent.resolve() / path.name
    if real_path.is_relative_to(root):
        return real_path.relative_to(root).as_posix()
    return None


def argument_path(config: pytest.Config, argument: str) -> Path:
    """Return the absolute path in a command-line argument such as `flow.py::step`."""
    path = config.invocation_params.dir / argument.partition("::")[0]
    return Path(os.path.normpath(path))


def _unresolved_root(config: pytest.Config) -> Path:
    if _UNRESOLVED_ROOT not in config.stash:
        config.stash[_UNRESOLVED_ROOT] = _choose_root(config)
    return config.stash[_UNRESOLVED_ROOT]


def _choose_root(config: pytest.Config) -> Path:
    """Choose between pytest's rootdir and the nearest project.

    The rootdir may lie above the project, and agents would then be sent all that is in it. pytest
    follows settings files out of a repository. With none, it takes what the paths on the command
    line have in common, the values of some options among them.
    """
    rootdir = config.rootpath
    given = config.known_args_namespace
    if given.rootdir or given.inifilename:
        return rootdir

    current_folder = config.invocation_params.dir
    paths = [argument_path(config, argument) for argument in given.file_or_dir]
    named = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 (never raises)
    if not config.inipath and not (rootdir / "setup.py").exists():
        for start in (current_folder, *named):
            if project := _nearest_project(start):
                return project
        return current_folder

    project = _nearest_project(current_folder)
    if project is None or not project.is_relative_to(rootdir):
        return rootdir
    names_outside_file = not all(path.is_relative_to(project) for path in named)
    if names_outside_file and _nearest_project(rootdir):
        return rootdir
    return project


def _nearest_project(start: Path) -> Path | None:
    for folder in (start, *start.parents):
        if folder != start and folder == Path.home():
            break  # a repository of dotfiles is not the project
        if any(os.path.exists(folder / name) for name in _ROOT_MARKERS):  # noqa: PTH110
            return folder
    return None
