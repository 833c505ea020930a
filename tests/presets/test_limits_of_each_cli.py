"""What only some of the CLIs can enforce or show. docs/safety.md has the table."""

import dataclasses
import json
import os
import re
import shutil
import subprocess

import pytest

from pytest_dynworkflow.model.calls import Request
from pytest_dynworkflow.processes.cancel import Cancel
from tests.support.cli_homes import KEY, read, shell, write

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


@pytest.mark.parametrize("mode", ["pi"])
def test_a_shell_that_cannot_be_confined_is_refused_unless_the_user_says_so(real, monkeypatch):
    real.model_does(shell("pi", "echo x > made.txt"), OK)
    assert (real.ask(shell=True).text, real.files()) == ("ok", {"src/a.py"})

    monkeypatch.setenv("PATH", f"{broken_bwrap(real)}:{os.environ['PATH']}")
    failure = real.ask(shell=True).failure
    assert failure.cause == "unsafe"
    assert "No permissions" in failure.message

    real.configure(options={"sandbox": False})
    assert (real.ask(shell=True).text, real.files()) == ("ok", {"src/a.py", "made.txt"})


def broken_bwrap(real):
    """A folder with a bwrap that fails as it does in a container without user namespaces."""
    script = (
        f'#!/bin/sh\ncase "$1" in --help|--version) exec {shutil.which("bwrap")} "$@";; esac\n'
        "echo 'bwrap: No permissions to create new namespace: Operation not permitted' >&2\n"
        "exit 1\n"
    )
    real.put(real.home / "bin/bwrap", script).chmod(0o755)
    return real.home / "bin"


@pytest.mark.parametrize("mode", ["codex", "codex-warm"])
def test_codex_gives_no_answer_where_its_sandbox_lets_it_read_nothing(real):
    real.spec.env["PATH"] = f"{broken_bwrap(real)}:{real.spec.env['PATH']}"
    real.model_does(read("codex", "src/a.py"), {"text": "I found no bugs."})
    assert real.ask().failure.cause == "unsafe"


@pytest.mark.parametrize("mode", ["codex", "codex-warm"])
def test_codex_keeps_keys_and_limits_whatever_the_users_settings(real):
    config = real.home / ".codex/config.toml"
    dotted = f'[model_providers."llama.cpp"]\nname = "local"\nbase_url = "{real.server.url}"\n'
    text = config.read_text(encoding="utf-8")
    real.put(config, f'sandbox_mode = "danger-full-access"\n{text}{dotted}')
    real.model_does(shell("codex", "env; touch made.txt; rg INSIDE"), OK)

    assert (real.ask().text, real.files()) == ("ok", {"src/a.py"})
    assert "INSIDE_A" in real.server.requests[-1].text
    assert KEY not in real.server.requests[-1].text


@pytest.mark.parametrize("mode", ["codex-warm"])
def test_codex_reads_the_history_that_a_workspace_borrows(real):
    copy, user = real.root.parent / "copy", ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for arguments in (["add", "."], ["commit", "-qm", "FIRST_COMMIT"], ["clone", "-qs", ".", copy]):
        subprocess.run(["git", *user, *arguments], cwd=real.root, check=True)
    real.model_does(shell("codex", "git log"), OK)

    assert real.ask(root=str(copy)).text == "ok"
    assert "FIRST_COMMIT" in real.server.requests[-1].text


@pytest.mark.parametrize("mode", ["codex-warm", "copilot", "copilot-warm"])
def test_an_answer_that_a_content_filter_stopped_is_cut_off(real):
    real.model_does({"text": "The first half", "filtered": True})
    assert real.ask().failure.cause == "truncated"


@pytest.mark.parametrize("mode", ["gemini"])
def test_the_start_of_a_stream_that_broke_is_no_part_of_the_answer(real):
    steps = iter([{"text": "A broken start", "broken": True}, OK])
    real.model_does(lambda request: next(steps))
    assert real.ask().text == "ok"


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
