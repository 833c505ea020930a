"""Dependencies: what a call or an item looked at, and what that held at the time."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from pytest_dynworkflow.project.globs import fixed_folder, matcher


class SearchScope(NamedTuple):
    """The files that a search, or a folder or glob among the inputs, could match."""

    folder: str = ""
    glob: str = "**"
    """Anchored at the folder."""

    @classmethod
    def from_search(cls, folder: str, glob: str | None) -> SearchScope:
        if not glob or glob.startswith("!") or "\\" in glob or ".." in glob:
            return cls(folder)
        # As in .gitignore, a pattern that matches a folder matches all below it.
        return cls(folder, f"**/{posixpath.normpath(glob).lstrip('/')}{{,/**}}")

    @classmethod
    def from_glob(cls, glob: str) -> SearchScope:
        folder = fixed_folder(glob)
        return cls(folder, glob.removeprefix(folder).lstrip("/"))

    @property
    def pattern(self) -> str:
        return posixpath.join(self.folder, self.glob)


WHOLE_PROJECT = SearchScope()


@dataclass(slots=True)
class Dependencies:
    """What some work looked at. Its result holds while all of that would look the same."""

    files: dict[str, str] = field(default_factory=dict)
    """Content ids, by path relative to the root."""
    outside: list[tuple[str, str, str]] = field(default_factory=list)
    """For a file outside the root: its absolute path, its relative one, and its content id."""
    scopes: list[SearchScope] = field(default_factory=list)
    snapshot: str = ""
    """The id of the stored snapshot in which the scopes were seen, if there are any."""
    unlisted: list[tuple[SearchScope, str]] = field(default_factory=list)
    """Scopes of which git lists nothing, each with a digest of what is on disk."""
    spoiled_by: str | None = None
    """A file that was touched while the work ran, so that nothing can show what the work saw."""

    def copy(self) -> Dependencies:
        return Dependencies(
            dict(self.files),
            list(self.outside),
            list(self.scopes),
            self.snapshot,
            list(self.unlisted),
            self.spoiled_by,
        )

    def to_json(self) -> list[Any]:
        """Return the stored form. The other two fields have columns, since they may be revised."""
        return [self.files, self.outside, self.scopes, self.unlisted]

    @classmethod
    def from_json(cls, data: list[Any], snapshot: str, spoiled_by: str | None) -> Dependencies:
        files, outside, stored_scopes, stored_unlisted = data
        scopes = [SearchScope(*scope) for scope in stored_scopes]
        unlisted = [(SearchScope(*scope), digest) for scope, digest in stored_unlisted]
        return cls(files, outside, scopes, snapshot, unlisted, spoiled_by)


def first_covered(scopes: Iterable[SearchScope], paths: Iterable[str]) -> str | None:
    """Return the first of the paths that lies in any of the scopes."""
    tests = [covers(scope) for scope in scopes]
    return next((path for path in paths if any(test(path) for test in tests)), None)


@lru_cache(maxsize=1024)
def covers(scope: SearchScope) -> Callable[[str], bool]:
    """Return a function that tells whether a path lies in the scope."""
    prefix = f"{scope.folder}/" if scope.folder else ""
    matches = matcher([scope.glob])
    return lambda path: path.startswith(prefix) and matches(path[len(prefix) :])
