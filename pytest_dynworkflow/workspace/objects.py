"""File contents, kept as loose git objects so that git can diff and patch them."""

from __future__ import annotations

import hashlib
import io
import os
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pytest_dynworkflow.model.bases import BaseFile
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.git import run_git

REGULAR = 0o100644
EXECUTABLE = 0o100755
LINK = 0o120000
_BLOCK = 1 << 20

RAW_ATTRIBUTES = b"* -text -crlf -eol -ident -filter -working-tree-encoding !diff !merge\n"
"""As info/attributes, this outranks every .gitattributes, so git converts nothing."""


class Entry(NamedTuple):
    mode: int
    blob: str


Files = dict[str, Entry]
Wanted = Mapping[str, Entry | None]
"""What each path is to hold. None stands for no file."""
Changes = dict[str, tuple[Entry | None, Entry | None]]
"""What each path held before, and after."""


def differences(old: Files, new: Files) -> Changes:
    if old == new:
        return {}
    changes: Changes = {p: (old.get(p), e) for p, e in new.items() if old.get(p) != e}
    changes.update({path: (old[path], None) for path in old.keys() - new.keys()})
    return changes


def overlaid(files: Files, wanted: Wanted) -> Files:
    result = dict(files)
    for path, entry in wanted.items():
        if entry is None:
            result.pop(path, None)
        else:
            result[path] = entry
    return result


def outcome(changes: Changes) -> dict[str, Entry | None]:
    return {path: after for path, (_, after) in changes.items()}


def fingerprint(files: Files) -> str:
    """Equal for equal trees, in any order and in any process."""
    return f"{sum(map(_weight, files.items())):x}"


@lru_cache(maxsize=1 << 18)
def _weight(item: tuple[str, Entry]) -> int:
    return int(digest(ascii(item)), 16)


class Objects:
    """A git directory of our own. No agent works in it, and no settings of the user apply."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        for folder in ("objects", "refs", "info"):
            (self.path / folder).mkdir(parents=True)
        (self.path / "HEAD").write_bytes(b"ref: refs/heads/main\n")
        (self.path / "config").write_bytes(b"[core]\nprotectNTFS = false\n")
        (self.path / "info/attributes").write_bytes(RAW_ATTRIBUTES)

    def git(self, cwd: Path, *args: str, stdin: bytes | None = None) -> bytes:
        """Run git with `cwd` as its work tree."""
        env = {
            "GIT_DIR": str(self.path),
            "GIT_WORK_TREE": str(cwd),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_COUNT": "0",
            "GIT_CONFIG_PARAMETERS": "",
        }
        return run_git(cwd, *args, stdin=stdin, env=env)

    def has(self, name: str) -> bool:
        return self._file(name).exists()

    def put(self, data: bytes, kind: bytes = b"blob") -> str:
        whole = b"%b %d\0%b" % (kind, len(data), data)
        name = hashlib.sha1(whole, usedforsecurity=False).hexdigest()
        if not self.has(name):
            scratch = self.path / uuid.uuid4().hex
            scratch.write_bytes(zlib.compress(whole, 0))
            self._keep(scratch, name)
        return name

    def put_all(self, files: Iterable[BaseFile]) -> dict[str, Entry | None]:
        return {f.path: Entry(f.mode, self.put(f.content)) if f.mode else None for f in files}

    def put_file(self, path: str) -> str:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            return self.put(file.read()) if size <= _BLOCK else self._put_large(file, size)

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
        """Close to the content's size, as nothing is compressed."""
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


def parents(path: str) -> list[str]:
    """`a/b/c` gives `a` and `a/b`."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(1, len(names))]
