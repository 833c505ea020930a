"""Git's tree objects and index for a set of files, redone only where the files have changed.

`git read-tree` alone would take a third of the time that an item may spend on its copy.
"""

from __future__ import annotations

import hashlib
import os
import struct
from collections import defaultdict

from pytest_dynworkflow.workspace.objects import Entry, Files, Objects, differences, parents

_FOLDER = 0o040000
_LONGEST_NAME = 0xFFF


class Tree:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._files: Files = {}
        self._folders: dict[str, dict[bytes, Entry]] = defaultdict(dict)
        self._rows: dict[bytes, bytes] = {}

    def update(self, files: Files) -> str:
        """Store the tree that holds these files, and return its id."""
        changed = set()
        for path, (_, entry) in differences(self._files, files).items():
            changed.update(parents(path))
            self._place(path, b"", entry)
            if entry is None:
                del self._rows[os.fsencode(path)]
            else:
                self._rows[os.fsencode(path)] = _index_row(os.fsencode(path), entry)
        for folder in sorted(changed, key=len, reverse=True):
            # Git sorts a folder as if its name ended in a slash.
            entry = Entry(_FOLDER, self._put(folder)) if self._folders[folder] else None
            self._place(folder, b"/", entry)
        self._files = files
        return self._put("")

    def index(self) -> bytes:
        """Version 2 of gitformat-index, with no file times: git fills them in when it looks."""
        rows = map(self._rows.__getitem__, sorted(self._rows))
        data = b"".join([struct.pack(">4sII", b"DIRC", 2, len(self._rows)), *rows])
        return data + hashlib.sha1(data, usedforsecurity=False).digest()

    def _place(self, path: str, suffix: bytes, entry: Entry | None) -> None:
        folder, _, name = path.rpartition("/")
        if entry is None:
            self._folders[folder].pop(os.fsencode(name) + suffix, None)
        else:
            self._folders[folder][os.fsencode(name) + suffix] = entry

    def _put(self, folder: str) -> str:
        data = b"".join(
            b"%o %b\0%b" % (entry.mode, name.removesuffix(b"/"), bytes.fromhex(entry.blob))
            for name, entry in sorted(self._folders[folder].items())
        )
        return self._objects.put(data, b"tree")


def _index_row(path: bytes, entry: Entry) -> bytes:
    length = min(len(path), _LONGEST_NAME)
    row = struct.pack(">24xI12x20sH", entry.mode, bytes.fromhex(entry.blob), length) + path
    return row + bytes(8 - len(row) % 8)
