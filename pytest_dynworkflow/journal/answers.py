"""The table of answers."""

from __future__ import annotations

import json
import time
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from pytest_dynworkflow.journal.database import today
from pytest_dynworkflow.journal.dependencies import Dependencies
from pytest_dynworkflow.journal.redaction import to_bytes, to_text
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.model.answers import Answer, CallKey
from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import Edit

# What is said when a part of the key differs, in the order of `_parts`.
_REASONS = ("other model", "prompt changed", "schema changed", "earlier edits changed", "new call")
_PART_BYTES = 4
_MOST_COMPARED = 32
_ROW = "item = ? AND key = ? AND made = ?"

AnswerId = tuple[str, str, int]
encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Stored:
    row: AnswerId
    used: int
    names: list[str]
    grounds: Dependencies
    answer: Answer


def key_digest(key: CallKey) -> str:
    return digest(*_parts(key))


def usage_to_json(usage: Usage) -> list[Any]:
    return [
        usage.input_tokens,
        usage.cached_tokens,
        usage.output_tokens,
        usage.cost,
        usage.estimated,
    ]


class Answers:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._opened = self._made = time.time_ns()

    def now(self) -> int:
        """Later than every answer so far, and earlier than every one that is added from here on."""
        ((newest,),) = self._journal.read("SELECT coalesce(max(made), 0) FROM answers")
        self._made = max(self._made + 1, newest + 1, time.time_ns())
        return self._made

    def predate(self, item: str, key: str, moment: int) -> bool:
        """Are all answers to this call older than that? Its next one will not be."""
        self._made = max(self._made, moment)
        query = "SELECT 1 FROM answers WHERE item = ? AND key = ? AND made >= ?"
        return not self._journal.read(query, (item, key, moment))

    def of(self, item: str, key: str) -> Iterator[Stored | None]:
        """Newest first, down to one that was asked afresh. None for one that cannot be restored."""
        rows = self._journal.read(
            "SELECT made, used, fresh, tree, spoiled, body FROM answers"
            " WHERE item = ? AND key = ? ORDER BY made DESC",
            (item, key),
        )
        for made, used, fresh, tree, spoiled, sealed in rows:
            self._made = max(self._made, made)
            body = self._journal.sealer.unseal(sealed)
            if body is None:
                yield None
            else:
                head, _, rest = body.partition(b"\n")
                names, grounds, length, usage, files, denied = json.loads(to_text(head))
                edit = None if files is None else Edit(rest[length:], files)
                yield Stored(
                    (item, key, made),
                    used,
                    names,
                    Dependencies.from_json(
                        grounds, tree, None if spoiled is None else to_text(spoiled)
                    ),
                    Answer(to_text(rest[:length]), Usage(*usage), edit, denied),
                )
            if fresh:
                return

    def add(
        self, key: CallKey, names: list[str], grounds: Dependencies, answer: Answer, *, fresh: bool
    ) -> AnswerId:
        text, edit = to_bytes(answer.text), answer.edit
        usage, files = usage_to_json(answer.usage), None if edit is None else edit.files
        head = encode_json([names, grounds.to_json(), len(text), usage, files, answer.denied])
        body = b"%b\n%b%b" % (to_bytes(head), text, b"" if edit is None else edit.patch)
        # Later than every answer seen so far, even one from a machine whose clock runs ahead.
        self._made = max(self._made + 1, time.time_ns())
        row = digest(key.workflow, key.item), key_digest(key), self._made
        state = today(), fresh, _part_checks(key), grounds.tree, _spoiled(grounds)
        self._journal.write(
            "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*row, *state, self._journal.sealer.seal(body)),
        )
        return row

    def keys_of(self, item: str) -> list[str]:
        query = "SELECT DISTINCT key FROM answers WHERE item = ?"
        return [row[0] for row in self._journal.read(query, (item,))]

    def why_new(self, item: str, key: CallKey, taken: Collection[str]) -> str:
        """How a key differs from the nearest earlier one that this run has not used."""
        rows = self._journal.read(
            "SELECT key, parts, made FROM answers WHERE item = ? LIMIT ?", (item, _MOST_COMPARED)
        )
        earlier = [row for row in rows if row[2] < self._opened]
        if not earlier:
            return "new item"
        mine = _part_checks(key)
        spans = [slice(n * _PART_BYTES, (n + 1) * _PART_BYTES) for n in range(len(_REASONS))]
        differing = [
            [why for why, span in zip(_REASONS, spans, strict=True) if parts[span] != mine[span]]
            for other, parts, _ in sorted(earlier, key=lambda row: -row[2])
            if other not in taken
        ]
        return min(filter(None, differing), key=len, default=_REASONS[-1:])[0]

    @staticmethod
    def mark_used(row: AnswerId) -> Statement:
        return f"UPDATE answers SET used = ? WHERE {_ROW}", (today(), *row)

    @staticmethod
    def mark_all_used(item: str, keys: list[str]) -> Statement:
        statement = "UPDATE answers SET used = ?1 WHERE item = ?2 AND used < ?1 AND instr(?3, key)"
        return statement, (today(), item, " ".join(keys))

    @staticmethod
    def revise(row: AnswerId, grounds: Dependencies) -> Statement:
        statement = f"UPDATE answers SET tree = ?, spoiled = ? WHERE {_ROW}"
        return statement, (grounds.tree, _spoiled(grounds), *row)


def _spoiled(grounds: Dependencies) -> bytes | None:
    return None if grounds.spoiled is None else to_bytes(grounds.spoiled)


def _parts(key: CallKey) -> tuple[str, ...]:
    return key.agent, key.prompt, key.schema, key.edits, key.rank


def _part_checks(key: CallKey) -> bytes:
    return b"".join([zlib.crc32(to_bytes(part)).to_bytes(_PART_BYTES) for part in _parts(key)])
