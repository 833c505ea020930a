"""A copy's own `node_modules` and their kin, kept from one item to the next unless written.

Links to the user's packages would not do. Writes would reach them, and Node follows a link before
it resolves a `require`, so a package that loads the project would load the original.
"""

from __future__ import annotations

import os
import shutil
import stat
import sys
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.contents import Stamp, stamp_of
from pytest_dynworkflow.workspace.environment.links import Links
from pytest_dynworkflow.workspace.store import CopyStore, remove

_CACHES = frozenset({".cache", ".vite", ".vite-temp", ".tmp", ".lock"})
# Root can write to a read-only file, so it shares only what is too large to be source code.
_SMALLEST_SHARED_BY_ROOT = 1 << 20


def hoisted(root: Path, depth: int) -> list[str]:
    """Node also looks for packages in the folders above a project, up to its repository's top."""
    folders = ("../" * count + "node_modules/" for count in range(1, depth + 1))
    return [folder for folder in folders if (root / folder).is_dir()]


class Packages:
    def __init__(self, root: Path, copy: Path, links: Links, store: CopyStore) -> None:
        self._root = root
        self._copy = copy
        self._links = links
        self._store = store
        self._states: dict[tuple[str, Stamp], dict[str, int]] = {}

    def refresh(self, folder: str) -> None:
        """Copy what is missing, or was written since it was copied."""
        original, own = self._root / folder, self._copy / folder
        if own.is_symlink() or not own.is_dir():
            remove(own)
            own.mkdir(parents=True)
        if not original.is_dir():
            return
        states = self._states.setdefault((folder, stamp_of(original.stat())), {})
        intact = set()
        for entry in _entries(own):
            if states.get(entry.name) == _state(entry):
                intact.add(entry.name)
            else:
                remove(own / entry.name)
        left_out = intact | _CACHES
        if missing := [entry for entry in _entries(original) if entry.name not in left_out]:
            with self._store.masters_lock():
                for entry in missing:
                    # Tools rewrite their own records, such as .package-lock.json, in place.
                    is_package = entry.name == ".pnpm" or entry.name[0] != "."
                    self._bring(entry, folder + entry.name, shared=is_package)
        states.update((e.name, _state(e)) for e in _entries(own) if e.name not in intact)

    def _bring(self, entry: os.DirEntry[str], path: str, *, shared: bool) -> None:
        own = f"{self._copy}/{path}"
        with suppress(FileNotFoundError, PermissionError):  # the user's tests could not use it
            if entry.is_symlink():
                Path(own).symlink_to(self._links.target_in_copy(path, str(Path(entry).readlink())))
            elif entry.is_dir():
                Path(own).mkdir()
                for child in _entries(entry):
                    self._bring(child, f"{path}/{child.name}", shared=shared)
            elif entry.is_file() and not (shared and self._share(entry, own)):
                shutil.copy2(entry, own)

    def _share(self, entry: os.DirEntry[str], own: str) -> bool:
        """All copies use one read-only duplicate of the file. False where that cannot be."""
        status = entry.stat()
        if sys.platform == "win32":  # which cannot remove a read-only file
            return False
        if os.geteuid() == 0 and status.st_size < _SMALLEST_SHARED_BY_ROOT:
            return False
        master = f"{self._store.masters}/{digest(entry.path, str(stamp_of(status)))}"
        mode = status.st_mode & ~0o222
        with suppress(FileNotFoundError):
            found = os.lstat(master)
            if (found.st_mode, found.st_mtime_ns) == (mode, status.st_mtime_ns):
                return _hard_link(master, own)
        scratch = self._store.masters / "scratch"
        scratch.unlink(missing_ok=True)
        shutil.copy2(entry, scratch)
        scratch.chmod(stat.S_IMODE(mode))
        scratch.replace(master)
        return _hard_link(master, own)


def _hard_link(source: str, target: str) -> bool:
    with suppress(OSError):
        os.link(source, target)
        return True
    return False


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return list(entries)


def _state(top: os.DirEntry[str]) -> int:
    """Changes with any write at or below it. A copied file keeps the original's older time."""
    seen: list[object] = []
    entries = [top]
    with suppress(OSError):
        for entry in entries:
            if entry.is_symlink():
                seen += entry.name, os.readlink(entry)  # noqa: PTH115
            elif entry.is_dir():
                seen += entry.path, len(entries)
                entries += _entries(entry)
            else:
                status = entry.stat()
                seen += entry.name, status.st_mode, status.st_mtime_ns, status.st_size
    return hash(tuple(seen))
