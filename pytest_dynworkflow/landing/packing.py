"""How landings are stored: versioned JSON that carries the file contents it needs.

Nothing is compressed or encoded, as the journal must be able to find secrets in it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.workspace.objects import Changes, Entry, Objects

_VERSION = 1


def pack(fields: dict[str, Any]) -> bytes:
    text = json.dumps({"version": _VERSION, **fields}, ensure_ascii=False)
    return text.encode("utf-8", errors="surrogatepass")


def unpack(data: bytes, what: str) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(data)
    except ValueError as error:
        raise SetupError(f"{what} is damaged ({error}). Remove it.") from error
    if fields.pop("version") != _VERSION:
        raise SetupError(f"{what} was written by a newer pytest-dynworkflow. Upgrade this one.")
    return fields


def contents_of(objects: Objects, entries: Iterable[Entry | None]) -> list[str]:
    blobs = sorted({entry.blob for entry in entries if entry})
    return [objects.get(blob).decode("latin-1") for blob in blobs]


def load_contents(objects: Objects, contents: list[str]) -> None:
    for content in contents:
        objects.put(content.encode("latin-1"))


def entry_from(value: list[Any] | None) -> Entry | None:
    return None if value is None else Entry(*value)


def changes_from(value: dict[str, list[Any]]) -> Changes:
    return {path: (entry_from(old), entry_from(new)) for path, (old, new) in value.items()}
