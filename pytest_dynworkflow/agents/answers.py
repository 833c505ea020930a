"""Typed answers: a schema, the check of an answer against it, and the request to correct one."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from pytest_dynworkflow.agents.extraction import ExtractedJson, InvalidAnswer, find_json
from pytest_dynworkflow.model.errors import SetupError

__all__ = ["AnswerType", "InvalidAnswer", "answer_type", "repair_prompt"]

# A repair is paid for by the token, so what is sent back is bounded.
ERRORS_SHOWN = 10
ERROR_LENGTH = 300
ANSWER_LENGTH = 8000

_PYTHON_TYPES: dict[str, type | tuple[type, ...]] = {
    "object": dict,
    "array": list,
    "string": str,
    "boolean": bool,
    "integer": (int, float),
    "number": (int, float),
    "null": type(None),
}


class AnswerType:
    """What a call's answer must be. Made by `answer_type`."""

    def __init__(
        self, json_schema: dict[str, Any], validate: Callable[[ExtractedJson], Any]
    ) -> None:
        self.json_schema = json_schema
        text = json.dumps(json_schema, sort_keys=True)
        self.digest = hashlib.sha256(text.encode("ascii")).hexdigest()[:32]
        self.may_hold_findings = '"severity"' in text.lower()
        """False for most types, whose answers then need no search for a `Finding`."""
        self._validate = validate

    def parse(self, text: str) -> Any:
        """Return the validated value, which may stand in prose or a fence. Raises InvalidAnswer."""
        try:
            return self._validate(find_json(text, self._has_shape))
        except RecursionError:
            raise InvalidAnswer("The JSON is nested too deeply.") from None

    def _has_shape(self, value: Any) -> bool:
        """Return whether a value amid prose is an attempt at the answer, valid or not."""
        types = self.json_schema.get("type", list(_PYTHON_TYPES))
        if isinstance(types, str):
            types = [types]
        if not any(isinstance(value, _PYTHON_TYPES.get(name, object)) for name in types):
            return False
        # Any object at all would fit a schema whose fields all have defaults.
        fields = self.json_schema.get("properties")
        if fields and value and isinstance(value, dict):
            return any(name in value for name in fields)
        return True


def answer_type(schema: object) -> AnswerType:
    """Return the AnswerType of a pydantic type or a JSON Schema. Raises SetupError if invalid."""
    if isinstance(schema, dict):
        try:
            return _from_json_schema(json.dumps(schema, allow_nan=False))
        except (TypeError, ValueError, RecursionError) as error:
            raise SetupError(f"invalid schema: the dict is not plain JSON: {error}") from error
    try:
        hash(schema)
    except TypeError:
        return _from_type(schema)
    return _from_hashable_type(schema, repr(schema))


@functools.lru_cache(maxsize=1024)
def _from_hashable_type(schema: Hashable, spelling: str) -> AnswerType:
    """`spelling` tells `A | B` from `B | A`, which are equal but have different schemas."""
    return _from_type(schema)


def _from_type(schema: Any) -> AnswerType:
    import pydantic

    advice = "give a type such as list[Finding], or a JSON Schema as a dict"
    if isinstance(schema, str | list | tuple | bool | int | pydantic.BaseModel):
        raise SetupError(f"invalid schema {schema!r:.80}: {advice}")
    try:
        adapter = pydantic.TypeAdapter(schema)
        json_schema = adapter.json_schema()
    except Exception as error:
        # Pydantic has no one class for these, and runs the type's own hooks.
        reason = str(error).partition("\n")[0].partition(". Set `")[0]
        raise SetupError(f"invalid schema {schema!r:.80}: {reason}; {advice}") from error

    def validate(found: ExtractedJson) -> Any:
        try:
            return adapter.validate_json(found.text)
        except pydantic.ValidationError as error:
            problems = error.errors(include_url=False, include_input=False, include_context=False)
            raise _schema_mismatch((each["loc"], each["msg"]) for each in problems) from None

    return AnswerType(json_schema, validate)


@functools.lru_cache(maxsize=1024)
def _from_json_schema(text: str) -> AnswerType:
    import jsonschema
    import referencing

    schema = json.loads(text)
    draft: Any = jsonschema.Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        draft = jsonschema.validators.validator_for(schema, default=draft)
    try:
        draft.check_schema(schema)
    except jsonschema.SchemaError as error:
        reason = error.message
        if error.context:
            reason = error.context[0].message
        raise SetupError(f"invalid schema at {error.json_path}: {reason}") from error
    _check_references(schema)
    # An empty registry, because the default one fetches a remote $ref.
    validator = draft(schema, registry=referencing.Registry(), format_checker=draft.FORMAT_CHECKER)

    def validate(found: ExtractedJson) -> Any:
        errors = list(itertools.islice(validator.iter_errors(found.value), ERRORS_SHOWN))
        if errors:
            closest = (jsonschema.exceptions.best_match([each]) for each in errors)
            raise _schema_mismatch((each.absolute_path, each.message) for each in closest)
        return found.value

    return AnswerType(schema, validate)


def _check_references(schema: dict[str, Any]) -> None:
    """Refuse a broken reference now. Validation would find it only after an answer is paid for."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    pending = [(root, Registry[Any]().resolver_with_root(root))]
    while pending:
        resource, resolver = pending.pop()
        if not isinstance(resource.contents, dict):
            continue
        for reference in filter(None, map(resource.contents.get, ("$ref", "$dynamicRef"))):
            try:
                resolver.lookup(reference)
            except Unresolvable as error:
                raise SetupError(
                    f"invalid schema: the reference {reference!r} is not in it, and nothing is "
                    "fetched; put what it names under $defs"
                ) from error
        pending += [(each, resolver.in_subresource(each)) for each in resource.subresources()]


def _schema_mismatch(problems: Iterable[tuple[Iterable[str | int], str]]) -> InvalidAnswer:
    lines = ["The JSON does not fit the schema:"]
    for path, message in itertools.islice(problems, ERRORS_SHOWN):
        place = "".join(map(_path_step, path))
        lines.append(_shortened(f"- ${place}: {message}", ERROR_LENGTH))
    return InvalidAnswer("\n".join(lines))


def _path_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}"


def _shortened(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return f"{text[: length // 2]} [...] {text[-length // 2 :]}"


def repair_prompt(prompt: str, bad_answer: str, error: str) -> str:
    """Return the prompt that asks for a corrected answer.

    The original prompt stays in front, where a provider's prompt cache can hit.
    """
    return (
        f"{prompt}\n\nYour previous answer to this could not be used:\n"
        f"<previous_answer>\n{_shortened(bad_answer, ANSWER_LENGTH)}\n</previous_answer>\n"
        f"{error}\n\n"
        "Answer again, completely, with one JSON value that fits the schema and nothing else."
    )
