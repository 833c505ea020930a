"""Lists of every file's id, stored in chunks so that two lists share all that they agree on."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from functools import cached_property

from pytest_dynworkflow.journal.database import today
from pytest_dynworkflow.journal.redaction import to_bytes, to_text
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.contents import MISSING

# A chunk ends at an id that ends so: about one file in 256, wherever others are added or removed.
_LAST_OF_CHUNK = "00"


class StoredSnapshot:
    def __init__(self, ids: dict[str, str]) -> None:
        self.ids = ids
        self.names = sorted(ids)
        self._saved_in: int | None = None

    @cached_property
    def id(self) -> str:
        return digest(*self._chunks)

    @cached_property
    def _chunks(self) -> dict[str, bytes]:
        groups: list[list[str]] = [[]]
        for name in self.names:
            content = self.ids[name]
            groups[-1] += name, content
            if content.endswith(_LAST_OF_CHUNK):
                groups.append([])
        chunks = [to_bytes("\0".join(group)) for group in groups if group]
        return {digest(chunk): chunk for chunk in chunks}

    def save(self, journal: Journal) -> None:
        if self._saved_in == journal.restarts or journal.read_only:
            return
        listed = json.dumps(list(self._chunks))
        query = "SELECT id FROM chunks WHERE id IN (SELECT value FROM json_each(?))"
        new = self._chunks.keys() - {row[0] for row in journal.read(query, (listed,))}
        put = "INSERT OR IGNORE INTO chunks VALUES (?, ?)"
        self._saved_in = None
        restarts = journal.restarts
        journal.write_all(
            [
                *((put, (name, zlib.compress(self._chunks[name], 1))) for name in new),
                ("INSERT OR REPLACE INTO trees VALUES (?, ?, ?)", (self.id, today(), listed)),
            ]
        )
        self._saved_in = restarts

    def differences(self, journal: Journal, other: str) -> list[tuple[str, str, str]] | None:
        """Path, id in the stored tree and id in this one. None if the stored one is lost."""
        if other == self.id:
            return []
        try:
            ((listed,),) = journal.read("SELECT chunks FROM trees WHERE id = ?", (other,))
            theirs = set(json.loads(listed))
            old = _entries(_load(journal, name) for name in theirs - self._chunks.keys())
        except (ValueError, zlib.error):
            return None
        new = _entries(chunk for name, chunk in self._chunks.items() if name not in theirs)
        return differences(old, new)


def differences(old: dict[str, str], new: dict[str, str]) -> list[tuple[str, str, str]]:
    changed = sorted({path for path, _ in old.items() ^ new.items()})
    return [(path, old.get(path, MISSING), new.get(path, MISSING)) for path in changed]


def _load(journal: Journal, name: str) -> bytes:
    ((data,),) = journal.read("SELECT data FROM chunks WHERE id = ?", (name,))
    return zlib.decompress(data)


def _entries(chunks: Iterable[bytes]) -> dict[str, str]:
    words = [word for chunk in chunks for word in to_text(chunk).split("\0")]
    return dict(zip(words[::2], words[1::2], strict=True))
