"""Collect what an agent looked at. Whatever is in doubt counts as the whole project."""

from __future__ import annotations

import os
import re
from pathlib import Path

from pytest_dynworkflow.model.calls import Search, Trace

_PLAIN_GLOB = re.compile(r"[\w.*?/-]+")
_CHOICE = re.compile(r"([^{}]*)\{([^{}]*)\}([^{}]*)")
# CLIs expand or strip these before they open a path, each in its own way.
_REWRITTEN = re.compile(r"^[~@$\s]|^file:|\s$|\0")


class Tracer:
    """Collects the files and searches of one call, from the arguments of its tools."""

    def __init__(self, root: str, cwd: str) -> None:
        self.root = root
        self.cwd = cwd
        self._files: dict[str, None] = {}
        self._searches: dict[Search, None] = {}

    def trace(self) -> Trace:
        """Return what the call has looked at so far."""
        if Search() in self._searches:  # the whole project, which covers the other searches
            return Trace(list(self._files), [Search()])
        return Trace(list(self._files), list(self._searches))

    def whole_project(self) -> None:
        """Note that the call may have looked at anything in the project."""
        self._searches[Search()] = None

    def read(self, path: object) -> None:
        """Note that a file was opened, whether or not it exists. Opening a folder lists it."""
        for place in self._locations(path):
            if os.path.isdir(place):  # noqa: PTH112 (Path.is_dir raises on overlong names)
                self._search(place, None)
            else:
                self._files[self._relative(place) or place.as_posix()] = None

    def search(self, path: object = None, glob: object = None) -> None:
        """Note a search in a file, a folder or a list of them; by default, the working folder."""
        if isinstance(glob, str) and (".." in glob or re.search(r"(^|[{,])([/\\~]|\w:)", glob)):
            self.whole_project()
            return
        starts = [path or "."]
        if isinstance(path, list) and path:
            starts = path
        for start in starts:
            for place in self._locations(start):
                if not os.path.isdir(place):  # noqa: PTH112
                    self.read(str(place))
                if not os.path.isfile(place):  # noqa: PTH113
                    self._search(place, glob)

    def by_name(self, path: str) -> None:
        """Note that a relative path was used in a folder that the CLI does not report."""
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if not parts or ".." in parts or not _PLAIN_GLOB.fullmatch(path):
            self.whole_project()
        else:
            self._searches[Search("", "/".join(parts))] = None

    def _locations(self, path: object) -> list[Path]:
        """Return the path as given, and where its links lead: a change to either one matters."""
        if not isinstance(path, str) or _REWRITTEN.search(path):
            self.whole_project()
            return []
        given = Path(self.cwd, path)
        try:
            normal = Path(os.path.normpath(given))
            real = Path(os.path.realpath(given))
        except (OSError, ValueError):
            self.whole_project()
            return []
        if real == normal:
            return [normal]
        return [normal, real]

    def _relative(self, place: Path) -> str | None:
        if place.is_relative_to(self.root):
            return "/".join(place.relative_to(self.root).parts)
        if place.is_relative_to(real := os.path.realpath(self.root)):
            return "/".join(place.relative_to(real).parts)
        return None

    def _search(self, place: Path, glob: object) -> None:
        folder = self._relative(place)
        if folder is None:
            self.whole_project()
            return
        for pattern in _patterns(glob, from_root=not folder and self.cwd == self.root):
            self._searches[Search(folder, pattern)] = None


def _patterns(glob: object, *, from_root: bool) -> list[str | None]:
    """Return patterns that together match no less than `glob`. None matches everything."""
    if not isinstance(glob, str):
        return [None]
    globs = [glob]
    if choice := _CHOICE.fullmatch(glob):
        before, alternatives, after = choice.groups()
        globs = [before + each + after for each in alternatives.split(",")]
    patterns: list[str | None] = []
    for text in globs:
        parts = [part for part in text.split("/") if part not in ("", ".")]
        # Below the root, CLIs differ in the folder that a pattern with slashes starts from.
        if not from_root:
            parts = parts[-1:]
        while parts and parts[0] == "**":
            del parts[0]
        if not _PLAIN_GLOB.fullmatch(text) or parts in ([], ["*"]):
            return [None]
        patterns.append("/".join(parts))
    return patterns
