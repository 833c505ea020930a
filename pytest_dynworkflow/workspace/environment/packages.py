"""This module gives a copy its own `node_modules` and other folders of installed packages.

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
from pytest_dynworkflow.project.stat_cache import Stamp, stamp_of
from pytest_dynworkflow.workspace.environment.links import Links
from pytest_dynworkflow.workspace.store import CopyStore, remove

_CACHES = frozenset({".cache", ".vite", ".vite-temp", ".tmp", ".lock"})
# Root can write to a read-only file, so it shares only what is too large to be source code.
_SMALLEST_SHARED_BY_ROOT = 1 << 20


def hoisted(root: Path, depth: int) -> list[str]:
    """Return the `node_modules` up to `depth` folders above the project, where Node looks too."""
    folders = ("../" * count + "node_modules/" for count in range(1, depth + 1))
    return [folder for folder in folders if (root / folder).is_dir()]


class Packages:
    """The installed packages of one copy. Each is kept from item to item until it is written."""

    def __init__(self, root: Path, copy: Path, links: Links, store: CopyStore) -> None:
        self._root = root
        self._copy = copy
        self._links = links
        self._store = store
        self._fingerprints: dict[tuple[str, Stamp], dict[str, int]] = {}
        """Each package as it was copied, by its folder and the state of the user's folder."""

    def refresh(self, folder: str) -> None:
        """Copy the folder's packages that are missing, or were written since they were copied."""
        original = self._root / folder
        own = self._copy / folder
        if own.is_symlink() or not own.is_dir():
            remove(own)
            own.mkdir(parents=True)
        if not original.is_dir():
            return
        fingerprints = self._fingerprints.setdefault((folder, stamp_of(original.stat())), {})
        intact = set()
        for entry in _entries(own):
            if fingerprints.get(entry.name) == _fingerprint(entry):
                intact.add(entry.name)
            else:
                remove(own / entry.name)
        left_out = intact | _CACHES
        missing = [entry for entry in _entries(original) if entry.name not in left_out]
        if missing:
            with self._store.masters_lock():
                for entry in missing:
                    # Tools rewrite their own records, such as .package-lock.json, in place.
                    is_package = entry.name == ".pnpm" or not entry.name.startswith(".")
                    self._copy_entry(entry, folder + entry.name, may_share=is_package)
        for entry in _entries(own):
            if entry.name not in intact:
                fingerprints[entry.name] = _fingerprint(entry)

    def _copy_entry(self, entry: os.DirEntry[str], path: str, *, may_share: bool) -> None:
        own = f"{self._copy}/{path}"
        with suppress(FileNotFoundError, PermissionError):  # the user's tests could not use it
            if entry.is_symlink():
                target = str(Path(entry).readlink())
                Path(own).symlink_to(self._links.target_in_copy(path, target))
            elif entry.is_dir():
                Path(own).mkdir()
                for child in _entries(entry):
                    self._copy_entry(child, f"{path}/{child.name}", may_share=may_share)
            elif entry.is_file():
                if may_share and _is_safe_to_share(entry):
                    self._share(entry, own)
                else:
                    shutil.copy2(entry, own)

    def _share(self, entry: os.DirEntry[str], own: str) -> None:
        master = self._ensure_master(entry)
        try:
            os.link(master, own)
        except OSError:  # a file system without hard links, or too many of them
            shutil.copy2(entry, own)

    def _ensure_master(self, entry: os.DirEntry[str]) -> str:
        """Return the read-only duplicate of a file that all copies link to. Make it if needed."""
        status = entry.stat()
        master = f"{self._store.masters}/{digest(entry.path, str(stamp_of(status)))}"
        read_only = status.st_mode & ~0o222
        with suppress(FileNotFoundError):
            found = os.lstat(master)
            if found.st_mode == read_only and found.st_mtime_ns == status.st_mtime_ns:
                return master
        scratch = self._store.masters / "scratch"
        scratch.unlink(missing_ok=True)
        shutil.copy2(entry, scratch)
        scratch.chmod(stat.S_IMODE(read_only))
        scratch.replace(master)
        return master


def _is_safe_to_share(file: os.DirEntry[str]) -> bool:
    if sys.platform == "win32":  # which cannot remove a read-only file
        return False
    return os.geteuid() != 0 or file.stat().st_size >= _SMALLEST_SHARED_BY_ROOT


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return list(entries)


def _fingerprint(top: os.DirEntry[str]) -> int:
    """Return a number that changes with any write at or below this entry.

    A copied file keeps the original's older time, so even a write right after the copy shows.
    """
    seen: list[object] = []
    entries = [top]
    with suppress(OSError):
        for entry in entries:  # the list grows as folders are opened
            if entry.is_symlink():
                seen.extend((entry.name, os.readlink(entry)))  # noqa: PTH115
            elif entry.is_dir():
                seen.extend((entry.path, len(entries)))
                entries.extend(_entries(entry))
            else:
                status = entry.stat()
                seen.extend((entry.name, status.st_mode, status.st_mtime_ns, status.st_size))
    return hash(tuple(seen))
