"""Schema repair against unscripted answers.

LOCAL_MODEL_PYTHON=/a/python/with/torch/and/transformers pytest -m local_model -s
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from pytest_dynworkflow.agents.answers import InvalidAnswer, answer_type, repair_prompt

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ATTEMPTS = 3


class Person(BaseModel):
    name: str
    age: int


class Mood(BaseModel):
    mood: Literal["happy", "sad"]


QUESTIONS = [
    (Person, "Maria is 31 years old. Give her name and age."),
    (Mood, "What is the mood of: 'I love this, what a great day!'"),
    (list[str], "List three fruits."),
    (list[int], "List the even numbers from 2 to 8."),
    ({"type": "object", "required": ["capital"]}, "What is the capital of France?"),
]


@pytest.fixture
def entry(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    python = os.environ.get("LOCAL_MODEL_PYTHON", sys.executable)
    script = Path(__file__).with_name("local_model_server.py")
    with subprocess.Popen([python, script, MODEL], stdout=subprocess.PIPE) as server:
        try:
            port = server.stdout.readline()
            assert port, "the model did not start; LOCAL_MODEL_PYTHON needs torch and transformers"
            options = {"baseUrl": f"http://127.0.0.1:{int(port)}/v1", "maxTokens": 80}
            yield {"preset": "api", "model": MODEL, "options": options}
        finally:
            server.kill()


@pytest.mark.local_model
def test_each_answer_validates_or_is_refused_with_a_reason(ask, entry):
    valid = 0
    for schema, question in QUESTIONS:
        answer, prompt = answer_type(schema), question
        for attempt in range(1, ATTEMPTS + 1):
            reply = ask(entry, prompt, schema=answer.json_schema, timeout=600)
            print(f"\n{question} #{attempt}: {reply.text!r}")
            assert reply.usage.tokens
            if reply.failure:
                assert reply.failure.cause in ("truncated", "empty answer")
                print(f"  {reply.failure.cause}")
                break
            try:
                print(f"  valid: {answer.parse(reply.text)!r}")
            except InvalidAnswer as error:
                print(f"  refused: {error}")
                prompt = repair_prompt(question, reply.text, str(error))
            else:
                valid += 1
                break
    assert valid, "the model gave no usable answer at all"
