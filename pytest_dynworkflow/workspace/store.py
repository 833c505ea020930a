"""The private folder, outside the project, where all processes keep that project's copies."""

from __future__ import annotations

import os
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.project.snapshot import Entry
from pytest_dynworkflow.workspace.objects import ObjectStore

if TYPE_CHECKING:
    from filelock import BaseFileLock


class CopyStore:
    """One process's share of the folder, held by a lock that dies with that process.

    Whoever comes or goes removes the shares of the dead, and with the last share, everything.
    """

    def __init__(self, root: Path) -> None:
        self._home = _home(root)
        self._shared = self._home / digest(str(root.resolve()))[:12]
        self.objects = ObjectStore(self._shared / "git")
        self.masters = self._shared / "packages"
        self.checks = self._shared / "checks"
        self.path = self._shared / f"share-{uuid.uuid4().hex[:8]}"
        self._alive = _lock(self.path / "lock")
        with _held(self._home / "lock"):
            self._sweep()
            if not self._shared.exists():
                self.objects.create()
                for folder in (self._shared / "notes", self.masters, self.checks):
                    folder.mkdir()
            self.path.mkdir()
            self._alive.acquire()

    def close(self) -> None:
        remove(self.path / "copies")  # the slow part, before others have to wait
        with _held(self._home / "lock"):
            self._alive.release()
            self._sweep()

    def tree_lock(self, *, to_read: bool = False) -> AbstractContextManager[None]:
        """Return the lock on the user's tree, which keeps half a landing out of every copy."""
        return _held(self._shared / "lock", shared=to_read)

    def masters_lock(self) -> AbstractContextManager[None]:
        """Return the lock for adding to `masters`, the package files that all copies share."""
        return _held(self._shared / "packages.lock")

    def queue_lock(self) -> BaseFileLock:
        """Return the lock that keeps other runs from landing between our checks and our write."""
        return _lock(self._shared / "queue")

    def note_landing(self, path: str, entry: Entry | None) -> None:
        """Tell the other processes on this machine that a landing writes this file."""
        self._note_for(path, entry).touch()

    def has_landed(self, path: str, entry: Entry | None) -> bool:
        return self._note_for(path, entry).exists()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.path) as folder:
            yield Path(folder)

    def _note_for(self, path: str, entry: Entry | None) -> Path:
        return self._shared / "notes" / digest(path, ascii(entry))

    def _sweep(self) -> None:
        for project in self._home.iterdir():
            if project.is_dir():
                for share in project.glob("share-*"):
                    if _is_abandoned(share):
                        remove(share)
                if not any(project.glob("share-*")):
                    remove(project)


def remove(path: Path) -> None:
    """Remove whatever is there, however it is protected. Follows no link."""
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for child in path.iterdir():
            if os.name == "nt" and not child.is_symlink():
                child.chmod(stat.S_IRWXU)
            remove(child)
        path.rmdir()


def fill(folder: Path, files: Mapping[str, bytes | None]) -> None:
    """Leave exactly these files there, and write only what differs. None stands for a folder."""
    if folder.is_symlink() or not folder.is_dir():
        remove(folder)
        folder.mkdir()
    intact = set()
    prefixes = [""]
    for prefix in prefixes:
        with os.scandir(f"{folder}/{prefix}") as entries:
            for entry in list(entries):
                name = prefix + entry.name
                if name in files and _holds(entry, files[name]):
                    intact.add(name)
                    if files[name] is None:
                        prefixes.append(f"{name}/")
                else:
                    remove(folder / name)
    for name in sorted(files.keys() - intact):
        if (content := files[name]) is None:
            (folder / name).mkdir()
        else:
            (folder / name).write_bytes(content)


def _holds(entry: os.DirEntry[str], content: bytes | None) -> bool:
    status = entry.stat(follow_symlinks=False)
    if content is None:
        return stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_IRWXU == stat.S_IRWXU
    if not stat.S_ISREG(status.st_mode) or status.st_size != len(content):
        return False
    with suppress(OSError), open(entry, "rb", buffering=0) as file:  # noqa: PTH123 (twice as quick)
        return file.read() == content
    return False


def _is_abandoned(share: Path) -> bool:
    try:
        with _lock(share / "lock").acquire(timeout=0):
            return True
    except TimeoutError:
        return False


def _lock(path: Path) -> BaseFileLock:
    from filelock import FileLock

    return FileLock(path, thread_local=False)


@contextmanager
def _held(path: Path, *, shared: bool = False) -> Iterator[None]:
    if sys.platform == "win32":
        with _lock(path).acquire(poll_interval=0.003):
            yield
    else:  # filelock polls, and would have readers wait for each other
        import fcntl

        with path.open("ab", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
            yield


def _home(root: Path) -> Path:
    user = None if os.name == "nt" else os.getuid()
    home = Path(tempfile.gettempdir()).resolve() / f"dynworkflow-copies-{user or 0}"
    if home.is_relative_to(root.resolve()):
        raise SetupError(
            f"workspaces must lie outside the project, but the temporary folder {home.parent} "
            "is inside it. Set TMPDIR to a folder elsewhere."
        )
    home.mkdir(mode=0o700, exist_ok=True)
    status = home.lstat()
    if user is not None and (status.st_uid != user or status.st_mode & 0o077):
        raise SetupError(
            f"{home} is meant to hold your workspaces, but others can use it. "
            "Remove it, or set TMPDIR to a folder of your own."
        )
    return home
