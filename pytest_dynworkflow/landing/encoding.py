"""How landings are stored: as versioned JSON that carries the file contents it needs.

Bytes go into the JSON as Latin-1, which gives each byte a character of its own. The journal must be
able to find secrets in it, so any other encoding needs its counterpart in `model/encodings.py`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from pytest_dynworkflow.model.edits import Check
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.secrets import secret_variables
from pytest_dynworkflow.model.text import EXACT_TEXT
from pytest_dynworkflow.project.snapshot import Changes, Entry
from pytest_dynworkflow.workspace.objects import ObjectStore

_VERSION = 1


def pack(fields: dict[str, Any]) -> bytes:
    return EXACT_TEXT.encode(json.dumps({"version": _VERSION, **fields}, ensure_ascii=False))


def unpack(data: bytes, what: str) -> dict[str, Any]:
    """Return the fields. Raises SetupError, which calls the data `what`."""
    try:
        fields: dict[str, Any] = json.loads(data)
    except ValueError as error:
        raise SetupError(f"{what} is damaged ({error}). Remove it.") from error
    if fields.pop("version") != _VERSION:
        raise SetupError(f"{what} was written by a newer pytest-dynworkflow. Upgrade this one.")
    return fields


def bytes_to_json(data: bytes) -> str:
    return data.decode("latin-1")


def bytes_from_json(text: str) -> bytes:
    return text.encode("latin-1")


def contents_to_json(objects: ObjectStore, entries: Iterable[Entry | None]) -> list[str]:
    """Return the content of each distinct file among the entries."""
    blobs = sorted({entry.blob for entry in entries if entry})
    return [bytes_to_json(objects.get(blob)) for blob in blobs]


def load_contents(objects: ObjectStore, contents: list[str]) -> None:
    """Put what `contents_to_json` gave into the object store."""
    for content in contents:
        objects.put(bytes_from_json(content))


def entry_from_json(value: list[Any] | None) -> Entry | None:
    return None if value is None else Entry(*value)


def changes_from_json(value: dict[str, list[Any]]) -> Changes:
    return {
        path: (entry_from_json(old), entry_from_json(new)) for path, (old, new) in value.items()
    }


def checks_to_json(checks: list[Check]) -> list[list[Any]]:
    """Return a row for each check. A secret that a fixture put into the environment is left out."""
    rows = []
    for check in checks:
        row: list[Any] = [check.argv, check.timeout]
        secrets = secret_variables({name: value or "" for name, value in check.variables.items()})
        variables = {name: value for name, value in check.variables.items() if name not in secrets}
        if variables:
            row.append(variables)
        rows.append(row)
    return rows


def checks_from_json(rows: list[list[Any]]) -> list[Check]:
    return [Check(*row) for row in rows]
