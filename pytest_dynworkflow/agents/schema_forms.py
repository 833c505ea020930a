"""The forms in which agents take a JSON Schema, and the way back from each.

A native form may be looser than the schema, because every answer is validated on our side.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_dynworkflow.agents.extraction import InvalidAnswer, find_json

JsonSchema = dict[str, Any]

WRAPPER = "result"
"""Native forms want an object at the top. Any other answer travels under this key."""

_DEFINITIONS = ("$defs", "definitions")
_UNIONS = ("anyOf", "oneOf")
_MAPS_OF_SCHEMAS = (*_DEFINITIONS, "properties", "patternProperties")
_HOLD_SCHEMAS = (*_UNIONS, "allOf", "prefixItems", "items", "additionalProperties", "not")
_BEYOND_STRICT = frozenset(
    {"allOf", "not", "if", "patternProperties", "dependentSchemas", "contains", "$dynamicRef"}
)
_STRICT_KEEPS = ("type", "enum", "const", "minimum", "maximum", "minItems", "maxItems")
_STRICT_DESCRIBES = (
    *("format", "pattern", "minLength", "maxLength", "exclusiveMinimum", "exclusiveMaximum"),
    *("multipleOf", "uniqueItems", "propertyNames", "minProperties", "maxProperties", "default"),
)


class _NoNativeForm(Exception):
    """The schema uses something that the form being built cannot express."""


def with_schema(prompt: str, schema: JsonSchema) -> str:
    """Return the prompt for an agent that takes no schema of its own.

    The schema goes first, where the calls of one step share it in a provider's prompt cache.
    """
    return (
        "Give your final answer as one JSON value that fits this JSON Schema, and nothing else:\n"
        f"{json.dumps(schema, separators=(',', ':'))}\n\n{prompt}"
    )


@dataclass(frozen=True)
class NativeForm:
    """A schema as one CLI takes it."""

    schema: JsonSchema
    original: JsonSchema
    wrapped: bool
    strict: bool

    @cached_property
    def text(self) -> str:
        return json.dumps(self.schema)

    def restore(self, text: str) -> str:
        """Turn an answer to `schema` into one to `original`. Other text is left for validation."""
        if not (self.wrapped or self.strict):
            return text
        try:
            value = find_json(text, self._has_shape).value
            if self.wrapped and isinstance(value, dict) and list(value) == [WRAPPER]:
                value = value[WRAPPER]
            if self.strict:
                value = _restore(value, self.original, self.original)
        except (InvalidAnswer, RecursionError):
            return text
        return json.dumps(value, ensure_ascii=False)

    def _has_shape(self, value: Any) -> bool:
        """Return whether a value amid prose is in this form, or in the original one."""
        if isinstance(value, dict):
            return any(name in value for name in self.schema["properties"])
        return isinstance(value, list) and self.original.get("type") == "array"


def tool_form(schema: JsonSchema) -> NativeForm | None:
    """Return the form for a tool's input (draft 7, an object at the top), if there is one."""
    return _form(schema, strict=False)


def strict_form(schema: JsonSchema) -> NativeForm | None:
    """Return the form for OpenAI's strict mode (closed objects, all required), if there is one."""
    return _form(schema, strict=True)


def _form(schema: JsonSchema, *, strict: bool) -> NativeForm | None:
    translate = _draft7
    if strict:
        translate = _strict
    try:
        top = _resolve(schema, schema)
        body = translate({k: v for k, v in top.items() if k not in _DEFINITIONS}, schema)
        definitions = {
            key: {name: translate(node, schema) for name, node in schema[key].items()}
            for key in _DEFINITIONS
            if key in schema
        }
    except (_NoNativeForm, RecursionError):
        return None
    wrapped = body.get("type") != "object" or any(key in body for key in (*_UNIONS, "allOf"))
    if wrapped:
        body = _closed({WRAPPER: body})
    return NativeForm({**body, **definitions}, schema, wrapped, strict)


def _resolve(node: Any, root: JsonSchema) -> JsonSchema:
    """Follow references. Only named definitions keep their address in a translation."""
    if not isinstance(node, dict):
        raise _NoNativeForm
    if "$ref" not in node:
        return node
    match node["$ref"].split("/"):
        case ["#", key, name] if key in _DEFINITIONS and name in root.get(key, {}):
            return _resolve(root[key][name], root)
    raise _NoNativeForm


def _closed(properties: dict[str, JsonSchema]) -> JsonSchema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _described(node: JsonSchema, *notes: str) -> JsonSchema:
    text = " ".join(filter(None, [node.get("description"), *notes]))
    if not text:
        return node
    return {**node, "description": text}


def _draft7(node: Any, root: JsonSchema) -> Any:
    """Translate a schema to draft 7, which has no `prefixItems`."""
    if isinstance(node, list):
        return [_draft7(part, root) for part in node]
    if not isinstance(node, dict):
        return node
    _resolve(node, root)
    form: JsonSchema = {}
    for key, value in node.items():
        if key in _MAPS_OF_SCHEMAS:
            form[key] = {name: _draft7(part, root) for name, part in value.items()}
        elif key in _HOLD_SCHEMAS:
            form[key] = _draft7(value, root)
        elif key not in ("$schema", "$id", "discriminator"):
            form[key] = value
    if places := form.pop("prefixItems", None):
        choices = list(places)
        if form.get("items"):
            choices.append(form["items"])
        form["items"] = {"anyOf": choices}
        return _described(form, f"Its first {len(places)} items follow the order of `anyOf`.")
    return form


