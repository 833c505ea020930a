import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from pytest_dynworkflow.agents.answers import InvalidAnswer, answer_type, repair_prompt
from pytest_dynworkflow.model.errors import SetupError


class Bug(BaseModel):
    title: str
    lines: list[int] = []


class Review(BaseModel):
    bugs: list[Bug] = []


BUGS = '[{"title": "a ] \\" ```", "lines": []}]'
WRAPPINGS = [
    "%s",
    "\ufeff%s\r\n",
    "```json\n%s\n```",
    "Here you go:\r\n\r\n```JSON\r\n%s\r\n```\r\nAnything else?",
    "Done. ```json\n%s\n```",
    "```json\n%s",
    "See [1] and [the docs](url), for i in [0, n), in {name}:\n%s\nThat's all :]",
    '<think>Perhaps\n[]\nor {"title": </think>\n%s',
    '```python\nx = [{"title": y\n```\n~~~\n%s\n~~~',
    "<answer>%s</answer>",
]


@pytest.mark.parametrize("wrapping", [*WRAPPINGS, "The bugs are %s, I think.", "x[0] = []: `%s`"])
def test_json_is_found_inside_prose_and_fences(wrapping):
    assert answer_type(list[Bug]).parse(wrapping % BUGS) == [Bug(title='a ] " ```')]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_an_empty_list_that_stands_alone_is_an_answer(wrapping):
    assert answer_type(list[Bug]).parse(wrapping % "[]") == []


@pytest.mark.parametrize("schema", [list[Bug], list[int], list[str], Review, {}], ids=str)
@pytest.mark.parametrize(
    "text",
    [
        "",
        "I could not read the file, so the list is [] for now.",
        "The tool returned: []",
        "As shown in [1], this is fine [2, 3].",
        'It reads config["key"] and sets x = {}.',
        "- [ ] check the parser\n- [x] check the lexer",
        "It has a mutable default:\n```python\n[]\n```",
        '[{"title": "a", "lines": []}, {"title": "cut o',
        '[{"title": "a", "lines":\n[]\n},]',
        '{"bugs": [], "more": oops}',
        "{'bugs':\n[]\n}",
        '```json\n[{"title": "a"\n```\nOr else:\n```json\n[]\n```',
        '"title": "the end of an answer", "lines":\n[]\n}]',
        '{"bugs": [{"title": "a"}], "bugs": []}',
        "<think>So far:\n[]\n",
        "[NaN]",
        "[1e999]",
    ],
)
def test_a_fragment_or_an_aside_is_never_the_answer(schema, text):
    with pytest.raises(InvalidAnswer):
        answer_type(schema).parse(text)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (list[Bug], '[{"wrong": 1}]\nWith no bugs I would say:\n[]'),
        (list[Bug], 'I found {"title": "a"}. Otherwise:\n[]'),
        (list[Bug], '{"bugs": []}'),
        (Bug, '{"title": "a"}\n{"title": "b"}'),
        (Review, 'The call failed with {"error": "denied"}.'),
        (Review, 'I cannot read it, so I cannot say {"bugs": []} yet.'),
    ],
)
def test_a_doubtful_answer_is_sent_back(schema, text):
    with pytest.raises(InvalidAnswer):
        answer_type(schema).parse(text)


def test_other_json_beside_the_answer_is_passed_over():
    text = 'Given {"type": "object"} and `{"a": x}`:\n```json\n{"title": "a"}\n```\n{"title": "a"}'
    assert answer_type(Bug).parse(text) == Bug(title="a")


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (bool, "Verdict:\n```json\nfalse\n```", False),
        (Literal["low", "high"], '"high"', "high"),
        (tuple[int, str], '[1, "a"]', (1, "a")),
        (list[int], "The lines are: [3, 4]", [3, 4]),
        (int | None, "null", None),
    ],
)
def test_any_type_that_pydantic_takes(schema, text, value):
    assert answer_type(schema).parse(text) == value


