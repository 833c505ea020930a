"""Ignored files that builds and tests need. They are in every copy, and never in an edit."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.project.index import is_environment
from pytest_dynworkflow.workspace.environment import layers
from pytest_dynworkflow.workspace.ignores import is_byproduct, is_installed, name_of
from pytest_dynworkflow.workspace.objects import LINK, Entry, Files, Objects
from pytest_dynworkflow.workspace.work_tree import WorkTree

# An ignored file or folder is copied if it is small. A link would let builds write the original.
MOST_FILES = 2_000
MOST_BYTES = 64 << 20


@dataclass(slots=True)
class IgnoredFiles:
    files: Files = field(default_factory=dict)
    """Small files, and links to what is in the project's Python environments."""
    into_layers: set[str] = field(default_factory=set)
    """Those links that lead to the copy's layer over an environment."""
    packages: list[str] = field(default_factory=list)
    """Folders such as node_modules."""
    outside: list[str] = field(default_factory=list)
    """Folders whose contents Python and PATH go on finding in the user's tree."""
    environments: list[Path] = field(default_factory=list)
    """The project's virtual environments."""
    too_large: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)


def gather(disk: WorkTree, objects: Objects, ignored: set[str], depth: int) -> IgnoredFiles:
    """`depth` is how many folders a copy lies below its slot."""
    supplies = IgnoredFiles()
    paths = sorted(ignored)
    if ".dynamic-workflows/" in ignored:  # may hold the scripts that agents.json names
        paths += disk.children(".dynamic-workflows/") - {".dynamic-workflows/runs/"}
    for path in paths:
        if is_byproduct(path) or path.endswith(".log") or _is_in_cache(disk.root, path):
            supplies.outside.append(path)
        elif layers.can_be_layered(disk.root / path):
            _link_to_layer(disk, objects, f"{path.removesuffix('/')}/", depth, supplies)
        elif path[-1] == "/" and is_environment(disk.root / path):
            # It only works where it is. A link to its own place counts as one that leads out.
            supplies.outside.append(path)
            for name in map(name_of, disk.children(path)):
                supplies.files[path + name] = _link(objects, name)
        elif path[-1] == "/" and is_installed(disk.root, path):
            supplies.outside.append(path)
            supplies.packages.append(path)
        elif (small := _small_files(disk, path)) is None:
            supplies.outside.append(path)
            supplies.too_large.append(path)
        else:
            for name in small:
                with suppress(PermissionError):
                    supplies.files.update(disk.read([name]))
    return supplies


def _link_to_layer(
    disk: WorkTree, objects: Objects, path: str, depth: int, supplies: IgnoredFiles
) -> None:
    supplies.outside.append(path)
    supplies.environments.append(disk.root / path)
    up = "../" * (depth + path.count("/"))
    layer = f"{up}{layers.FOLDER}/{layers.layer_name(disk.root / path)}"
    for name in map(name_of, disk.children(path)):
        supplies.files[path + name] = _link(objects, f"{layer}/{name}")
        supplies.into_layers.add(path + name)


def _link(objects: Objects, target: str) -> Entry:
    return Entry(LINK, objects.put(os.fsencode(target)))


def _is_in_cache(root: Path, path: str) -> bool:
    folder = root / path.rpartition("/")[0]
    return (folder / "CACHEDIR.TAG").exists() and not is_environment(folder)


def _small_files(disk: WorkTree, top: str) -> list[str] | None:
    paths = [top]
    size = 0
    for path in paths:
        if path[-1] == "/":
            paths += [child for child in disk.children(path) if not is_byproduct(child)]
        else:
            with suppress(OSError):
                size += (disk.root / path).lstat().st_size
        if len(paths) > MOST_FILES or size > MOST_BYTES:
            return None
    return [path for path in paths if path[-1] != "/"]
