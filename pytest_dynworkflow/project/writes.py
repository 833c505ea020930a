"""Tells which files of the project this process's own Python is about to write.

Python's audit events say so. A write that they miss, as by a C extension, counts as a change to
the project, which may cost a call but never serves a stale answer.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytest_dynworkflow.project.project import Project

_EVENTS = frozenset({"open", "os.rename", "os.remove", "os.truncate", "sqlite3.connect"})
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_NO_FOLDER = (None, -1)


class _Listener:
    """Passes each file of a project on once."""

    def __init__(self, project: Project, on_write: Callable[[str], None]) -> None:
        self._project = project
        self._on_write = on_write
        self._seen: set[str] = set()
        self._pid = os.getpid()

    def hear(self, file: object) -> None:
        # A step's forked child shares the way to the controller, and must not talk on it.
        if not isinstance(file, str | bytes | os.PathLike) or os.getpid() != self._pid:
            return
        path = os.path.abspath(os.fsdecode(file))  # noqa: PTH100 (folds `..`)
        prefix = f"{self._project.root}{os.sep}"
        if not path.startswith(prefix) or path in self._seen:
            return
        self._seen.add(path)
        path = path.removeprefix(prefix).replace(os.sep, "/")
        if not self._project.is_output(path) and not path.startswith(".git/"):
            self._on_write(path)


_listeners: list[_Listener] = []


@contextmanager
def listening_for_writes(project: Project, on_write: Callable[[str], None]) -> Iterator[None]:
    """Call `on_write` before Python first writes each file. Only the innermost block is told."""
    _install_hook()
    listener = _Listener(project, on_write)
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _listeners or event not in _EVENTS:
        return
    files = _written_files(event, arguments)
    if files and not _is_our_thread():
        for file in files:
            _listeners[-1].hear(file)


def _written_files(event: str, arguments: tuple[Any, ...]) -> tuple[object, ...]:
    match event, arguments:
        case "open", (file, _, flags) if flags & _WRITING:
            return (file,)
        case "os.rename", (source, target, *folders) if all(f in _NO_FOLDER for f in folders):
            return source, target
        case "os.remove", (file, folder) if folder in _NO_FOLDER:
            return (file,)
        case "os.truncate" | "sqlite3.connect", (file, *_):
            return (file,)
    return ()


def _is_our_thread() -> bool:
    """Return whether this thread is one such as the merge queue's, and runs no step."""
    name = threading.current_thread().name
    return name.startswith("dynworkflow-") and not name.startswith("dynworkflow-parallel")
