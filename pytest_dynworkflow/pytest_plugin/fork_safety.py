"""Decides whether workers may be forked from the controller, as it is after collection."""

from __future__ import annotations

import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_dynworkflow.pytest_plugin import options
from pytest_dynworkflow.pytest_plugin.source_text import read_source

_OPEN_AT_START = pytest.StashKey[set[tuple[int, int]]]()
_NODE_HOOKS = ("pytest_configure_node", "pytest_testnodeready", "pytest_testnodedown")
# A forked worker already has all that these plugins would send it.
_FORK_SAFE_PLUGINS = ("pytest_randomly",)
_WORKER_SETUP = rb"workerinput|PYTEST_XDIST_WORKER|xdist_worker"


def note_open_files(config: pytest.Config) -> None:
    """Remember which files are open, before any of the user's code is imported."""
    if sys.platform == "linux":
        config.stash[_OPEN_AT_START] = _open_files()


def why_not_fork(config: pytest.Config) -> str | None:
    """Return the reason why forking is not safe, or None if it is."""
    if sys.platform != "linux" or not Path("/proc/self/task").exists():
        return "forking is only safe on Linux"
    if not options.ini(config, "wf_fork"):
        return "wf_fork is off"
    if any(spec != "popen" for spec in config.option.tx):
        return "--tx is given"
    if len(list(Path("/proc/self/task").iterdir())) > 1:
        return "a plugin or an import has started a thread"
    if _open_files() - config.stash.get(_OPEN_AT_START, set()):
        return "a plugin or an import holds a file or a connection open"
    for name in _NODE_HOOKS:
        for implementation in getattr(config.hook, name).get_hookimpls():
            if (module := implementation.function.__module__) not in _FORK_SAFE_PLUGINS:
                return f"{module} implements {name}"
    for name, _ in config.pluginmanager.list_name_plugin():
        if name.endswith("conftest.py") and re.search(_WORKER_SETUP, read_source(Path(name))):
            return "conftest.py sets up each worker"
    return None


def _open_files() -> set[tuple[int, int]]:
    """Return the files, pipes and sockets that a fork would share, by device and inode."""
    found = set()
    with suppress(OSError):
        for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
            with suppress(OSError):
                status = os.fstat(int(name))
                if not stat.S_ISCHR(status.st_mode):
                    found.add((status.st_dev, status.st_ino))
    return found
