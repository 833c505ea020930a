"""The table of items: how each one ended, and what that outcome rests on."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_dynworkflow.journal.answers import encode_json, usage_to_json
from pytest_dynworkflow.journal.database import today
from pytest_dynworkflow.journal.dependencies import Dependencies
from pytest_dynworkflow.journal.redaction import to_bytes, to_text
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.model.digests import digest

_RUNNING, _FINISHED, _SPOILED = range(3)


@dataclass(slots=True)
class Kept:
    status: str
    found_wanting: bool
    """It failed its gate in a way that speaks against its answers."""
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
    used: int
    signature: str
    calls: list[str]
    grounds: list[Dependencies]


@dataclass(slots=True)
class _Head:
    kept: Kept
    """Without its payload."""
    made: int
    check: str
    """A digest of the outcome and its grounds."""


class Items:
    """A rerun that ends as the last one did writes nothing here."""

    def __init__(self, journal: Journal, workflow: str) -> None:
        self._journal = journal
        self._workflow = workflow
        self._workflow_id = digest(workflow)

    def introduce(self, item: str, parent: str) -> None:
        """Note where a new item came from, so that it has the same name after a kill."""
        if item not in self._heads:
            kept = Kept("running", False, parent, 0.0, [], "")
            self._write(item, _RUNNING, [], _Head(kept, time.time_ns(), ""), None)

    def reopen(self, item: str) -> None:
        """It is about to get a new answer, of which its last outcome knows nothing."""
        self._journal.write(
            "UPDATE items SET finished = ?1, made = ?2, used = ?3 WHERE id = ?4 AND finished != ?1",
            (_RUNNING, time.time_ns(), today(), self._id(item)),
        )

    def put(
        self, item: str, signature: str, kept: Kept, calls: list[str], grounds: list[Dependencies]
    ) -> None:
        state = _FINISHED if all(each.spoiled is None for each in grounds) else _SPOILED
        line = encode_json([signature, calls, [[each.to_json(), each.tree] for each in grounds]])
        body = self._journal.sealer.seal(to_bytes(f"{line}\n{kept.payload}"))
        check = digest(f"{state} {kept.status} {kept.found_wanting} {kept.parent}", body)
        last = self._heads.get(item)
        if last and last.check == check and self._still_stands(item, last):
            return
        trees = list({each.tree for each in grounds} - {""})
        head = _Head(replace(kept, payload=""), time.time_ns(), check)
        self._write(item, state, trees, head, body)

    def all(self) -> dict[str, Kept]:
        return {item: head.kept for item, head in self._heads.items()}

    def get(self, item: str) -> StoredItem | None:
        query = "SELECT finished, made, used, head, body FROM items WHERE id = ?"
        for state, made, used, sealed_head, sealed in self._journal.read(query, (self._id(item),)):
            head = self._read_head(state, made, sealed_head)
            body = self._journal.sealer.unseal(sealed)
            if head is not None and body is not None:
                kept = head[1].kept
                line, _, kept.payload = to_text(body).partition("\n")
                signature, calls, listed = json.loads(line)
                grounds = [Dependencies.from_json(data, tree, None) for data, tree in listed]
                return StoredItem(kept, state == _FINISHED, used, signature, calls, grounds)
        return None

    def spoil(self, item: str) -> Statement:
        statement = f"UPDATE items SET finished = {_SPOILED} WHERE id = ? AND finished = ?"
        return statement, (self._id(item), _FINISHED)

    def mark_used(self, item: str) -> Statement:
        return "UPDATE items SET used = ? WHERE id = ?", (today(), self._id(item))

    @cached_property
    def _heads(self) -> dict[str, _Head]:
        query = "SELECT finished, made, head FROM items WHERE workflow = ?"
        rows = self._journal.read(query, (self._workflow_id,))
        return dict(filter(None, [self._read_head(*row) for row in rows]))

    def _still_stands(self, item: str, head: _Head) -> bool:
        """Since the row was read, a new answer or another run may have changed it."""
        query = "SELECT finished, made, used FROM items WHERE id = ?"
        return self._journal.read(query, (self._id(item),)) == [(_FINISHED, head.made, today())]

    def _id(self, item: str) -> str:
        return digest(self._workflow, item)

    def _write(
        self, item: str, state: int, trees: list[str], head: _Head, body: bytes | None
    ) -> None:
        kept = head.kept
        usage = [usage_to_json(each) for each in kept.usage]
        fields = [item, head.check, kept.status, kept.found_wanting, kept.parent, kept.seconds]
        sealed = self._journal.sealer.seal(to_bytes(encode_json([*fields, usage])))
        place = self._id(item), self._workflow_id, head.made, today()
        self._journal.write(
            "INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*place, state, encode_json(trees), sealed, body),
        )
        self._heads[item] = head

    def _read_head(self, state: int, made: int, sealed: bytes) -> tuple[str, _Head] | None:
        head = self._journal.sealer.unseal(sealed)
        if head is None:
            return None
        item, check, status, wanting, parent, seconds, usage = json.loads(to_text(head))
        status = "running" if state == _RUNNING else status
        kept = Kept(status, wanting, parent, seconds, [Usage(*each) for each in usage], "")
        return item, _Head(kept, made, check)
