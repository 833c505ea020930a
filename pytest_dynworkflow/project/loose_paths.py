"""Finds the file that a model means by a loosely spelt path, such as `b/src\\DB.py:12`."""

from __future__ import annotations

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from pytest_dynworkflow.project.globs import matcher
from pytest_dynworkflow.project.locations import Location, exists, has_line
from pytest_dynworkflow.project.project import Project

_LONGEST_PATH = 1024
_LINE_SUFFIX = re.compile(
    r"(?::\s?L?|#L?|\s*\((?:lines? )?|[,:]?\s+(?:at )?lines? )"
    r"(\d{1,9})(?:\s?[-–:,C]\s?L?\d+)*\)?$",  # noqa: RUF001 (a range may have an en dash)
    re.IGNORECASE,
)
# Each keeps its first group. They are tried in this order, from the outside in.
_WRAPPERS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"\s*(.*[^\s.,;:])[\s.,;:]*",
        r"\[.*\]\((.+)\)",
        r"[\"'`*<“‘]+(.+?)[\"'`*>”’]+",  # noqa: RUF001 (typographic quotes)
        r"\((.+)\)",
        r"\[(.+)\]",
        r"(?:file://|(?i:file|path):\s*|@)(.+)",
        r"(.+?\.\w+)(?:::?|#)[A-Za-z_][\w.:]*(?:\(\))?",
    )
]
_WORKSPACE = re.compile(r".*/dynworkflow-copies-[^/]*/.*?/tree/")
_ABSOLUTE = re.compile(r"~?/|[a-z]:/|https?:/")
_DIFF_PREFIX = re.compile(r"^[abciw]/")
_WAY_UP = re.compile(r"/?(?:\.\.\.?/)*")


class _Fit(IntEnum):
    """How a path fits a file, best first."""

    WHOLE = 0
    PREFIXED = 1
    """After `/`, `../`, a diff's `b/` or the name of the project's folder."""
    END_OF_FILE = 2
    """The path lacks the file's first folders."""
    ELSEWHERE = 3
    """It is absolute, and leads to the file as if the project lay in another place."""


@dataclass(frozen=True, slots=True)
class CallSubject:
    """What a call was about. It decides between several files that fit a path."""

    inputs: Sequence[str] = ()
    """Files, folders or globs."""
    prompt: str = ""
    own_files: Sequence[str] = ()
    """The files that the item's value names."""


