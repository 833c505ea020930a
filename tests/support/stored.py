"""Decodes what is on disk as someone would who looks for a secret in it."""

import base64
import re
import sqlite3
import zlib
from contextlib import closing, suppress


def stored_forms(folder):
    """Return the bytes of all files and journal cells, and all that decoding them gives."""
    found = []
    for path in folder.rglob("*"):
        if path.is_file():
            found.append(path.read_bytes())
        if path.suffix == ".sqlite":
            found += cells(path)
    for data in list(found):
        with suppress(zlib.error):
            found.append(zlib.decompress(data))
        for word in re.findall(rb"[A-Za-z0-9+/]{16,}", data):
            found.append(base64.b64decode(word[: len(word) // 4 * 4]))
    for data in list(found):
        for hunk in re.findall(rb"\n(?:literal|delta) \d+\n((?:[!-~]+\n)+)", data):
            with suppress(ValueError, zlib.error):
                lines = [base64.b85decode(line[1:]) for line in hunk.split()]
                found.append(zlib.decompress(b"".join(lines)))
    return b"\n".join(found).replace(b"\0", b"").replace(b"\\u0000", b"")


def cells(journal):
    with closing(sqlite3.connect(f"{journal.as_uri()}?immutable=1", uri=True)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        rows = [
            row
            for (name,) in tables.fetchall()
            for row in connection.execute(f"SELECT * FROM {name}")
        ]
    return [cell for row in rows for cell in row if isinstance(cell, bytes)]
