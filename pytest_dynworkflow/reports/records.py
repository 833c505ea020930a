"""How a run's records are written: as JSON, with secrets masked, and never as half a file."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

from pytest_dynworkflow.model.run import Run
from pytest_dynworkflow.model.secrets import Mask

FORMAT_VERSION = 1
# Our own words. The reports branch on them, so they stay even if a secret is spelled the same.
_VOCABULARY = frozenset({"status", "state", "kind", "severity", "cause"})

T = TypeVar("T")


def _plain(value: Any) -> object:
    """Return a dataclass as a dict, and anything else that JSON lacks as text."""
    names = getattr(value, "__dataclass_fields__", None)
    if names is None:
        return str(value)
    return {name: getattr(value, name) for name in names}


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"), allow_nan=False)


def to_json(value: object) -> str:
    """Return one line of ASCII. JSON has no NaN or infinity, so those become null."""
    try:
        return _ENCODER.encode(value)
    except ValueError:
        loose = json.dumps(value, default=_plain)
        return _ENCODER.encode(json.loads(loose, parse_constant=lambda _: None))


def to_readable_json(value: dict[str, Any]) -> str:
    """Return JSON with a line for each key, and a line for each record in a list."""
    lines = []
    for key, entry in value.items():
        if isinstance(entry, list) and entry and not isinstance(entry[0], str):
            body = "[\n    " + ",\n    ".join(map(to_json, entry)) + "\n  ]"
        else:
            body = to_json(entry)
        lines.append(f"  {to_json(key)}: {body}")
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, list | tuple):
        return [_masked(entry, mask) for entry in value]
    if isinstance(value, dict):
        return {_masked(key, mask): _masked(entry, mask) for key, entry in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = {field.name for field in dataclasses.fields(value)} - _VOCABULARY
        changes = {name: _masked(getattr(value, name), mask) for name in names}
        return dataclasses.replace(value, **changes)
    if value is None or isinstance(value, int | float):
        return value
    return mask(str(value))


def without_secrets(value: T, mask: Mask) -> tuple[T, str]:
    """Return `value`, or a masked copy if it holds a secret, and its JSON.

    Strings are masked one by one: masking the JSON text could hit a number or a key.
    """
    text = to_json(value)
    if mask(text) == text:
        return value, text
    copy = cast(T, _masked(value, mask))
    return copy, to_json(copy)


def masked_header(run: Run, mask: Mask) -> Run:
    """Return a masked copy of the run without its items."""
    return without_secrets(dataclasses.replace(run, items={}), mask)[0]


def replace_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Write a file so that readers see either the old one or the whole new one."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.writelines(chunks)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