class PathResolver:
    """Resolves loose paths against the project as it is now."""

    def __init__(
        self,
        project: Project,
        roots: Sequence[Path],
        subject: CallSubject,
        deleted: Collection[str],
    ) -> None:
        """`roots` are the project's and its copy's. `deleted` files count as if they were there."""
        self._project = project
        self._roots = roots
        self._subject = subject
        self._deleted = deleted

    def resolve(self, given: Location) -> Location:
        """Return the location with its file's own path, or as given unless just one file fits."""
        if not given.file.strip() or len(given.file) > _LONGEST_PATH:
            return given
        literal = Location(self._relative(given.file), given.line)
        if not self._exists(literal.file):
            return self._best_match(given) or given
        if literal.file in self._deleted or self._has_line(literal):
            return literal
        # `__init__.py` is a file in the root, but too short to be the one that was meant.
        other = self._best_match(given)
        if other and self._is_subject(other.file) and self._has_line(other):
            return other
        return literal

    def _best_match(self, given: Location) -> Location | None:
        ranks: dict[str, tuple[int, ...]] = {}
        lines: dict[str, int | None] = {}
        for number, reading in enumerate(_readings(given)):
            path = self._relative(reading.file)
            for file in self._namesakes(path):
                fit = _fit(path, file, self._project.root)
                if fit is None or not self._is_plausible(path, file, fit):
                    continue
                other_case = not (path.endswith(file) or file.endswith(path))
                unmatched = len(path) - len(file) if fit is _Fit.ELSEWHERE else 0
                rank = (fit, number, unmatched, other_case)
                if file not in ranks or rank < ranks[file]:
                    ranks[file] = rank
                    lines[file] = reading.line
        files = list(ranks)
        for is_preferred in self._preferences:
            files = list(filter(is_preferred, files)) or files
        best = min((ranks[file] for file in files), default=None)
        match [file for file in files if ranks[file] == best]:
            case [file]:
                return Location(file, lines[file])
        return None

    def _is_plausible(self, path: str, file: str, fit: _Fit) -> bool:
        """Return whether the fit is more than a name that two unrelated files share."""
        leaves_project = path.startswith(("/", "../"))
        if leaves_project and path != f"/{file}" and os.path.lexists(self._project.root / path):
            return False
        return fit is not _Fit.ELSEWHERE or "/" in file or self._is_subject(file)

    def _namesakes(self, path: str) -> set[str]:
        """Return the files with the path's last name, and ignored ones that it spells out."""
        parts = path.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return {*self._files_by_name[_folded(parts[-1])], *filter(self._exists, endings)}

    @cached_property
    def _files_by_name(self) -> defaultdict[str, list[str]]:
        named = filter(self._exists, [*self._subject.inputs, *self._subject.own_files])
        by_name = defaultdict(list)
        for file in {*self._project.paths(), *self._deleted, *named}:
            by_name[_folded(posixpath.basename(file))].append(file)
        return by_name

    @cached_property
    def _preferences(self) -> list[Callable[[str], bool]]:
        subject = self._subject
        return [matcher(subject.inputs), self._is_in_prompt, subject.own_files.__contains__]

    def _is_subject(self, file: str) -> bool:
        return any(is_preferred(file) for is_preferred in self._preferences)

    def _is_in_prompt(self, file: str) -> bool:
        prefixes = "|".join(re.escape(root.as_posix()) for root in self._roots)
        pattern = rf"(?<![\w./-])(?:(?:[ab.]|{prefixes})/)?{re.escape(file)}(?![\w/-]|\.\w)"
        return file in self._subject.prompt and re.search(pattern, self._subject.prompt) is not None

    def _relative(self, path: str) -> str:
        """Return the path in its normal form, and from the root if it leads through a root."""
        path = posixpath.normpath(path)
        if not os.path.isabs(path):  # noqa: PTH117 (pathlib is too slow for every finding)
            return path
        for root in self._roots:
            for folder in (root, root.resolve()):
                if Path(path).is_relative_to(folder):
                    return Path(path).relative_to(folder).as_posix()
        return _WORKSPACE.sub("", "/" + path.lstrip("/"), count=1)

    def _exists(self, file: str) -> bool:
        return file in self._deleted or any(exists(root, file) for root in self._roots)

    def _has_line(self, location: Location) -> bool:
        return any(has_line(root, location) for root in self._roots)


def could_mean(given: Location, meant: Location, root: Path) -> bool:
    """Return whether a loosely spelt location fits this one, whatever else it fits."""
    return any(
        reading.line == meant.line and _fit(reading.file, meant.file, root) is not None
        for reading in _readings(given)
    )


@lru_cache(maxsize=4096)
def _readings(given: Location) -> Iterable[Location]:
    """Return what a path may stand for, the most literal first. A line in it fills in for none."""
    readings: dict[Location, None] = {}
    for reading in _unwrapped(given):
        for text in (reading.file, unquote(reading.file)):
            readings[Location(posixpath.normpath(text.replace("\\", "/")), reading.line)] = None
    return readings


def _unwrapped(location: Location) -> Iterator[Location]:
    """Yield the location, and again after each layer of quotes, markup or suffix is taken off."""
    while True:
        yield location
        matches = (wrapper.fullmatch(location.file) for wrapper in _WRAPPERS)
        shorter = (match[1] for match in matches if match and match[1] != location.file)
        if suffix := _LINE_SUFFIX.search(location.file, 1):
            location = Location(location.file[: suffix.start()], location.line or int(suffix[1]))
        elif inner := next(shorter, None):
            location = Location(inner, location.line)
        else:
            return


def _fit(path: str, file: str, root: Path) -> _Fit | None:
    path = _folded(path)
    file = _folded(file)
    if path == file:
        return _Fit.WHOLE
    if path.endswith(f"/{file}"):
        prefix = path.removesuffix(file)
        folders = {prefix, _DIFF_PREFIX.sub("", prefix, count=1), _WAY_UP.sub("", prefix, count=1)}
        if any(_folded(f"{root.as_posix()}/").endswith(f"/{folder}") for folder in folders):
            return _Fit.PREFIXED
        return _Fit.ELSEWHERE if _ABSOLUTE.match(prefix) else None
    if f"/{file}".endswith("/" + _WAY_UP.sub("", path, count=1)):
        return _Fit.END_OF_FILE
    return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
