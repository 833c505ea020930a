"""Collect what an agent looked at. Whatever is in doubt counts as the whole project."""

from __future__ import annotations

import dataclasses
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.agents.probes.queries import FOLDER_LISTING, FileQuery
from pytest_dynworkflow.agents.probes.recorder import ProbeRecorder
from pytest_dynworkflow.model.calls import Probe, Search, Trace

_PLAIN_GLOB = re.compile(r"[\w.*?/-]+")
_CHOICE = re.compile(r"([^{}]*)\{([^{}]*)\}([^{}]*)")
# CLIs expand or strip these before they open a path, each in its own way.
_REWRITTEN = re.compile(r"^[~@$\s]|^file:|\s$|\0")
_MOST_REPORTED_LINES = 2000
_LONGEST_PATH = 1000


@dataclass(slots=True)
class TracedSearch:
    """One use of a tool that searches or lists."""

    folder: str
    """The absolute path of the folder that the paths in its output start from."""
    queries: list[FileQuery] = dataclasses.field(default_factory=list)
    """One for each place that it was pointed at."""
    output: str | None = None
    """What it printed, if that is known to start a line with every file that it found."""


class Tracer:
    """Collects the files, searches and commands of one call, from the events of its tools."""

    def __init__(self, root: str, cwd: str) -> None:
        self.root = root
        self.cwd = cwd
        self.recorder: ProbeRecorder | None = None
        """Without one, nothing is done again: a search stands for all that it could match."""
        self._files: dict[str, None] = {}
        self._searches: dict[Search, None] = {}
        self._traced: list[TracedSearch] = []
        self._probes: list[Probe] = []

    @property
    def files(self) -> list[str]:
        """The files that the call has opened so far."""
        return list(self._files)

    def trace(self) -> Trace:
        """Return what the call has looked at, with what its searches give on the project now."""
        while self._traced:
            self._record(self._traced.pop(0))
        probes = list({probe.how + probe.result: probe for probe in self._probes}.values())
        if Search() in self._searches:  # the whole project, which covers the other searches
            return Trace(self.files, [Search()], [each for each in probes if each.sees_everything])
        return Trace(self.files, list(self._searches), probes)

    def whole_project(self) -> None:
        """Note that the call may have looked at anything in the project."""
        self._searches[Search()] = None

    def read(self, path: object) -> None:
        """Note that a file was opened, whether or not it exists. Opening a folder lists it."""
        for place in self._locations(path):
            if os.path.isdir(place):  # noqa: PTH112 (Path.is_dir raises on overlong names)
                self.search(str(place), query=FOLDER_LISTING)
            else:
                self._files[self._relative(place) or place.as_posix()] = None

    def search(
        self,
        path: object = None,
        glob: object = None,
        query: FileQuery | None = None,
        cwd: str | None = None,
    ) -> TracedSearch:
        """Note a search in a file, a folder or a list of them; by default, the working folder.

        `query` says what was searched for, if that is known. `cwd` is a command's own folder.
        """
        traced = TracedSearch(cwd or self.cwd)
        if isinstance(glob, str) and (".." in glob or re.search(r"(^|[{,])([/\\~]|\w:)", glob)):
            self.whole_project()
            return traced
        starts = [path or "."]
        if isinstance(path, list) and path:
            starts = path
        for start in starts:
            places = self._locations(start)
            names = {self._relative(place) for place in places}
            if query is not None and len(names) == 1 and (name := names.pop()) is not None:
                globs = tuple(filter(None, self._patterns(name, glob))) or query.globs
                traced.queries.append(dataclasses.replace(query, start=name, globs=globs))
            else:
                for place in places:
                    self._could_match(place, glob)
        self._traced.append(traced)
        return traced

    def command(self, shell: str, script: str, cwd: str, exit_code: int, output: str) -> bool:
        """Note a read-only command with its whole output, if it can be run again. Return if so."""
        folder = self._relative(Path(os.path.normpath(cwd)))
        probe = None
        if self.recorder is not None and folder is not None:
            probe = self.recorder.of_command(shell, script, folder, exit_code, output)
        if probe is not None:
            self._probes.append(probe)
        return probe is not None

    def _record(self, traced: TracedSearch) -> None:
        matched = None
        if traced.output is not None and traced.output.count("\n") < _MOST_REPORTED_LINES:
            matched = set(self._leading_paths(traced.output, traced.folder))
        for query in traced.queries:
            probe = None
            if self.recorder is not None:
                probe = self.recorder.of_query(query, matched)
            if probe is not None:
                self._probes.append(probe)
                continue
            place = Path(self.root, query.start)
            if query.any_case_names or not query.globs:
                self._could_match(place, None)
            else:
                for glob in query.globs:
                    self._could_match(place, glob)

    def _leading_paths(self, output: str, folder: str) -> Iterator[str]:
        """Yield whatever could be a path of the project at the start of a line."""
        roots = {posixpath.join(Path(each).as_posix(), "") for each in self._root_names()}
        start = Path(folder).as_posix()
        for line in output.replace(os.sep, "/").split("\n"):
            for end in re.finditer(r":|\r?$", line[:_LONGEST_PATH]):
                path = line[: end.start()]
                if not os.path.isabs(path):  # noqa: PTH117
                    path = f"{start}/{path}"
                path = posixpath.normpath(path)
                yield from (path.removeprefix(root) for root in roots if path.startswith(root))

    def _could_match(self, place: Path, glob: object) -> None:
        """Note a search that cannot be done again."""
        if not os.path.isdir(place):  # noqa: PTH112
            self.read(str(place))
        if os.path.isfile(place):  # noqa: PTH113
            return
        folder = self._relative(place)
        if folder is None:
            self.whole_project()
            return
        for pattern in self._patterns(folder, glob):
            self._searches[Search(folder, pattern)] = None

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

    def _root_names(self) -> set[str]:
        return {self.root, os.path.realpath(self.root)}

    def _patterns(self, folder: str, glob: object) -> list[str | None]:
        return _patterns(glob, from_root=not folder and self.cwd == self.root)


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
