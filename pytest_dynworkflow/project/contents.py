"""Content ids of files on disk, behind a cache that file times keep honest."""

from __future__ import annotations

import hashlib
import os
import stat
import time

MISSING = "-"
FOLDER = "folder"
SPECIAL = "special"
UNREADABLE = "unreadable"

# File times come from a clock that ticks coarsely, so a second write in the tick of the first
# leaves them as they were. Ticks are 16 ms at most, or 2 s where times hold no fractions.
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000
_BLOCK = 1 << 20

Stamp = tuple[int, int, int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    """What any write to a file changes. The first member is when that last happened."""
    # On Windows st_ctime is the time of creation.
    touched = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
    return touched, status.st_mtime_ns, status.st_size, status.st_ino


def is_settled(stamp: Stamp, now_ns: int) -> bool:
    """Would any write after `now_ns` change this stamp?"""
    touched = stamp[0]
    return now_ns - touched > (_FINE_TICK_NS if touched % 1_000_000_000 else _COARSE_TICK_NS)


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


class Contents:
    """Git's blob id of a file's bytes, or one of the states named above. Thread-safe."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Stamp, str]] = {}

    def read(self, path: str) -> tuple[str, Stamp | None]:
        """The id and the stamp of an absolute path. Follows links; opens only regular files."""
        try:
            status = os.stat(path)  # noqa: PTH116 (pathlib would double the cost of a cache hit)
        except PermissionError:
            return UNREADABLE, None
        except (OSError, ValueError):
            return MISSING, None
        if not stat.S_ISREG(status.st_mode):
            return (FOLDER if stat.S_ISDIR(status.st_mode) else SPECIAL), None
        stamp = stamp_of(status)
        known = self._known.get(path)
        if known is not None and known[0] == stamp:
            return known[1], stamp
        now = time.time_ns()
        try:
            content = _hash_file(path, status.st_size)
        except OSError:
            return UNREADABLE, stamp
        if is_settled(stamp, now):
            self._known[path] = stamp, content
        return content, stamp


def _hash_file(path: str, size: int) -> str:
    digest = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    # Files under /proc look regular, claim to be empty and may never end: trust the size.
    if size:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            while size > 0 and (block := file.read(min(size, _BLOCK))):
                digest.update(block)
                size -= len(block)
    return digest.hexdigest()