def test_full_json_schema_is_enforced_and_errors_say_where():
    answer = answer_type(
        {
            "$defs": {"even": {"type": "integer", "multipleOf": 2}},
            "type": "array",
            "prefixItems": [{"$ref": "#/$defs/even"}, {"format": "date"}],
            "unevaluatedItems": False,
        }
    )
    assert answer.parse('[2, "2020-02-02"]') == [2, "2020-02-02"]
    with pytest.raises(InvalidAnswer, match=r"(?s)\$\[0\]: 3 is not a multiple.*\$\[1\].*'date'"):
        answer.parse('[3, "soon"]')
    with pytest.raises(InvalidAnswer, match=r"\$\[0\].title: Field required"):
        answer_type(list[Bug]).parse("[{}]")


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "strng"},
        {"pattern": "("},
        {"items": {"$ref": "#/$defs/missing"}},
        {"title": str},
        "list[Bug]",
        [Bug],
        threading.Thread,
    ],
    ids=str,
)
def test_an_invalid_schema_is_refused_before_any_call(schema):
    with pytest.raises(SetupError, match="invalid schema"):
        answer_type(schema)


def test_a_remote_reference_is_never_fetched():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        with pytest.raises(SetupError, match="nothing is fetched"):
            answer_type({"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"})
        server.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.socket.accept()


def test_the_digest_follows_the_schema_alone():
    one = answer_type({"type": "array", "minItems": 1})
    assert one.digest == answer_type({"minItems": 1, "type": "array"}).digest
    assert one.digest != answer_type({"type": "array"}).digest
    assert answer_type(list[Bug]) is answer_type(list[Bug])


def test_a_repair_keeps_the_prompt_in_front_and_is_bounded():
    bad = json.dumps([{"title": ["x" * 1000]}] * 1000)
    with pytest.raises(InvalidAnswer) as raised:
        answer_type(list[Bug]).parse(bad)
    repair = repair_prompt("Find bugs.", bad, str(raised.value))
    assert repair.startswith("Find bugs.")
    assert "$[0].title" in repair
    assert len(repair) < 12_000


def random_value(rng, depth=0):
    texts = ["", "a", "[]", '"}]', "```", "\n[]\n", "\\", "é"]
    if depth and (depth > 3 or rng.random() < 0.4):
        return rng.choice([*texts, 1, -2.5, None, True, [], {}])
    members = [random_value(rng, depth + 1) for _ in range(rng.randint(1, 4))]
    return members if rng.random() < 0.5 else {rng.choice(texts): each for each in members}


def test_a_whole_value_is_found_and_no_cut_of_it_is():
    rng, answer = random.Random(3), answer_type(Any)
    for _ in range(1500):
        value = random_value(rng)
        text = json.dumps(value, indent=rng.choice([None, 0, 2]))
        wrapping = rng.choice(WRAPPINGS)
        assert answer.parse(wrapping % text) == value
        with pytest.raises(InvalidAnswer):
            answer.parse(wrapping.partition("%s")[0] + text[: rng.randrange(1, len(text))])


def test_noise_gives_a_value_or_invalid_answer():
    rng = random.Random(4)
    pieces = [*'[]{}",:\\\n 1a\0', "\ud800", "\\ud800", "\n```\n", "\n```json\n", '"title"', "[]"]
    refused = 0
    for _ in range(4000):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 12)))
        try:
            answer_type(rng.choice([list[Bug], Review, {}, str])).parse(text)
        except InvalidAnswer:
            refused += 1
    assert refused > 3500


@pytest.mark.parametrize(
    "piece", ["[", "{", '["', "[x] ", '["\\', "`", " \n", "```\n", "[1] ", "9"]
)
def test_long_hostile_answers_end(piece):
    with pytest.raises(InvalidAnswer):
        answer_type(list[Bug]).parse(piece * (100_000 // len(piece)))
