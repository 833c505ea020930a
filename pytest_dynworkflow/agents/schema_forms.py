"""The forms in which agents take a JSON Schema, and the way back from each."""

from __future__ import annotations

import json
from typing import Any

Schema = dict[str, Any]


def with_schema(prompt: str, schema: Schema) -> str:
    """The prompt for an agent with no native form. Siblings share the schema, so it goes first."""
    return (
        "Give your final answer as one JSON value that fits this JSON Schema, and nothing else:\n"
        f"{json.dumps(schema, separators=(',', ':'))}\n\n{prompt}"
    )
