"""The text files that a source names."""

from __future__ import annotations

import codecs
import os
import posixpath
import re
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.project.globs import matcher
from pytest_dynworkflow.project.project import Project

MOST_MEGABYTES = 10
# Git's own test for a binary file: a NUL among the first 8,000 bytes.
_BYTES_SNIFFED = 8000
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_WIDE_TEXT_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


@dataclass(frozen=True, slots=True)
class SourceFiles:
    """The files that a call of `files()` matched."""

    files: list[str]
    """Sorted, and relative to the project root."""
    left_out: dict[str, str]
    """Files that matched but cannot be items, each with the reason."""


def list_files(
    project: Project,
    globs: Sequence[str],
    root: str,
    exclude: Sequence[str],
    deleted: Collection[str] = (),
) -> SourceFiles:
    """Return the text files that match the globs, which are relative to `root`.

    Raises SetupError when none does. The paths in `deleted` are listed as if they were there.
    An exclude pattern is relative to `root` or to the project. As in .gitignore, one without a
    slash matches at any depth, and one that matches a folder leaves out all below it.
    """
    top = project.root.resolve()
    prefix = _prefix(top, root)
    wanted = matcher([glob.replace(os.sep, "/") for glob in globs or ["**"]])
    unwanted = matcher([form for glob in exclude for form in _exclude_forms(glob, prefix)])
    paths = project.paths()
    if deleted:
        paths = sorted({*paths, *deleted})
    below = [path[len(prefix) :] for path in paths if path.startswith(prefix)]
    matched = [path for path in below if wanted(path)]
    listing = SourceFiles([], {})
    for path in [prefix + path for path in matched if not unwanted(path)]:
        if reason := _reason_to_leave_out(top, path, is_deleted=path in deleted):
            listing.left_out[_spelled_out(path)] = reason
        else:
            listing.files.append(path)
    if not listing.files:
        patterns = ", ".join(map(repr, globs or ["**"]))
        hint = _hint(listing, bool(matched), bool(below))
        raise SetupError(f"no text file matches {patterns} under {top / prefix}: {hint}")
    return listing


def _spelled_out(path: str) -> str:
    """Return the name with each byte that is not UTF-8 written as an escape."""
    return _UNDECODED_BYTE.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", path)


def _prefix(top: Path, root: str) -> str:
    folder = (top / root).resolve()
    if not folder.is_relative_to(top):
        raise SetupError(
            f"the root {root!r} is outside the project {top}; start pytest in that folder, or pass"
            " a --rootdir that holds it"
        )
    if not folder.is_dir():
        raise SetupError(f"the root {root!r} is not a folder of the project {top}")
    return "" if folder == top else f"{folder.relative_to(top).as_posix()}/"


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
    if _spelled_out(path) != path:
        return "its name is not valid UTF-8"
    if is_deleted:
        return None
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
        if status.st_size > MOST_MEGABYTES * 2**20:
            return f"larger than {MOST_MEGABYTES} MB"
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (twice as quick)
            start = stream.read(_BYTES_SNIFFED)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if b"\0" in start and not start.startswith(_WIDE_TEXT_MARKS):
        return "binary"
    return None
