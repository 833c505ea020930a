"""A small value that fits a JSON Schema, the same each time: the fake agent's unscripted answer."""

from __future__ import annotations

import math
import random
from typing import Any
from urllib.parse import unquote

# Deeper than this, optional parts are left out, so that a recursive schema ends.
FULL_DEPTH = 6
DEPTH_LIMIT = 40

_FORMATS = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "email": "fake@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
}
_FILE_FIELDS = ("file", "files", "filename", "path", "paths")
_FINDING_FIELDS = {"severity", "file", "line", "title", "description", "suggestion"}


class NoSample(Exception):
    """The schema asks for more than can be made up."""


class Sampler:
    """Makes up values for the parts of one schema.

    `file` is the value of fields that name a file, so that a workflow's checks find it.
    `place` is that of a finding, which has to exist for a rehearsal to pass.
    """

    def __init__(self, root: dict[str, Any], file: str | None, place: str = ".") -> None:
        self._root = root
        self._file = file
        self._place = place

    def value(self, schema: Any, name: str = "", depth: int = 0, rank: int = 0) -> Any:
        """Return a value for the field `name`. `rank` makes the entries of one list differ."""
        schema = self._flat(schema, depth)
        if "const" in schema:
            return schema["const"]
        if choices := schema.get("enum"):
            # The middle one, since either end of a scale tends to trip a gate or be ignored.
            return choices[(len(choices) // 2 + rank) % len(choices)]
        if schema.get("examples") and not rank:
            return schema["examples"][0]
        match _type_of(schema, depth):
            case "object":
                return self._object(schema, depth + 1, rank)
            case "array":
                return self._array(schema, name, depth + 1)
            case "boolean":
                return rank % 2 == 0
            case "null":
                return None
            case "string":
                return self._string(schema, name, rank)
            case kind:
                return _number(schema, rank, whole=kind == "integer")

    def _flat(self, schema: Any, depth: int) -> dict[str, Any]:
        """Return the schema with its references followed and one branch of each choice taken."""
        flat: dict[str, Any] = {}
        pending = [schema]
        for _ in range(1000):
            if not pending or depth > DEPTH_LIMIT:
                break
            part = pending.pop()
            if not isinstance(part, dict):
                continue
            if "$ref" in part:
                pending.append(self._referenced(part["$ref"]))
            pending += part.get("allOf", [])
            if branches := part.get("anyOf") or part.get("oneOf"):
                pending.append(min(branches, key=lambda each: _cost(each, depth)))
            properties = part.get("properties", {}) | flat.get("properties", {})
            required = [*flat.get("required", []), *part.get("required", [])]
            flat = part | flat | {"properties": properties, "required": required}
        if pending:
            raise NoSample("the schema has no end")
        return flat

    def _referenced(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            raise NoSample(f"the reference {reference!r} is not a JSON pointer")
        target: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            key: str | int = step.replace("~1", "/").replace("~0", "~")
            if isinstance(target, list):
                key = int(key)
            target = target[key]
        return target

    def _object(self, schema: dict[str, Any], depth: int, rank: int) -> dict[str, Any]:
        fields = schema["properties"]
        names = dict.fromkeys(schema["required"])
        if depth < FULL_DEPTH:
            names = dict.fromkeys(fields) | names
        for extra in range(schema.get("minProperties", 0) - len(names)):
            names[self.value(schema.get("propertyNames", {}), "key", depth, extra)] = None
        others = schema.get("additionalProperties", {})
        values = {name: self.value(fields.get(name, others), name, depth, rank) for name in names}
        if values.keys() >= _FINDING_FIELDS:
            values |= {"file": self._place, "line": 1}
        return values

    def _array(self, schema: dict[str, Any], name: str, depth: int) -> list[Any]:
        items = schema.get("items", schema.get("contains", {}))
        leading = schema.get("prefixItems", [])
        if isinstance(items, list):  # a tuple, as draft 7 writes it
            leading = items
        length = max(schema.get("minItems", 0), len(leading))
        if depth < FULL_DEPTH:
            length = max(length, 1)
        length = min(length, schema.get("maxItems", length))
        values = []
        for rank in range(length):
            entry = items
            if rank < len(leading):
                entry = leading[rank]
            values.append(self.value(entry, name, depth, rank))
        return values

    def _string(self, schema: dict[str, Any], name: str, rank: int) -> str:
        shortest = schema.get("minLength", 0)
        longest = schema.get("maxLength", 1 << 20)
        if schema.get("format") in _FORMATS:
            return _FORMATS[schema["format"]]
        if "pattern" in schema:
            from rstr.xeger import Xeger

            maker = Xeger(random.Random(rank))
            for _ in range(200):
                if shortest <= len(text := maker.xeger(schema["pattern"])) <= longest:
                    return text
            raise NoSample(f"no string of the right length matches {schema['pattern']!r}")
        if self._file and name in _FILE_FIELDS and not rank:
            return self._file
        return f"{rank or ''} fake {name}".strip().ljust(shortest, ".")[:longest]


def _cost(branch: Any, depth: int) -> int:
    """Rank a branch, best lowest: near the top one with content, deep down one that ends."""
    kind = None
    if isinstance(branch, dict):
        kind = branch.get("type")
    if depth < FULL_DEPTH:
        return int(kind == "null")
    return int(kind in (None, "object"))


def _type_of(schema: dict[str, Any], depth: int) -> str:
    kind = schema.get("type")
    if isinstance(kind, list):
        kind = min(kind, key=lambda each: _cost({"type": each}, depth))
    if kind is not None:
        return str(kind)
    if schema.get("properties") or schema.get("required"):
        return "object"
    if "items" in schema or "prefixItems" in schema:
        return "array"
    return "string"


def _number(schema: dict[str, Any], rank: int, *, whole: bool) -> float:
    above = schema.get("exclusiveMinimum", -math.inf)
    below = schema.get("exclusiveMaximum", math.inf)
    low = max(schema.get("minimum", -math.inf), above)
    high = min(schema.get("maximum", math.inf), below)
    step = schema.get("multipleOf", 1)
    near = math.ceil(min(max(1, low), high) / step)
    candidates = [(near + offset) * step for offset in (rank, rank + 1, -1 - rank, 0)]
    if not whole:
        candidates.append((low + high) / 2)
    for number in candidates:
        if low <= number <= high and above < number < below:
            if whole:
                return int(number)
            return float(number)
    raise NoSample(f"no number lies between {low} and {high}")
