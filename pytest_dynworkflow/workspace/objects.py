"""A private git directory, which holds file contents so that git can diff and patch them."""

from __future__ import annotations

import hashlib
import io
import os
import uuid
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from pytest_dynworkflow.model.edits import BaseFile
from pytest_dynworkflow.project.git import run_git
from pytest_dynworkflow.project.snapshot import Entry, Snapshot

_BLOCK = 1 << 20
_NO_OBJECT = "0" * 40

RAW_ATTRIBUTES = b"* -text -crlf -eol -ident -filter -working-tree-encoding !diff !merge\n"
"""As info/attributes, this outranks every .gitattributes, so git converts nothing."""


class ObjectStore:
    """A git directory of our own. No agent works in it, and no settings of the user apply.

    Its objects are written here, uncompressed: through GitPython that takes twice as long.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        for folder in ("objects", "refs", "info"):
            (self.path / folder).mkdir(parents=True)
        (self.path / "HEAD").write_bytes(b"ref: refs/heads/main\n")
        (self.path / "config").write_bytes(b"[core]\nprotectNTFS = false\n")
        (self.path / "info/attributes").write_bytes(RAW_ATTRIBUTES)

    def git(self, cwd: Path, *args: str, stdin: bytes = b"") -> bytes:
        """Run git on this store, with `cwd` as its work tree."""
        return run_git(cwd, *args, stdin=stdin, env=self.variables(cwd))

    def variables(self, work_tree: Path) -> dict[str, str]:
        return {
            "GIT_DIR": str(self.path),
            "GIT_WORK_TREE": str(work_tree),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_COUNT": "0",
            "GIT_CONFIG_PARAMETERS": "",
        }

    def has(self, name: str) -> bool:
        return self._file(name).exists()

    def put(self, data: bytes, kind: bytes = b"blob") -> str:
        """Store an object, and return its id."""
        whole = b"%b %d\0%b" % (kind, len(data), data)
        name = hashlib.sha1(whole, usedforsecurity=False).hexdigest()
        if not self.has(name):
            scratch = self.path / uuid.uuid4().hex
            scratch.write_bytes(zlib.compress(whole, 0))
            self._keep(scratch, name)
        return name

    def put_all(self, files: Iterable[BaseFile]) -> dict[str, Entry | None]:
        """Store the files of a base, and return them as an overlay."""
        overlay: dict[str, Entry | None] = {}
        for file in files:
            overlay[file.path] = Entry(file.mode, self.put(file.content)) if file.mode else None
        return overlay

    def put_file(self, path: str) -> str:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > _BLOCK:
                return self._put_large(file, size)
            return self.put(file.read())

    def _put_large(self, file: io.BufferedReader, size: int) -> str:
        block = b"blob %d\0" % size
        hasher = hashlib.sha1(usedforsecurity=False)
        packer = zlib.compressobj(0)
        scratch = self.path / uuid.uuid4().hex
        with scratch.open("wb") as target:
            while block:
                hasher.update(block)
                target.write(packer.compress(block))
                block = file.read(min(size, _BLOCK))
                size -= len(block)
            target.write(packer.flush())
        if size:  # cut short while it was read
            scratch.unlink()
            file.seek(0)
            return self.put(file.read())
        self._keep(scratch, hasher.hexdigest())
        return hasher.hexdigest()

    def get(self, blob: str) -> bytes:
        return b"".join(self._blocks(blob))

    def copy_to(self, blob: str, target: BinaryIO) -> None:
        target.writelines(self._blocks(blob))

    def size(self, blob: str) -> int:
        """Return about the size of the content, which is not compressed."""
        return self._file(blob).stat().st_size

    def _blocks(self, blob: str) -> Iterator[bytes]:
        unpacker = zlib.decompressobj()
        with self._file(blob).open("rb") as file:
            yield unpacker.decompress(file.read(_BLOCK)).partition(b"\0")[2]
            while block := file.read(_BLOCK):
                yield unpacker.decompress(block)

    def _keep(self, scratch: Path, name: str) -> None:
        self._file(name).parent.mkdir(exist_ok=True)
        scratch.replace(self._file(name))

    def _file(self, name: str) -> Path:
        return Path(f"{self.path}/objects/{name[:2]}/{name[2:]}")


class GitIndex:
    """An index file in the object store, through which git makes trees of snapshots."""

    def __init__(self, objects: ObjectStore, path: Path) -> None:
        self.path = path
        self._objects = objects
        self._held: Snapshot | None = None

    def write_tree(self, snapshot: Snapshot, *, must_hold_all: bool = False) -> str:
        """Make the index hold the snapshot, and return the id of its tree.

        Git passes over a few names, such as `.GIT`. With `must_hold_all` that raises GitFailed.
        """
        held = self._held
        self._held = None  # until git has done it
        if held is None:
            self.path.unlink(missing_ok=True)
            held = Snapshot()
        removals = []
        additions = []
        for path, entry in held.overlay_to(snapshot).items():
            if entry is None:
                removals.append(f"0 {_NO_OBJECT}\t{path}\0")
            else:
                additions.append(f"{entry.mode:o} {entry.blob}\t{path}\0")
        lines = os.fsencode("".join(removals + additions))
        self._git("update-index", "-z", "--index-info", stdin=lines, fail_on_warning=must_hold_all)
        self._held = snapshot
        return self._git("write-tree", "--missing-ok").decode("ascii").strip()

    def _git(self, *args: str, stdin: bytes = b"", fail_on_warning: bool = False) -> bytes:
        folder = self.path.parent
        env = self._objects.variables(folder) | {"GIT_INDEX_FILE": str(self.path)}
        return run_git(folder, *args, stdin=stdin, env=env, fail_on_warning=fail_on_warning)
