"""The table of items: how each one ended, and what that outcome rests on."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass

from pytest_dynworkflow.journal.answers import digest, encode_json, usage_to_json
from pytest_dynworkflow.journal.database import today
from pytest_dynworkflow.journal.grounds import Grounds
from pytest_dynworkflow.journal.sealing import to_bytes, to_text
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.model.calls import Usage

_RUNNING, _FINISHED, _SPOILED = range(3)


@dataclass(slots=True)
class Kept:
    status: str
    cause: str | None
    parent: str | None
    seconds: float
    usage: list[Usage]
    payload: str
    """Opaque to the journal."""


@dataclass(frozen=True, slots=True)
class StoredItem:
    kept: Kept
    trusted: bool
    """Finished, and no file that it rests on was touched while it ran."""
    signature: str
    calls: list[bytes]
    grounds: list[Grounds]


class Items:
    def __init__(self, journal: Journal, workflow: str) -> None:
        self._journal = journal
        self._workflow = workflow
        self._workflow_id = digest(workflow)

    def begin(self, item: str, parent: str | None) -> None:
        head = self._head(item, Kept("running", None, parent, 0.0, [], ""))
        self._journal.write(
            f"INSERT INTO items VALUES (?, ?, ?, ?, {_RUNNING}, '[]', ?, NULL) ON CONFLICT (id)"
            f" DO UPDATE SET finished = {_RUNNING}, made = excluded.made, used = excluded.used",
            (*self._start_of_row(item), head),
        )

    def put(
        self, item: str, signature: str, kept: Kept, calls: list[bytes], grounds: list[Grounds]
    ) -> None:
        state = _FINISHED if all(each.spoiled is None for each in grounds) else _SPOILED
        trees = list({each.tree for each in grounds} - {""})
        listed = [[each.to_json(), each.tree] for each in grounds]
        line = encode_json([signature, [key.hex() for key in calls], listed])
        body = self._journal.sealer.seal(to_bytes(f"{line}\n{kept.payload}"))
        self._journal.write(
            "INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*self._start_of_row(item), state, encode_json(trees), self._head(item, kept), body),
        )

    def all(self) -> dict[str, Kept]:
        query = "SELECT finished, head FROM items WHERE workflow = ?"
        heads = [self._read_head(*row) for row in self._journal.read(query, (self._workflow_id,))]
        return dict(filter(None, heads))

    def get(self, item: str) -> StoredItem | None:
        query = "SELECT finished, head, body FROM items WHERE id = ?"
        for state, sealed_head, sealed in self._journal.read(query, (self._id(item),)):
            head, body = self._read_head(state, sealed_head), self._journal.sealer.unseal(sealed)
            if head is not None and body is not None:
                kept = head[1]
                line, _, kept.payload = to_text(body).partition("\n")
                signature, calls, listed = json.loads(line)
                grounds = [Grounds.from_json(data, tree, None) for data, tree in listed]
                keys = [bytes.fromhex(key) for key in calls]
                return StoredItem(kept, state == _FINISHED, signature, keys, grounds)
        return None

    def spoil(self, item: str) -> Statement:
        statement = f"UPDATE items SET finished = {_SPOILED} WHERE id = ? AND finished = ?"
        return statement, (self._id(item), _FINISHED)

    def mark_used(self, item: str) -> Statement:
        return "UPDATE items SET used = ?1 WHERE id = ?2 AND used < ?1", (today(), self._id(item))

    def _id(self, item: str) -> bytes:
        return digest(self._workflow, item)

    def _start_of_row(self, item: str) -> tuple[bytes, bytes, int, int]:
        return self._id(item), self._workflow_id, time.time_ns(), today()

    def _head(self, item: str, kept: Kept) -> bytes:
        usage = [usage_to_json(each) for each in kept.usage]
        head = [item, kept.status, kept.cause, kept.parent, kept.seconds, usage]
        return self._journal.sealer.seal(to_bytes(encode_json(head)))

    def _read_head(self, state: int, sealed: bytes) -> tuple[str, Kept] | None:
        head = self._journal.sealer.unseal(sealed)
        if head is None:
            return None
        item, status, cause, parent, seconds, usage = json.loads(to_text(head))
        status = "running" if state == _RUNNING else status
        return item, Kept(status, cause, parent, seconds, [Usage(*each) for each in usage], "")
