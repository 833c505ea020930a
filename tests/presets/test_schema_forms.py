import json
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from pytest_dynworkflow.agents.schema_forms import strict_form, tool_form
from tests.support.cli_homes import answer


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: dict[str, int]


class Home(BaseModel):
    title: str = Field(min_length=1, description="A name.")
    place: tuple[int, str]
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    note: str | None = "none"
    annex: "Home | None" = None


HOME = {
    "title": "t",
    "place": [1, "x"],
    "pets": [{"kind": "cat"}, {"kind": "dog", "tricks": {"sit": 2}}],
    "note": None,
    "annex": None,
}
STRICT_HOME = {
    **HOME,
    "place": {"0": 1, "1": "x"},
    "pets": [
        {"kind": "cat", "lives": None},
        {"kind": "dog", "tricks": [{"key": "sit", "value": 2}]},
    ],
}


def schema_of(kind):
    return TypeAdapter(kind).json_schema()


def nodes(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from nodes(part)


@pytest.mark.parametrize(
    ("kind", "native", "plain"),
    [
        (Home, {**STRICT_HOME, "annex": STRICT_HOME}, {**HOME, "annex": HOME}),
        (list[Home], {"result": [STRICT_HOME]}, [HOME]),
        (dict[str, bool], {"result": [{"key": "a", "value": True}]}, {"a": True}),
        (tuple[int, int], {"0": 1, "1": 2}, [1, 2]),
        (int | None, {"result": None}, None),
    ],
)
def test_strict_form_there_and_back(kind, native, plain):
    form = strict_form(schema_of(kind))

    assert form.schema["type"] == "object"
    for node in nodes(form.schema):
        assert not {"oneOf", "prefixItems", "default", "discriminator"} & set(node)
        assert "$ref" not in node or len(node) == 1
        if node.get("type") == "object":
            assert node["required"] == list(node["properties"])
            assert node["additionalProperties"] is False
    jsonschema.validate(native, form.schema)
    assert json.loads(form.restore(json.dumps(native))) == plain
    assert json.loads(form.restore(json.dumps(plain))) == plain
    assert json.loads(form.restore(f"Here:\n```json\n{json.dumps(native)}\n```")) == plain
    assert form.restore("not json") == "not json"


def test_a_repeated_key_loses_no_value_on_the_way_back():
    form = strict_form(schema_of(dict[str, int]))
    pairs = [{"key": "a", "value": 1}, {"key": "a", "value": 2}]
    assert json.loads(form.restore(json.dumps({"result": pairs}))) == pairs
    twice = '{"result": [{"key": "a", "value": 1}], "result": []}'
    assert form.restore(twice) == twice


@pytest.mark.parametrize(
    "schema",
    [
        schema_of(dict[str, Any]),
        schema_of(list[Any]),
        {"allOf": [{"type": "object"}]},
        {"type": "array", "items": {"$ref": "#"}},
    ],
)
def test_what_strict_mode_cannot_say_has_no_form(schema):
    assert strict_form(schema) is None


def test_tool_form_keeps_fields_named_like_keywords():
    schema = {"type": "object", "properties": {"discriminator": {"type": "string"}}}
    assert tool_form(schema).schema == schema


@pytest.mark.external
@pytest.mark.parametrize("mode", ["claude-warm"])
def test_claude_takes_the_tool_form_and_a_refused_one_goes_in_the_prompt(real):
    real.model_does(answer([HOME]))
    assert json.loads(real.ask(schema=schema_of(list[Home])).text) == [HOME]
    assert real.server.requests[0].schema is not None

    real.model_does(answer({"a": 1}))
    refused = {"type": "object", "properties": {"a": {"type": "integer", "x-unit": "m"}}}
    assert json.loads(real.ask(schema=refused).text) == {"a": 1}
    assert "x-unit" in real.server.requests[0].text


@pytest.mark.external
@pytest.mark.parametrize("mode", ["codex", "codex-warm", "copilot-warm"])
def test_a_schema_that_the_provider_refuses_goes_in_the_prompt_from_then_on(real):
    refusal = {"status": 400, "message": "Invalid schema for response_format"}
    real.model_does(lambda request: refusal if request.schema else {"text": "[1]"})

    answers = [real.ask(schema=schema_of(list[int])).text for _ in range(2)]

    assert answers == ["[1]", "[1]"]
    assert [request.schema for request in real.server.requests][-2:] == [None, None]
