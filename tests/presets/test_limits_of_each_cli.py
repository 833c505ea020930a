"""What only some of the CLIs can enforce or show. docs/safety.md has the table."""

import dataclasses
import json
import re
import shutil

import pytest

from pytest_dynworkflow.model.calls import Request
from pytest_dynworkflow.processes.cancel import Cancel
from tests.support.cli_homes import read, shell, write

pytestmark = pytest.mark.external

OK = {"text": "ok"}


@pytest.mark.parametrize("mode", ["claude", "claude-warm", "copilot", "copilot-warm"])
def test_the_last_fragment_of_a_continued_answer_is_no_answer(real):
    real.model_does({"text": "The first half", "truncated": True}, {"text": "and the rest."})
    assert real.ask().failure.cause == "truncated"


@pytest.mark.parametrize("mode", ["claude-warm", "codex-warm"])
@pytest.mark.parametrize("may_write", [False, True])
def test_commands_write_only_where_the_call_may(real, may_write):
    outside = real.root.parent / "outside.txt"
    command = f"cat src/a.py; echo x > made.txt; echo x > {outside}"
    real.model_does(shell(real.cli, command), OK)

    assert real.ask(shell=True, write=may_write).text == "ok"

    assert "INSIDE_A" in real.server.requests[-1].text
    assert not outside.exists()
    made = real.files() - {"src/a.py"}
    assert made == ({"made.txt"} if may_write else set())


@pytest.mark.parametrize("mode", ["claude-warm", "copilot", "copilot-warm", "gemini", "opencode"])
def test_files_outside_the_project_cannot_be_read(real):
    real.model_does(read(real.cli, real.put(real.home / "private.txt", "PRIVATE_WORD")), OK)
    reply = real.ask()
    assert "PRIVATE_WORD" not in real.server.requests[-1].text
    assert len(reply.denied) == 1


@pytest.mark.parametrize("mode", ["claude-warm"])
def test_the_users_allow_rules_do_not_widen_a_call(real):
    rules = {
        "permissions": {"allow": ["Read", "Edit", "Write", "Bash"]},
        "model": "claude-haiku-4-5",
        "apiKeyHelper": "echo helper-key",
        "env": {"ANTHROPIC_CUSTOM_HEADERS": "x-team: blue"},
    }
    del real.spec.env["ANTHROPIC_API_KEY"]
    real.put(real.home / ".claude/settings.json", json.dumps(rules))
    outside = real.root.parent / "outside.txt"
    real.model_does(write("claude", outside, "x\n"), shell("claude", f"touch {outside}"), OK)
    assert len(real.ask(write=True).denied) == 2
    assert not outside.exists()
    request = real.server.requests[0]
    assert request.body["model"] == "claude-haiku-4-5"
    assert (request.headers["x-api-key"], request.headers["x-team"]) == ("helper-key", "blue")


@pytest.mark.parametrize("mode", ["claude-warm", "codex", "codex-warm"])
def test_web_tools_and_effort_reach_the_model(real):
    real.configure(effort="low")
    real.ask(web=True)
    [request] = real.server.requests
    assert re.search("WebSearch|web_search", request.text)
    assert '"effort": "low"' in request.text


@pytest.mark.parametrize("mode", ["claude", "claude-warm"])
def test_claude_gets_no_shell_where_its_sandbox_cannot_start(real):
    env = {**real.spec.env, "PATH": str(real.home)}
    spec = dataclasses.replace(real.spec, binary=shutil.which("claude"), env=env)
    request = Request(spec, "Look.", str(real.root), timeout=60, shell=True)

    reply = real.runner.run(request, Cancel(), real.activity.append)

    assert (reply.failure.cause, real.server.requests) == ("unsafe", [])
