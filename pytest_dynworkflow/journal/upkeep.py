"""What keeps a journal from growing without bound, and how two journals become one."""

from __future__ import annotations

import json
import sqlite3

from pytest_dynworkflow.journal.database import TABLES, today

MOST_BYTES = 512 * 2**20
MOST_ANSWERS_PER_CALL = 8
MOST_EDITS_PER_FILE = 64


def bound(connection: sqlite3.Connection) -> None:
    """Drop old versions, and past MOST_BYTES what was used longest ago, but nothing of today."""
    _keep_newest(connection, "answers", "item, key", "used DESC, made DESC", MOST_ANSWERS_PER_CALL)
    _keep_newest(connection, "edits", "workflow, path, kind", "made DESC", MOST_EDITS_PER_FILE)
    _drop_unused_trees(connection)
    while _bytes_in_use(connection) > MOST_BYTES:
        (oldest,) = connection.execute(
            "SELECT min(used) FROM (SELECT used FROM answers UNION SELECT used FROM items)"
        ).fetchone()
        # A run that passed midnight marked its first answers with yesterday.
        if oldest is None or oldest >= today() - 1:
            return
        drop_used_before(connection, oldest + 1)


def drop_used_before(connection: sqlite3.Connection, day: int) -> int:
    dropped = connection.execute("DELETE FROM answers WHERE used < ?", (day,)).rowcount
    for table in ("items", "outputs"):
        connection.execute(f"DELETE FROM {table} WHERE used < ?", (day,))
    _drop_unused_trees(connection, max(day, today() - 1))
    return dropped


def copy_into(target: sqlite3.Connection, source: sqlite3.Connection) -> int:
    """Copy a journal's rows into another, and return the number of new answers.

    Of two rows for one thing the later stays. The key-value tables (`shelves`) describe one
    checkout, so they are not copied.
    """
    before = _count_answers(target)
    on_conflict = {
        "answers": "DO UPDATE SET used = max(used, excluded.used),"
        " spoiled = coalesce(spoiled, excluded.spoiled)",
        "items": _later_wins("made", "used", "finished", "trees", "head", "body"),
        "edits": _later_wins("made", "origin"),
    }
    for table in [table for table in TABLES if table != "shelves"]:
        rows = source.execute(f"SELECT * FROM {table}")
        marks = ", ".join("?" * len(rows.description))
        conflict = on_conflict.get(table, "DO NOTHING")
        target.executemany(f"INSERT INTO {table} VALUES ({marks}) {_on(table)} {conflict}", rows)
    return _count_answers(target) - before


def _on(table: str) -> str:
    # SQLite before 3.35 needs the columns to be named.
    keys = {"answers": "item, key, made", "edits": "workflow, path, kind, after", "outputs": "path"}
    return f"ON CONFLICT ({keys.get(table, 'id')})"


def _later_wins(*columns: str) -> str:
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return f"DO UPDATE SET {changes} WHERE excluded.made > made"


def _count_answers(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT count(*) FROM answers").fetchone()[0])


def _keep_newest(
    connection: sqlite3.Connection, table: str, group: str, order: str, most: int
) -> None:
    connection.execute(
        f"DELETE FROM {table} WHERE rowid IN (SELECT row FROM (SELECT rowid AS row, row_number()"
        f" OVER (PARTITION BY {group} ORDER BY {order}) AS place FROM {table} WHERE ({group}) IN"
        f" (SELECT {group} FROM {table} GROUP BY {group} HAVING count(*) > :most))"
        " WHERE place > :most)",
        {"most": most},
    )


def _drop_unused_trees(connection: sqlite3.Connection, saved_before: int | None = None) -> None:
    """Drop snapshots that nothing refers to, but no recent one: another run may be about to."""
    day = today() - 1 if saved_before is None else saved_before
    # An answer names its snapshots with spaces between them.
    answers = connection.execute("SELECT DISTINCT tree FROM answers")
    in_use = json.dumps([id for (ids,) in answers for id in ids.split()])
    dropped = connection.execute(
        "DELETE FROM trees WHERE used < ? AND id NOT IN (SELECT value FROM json_each(?)"
        " UNION SELECT value FROM items, json_each(items.trees))",
        (day, in_use),
    ).rowcount
    if dropped:
        connection.execute(
            "DELETE FROM chunks WHERE id NOT IN (SELECT value FROM trees, json_each(trees.chunks))"
        )


def _bytes_in_use(connection: sqlite3.Connection) -> int:
    query = (
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(connection.execute(query).fetchone()[0])
