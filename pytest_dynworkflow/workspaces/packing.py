"""How landings are stored: versioned JSON that carries the file contents it needs."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable
from typing import Any

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.workspaces.objects import Changes, Entry, Objects

_VERSION = 1


def pack(fields: dict[str, Any]) -> bytes:
    return zlib.compress(json.dumps({"version": _VERSION, **fields}).encode("ascii"), 1)


def unpack(data: bytes, what: str) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(zlib.decompress(data))
    except (zlib.error, ValueError) as error:
        raise SetupError(f"{what} is damaged ({error}). Remove it.") from error
    if fields["version"] != _VERSION:
        raise SetupError(f"{what} was written by a newer pytest-dynworkflow. Upgrade this one.")
    return fields


def contents_of(objects: Objects, entries: Iterable[Entry | None]) -> list[str]:
    blobs = sorted({entry.blob for entry in entries if entry})
    return [base64.b64encode(objects.get(blob)).decode("ascii") for blob in blobs]


def load_contents(objects: Objects, contents: list[str]) -> None:
    for content in contents:
        objects.put(base64.b64decode(content))


def entry_from(value: list[Any] | None) -> Entry | None:
    return None if value is None else Entry(*value)


def changes_from(value: dict[str, list[Any]]) -> Changes:
    return {path: (entry_from(old), entry_from(new)) for path, (old, new) in value.items()}
