"""The journal's table of answers."""

from __future__ import annotations

import json
import time
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_dynworkflow.journal import codec
from pytest_dynworkflow.journal.database import today
from pytest_dynworkflow.journal.dependencies import Dependencies
from pytest_dynworkflow.journal.snapshots import SnapshotTable
from pytest_dynworkflow.journal.store import Journal, Statement
from pytest_dynworkflow.model.answers import Answer, CallKey
from pytest_dynworkflow.model.calls import Usage
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.edits import Edit
from pytest_dynworkflow.model.text import EXACT_TEXT

# What is said when a part of the key differs, in the order of `_parts`.
_REASONS = ("other model", "prompt changed", "schema changed", "earlier edits changed", "new call")
_CHECKSUM_BYTES = 4
_MOST_COMPARED = 32
_WITH_ID = "item = ? AND key = ? AND made = ?"

encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class AnswerId(NamedTuple):
    """Names one row: the digests of its item and its call, and its time in nanoseconds."""

    item: str
    call: str
    made: int


@dataclass(frozen=True, slots=True)
class StoredAnswer:
    """An answer, with all that decides whether it still holds."""

    id: AnswerId
    last_used: int
    """In days since 1970."""
    names: set[str]
    """The inputs that its call declared."""
    dependencies: Dependencies
    answer: Answer


def key_digest(key: CallKey) -> str:
    """Return what tells a call from the others of its item."""
    return digest(*_parts(key))


def usage_to_json(usage: Usage) -> list[Any]:
    return [
        usage.input_tokens,
        usage.cached_tokens,
        usage.output_tokens,
        usage.cost,
        usage.estimated,
    ]


