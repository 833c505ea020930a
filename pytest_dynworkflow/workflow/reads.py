"""Which project files a workflow's own Python looks at.

A run of a selection carries earlier outcomes over without running their Python, which is right
only while what that Python read is unchanged. Python's audit events say what that was.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_LISTINGS = frozenset({"os.listdir", "os.scandir"})
_PROGRAMS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn"})
_EVENTS = frozenset({"open", *_LISTINGS, *_PROGRAMS})


class Reads:
    """Records which files of the project Python opens while this is entered."""

    def __init__(self, root: Path) -> None:
        self._prefix = f"{root}{os.sep}"
        self.files: set[str] = set()
        self.anything = False
        """It listed a folder or started a program."""

    def __enter__(self) -> Reads:
        _install()
        _active.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _active.remove(self)

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _PROGRAMS:
            self.anything = True
            return
        if isinstance(arguments[0], int):
            return
        path = os.path.abspath(os.fsdecode(arguments[0] or "."))  # noqa: PTH100 (folds `..`)
        if not f"{path}{os.sep}".startswith(self._prefix) or _is_code_cache(path):
            return
        if event in _LISTINGS:
            self.anything |= "importlib" not in sys._getframe(2).f_code.co_filename
        elif not arguments[2] & (os.O_WRONLY | os.O_CREAT):
            self.files.add(path.removeprefix(self._prefix).replace(os.sep, "/"))


class _Ours(threading.local):
    """How deep the current thread is inside `unwatched`."""

    depth = 0


_active: list[Reads] = []
_ours = _Ours()


@contextmanager
def unwatched() -> Iterator[None]:
    """For this package's own reading, which it accounts for by itself."""
    __tracebackhide__ = True
    _ours.depth += 1
    try:
        yield
    finally:
        _ours.depth -= 1


def note_listing() -> None:
    if _active:
        _active[-1].anything = True


def _is_code_cache(path: str) -> bool:
    return "__pycache__" in path or "site-packages" in path


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _active and not _ours.depth:
        _active[-1].note(event, arguments)
