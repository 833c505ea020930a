"""The text files that a source names."""

from __future__ import annotations

import codecs
import os
import posixpath
import re
import stat
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import Gap
from pytest_dynworkflow.project.globs import matcher, may_match_below
from pytest_dynworkflow.project.project import Project

MOST_MEGABYTES = 10
# Git's own test for a binary file: a NUL among the first 8,000 bytes.
_BYTES_SNIFFED = 8000
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_WIDE_TEXT_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Only a pattern that covers a whole folder matches this path in it.
_ANY_FILE = "\0/\0"

_SPARSE = "outside the sparse checkout"
_NO_SUBMODULE = "not checked out"
_ODD_NAME = "its name is not valid UTF-8"
_LARGE_BINARY = f"larger than {MOST_MEGABYTES} MB"
_LARGE_TEXT = f"text {_LARGE_BINARY}"
_UNREADABLE = "cannot be read"
# A file that is left out for any other reason has no text of the project's to check.
_REMEDIES = {
    _SPARSE: "Check them out with `git sparse-checkout add FOLDER`",
    _NO_SUBMODULE: "Run `git submodule update --init --recursive`",
    _ODD_NAME: "Rename them",
    _LARGE_TEXT: "Split them",
    _UNREADABLE: "Make them readable",
}


@dataclass(frozen=True, slots=True)
class SourceFiles:
    """The files that a call of `files()` matched."""

    files: list[str]
    """Sorted, and relative to the project root."""
    left_out: dict[str, str]
    """Files that matched but cannot be items, each with the reason. A submodule ends in a slash."""

    @property
    def gaps(self) -> list[Gap]:
        """Those of the files left out that should have been checked."""
        gaps: dict[str, Gap] = {}
        for path, reason in self.left_out.items():
            if remedy := _REMEDIES.get(reason.partition(":")[0]):
                advice = f"{remedy}, or leave them out on purpose with files(..., exclude=...)."
                gap = Gap("submodule" if reason == _NO_SUBMODULE else "file", reason, advice)
                gaps.setdefault(reason, gap).names.append(path)
        return list(gaps.values())

    def only(self, paths: Iterable[str]) -> SourceFiles:
        """Return the part of this listing that is about these paths."""
        names = set(map(_spelled_out, paths))
        left_out = {path: reason for path, reason in self.left_out.items() if path in names}
        return SourceFiles([path for path in self.files if path in names], left_out)


def list_files(
    project: Project,
    globs: Sequence[str],
    root: str,
    exclude: Sequence[str],
    deleted: Collection[str] = (),
) -> SourceFiles:
    """Return the text files that match the globs, which are relative to `root`.

    Raises SetupError when none does, not even one that is out of sight. The paths in `deleted`
    are listed as if they were there.
    An exclude pattern is relative to `root` or to the project. As in .gitignore, one without a
    slash matches at any depth, and one that matches a folder leaves out all below it.
    """
    top = project.root.resolve()
    paths, unseen = project.paths_with_unseen()
    prefix = _prefix(top, root, unseen)
    patterns = [glob.replace(os.sep, "/") for glob in globs or ["**"]]
    wanted = matcher(patterns)
    unwanted = matcher([form for glob in exclude for form in _exclude_forms(glob, prefix)])
    submodules = sorted(path for path in unseen if path.endswith("/"))
    if deleted or unseen:
        paths = sorted({*paths, *deleted, *unseen}.difference(submodules))
    below = [path[len(prefix) :] for path in paths if path.startswith(prefix)]
    matched = [path for path in below if wanted(path)]
    listing = SourceFiles([], {})
    for path in [prefix + path for path in matched if not unwanted(path)]:
        if path in unseen:
            listing.left_out[_spelled_out(path)] = _SPARSE
        elif reason := _reason_to_leave_out(top, path, is_deleted=path in deleted):
            listing.left_out[_spelled_out(path)] = reason
        else:
            listing.files.append(path)
    for submodule in submodules:
        folder = submodule.removeprefix(prefix)
        may_match = submodule.startswith(prefix) and may_match_below(patterns, folder[:-1])
        if prefix.startswith(submodule) or (may_match and not unwanted(folder + _ANY_FILE)):
            listing.left_out[_spelled_out(submodule)] = _NO_SUBMODULE
    if not listing.files and not listing.gaps:
        hint = _hint(listing, bool(matched), bool(below))
        if problem := project.repository_problem:
            hint = f"git will not read the repository: {problem}"
        named = ", ".join(map(repr, globs or ["**"]))
        raise SetupError(f"no text file matches {named} under {top / prefix}: {hint}")
    return listing


