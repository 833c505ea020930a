"""The part of the project that a search, or a folder or glob among the inputs, could match."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from pytest_dynworkflow.project.globs import fixed_folder, matcher


class SearchScope(NamedTuple):
    folder: str = ""
    glob: str = "**"
    """Anchored at the folder."""

    @classmethod
    def of_search(cls, folder: str, glob: str | None) -> SearchScope:
        if not glob or glob.startswith("!") or "\\" in glob or ".." in glob:
            return cls(folder)
        # As in .gitignore, a pattern that matches a folder matches all below it.
        return cls(folder, f"**/{posixpath.normpath(glob).lstrip('/')}{{,/**}}")

    @classmethod
    def of_glob(cls, glob: str) -> SearchScope:
        folder = fixed_folder(glob)
        return cls(folder, glob.removeprefix(folder).lstrip("/"))


WHOLE = SearchScope()


def first_covered(scopes: Iterable[SearchScope], paths: Iterable[str]) -> str | None:
    tests = [covers(scope) for scope in scopes]
    return next((path for path in paths if any(test(path) for test in tests)), None)


@lru_cache(maxsize=1024)
def covers(scope: SearchScope) -> Callable[[str], bool]:
    prefix = f"{scope.folder}/" if scope.folder else ""
    matches = matcher([scope.glob])
    return lambda path: path.startswith(prefix) and matches(path[len(prefix) :])
