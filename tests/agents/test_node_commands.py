"""The command lines that files for the Node runtime hold, with the real CLIs behind them."""

import pytest

from pytest_dynworkflow.agents.answers import answer_type
from tests.support import cli_homes
from tests.support.model_server import ModelServer

ENTRIES = {
    "claude": {
        "command": "claude -p",
        "jsonCommand": "claude -p --output-format json",
        "schemaCommand": "claude -p --output-format json --json-schema {schema}",
        "output": "claude-json",
    },
    "codex": {
        "preset": "codex",
        "jsonCommand": "codex exec --ephemeral --skip-git-repo-check -s read-only --json -",
    },
}


@pytest.mark.external
@pytest.mark.parametrize("cli", ENTRIES)
@pytest.mark.parametrize("schema", [None, list[int]], ids=["text", "schema"])
def test_answers_and_tokens_come_through(ask, tmp_path, cli, schema):
    step = cli_homes.answer([1, 2]) if schema else {"text": "[1, 2]"}
    with ModelServer(cli_homes.script(step)) as server:
        entry = ENTRIES[cli] | {"env": cli_homes.prepare(cli, server.url, tmp_path / "home")}
        reply = ask(entry, schema=schema and answer_type(schema).json_schema)
    assert reply.failure is None
    assert answer_type(list[int]).parse(reply.text) == [1, 2]
    assert reply.usage.tokens
