"""What git's index says about the files below a folder, with or without a repository."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.project import ignore
from pytest_dynworkflow.project.git import run_git, split_names

_SUBMODULE_MODE = "160000"
_SKIP_WORKTREE_TAGS = "Ss"


@dataclass(slots=True)
class IndexListing:
    """The files of a folder, split by whether git's index already knows their content."""

    clean: dict[str, str] = field(default_factory=dict)
    """The blob ids of the tracked files that git found unchanged."""
    unsure: set[str] = field(default_factory=set)
    """Every other path. It may be gone."""
    untracked: set[str] = field(default_factory=set)
    not_checked_out: set[str] = field(default_factory=set)
    """The files outside a sparse checkout, and the missing submodules, which end in a slash."""

    def add_nested(self, folder: str, inner: IndexListing) -> None:
        self.clean.update({f"{folder}/{path}": blob for path, blob in inner.clean.items()})
        self.unsure.update(f"{folder}/{path}" for path in inner.unsure)
        self.untracked.update(f"{folder}/{path}" for path in inner.untracked)
        self.not_checked_out.update(f"{folder}/{path}" for path in inner.not_checked_out)


def read_index(folder: Path, *, in_repository: bool, only: Sequence[str] = ()) -> IndexListing:
    """List a folder with one `git ls-files`, and one more for each repository nested below it."""
    listing = IndexListing()
    nested = set()
    # An entry is "? PATH" if it is untracked, and else "TAG MODE BLOB STAGE<tab>PATH".
    for entry in _list_files(folder, in_repository, only):
        tag = entry[0]
        if tag == "?":
            if entry[-1] == "/":
                nested.add(entry[2:-1])
            else:
                listing.untracked.add(entry[2:])
            continue
        head, _, path = entry.partition("\t")
        if head[2:8] == _SUBMODULE_MODE:
            nested.add(path)
            if not _is_checked_out(folder / path):
                listing.not_checked_out.add(f"{path}/")
        elif tag == "H" and head[-1] == "0":
            listing.clean[path] = head[9:-2]
        else:  # modified, unmerged, or marked so that git does not look
            listing.unsure.add(path)
            if tag in _SKIP_WORKTREE_TAGS and not os.path.lexists(f"{folder}/{path}"):
                listing.not_checked_out.add(path)
    listing.untracked = _without_venvs(listing.untracked)
    listing.unsure |= listing.untracked
    for path in listing.unsure:
        listing.clean.pop(path, None)
    for name in nested:
        inner = folder / name
        if inner.is_dir() and not inner.is_symlink():
            listing.add_nested(name, read_index(inner, in_repository=(inner / ".git").exists()))
    return listing


def list_ignored(folder: Path, *, in_repository: bool) -> list[str]:
    """Return the topmost paths that git ignores, or that our own list keeps from it."""
    options = "--others", "--ignored", "--directory"
    return _run_ls_files(folder, in_repository, options)


def _without_venvs(paths: set[str]) -> set[str]:
    marks = [path for path in paths if path.endswith(f"/{ignore.VENV_MARK}")]
    venvs = tuple(mark.removesuffix(ignore.VENV_MARK) for mark in marks)
    return {path for path in paths if not path.startswith(venvs)}


def _list_files(folder: Path, in_repository: bool, only: Sequence[str]) -> list[str]:
    return _run_ls_files(folder, in_repository, ("-v", "--stage", "--modified", "--others"), only)


def _run_ls_files(
    folder: Path, in_repository: bool, options: Sequence[str], only: Sequence[str] = ()
) -> list[str]:
    command = ["ls-files", "-z", *options, "--exclude-standard"]
    for pattern in ignore.git_patterns():
        # Git matches a pattern against the folders above this one too.
        if pattern not in folder.parts:
            command.append(f"--exclude={pattern}")
    if in_repository:
        pathspecs = [f":(literal){path}" for path in only]
        return split_names(run_git(folder, *command, "--", *pathspecs))
    for child in folder.iterdir():
        if ignore.is_environment(child):
            command.append(f"--exclude=/{_escape(child.name)}/")
    with tempfile.TemporaryDirectory(prefix="dynworkflow-") as empty:
        run_git(folder, "init", "--quiet", "--bare", "--template=", empty)
        return split_names(run_git(folder, f"--git-dir={empty}", "--work-tree=.", *command))


def _is_checked_out(submodule: Path) -> bool:
    """Return whether a submodule's folder holds its repository, and some file beside that."""
    try:
        names = [child.name for child in submodule.iterdir()]
    except OSError:
        return False
    return ".git" in names and len(names) > 1


def _escape(name: str) -> str:
    return re.sub(r"([*?\[\\])", r"\\\1", name)
