"""Helpers for JSON that a person or a model wrote, and for the messages about its mistakes."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

NOTE_KEYS = ("$comment", "$schema", "//", "_comment", "comment", "description")
"""Keys that people add to settings as notes, since JSON has no comments."""


def shown(value: object) -> str:
    """Return the value as JSON, cut to a length that fits a message."""
    text = json.dumps(value)
    if len(text) <= 80:
        return text
    return f"{text[:77]}..."


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object. Raises ValueError where `json` would keep the last of two values."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        first = members.setdefault(name, value)
        if first is not value and name != "//":
            raise ValueError(f"the key {shown(name)} appears twice in one object; keep one")
    return members


def choices_after(wrong: str, choices: Collection[str], label: str) -> str:
    """Return the end of a message about an unknown name: the closest choice, then all of them."""
    import difflib

    listed = f"{label}: {', '.join(choices)}"
    close = difflib.get_close_matches(wrong[:80], choices, n=1)
    if close:
        return f"did you mean {close[0]!r}? {listed}"
    return listed
