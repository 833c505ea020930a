"""What git knows about the files below a folder, with or without a repository."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.project.git import run_git, split_names

GENERATED_FOLDERS = ("__pycache__", ".pytest_cache", ".dynamic-workflows")
INSTALLED_FOLDERS = ("node_modules", "site-packages", ".tox", ".nox")
"""Left out unless git tracks them."""

_VENV_MARK = "pyvenv.cfg"
_SUBMODULE_MODE = "160000"


@dataclass(slots=True)
class Index:
    clean: dict[str, str] = field(default_factory=dict)
    """Blob ids of the tracked files that git found unchanged."""
    unsure: set[str] = field(default_factory=set)
    """Every other path. It may be gone."""
    untracked: set[str] = field(default_factory=set)


def read_index(folder: Path, *, in_repository: bool, only: Sequence[str] = ()) -> Index:
    """One pass of `git ls-files`, and one more for each repository nested below the folder."""
    index = Index()
    nested = set()
    for entry in _list(folder, in_repository, only):
        tag = entry[0]
        if tag == "?":
            if entry[-1] == "/":
                nested.add(entry[2:-1])
            else:
                index.untracked.add(entry[2:])
            continue
        head, _, path = entry.partition("\t")
        if head[2:8] == _SUBMODULE_MODE:
            nested.add(path)
        elif tag == "H" and head[-1] == "0":
            index.clean[path] = head[9:-2]
        else:  # modified, unmerged, or marked so that git does not look
            index.unsure.add(path)
    venvs = tuple(
        path.removesuffix(_VENV_MARK) for path in index.untracked if path.endswith(f"/{_VENV_MARK}")
    )
    index.untracked = {path for path in index.untracked if not path.startswith(venvs)}
    index.unsure |= index.untracked
    for path in index.unsure:
        index.clean.pop(path, None)
    for name in nested:
        if (folder / name).is_dir() and not (folder / name).is_symlink():
            inner = read_index(folder / name, in_repository=(folder / name / ".git").exists())
            index.clean.update({f"{name}/{path}": blob for path, blob in inner.clean.items()})
            index.unsure.update(f"{name}/{path}" for path in inner.unsure)
            index.untracked.update(f"{name}/{path}" for path in inner.untracked)
    return index


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in (_VENV_MARK, "conda-meta"))


def _list(folder: Path, in_repository: bool, only: Sequence[str]) -> list[str]:
    # Git matches these against the folders above this one too.
    skipped = [n for n in (*GENERATED_FOLDERS, *INSTALLED_FOLDERS) if n not in folder.parts]
    command = ["ls-files", "-z", "-v", "--stage", "--modified", "--others", "--exclude-standard"]
    command += [f"--exclude={name}/" for name in skipped]
    if in_repository:
        return split_names(run_git(folder, *command, "--", *(f":(literal){p}" for p in only)))
    command += [f"--exclude=/{_escape(p.name)}/" for p in folder.iterdir() if is_environment(p)]
    with tempfile.TemporaryDirectory(prefix="dynworkflow-") as empty:
        run_git(folder, "init", "--quiet", "--bare", "--template=", empty)
        return split_names(run_git(folder, f"--git-dir={empty}", "--work-tree=.", *command))


def _escape(name: str) -> str:
    return re.sub(r"([*?\[\\])", r"\\\1", name)
