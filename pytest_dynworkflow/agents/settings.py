"""Settings that arrive as JSON: their kinds, their checks, and their JSON Schema."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_dynworkflow.model.errors import SetupError

# Keys that people add as notes, since JSON has no comments.
NOTE_KEYS = ("$comment", "$schema", "//", "_comment", "comment", "description")


@dataclass(frozen=True, slots=True)
class Kind:
    expected: str
    """Completes "must be ..."."""
    accepts: Callable[[Any], bool]
    schema: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Key:
    kind: Kind
    meaning: str


def is_word(value: object) -> bool:
    """Whether it can be passed to a program."""
    return isinstance(value, str) and not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value)


def is_text(value: object) -> bool:
    return is_word(value) and bool(str(value).strip())


def one_of(*choices: str) -> Kind:
    expected = f"one of {', '.join(map(json.dumps, choices))}"
    return Kind(expected, lambda value: value in choices, {"enum": list(choices)})


def list_of(kind: Kind) -> Kind:
    return Kind(
        f"a list in which each entry is {kind.expected}",
        lambda value: isinstance(value, list) and all(map(kind.accepts, value)),
        {"type": "array", "items": kind.schema},
    )


ANYTHING = Kind("any value", lambda value: True, {})
WORD = Kind("a string", is_word, {"type": "string"})
TEXT = Kind("a string that is not empty", is_text, {"type": "string", "pattern": r"\S"})
FLAG = Kind("true or false", lambda value: isinstance(value, bool), {"type": "boolean"})
OBJECT = Kind("an object", lambda value: isinstance(value, dict), {"type": "object"})
NUMBER = Kind(
    "a number that is not negative",
    lambda value: type(value) in (int, float) and 0 <= value < 1e15,
    {"type": "number", "minimum": 0},
)


def shown(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object. Raises ValueError where `json` would silently keep the last of two values."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        if members.setdefault(name, value) is not value and name != "//":
            raise ValueError(f"the key {shown(name)} appears twice in one object; keep one")
    return members


def choices_after(wrong: str, choices: Collection[str], label: str) -> str:
    import difflib

    close = difflib.get_close_matches(wrong[:80], choices, n=1)
    guess = f"did you mean {close[0]!r}? " if close else ""
    return f"{guess}{label}: {', '.join(choices)}"


def checked(given: object, keys: Mapping[str, Key], where: str) -> dict[str, Any]:
    """The settings without notes and nulls. Raises SetupError, which starts with `where`."""
    if not isinstance(given, dict):
        raise SetupError(f"{where} must be an object, not {shown(given)}")
    settings = {}
    for name, value in given.items():
        if name in NOTE_KEYS:
            continue
        if name not in keys:
            hint = choices_after(name, keys, "valid keys")
            raise SetupError(f"{where}: unknown key {shown(name)}; {hint}")
        kind = keys[name].kind
        if kind.accepts(value):
            settings[name] = value
        elif value is not None:
            # The value is left out where it may hold a secret.
            seen = "" if isinstance(value, dict) or name == "env" else f", not {shown(value)}"
            if isinstance(value, str) and not is_word(value):
                seen += ", which holds a NUL or half of a surrogate pair"
            raise SetupError(f"{where}.{name} must be {kind.expected}{seen}")
    return settings


def object_schema(keys: Mapping[str, Key]) -> dict[str, Any]:
    properties = {
        name: {"description": key.meaning, **key.kind.schema} for name, key in keys.items()
    }
    return {
        "type": "object",
        "properties": properties | {name: {} for name in NOTE_KEYS},
        "additionalProperties": False,
    }
