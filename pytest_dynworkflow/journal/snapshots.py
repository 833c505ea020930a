"""Snapshots in the journal, stored in chunks so that two of them share all that they agree on."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterable
from functools import cached_property

from pytest_dynworkflow.journal.database import today
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.text import EXACT_TEXT
from pytest_dynworkflow.project.snapshot import Snapshot

# A chunk ends at an id that ends so: about one file in 256, wherever others are added or removed.
_LAST_OF_CHUNK = "00"


class SnapshotChunks:
    """Saves one snapshot to a journal, and compares it with those saved before."""

    def __init__(self, journal: Journal, snapshot: Snapshot) -> None:
        self._journal = journal
        self._snapshot = snapshot
        self._saved_after_restarts: int | None = None

    @cached_property
    def id(self) -> str:
        """The id under which the snapshot is stored."""
        return digest(*self._chunks)

    def save(self) -> None:
        journal = self._journal
        restarts = journal.restarts
        if self._saved_after_restarts == restarts or journal.read_only:
            return
        names = json.dumps(list(self._chunks))
        query = "SELECT id FROM chunks WHERE id IN (SELECT value FROM json_each(?))"
        stored = {row[0] for row in journal.read(query, (names,))}
        statements: list[Statement] = []
        for name in self._chunks.keys() - stored:
            data = zlib.compress(self._chunks[name], 1)
            statements.append(("INSERT OR IGNORE INTO chunks VALUES (?, ?)", (name, data)))
        row = self.id, today(), names
        statements.append(("INSERT OR REPLACE INTO trees VALUES (?, ?, ?)", row))
        journal.write_all(statements)
        self._saved_after_restarts = restarts

    def differing_parts(self, stored_id: str) -> tuple[Snapshot, Snapshot] | None:
        """Return a stored snapshot and this one, without the chunks that they share.

        Returns None if the stored one is lost.
        """
        if stored_id == self.id:
            return Snapshot(), Snapshot()
        try:
            ((names,),) = self._journal.read("SELECT chunks FROM trees WHERE id = ?", (stored_id,))
            theirs = set(json.loads(names))
            old = _joined(map(self._load, theirs - self._chunks.keys()))
        except (ValueError, zlib.error):
            return None
        new = _joined(chunk for name, chunk in self._chunks.items() if name not in theirs)
        return old, new

    @cached_property
    def _chunks(self) -> dict[str, bytes]:
        ids = self._snapshot.ids
        groups: list[list[str]] = [[]]
        for path in self._snapshot.paths:
            content = ids[path]
            groups[-1] += path, content
            if content.endswith(_LAST_OF_CHUNK):
                groups.append([])
        chunks = [EXACT_TEXT.encode("\0".join(group)) for group in groups if group]
        return {digest(chunk): chunk for chunk in chunks}

    def _load(self, name: str) -> bytes:
        ((data,),) = self._journal.read("SELECT data FROM chunks WHERE id = ?", (name,))
        return zlib.decompress(data)


def _joined(chunks: Iterable[bytes]) -> Snapshot:
    words = [word for chunk in chunks for word in EXACT_TEXT.decode(chunk).split("\0")]
    return Snapshot(dict(zip(words[::2], words[1::2], strict=True)))
