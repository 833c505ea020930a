"""Ignored files that builds and tests need. They are in every copy, and never in an edit."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.model.places import RUNS, SETTINGS_FOLDER
from pytest_dynworkflow.project.ignore import is_byproduct, is_environment, is_installed, name_of
from pytest_dynworkflow.project.snapshot import LINK, Entry
from pytest_dynworkflow.workspace.environment import layers
from pytest_dynworkflow.workspace.objects import ObjectStore
from pytest_dynworkflow.workspace.work_tree import WorkTree

# An ignored file or folder is copied if it is small. A link would let builds write the original.
MOST_FILES = 2_000
MOST_BYTES = 64 << 20


@dataclass(slots=True)
class IgnoredFiles:
    """The project's ignored files, sorted by how a copy gets them."""

    files: dict[str, Entry | None] = field(default_factory=dict)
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


def find_ignored_files(
    tree: WorkTree, objects: ObjectStore, ignored: set[str], depth: int
) -> IgnoredFiles:
    """Sort the ignored paths of the user's tree. A copy lies `depth` folders below its layers."""
    found = IgnoredFiles()
    paths = sorted(ignored)
    if SETTINGS_FOLDER in ignored:  # may hold the scripts that agents.json names
        paths += tree.children(SETTINGS_FOLDER) - {f"{RUNS}/"}
    for path in paths:
        is_folder = path.endswith("/")
        if is_byproduct(path) or path.endswith(".log") or _is_in_cache(tree.root, path):
            found.outside.append(path)
        elif layers.can_be_layered(tree.root / path):
            _link_to_layer(tree, objects, f"{path.removesuffix('/')}/", depth, found)
        elif is_folder and is_environment(tree.root / path):
            # It only works where it is. A link to its own place counts as one that leads out.
            found.outside.append(path)
            for name in map(name_of, tree.children(path)):
                found.files[path + name] = _link(objects, name)
        elif is_folder and is_installed(tree.root, path):
            found.outside.append(path)
            found.packages.append(path)
        elif (small := _files_if_small(tree, path)) is None:
            found.outside.append(path)
            found.too_large.append(path)
        else:
            for name in small:
                with suppress(PermissionError):
                    if entry := tree.read([name]).entry(name):
                        found.files[name] = entry
    return found


def _link_to_layer(
    tree: WorkTree, objects: ObjectStore, path: str, depth: int, found: IgnoredFiles
) -> None:
    found.outside.append(path)
    found.environments.append(tree.root / path)
    up = "../" * (depth + path.count("/"))
    layer = f"{up}{layers.FOLDER}/{layers.layer_name(tree.root / path)}"
    for name in map(name_of, tree.children(path)):
        found.files[path + name] = _link(objects, f"{layer}/{name}")
        found.into_layers.add(path + name)


def _link(objects: ObjectStore, target: str) -> Entry:
    return Entry(LINK, objects.put(os.fsencode(target)))


def _is_in_cache(root: Path, path: str) -> bool:
    folder = root / path.rpartition("/")[0]
    return (folder / "CACHEDIR.TAG").exists() and not is_environment(folder)


def _files_if_small(tree: WorkTree, top: str) -> list[str] | None:
    """Return the files at or below a path, or None if they are too many or too large."""
    paths = [top]
    size = 0
    for path in paths:
        if path.endswith("/"):
            paths += [child for child in tree.children(path) if not is_byproduct(child)]
        else:
            with suppress(OSError):
                size += (tree.root / path).lstat().st_size
        if len(paths) > MOST_FILES or size > MOST_BYTES:
            return None
    return [path for path in paths if not path.endswith("/")]
