"""Dependencies: what a call or an item looked at, and what that held at the time."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from pytest_dynworkflow.model.calls import Probe
from pytest_dynworkflow.project.globs import fixed_folder, matcher
from pytest_dynworkflow.project.repository import RepositoryState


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
    """Where any change to a listed file counts."""
    snapshot: str = ""
    """The id of the stored snapshot in which the scopes and probes were seen, if there are any."""
    unlisted: list[tuple[SearchScope, str]] = field(default_factory=list)
    """Scopes in which ignored files count too, each with a digest of those."""
    probes: list[Probe] = field(default_factory=list)
    """What the agent did that can be done again, to see whether a change matters."""
    repository: RepositoryState | None = None
    """What was staged and committed, if the work could have seen that."""
    ignored: str | None = None
    """A digest of the times of all ignored files, if the work could have seen any of them."""
    spoiled_by: str | None = None
    """A file that was touched while the work ran, so that nothing can show what the work saw."""

    @property
    def watched_scopes(self) -> list[SearchScope]:
        """Where a change during the work spoils it."""
        return [*self.scopes, *(scope for probe in self.probes for scope in scopes_of(probe))]


def scopes_of(probe: Probe) -> list[SearchScope]:
    """Return the files that could affect a probe. A search from the root counts as of them all."""
    if probe.sees_everything or not all(search.folder for search in probe.scopes):
        return [WHOLE_PROJECT]
    return [SearchScope.from_search(search.folder, search.glob) for search in probe.scopes]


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