def _strict(node: Any, root: JsonSchema) -> JsonSchema:
    """Translate a schema to strict mode. Limits that it lacks go into the description."""
    if not isinstance(node, dict) or not _BEYOND_STRICT.isdisjoint(node):
        raise _NoNativeForm
    notes = [f"{key}: {json.dumps(node[key])}." for key in _STRICT_DESCRIBES if key in node]
    shape = _strict_shape(node, root)
    if "$ref" in shape and (notes or "description" in node):
        shape = {"anyOf": [shape]}  # a reference may have no siblings
    return _described(shape, node.get("description", ""), *notes)


def _strict_shape(node: JsonSchema, root: JsonSchema) -> JsonSchema:
    """Translate the structure: a map becomes a list of pairs, and a tuple becomes an object."""
    if "$ref" in node or any(key in node for key in _UNIONS):
        if "properties" in node:
            raise _NoNativeForm
        if "$ref" in node:
            _resolve(node, root)
            return {"$ref": node["$ref"]}
    if branches := _branches(node):
        return {"anyOf": [_strict(branch, root) for branch in branches]}
    kept = {key: node[key] for key in _STRICT_KEEPS if key in node}
    match node:
        case {"type": "object", "properties": dict(properties)} if properties:
            required = node.get("required", [])
            if node.get("additionalProperties") or not set(required) <= set(properties):
                raise _NoNativeForm
            fields = {name: _strict(part, root) for name, part in properties.items()}
            for name, part in properties.items():
                if name not in required and not _takes_null(part, root):
                    fields[name] = {"anyOf": [fields[name], {"type": "null"}]}
            return _closed(fields)
        case {"type": "object", "additionalProperties": dict(values)}:
            pair = _closed({"key": {"type": "string"}, "value": _strict(values, root)})
            return {"type": "array", "items": pair}
        case {"type": "array", "prefixItems": list(places)}:
            if not node.get("minItems") == node.get("maxItems") == len(places):
                raise _NoNativeForm
            return _closed({str(place): _strict(part, root) for place, part in enumerate(places)})
        case {"type": "array", "items": items}:
            return {**kept, "items": _strict(items, root)}
        case {"type": "string" | "integer" | "number" | "boolean" | "null"}:
            return kept
    raise _NoNativeForm


def _branches(node: JsonSchema) -> list[Any]:
    if isinstance(node.get("type"), list):
        return [{**node, "type": kind} for kind in node["type"]]
    return node.get("anyOf") or node.get("oneOf") or []


def _takes_null(node: JsonSchema, root: JsonSchema) -> bool:
    node = _resolve(node, root)
    return node.get("type") == "null" or any(_takes_null(part, root) for part in _branches(node))


def _restore(value: Any, node: JsonSchema, root: JsonSchema) -> Any:
    """Undo `_strict` on a value. A part that does not have the strict shape stays as it is."""
    if not isinstance(value, dict | list):
        return value
    node = _resolve(node, root)
    if branches := _branches(node):
        for branch in branches:
            if _fits(value, branch, root):
                return _restore(value, branch, root)
        return value
    match node, value:
        case {"properties": dict(properties)}, dict() if properties:
            return _restore_object(value, node, root)
        case {"additionalProperties": dict(values)}, list() if all(map(_is_pair, value)):
            restored = {pair["key"]: _restore(pair["value"], values, root) for pair in value}
            if len(restored) == len(value):  # else a key is repeated, and a value would be lost
                return restored
        case {"prefixItems": list(places)}, dict():
            if set(value) == set(map(str, range(len(places)))):
                return [_restore(value[str(at)], part, root) for at, part in enumerate(places)]
        case {"items": dict(items)}, list():
            return [_restore(part, items, root) for part in value]
    return value


def _restore_object(value: dict[str, Any], node: JsonSchema, root: JsonSchema) -> dict[str, Any]:
    """Restore each property. Strict mode sends null for an optional one that is left out."""
    properties = node["properties"]
    required = node.get("required", [])
    restored = {}
    for name, part in value.items():
        if name not in properties:
            restored[name] = part
        elif part is not None or name in required or _takes_null(properties[name], root):
            restored[name] = _restore(part, properties[name], root)
    return restored


def _is_pair(value: Any) -> bool:
    return (
        isinstance(value, dict) and set(value) == {"key", "value"} and isinstance(value["key"], str)
    )


def _fits(value: Any, branch: JsonSchema, root: JsonSchema) -> bool:
    """Return whether a value fits the strict form of one branch of a union."""
    from jsonschema import Draft202012Validator

    definitions = {key: root[key] for key in _DEFINITIONS if key in root}
    form = _form({**branch, **definitions}, strict=True)
    if form is None:
        return False
    if form.wrapped:
        value = {WRAPPER: value}
    return Draft202012Validator(form.schema).is_valid(value)
