"""Snapshots in the journal, stored in chunks so that two of them share all that they agree on."""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Iterable

from pytest_dynworkflow.journal.database import MARK_USED, today
from pytest_dynworkflow.journal.redaction import SEALED
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.text import EXACT_TEXT
from pytest_dynworkflow.project.snapshot import Snapshot

# A chunk ends at an id that ends so: about one file in 256, wherever others are added or removed.
_LAST_OF_CHUNK = "00"
_KEPT_IN_MEMORY = 8


class ChunkedSnapshot:
    """A snapshot, cut into the chunks in which it is stored."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    @functools.cached_property
    def id(self) -> str:
        """The id under which the snapshot is stored."""
        return digest(*self.chunks)

    @functools.cached_property
    def chunks(self) -> dict[str, bytes]:
        ids = self.snapshot.ids
        groups: list[list[str]] = [[]]
        for path in self.snapshot.paths:
            content = ids[path]
            groups[-1] += path, content
            if content.endswith(_LAST_OF_CHUNK):
                groups.append([])
        chunks = [EXACT_TEXT.encode("\0".join(group)) for group in groups if group]
        return {digest(chunk): chunk for chunk in chunks}


class SnapshotTable:
    """Saves snapshots to a journal, and reads them back whole or in the parts that differ."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._saved: set[tuple[str, int]] = set()
        """Each saved id, with how often the journal had been replaced by then."""
        self.get = functools.lru_cache(_KEPT_IN_MEMORY)(self._get)

    def put(self, snapshot: Snapshot) -> str:
        """Save a snapshot, and return its id."""
        return self.put_chunked(ChunkedSnapshot(snapshot))

    def put_chunked(self, chunked: ChunkedSnapshot) -> str:
        journal = self._journal
        saved = chunked.id, journal.restarts
        if saved in self._saved or journal.read_only:
            return chunked.id
        names = json.dumps(list(chunked.chunks))
        # A sealed chunk is written again, since its secret may have changed.
        query = (
            "SELECT id FROM chunks WHERE id IN (SELECT value FROM json_each(?1))"
            " AND substr(data, 1, length(?2)) != ?2"
        )
        stored = {row[0] for row in journal.read(query, (names, SEALED))}
        statements: list[Statement] = []
        for name in chunked.chunks.keys() - stored:
            data = zlib.compress(chunked.chunks[name], 1)
            statements.append(("INSERT OR REPLACE INTO chunks VALUES (?, ?)", (name, data)))
        row = chunked.id, today(), names
        statements.append((f"INSERT INTO trees VALUES (?, ?, ?) ON CONFLICT (id) {MARK_USED}", row))
        journal.write_all(statements)
        self._saved.add(saved)
        return chunked.id

    def differing_parts(
        self, stored_id: str, present: ChunkedSnapshot
    ) -> tuple[Snapshot, Snapshot] | None:
        """Return a stored snapshot and a present one, without the chunks that they share.

        Returns None if the stored one is lost.
        """
        if stored_id == present.id:
            return Snapshot(), Snapshot()
        try:
            theirs = set(self._chunk_names(stored_id))
            old = _joined(map(self._load, theirs - present.chunks.keys()))
        except (ValueError, zlib.error):
            return None
        new = _joined(chunk for name, chunk in present.chunks.items() if name not in theirs)
        return old, new

    def _get(self, id: str) -> Snapshot | None:
        """Return a stored snapshot, or None if it is lost."""
        try:
            return _joined(map(self._load, self._chunk_names(id)))
        except (ValueError, zlib.error):
            return None

    def _chunk_names(self, id: str) -> list[str]:
        ((names,),) = self._journal.read("SELECT chunks FROM trees WHERE id = ?", (id,))
        return list(json.loads(names))

    def _load(self, name: str) -> bytes:
        ((data,),) = self._journal.read("SELECT data FROM chunks WHERE id = ?", (name,))
        return zlib.decompress(data)


def _joined(chunks: Iterable[bytes]) -> Snapshot:
    words = [word for chunk in chunks for word in EXACT_TEXT.decode(chunk).split("\0")]
    return Snapshot(dict(zip(words[::2], words[1::2], strict=True)))