def out_of_sight(project: Project, path: str) -> SourceFiles:
    """Return a listing that leaves out this file, or its submodule, if it is not checked out."""
    listing = SourceFiles([], {})
    if (project.root / path).is_file():
        return listing
    path = project.relative(path)
    for unseen in project.paths_with_unseen()[1]:
        if unseen == path:
            listing.left_out[_spelled_out(unseen)] = _SPARSE
        elif unseen.endswith("/") and f"{path}/".startswith(unseen):
            listing.left_out[_spelled_out(unseen)] = _NO_SUBMODULE
    return listing


def _spelled_out(path: str) -> str:
    """Return the name with each byte that is not UTF-8 written as an escape."""
    return _UNDECODED_BYTE.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", path)


def _prefix(top: Path, root: str, unseen: set[str]) -> str:
    folder = (top / root).resolve()
    if not folder.is_relative_to(top):
        raise SetupError(
            f"the root {root!r} is outside the project {top}; start pytest in that folder, or pass"
            " a --rootdir that holds it"
        )
    if folder == top:
        return ""
    prefix = f"{folder.relative_to(top).as_posix()}/"
    submodules = tuple(path for path in unseen if path.endswith("/"))
    is_unseen = prefix.startswith(submodules) or any(path.startswith(prefix) for path in unseen)
    if not folder.is_dir() and not is_unseen:
        raise SetupError(f"the root {root!r} is not a folder of the project {top}")
    return prefix


def _exclude_forms(glob: str, prefix: str) -> list[str]:
    glob = glob.replace(os.sep, "/").rstrip("/")
    if not glob:
        return []
    anchored = posixpath.normpath(glob).lstrip("/")
    forms = [anchored, anchored.removeprefix(prefix) if "/" in glob else f"**/{anchored}"]
    return [*forms, *(f"{form}/**" for form in forms)]


def _hint(listing: SourceFiles, any_matched: bool, any_listed: bool) -> str:
    if listing.left_out:
        path, reason = next(iter(listing.left_out.items()))
        return f"all {len(listing.left_out)} that match are left out, such as {path} ({reason})"
    if any_matched:
        return "`exclude` leaves out every file that matches"
    if not any_listed:
        return "the folder is empty, or git ignores all that is in it"
    return "check the pattern (`**/` looks in every folder) and what git ignores"


def _reason_to_leave_out(top: Path, path: str, *, is_deleted: bool) -> str | None:
    if not is_deleted and (reason := _fault_of_content(top, path)):
        return reason
    if _spelled_out(path) != path:
        return _ODD_NAME
    return None


def _fault_of_content(top: Path, path: str) -> str | None:
    file = f"{top}/{path}"
    try:
        status = os.lstat(file)
        if stat.S_ISLNK(status.st_mode):
            target = Path(os.path.realpath(file))
            if not target.is_relative_to(top):
                return "a link that leads outside the project"
            if not target.is_file():
                return "a link that leads to no file"
            status = target.stat()
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (twice as quick)
            start = stream.read(_BYTES_SNIFFED)
    except OSError as error:
        return f"{_UNREADABLE}: {error.strerror}"
    is_binary = b"\0" in start and not start.startswith(_WIDE_TEXT_MARKS)
    if status.st_size > MOST_MEGABYTES * 2**20:
        return _LARGE_BINARY if is_binary else _LARGE_TEXT
    if is_binary:
        return "binary"
    return None
