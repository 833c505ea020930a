"""Ignored files that builds and tests need. They are in every copy, and never in an edit."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.project.index import is_environment
from pytest_dynworkflow.workspaces import environments
from pytest_dynworkflow.workspaces.disk import Disk
from pytest_dynworkflow.workspaces.ignores import is_byproduct, is_installed, name_of
from pytest_dynworkflow.workspaces.objects import LINK, Entry, Files, Objects

# An ignored file or folder is copied if it is small. A link would let builds write the original.
MOST_FILES = 2_000
MOST_BYTES = 64 << 20
_FILLED_BY_INSTALLS = (".bin", ".pnpm", "node_modules")
_WRITTEN_BY_TOOLS = (".cache", ".vite", ".vite-temp", ".tmp", ".lock")


@dataclass(slots=True)
class Supplies:
    files: Files = field(default_factory=dict)
    """Small files, and links to each installed package."""
    outside: list[str] = field(default_factory=list)
    """Folders whose contents exist only in the user's tree."""
    environments: list[Path] = field(default_factory=list)
    """The project's virtual environments. Its links lead to the copy's layer over each."""
    too_large: list[str] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)


def gather(disk: Disk, objects: Objects, ignored: set[str], depth: int) -> Supplies:
    """`depth` is how many folders a copy lies below its slot."""
    supplies = Supplies()
    paths = sorted(ignored)
    if ".dynamic-workflows/" in ignored:  # may hold the scripts that agents.json names
        paths += disk.children(".dynamic-workflows/") - {".dynamic-workflows/runs/"}
    for path in paths:
        if is_byproduct(path) or path.endswith(".log") or _is_in_cache(disk.root, path):
            supplies.outside.append(path)
        elif path[-1] == "/" and environments.can_be_layered(disk.root / path):
            supplies.outside.append(path)
            supplies.environments.append(disk.root / path)
            up = "../" * (depth + path.count("/"))
            layer = f"{up}{environments.FOLDER}/{environments.layer_name(disk.root / path)}"
            for name in map(name_of, disk.children(path)):
                supplies.files[path + name] = _link(objects, f"{layer}/{name}")
        elif path[-1] == "/" and is_installed(disk.root, path):
            supplies.outside.append(path)
            _link_children(disk, objects, path, supplies)
        elif (small := _small_files(disk, path)) is None:
            supplies.outside.append(path)
            supplies.too_large.append(path)
        else:
            for name in small:
                with suppress(PermissionError):
                    if (disk.root / name).is_symlink():
                        supplies.files[name] = _link(objects, _target(disk.root, name))
                    else:
                        supplies.files.update(disk.read([name]))
    return supplies


def lend_hoisted(root: Path, copy: Path, depth: int) -> None:
    """Node also looks for packages in the folders above a project, up to its repository's top."""
    for original, folder in zip(root.parents[:depth], copy.parents, strict=False):
        modules = original / "node_modules"
        for path in [*modules.glob("[!@]*"), *modules.glob("@*/*")]:
            link = folder / path.relative_to(original)
            link.parent.mkdir(parents=True, exist_ok=True)
            real = Path(os.path.realpath(path))
            link.symlink_to(copy / real.relative_to(root) if real.is_relative_to(root) else real)


def _link_children(disk: Disk, objects: Objects, folder: str, supplies: Supplies) -> None:
    """The folder itself is the copy's own, so removing or refilling it spares the user's."""
    for path in disk.children(folder):
        name = name_of(path)
        if name in _WRITTEN_BY_TOOLS:
            continue
        if path[-1] == "/" and (name[0] == "@" or name in _FILLED_BY_INSTALLS):
            _link_children(disk, objects, path, supplies)
        elif path[-1] != "/" and (disk.root / path).is_symlink():
            supplies.files[path] = _link(objects, _target(disk.root, path))
        elif path[-1] != "/":  # an installer's own records, which it rewrites in place
            supplies.files.update(disk.read([path]))
        else:
            supplies.files[path.removesuffix("/")] = _link(objects, str(disk.root / path))


def _target(root: Path, path: str) -> str:
    """A link into the project, such as a workspace package, must lead into the copy."""
    link = root / path
    target = Path(os.path.normpath(link.parent / link.readlink()))
    if not target.is_relative_to(root):
        target = Path(os.path.realpath(target))
    return os.path.relpath(target, link.parent) if target.is_relative_to(root) else str(target)


def _link(objects: Objects, target: str) -> Entry:
    return Entry(LINK, objects.put(os.fsencode(target)))


def _is_in_cache(root: Path, path: str) -> bool:
    folder = root / path.rpartition("/")[0]
    return (folder / "CACHEDIR.TAG").exists() and not is_environment(folder)


def _small_files(disk: Disk, top: str) -> list[str] | None:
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
