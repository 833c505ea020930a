import datetime
import enum
import uuid
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl

from pytest_dynworkflow.agents.answers import answer_type


class Tree(BaseModel):
    parent: "Tree | None"
    children: "list[Tree]"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Everything(BaseModel):
    colour: enum.Enum("Colour", ["red", "blue"])
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    ticket: Annotated[str, Field(pattern=r"^[A-Z]{3}-\d+$", max_length=12)]
    code: Annotated[str, Field(min_length=30)]
    share: Annotated[float, Field(gt=0, lt=1)]
    debt: Annotated[int, Field(lt=-10, multiple_of=7)]
    tags: Annotated[set[str], Field(min_length=3)]
    counts: Annotated[dict[str, int], Field(min_length=2)]
    pair: tuple[bool, datetime.datetime]
    id: uuid.UUID
    link: HttpUrl


def fake(**options):
    return {"preset": "fake", "options": options}


@pytest.mark.parametrize(
    "schema",
    [
        Everything,
        list[Tree],
        str,
        {"allOf": [{"required": ["a"]}, {"properties": {"b": {"type": ["null", "integer"]}}}]},
        {"type": "array", "items": {"type": "integer"}, "minItems": 4, "uniqueItems": True},
    ],
    ids=str,
)
def test_a_made_up_answer_validates_and_is_the_same_each_time(ask, schema):
    answer = answer_type(schema)
    reply = ask("fake", schema=answer.json_schema)
    assert answer.parse(reply.text)
    assert ask("fake", schema=answer.json_schema).text == reply.text
    assert reply.usage.cost == 0


def test_a_made_up_file_is_the_calls_input(ask):
    reply = ask("fake", schema={"required": ["file"]}, inputs=["src/a.py"])
    assert reply.text == '{"file": "src/a.py"}'


def test_a_schema_with_no_end_asks_for_a_script(ask):
    reply = ask("fake", schema={"required": ["a"], "properties": {"a": {"$ref": "#"}}})
    assert "script one" in reply.failure.message


def test_rules_come_before_answers_by_role(ask):
    entry = fake(
        answers={"judge": {"real": True}, "writer": "prose"},
        rules=[
            {"role": "judge", "when": "a.py", "answer": {"real": False}},
            {"when": "b.py", "fail": "rate limit", "retryAfter": 2},
        ],
    )
    assert ask(entry, "a.py", role="judge").text == '{"real": false}'
    assert ask(entry, "c.py", role="judge").text == '{"real": true}'
    assert ask(entry, "a.py", role="writer").text == "prose"
    assert "No model" in ask(entry, role="other").text
    failure = ask(entry, "b.py").failure
    assert (failure.cause, failure.retry_after) == ("rate limit", 2)


def test_scripted_edits_need_a_call_that_may_write(ask, root):
    (root / "old").touch()
    entry = fake(rules=[{"write": {"new/a.txt": "text\r\n", "old": None}}])
    ask(entry)
    assert (root / "old").exists()
    ask(entry, write=True)
    assert (root / "new/a.txt").read_bytes() == b"text\r\n"
    assert not (root / "old").exists()


@pytest.mark.parametrize("path", ["../outside", "link/outside"])
def test_a_scripted_edit_stays_inside_the_project(ask, root, path):
    (root / "link").symlink_to(root.parent)
    assert ask(fake(rules=[{"write": {path: "x"}}]), write=True).failure.cause == "refused tool"
    assert not (root.parent / "outside").exists()
