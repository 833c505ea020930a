"""The journal's table of items: how each one ended, and what that outcome depends on."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_dynworkflow.journal import codec
from pytest_dynworkflow.journal.answers import encode_json, usage_to_json
from pytest_dynworkflow.journal.database import today
from pytest_dynworkflow.journal.dependencies import Dependencies
from pytest_dynworkflow.journal.snapshots import SnapshotTable
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.run import Status
from pytest_dynworkflow.model.text import EXACT_TEXT

# The values of the column `finished`.
_RUNNING = 0
_COMPLETE = 1
_SPOILED = 2


@dataclass(frozen=True, slots=True)
class ItemSummary:
    """A few facts about an item's last run, which are loaded whether or not it holds."""

    status: Status
    failed_its_gate: bool
    """Whether it failed in a way that speaks against its answers."""
    parent: str | None
    seconds: float
    usage: list[Usage]


@dataclass(frozen=True, slots=True)
class StoredItem:
    """An item's stored outcome, with all that decides whether it still holds."""

    complete: bool
    """It finished, and no file that it depends on was touched while it ran."""
    last_used: int
    signature: str
    """A digest of the workflow's code and settings, and of all that the item was handed."""
    calls: list[str]
    dependencies: list[Dependencies]
    """Those of its calls."""
    project: Dependencies | None
    """The project as its Python found it. An outcome from an earlier version lacks this."""
    landed: dict[str, str]
    """The state in which its edit left each file."""
    payload: str
    """The outcome itself, which is opaque to the journal."""


@dataclass(frozen=True, slots=True)
class _Head:
    """What is kept in memory of a row."""

    summary: ItemSummary
    made: int
    checksum: str
    """A digest of the outcome and its dependencies."""


class OutcomeTable:
    """Reads and writes one workflow's outcomes. A rerun that ends as before writes nothing."""

    def __init__(self, journal: Journal, snapshots: SnapshotTable, workflow: str) -> None:
        self.has_written = False
        self._journal = journal
        self._snapshots = snapshots
        self._opened = time.time_ns()
        self._workflow = workflow
        self._workflow_id = digest(workflow)

    def introduce(self, item: str, parent: str) -> None:
        """Note where a new item came from, so that it has the same name after a kill."""
        if item not in self._heads:
            summary = ItemSummary("running", False, parent, 0.0, [])
            self._write(item, _RUNNING, [], _Head(summary, time.time_ns(), ""), None)

    def reopen(self, item: str) -> None:
        """Withdraw an item's outcome, since it is about to get a new answer."""
        self._journal.write(
            "UPDATE items SET finished = ?1, made = ?2, used = ?3 WHERE id = ?4 AND finished != ?1",
            (_RUNNING, time.time_ns(), today(), self._id(item)),
        )

    def put(self, item: str, summary: ItemSummary, stored: StoredItem) -> None:
        state = _COMPLETE if stored.complete else _SPOILED
        assert stored.project is not None
        snapshots = set()
        listed = []
        for each in (stored.project, *stored.dependencies):
            encoded = codec.encode(each, self._snapshots)
            listed.append([encoded.data, each.snapshot])
            snapshots.update([each.snapshot, *encoded.snapshots])
        fields = [stored.signature, stored.calls, listed[1:], stored.landed, listed[0]]
        text = f"{encode_json(fields)}\n{stored.payload}"
        body = self._journal.redactor.redact(EXACT_TEXT.encode(text))
        verdict = f"{state} {summary.status} {summary.failed_its_gate} {summary.parent}"
        checksum = digest(verdict, body)
        last = self._heads.get(item)
        if last and last.checksum == checksum and self._is_unchanged(item, last):
            return
        self.has_written = True
        self._write(
            item, state, sorted(snapshots - {""}), _Head(summary, time.time_ns(), checksum), body
        )

    def summaries(self) -> dict[str, ItemSummary]:
        return {item: head.summary for item, head in self._heads.items()}

    def get(self, item: str) -> StoredItem | None:
        query = "SELECT finished, used, body FROM items WHERE id = ?"
        rows = self._journal.read(query, (self._id(item),))
        if not rows:
            return None
        state, used, redacted = rows[0]
        body = self._journal.redactor.restore(redacted)
        if body is None:
            return None
        line, _, payload = EXACT_TEXT.decode(body).partition("\n")
        signature, calls, listed, *later = json.loads(line)
        landed, project = later or ({}, None)
        return StoredItem(
            complete=state == _COMPLETE,
            last_used=used,
            signature=signature,
            calls=calls,
            dependencies=[self._decode(*each) for each in listed],
            project=None if project is None else self._decode(*project),
            landed=landed,
            payload=payload,
        )

    def spoil_new(self) -> Statement:
        """Return what withdraws every outcome that this run has written."""
        where = "workflow = ? AND made >= ? AND finished = ?"
        values = _SPOILED, self._workflow_id, self._opened, _COMPLETE
        return f"UPDATE items SET finished = ? WHERE {where}", values

    def mark_used(self, item: str) -> Statement:
        return "UPDATE items SET used = ? WHERE id = ?", (today(), self._id(item))

    @cached_property
    def _heads(self) -> dict[str, _Head]:
        heads = {}
        query = "SELECT finished, made, head FROM items WHERE workflow = ?"
        for state, made, redacted in self._journal.read(query, (self._workflow_id,)):
            data = self._journal.redactor.restore(redacted)
            if data is None:
                continue
            fields = json.loads(EXACT_TEXT.decode(data))
            item, checksum, status, failed_gate, parent, seconds, usage = fields
            if state == _RUNNING:
                status = "running"
            usage = [Usage(*each) for each in usage]
            summary = ItemSummary(status, failed_gate, parent, seconds, usage)
            heads[item] = _Head(summary, made, checksum)
        return heads

    def _is_unchanged(self, item: str, head: _Head) -> bool:
        """Return whether the row is as it was read. A new answer or another run may change it."""
        query = "SELECT finished, made, used FROM items WHERE id = ?"
        return self._journal.read(query, (self._id(item),)) == [(_COMPLETE, head.made, today())]

    def _decode(self, data: list[Any], snapshot: str) -> Dependencies:
        return codec.decode(data, snapshot, None, self._snapshots)

    def _id(self, item: str) -> str:
        return digest(self._workflow, item)

    def _write(
        self, item: str, state: int, snapshots: list[str], head: _Head, body: bytes | None
    ) -> None:
        summary = head.summary
        fields = [
            item,
            head.checksum,
            summary.status,
            summary.failed_its_gate,
            summary.parent,
            summary.seconds,
            [usage_to_json(each) for each in summary.usage],
        ]
        self._journal.write(
            "INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                self._id(item),
                self._workflow_id,
                head.made,
                today(),
                state,
                encode_json(snapshots),
                self._journal.redactor.redact(EXACT_TEXT.encode(encode_json(fields))),
                body,
            ),
        )
        self._heads[item] = head
