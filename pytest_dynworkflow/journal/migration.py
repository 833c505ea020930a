"""Brings a journal of format 1 to format 2.

Both have the same tables. But format 1 let secrets in: those of `.env` files and of agents.json,
and any secret in a binary patch, in the landing log, or in the base 64 of an item's stored outcome.
"""

from __future__ import annotations

import sqlite3
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.journal.redaction import SEALED, Redactor
from pytest_dynworkflow.model.text import EXACT_BYTES

# An outcome is only a cache: without it the item's Python runs, and its calls replay. A state of 2
# says that it does not hold, and makes the next run store it anew.
_STATE = "CASE finished WHEN 0 THEN 0 ELSE 2 END"
_DROP_OUTCOMES = f"UPDATE items SET body = NULL, finished = {_STATE}"
_WITHOUT_OUTCOMES = (
    "CREATE TEMP VIEW items AS SELECT id, workflow, made, used,"
    f" {_STATE} AS finished, trees, head, NULL AS body FROM main.items"
)


def upgrade(connection: sqlite3.Connection, path: Path, redactor: Redactor) -> None:
    """Purge a journal of format 1. It can be done again, should a kill come before the end."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(_DROP_OUTCOMES)
        _seal_cut_ids(connection, redactor)
    purge(connection, redactor)
    # All that could be read of these was copied when they were set aside.
    for file in path.parent.iterdir():
        if file.name.startswith(f"{path.name}.damaged-"):
            with suppress(OSError):
                file.unlink()


def read_as_upgraded(connection: sqlite3.Connection) -> None:
    """Hide what `upgrade` would drop, without changing the file."""
    connection.execute(_WITHOUT_OUTCOMES)


def purge(connection: sqlite3.Connection, redactor: Redactor) -> None:
    """Seal each value that holds a secret, and leave its old bytes nowhere in the files."""
    connection.create_function("seal", 1, redactor.seal)
    blobs = connection.execute(
        "SELECT tables.name, columns.name FROM sqlite_master AS tables,"
        " pragma_table_info(tables.name) AS columns WHERE columns.type = 'BLOB'"
    ).fetchall()
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for table, column in blobs:
            connection.execute(
                f"UPDATE OR REPLACE {table} SET {column} = seal({column})"
                f" WHERE typeof({column}) = 'blob' AND length({column})"
                f" AND {column} != seal({column})"
            )
    connection.execute("VACUUM")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _seal_cut_ids(connection: sqlite3.Connection, redactor: Redactor) -> None:
    """Seal the heads that hold part of a secret, as an id that was cut to its length did."""
    query = "SELECT id, head FROM items WHERE typeof(head) = 'blob'"
    for id, head in connection.execute(query).fetchall():
        if head.startswith(SEALED):
            continue
        if secrets := redactor.mask.secrets_partly_in(EXACT_BYTES.decode(head)):
            sealed = redactor.seal_with(head, secrets | redactor.mask.secrets_in(head))
            connection.execute("UPDATE items SET head = ? WHERE id = ?", (sealed, id))