class AnswerTable:
    """Reads and writes answers.

    A row's body is a line of JSON, then the answer's text, then its patch. Its column `tree` has
    the id of the project's snapshot, if there is one, and after spaces those of other snapshots.
    """

    def __init__(self, journal: Journal, snapshots: SnapshotTable) -> None:
        self._journal = journal
        self._snapshots = snapshots
        self._opened = time.time_ns()
        self._latest = self._opened
        """The latest time seen in any row, which may be from a machine whose clock runs ahead."""

    def now(self) -> int:
        """Return a time after every answer so far, and before every one that is added later."""
        ((newest,),) = self._journal.read("SELECT coalesce(max(made), 0) FROM answers")
        return self._time_after(newest)

    def has_answer_since(self, item: str, call: str, moment: int) -> bool:
        query = "SELECT 1 FROM answers WHERE item = ? AND key = ? AND made >= ?"
        return bool(self._journal.read(query, (item, call, moment)))

    def of(self, item: str, call: str) -> Iterator[StoredAnswer | None]:
        """Yield a call's answers, newest first, down to one that was asked afresh.

        None stands for one that cannot be restored, since a secret in it has changed.
        """
        rows = self._journal.read(
            "SELECT made, used, fresh, tree, spoiled, body FROM answers"
            " WHERE item = ? AND key = ? ORDER BY made DESC",
            (item, call),
        )
        for made, used, fresh, snapshots, spoiled, redacted in rows:
            self._latest = max(self._latest, made)
            body = self._journal.redactor.restore(redacted)
            if body is None:
                yield None
            else:
                yield self._parse(AnswerId(item, call, made), used, snapshots, spoiled, body)
            if fresh:
                return

    def add(
        self,
        key: CallKey,
        names: set[str],
        dependencies: Dependencies,
        answer: Answer,
        *,
        not_before: int | None,
    ) -> AnswerId:
        """Store an answer. One that meets a request to ask afresh hides all older ones."""
        text = EXACT_TEXT.encode(answer.text)
        files = None
        patch = b""
        if answer.edit is not None:
            files = answer.edit.files
            patch = answer.edit.patch
        usage = usage_to_json(answer.usage)
        encoded = codec.encode(dependencies, self._snapshots)
        stored_names = _names_to_json(names, dependencies)
        head = encode_json([stored_names, encoded.data, len(text), usage, files, answer.denied])
        body = b"%b\n%b%b" % (EXACT_TEXT.encode(head), text, patch)
        made = self._time_after(not_before or 0)
        id = AnswerId(digest(key.workflow, key.item), key_digest(key), made)
        self._journal.write(
            "INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *id,
                today(),
                not_before is not None,
                _checksums(key),
                " ".join([dependencies.snapshot, *encoded.snapshots]),
                _spoiled_column(dependencies),
                self._journal.redactor.redact(body),
            ),
        )
        return id

    def calls_of(self, item: str) -> list[str]:
        query = "SELECT DISTINCT key FROM answers WHERE item = ?"
        return [row[0] for row in self._journal.read(query, (item,))]

    def why_new(self, item: str, key: CallKey, taken: Collection[str]) -> str:
        """Return how a key differs from the nearest earlier one that this run has not `taken`."""
        rows = self._journal.read(
            "SELECT made, key, parts FROM answers WHERE item = ? LIMIT ?", (item, _MOST_COMPARED)
        )
        earlier = [row for row in rows if row[0] < self._opened]
        if not earlier:
            return "new item"
        mine = _checksums(key)
        candidates = []
        for _, call, theirs in sorted(earlier, reverse=True):
            reasons = _differences(mine, theirs)
            if reasons and call not in taken:
                candidates.append(reasons)
        if not candidates:
            return "new call"
        return min(candidates, key=len)[0]

    @staticmethod
    def mark_used(id: AnswerId) -> Statement:
        return f"UPDATE answers SET used = ? WHERE {_WITH_ID}", (today(), *id)

    @staticmethod
    def mark_all_used(item: str, calls: list[str]) -> Statement:
        statement = "UPDATE answers SET used = ?1 WHERE item = ?2 AND used < ?1 AND instr(?3, key)"
        return statement, (today(), item, " ".join(calls))

    @staticmethod
    def revise(id: AnswerId, dependencies: Dependencies) -> Statement:
        """Return what stores another `snapshot` and `spoiled_by` for an answer."""
        columns = "tree = ?1 || substr(tree, length(?1) + 1), spoiled = ?"
        statement = f"UPDATE answers SET {columns} WHERE {_WITH_ID}"
        return statement, (dependencies.snapshot, _spoiled_column(dependencies), *id)

    def _time_after(self, moment: int) -> int:
        self._latest = max(self._latest + 1, moment + 1, time.time_ns())
        return self._latest

    def _parse(
        self, id: AnswerId, used: int, snapshots: str, spoiled: bytes | None, body: bytes
    ) -> StoredAnswer:
        head, _, rest = body.partition(b"\n")
        names, data, length, usage, files, denied = json.loads(EXACT_TEXT.decode(head))
        spoiled_by = None if spoiled is None else EXACT_TEXT.decode(spoiled)
        edit = None if files is None else Edit(rest[length:], files)
        answer = Answer(EXACT_TEXT.decode(rest[:length]), Usage(*usage), edit, denied)
        dependencies = codec.decode(data, snapshots.partition(" ")[0], spoiled_by, self._snapshots)
        return StoredAnswer(id, used, _names_from_json(names, dependencies), dependencies, answer)


def _names_to_json(names: set[str], dependencies: Dependencies) -> object:
    """Return a call's declared inputs. Many are stored by how they differ from its files."""
    if len(names) <= codec.MOST_INLINE:
        return sorted(names)
    return {"differing": sorted(dependencies.files.keys() ^ names)}


def _names_from_json(stored: Any, dependencies: Dependencies) -> set[str]:
    if isinstance(stored, list):
        return set(stored)
    return dependencies.files.keys() ^ set(stored["differing"])


def _spoiled_column(dependencies: Dependencies) -> bytes | None:
    if dependencies.spoiled_by is None:
        return None
    return EXACT_TEXT.encode(dependencies.spoiled_by)


def _parts(key: CallKey) -> tuple[str, ...]:
    return key.agent, key.prompt, key.schema, key.edits, key.rank


def _checksums(key: CallKey) -> bytes:
    """Return a checksum of each part of the key, so that a later run can tell which one changed."""
    sums = [zlib.crc32(EXACT_TEXT.encode(part)) for part in _parts(key)]
    return b"".join([each.to_bytes(_CHECKSUM_BYTES) for each in sums])


def _differences(mine: bytes, theirs: bytes) -> list[str]:
    reasons = []
    for number, reason in enumerate(_REASONS):
        span = slice(number * _CHECKSUM_BYTES, (number + 1) * _CHECKSUM_BYTES)
        if mine[span] != theirs[span]:
            reasons.append(reason)
    return reasons
