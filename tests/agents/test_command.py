import json
import shlex

import pytest

from pytest_dynworkflow.agents.command_line import as_argv
from pytest_dynworkflow.model.calls import UNTRACED, Usage

HOSTILE = {"description": 'it\'s "$(touch ran)" `touch ran`; touch ran & * {model} \\'}
CLAUDE_RESULT = {"type": "result", "is_error": False, "result": "hi", "total_cost_usd": 0.25}


def printing(*events):
    return "printf '%s\\n' " + shlex.join(map(json.dumps, events))


def test_the_prompt_goes_to_stdin_and_stdout_is_the_answer(ask):
    reply = ask({"command": "cat", "systemPrompt": "Be brief."}, "--héllo \ud800\n")
    assert (reply.text, reply.failure) == ("Be brief.\n\n--héllo ?", None)
    assert (reply.trace, reply.usage) == (UNTRACED, Usage())


def test_the_prompt_can_go_in_a_file_that_is_gone_afterwards(ask, tmp_path):
    reply = ask({"command": 'echo "$(cat {promptFile})" {promptFile}', "input": "file"})
    prompt, path = reply.text.split(" ", 1)
    assert prompt == "hello"
    assert not (tmp_path / path).exists()


@pytest.mark.parametrize(
    "command",
    [
        ["printf", "%s", "{schema}"],
        ["sh", "-c", "printf %s {schema}"],
        "env printf '%s' {schema}",
        "printf %s {schema} | cat",
        "printf %s '{schema}' | cat",
        'printf %s "{schema}" | cat',
        'printf %s "$(printf %s {schema})"',
        "sh -c 'printf %s {schema}'",
        "sh -c 'printf %s {schema}' | cat",
        'sh -c "printf %s {schema}" | cat',
    ],
    ids=str,
)
def test_a_placeholder_stays_text(ask, root, command):
    assert json.loads(ask({"schemaCommand": command}, schema=HOSTILE).text) == HOSTILE
    assert not (root / "ran").exists()


def test_only_shell_syntax_takes_a_shell():
    assert as_argv("tool -p 'two words' --x={schema}") == [
        "tool",
        "-p",
        "two words",
        "--x={schema}",
    ]
    for command in ["a | b", "a $X", "X=1 a", "cd x", "a *.py", "~/a", "a\nb", "a 'open", "a # b"]:
        assert as_argv(command) is None


@pytest.mark.parametrize(
    ("keys", "output", "plain", "with_schema"),
    [
        (["command"], "text", "command", "command"),
        (["command", "jsonCommand"], "text", "command", "jsonCommand"),
        (["command", "jsonCommand"], "json", "jsonCommand", "jsonCommand"),
        (["command", "jsonCommand", "schemaCommand"], "text", "command", "schemaCommand"),
    ],
)
def test_the_command_is_chosen_as_in_the_node_runtime(ask, keys, output, plain, with_schema):
    entry = {key: printing(key) for key in keys} | {"output": output}
    assert json.loads(ask(entry).text) == plain
    assert json.loads(ask(entry, schema={"type": "string"}).text) == with_schema


def test_a_schema_goes_in_the_prompt_when_the_command_does_not_take_it(ask):
    assert '{"type":"array"}' in ask({"command": "cat"}, schema={"type": "array"}).text


def test_model_arguments_variables_and_folder_reach_the_command(ask, root, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "not-for-agents")
    (root / "src").mkdir()
    entry = {
        "command": 'echo "${PWD##*/}" $A $B ${DEPLOY_TOKEN-hidden} {model}',
        "args": ["$A;"],
        "model": "m",
        "cwd": "src",
        "env": {"A": "a"},
    }
    assert ask(entry, env={"B": "b"}).text == "src a b hidden m $A;"
    assert "does not get m" in ask({"command": "cat", "model": "m1"}).notice


@pytest.mark.parametrize("command", ["./agent.sh", "sh agent.sh", "sh agent.sh | cat"])
def test_a_relative_script_is_found_from_a_workspace_too(ask, root, tmp_path, command):
    (root / "agent.sh").write_text("pwd\n", encoding="utf-8")
    (root / "agent.sh").chmod(0o755)
    assert ask({"command": command}).text == str(root)
    assert ask({"command": command}, folder=tmp_path).text == str(tmp_path)


@pytest.mark.parametrize(
    ("stderr", "cause", "wait"),
    [
        ("HTTP 429, Retry-After: 7", "rate limit", 7),
        ("Rate limit reached. Try again in 2m", "rate limit", 120),
        ("429 insufficient_quota", "quota", None),
        ("Not logged in", "login", None),
        ("Error 529: overloaded", "overload", None),
        ("prompt is too long", "too long", None),
        ("Disk quota exceeded", "crash", None),
        ('  File "a.py", line 429\n    check("usage limit")\nKeyError: 401', "crash", None),
    ],
)
def test_a_failing_exit_has_a_cause_and_no_answer(ask, stderr, cause, wait):
    reply = ask({"command": "echo fine; cat >&2; exit 1"}, stderr)
    assert (reply.text, reply.failure.cause, reply.failure.retry_after) == ("", cause, wait)
    assert stderr.strip() in reply.failure.message


def test_silence_is_a_failure_unless_the_call_edits(ask):
    assert ask({"command": "echo ' '"}).failure.cause == "empty answer"
    assert ask({"command": "true"}, write=True).failure is None
    assert ask({"command": "true"}, write=True, schema={}).failure.cause == "empty answer"


def test_half_an_answer_is_none(ask):
    reply = ask({"command": "echo half; sleep 300"}, timeout=0.2)
    assert (reply.text, reply.failure.cause) == ("", "timeout")
    assert "signal 9" in ask({"command": "echo half; kill -9 $$"}).failure.message


def test_a_command_that_cannot_start_is_a_failure(ask, tmp_path):
    assert ask({"command": "cat"}, folder=tmp_path / "gone").failure.cause == "crash"
    assert "{model}" in ask({"command": "cat {model}"}).failure.message


def test_json_output_must_be_json(ask):
    entry = {"command": "cat", "output": "json"}
    assert ask(entry, 'log line\n{"a": 1}').text == '{"a": 1}'
    assert ask(entry, "no json").failure.cause == "invalid answer"


@pytest.mark.parametrize(
    "entry", [{"output": "claude-json"}, {"output": "json"}, {"preset": "claude"}], ids=str
)
def test_claudes_json_is_unwrapped_and_its_errors_count(ask, entry):
    reply = ask(entry | {"jsonCommand": printing(CLAUDE_RESULT)})
    assert (reply.text, reply.usage.cost) == ("hi", 0.25)
    error = CLAUDE_RESULT | {"is_error": True, "result": "Not logged in"}
    assert ask(entry | {"jsonCommand": printing(error)}).failure.cause == "login"


def test_a_preset_with_its_command_overridden_may_print_plain_text(ask):
    assert ask({"preset": "claude", "command": "cat"}).text == "hello"


def test_claude_gets_a_list_schema_in_the_form_that_it_takes(ask):
    script = (
        "import json, sys; name, = json.loads(sys.argv[1])['properties'];"
        "print(json.dumps({'type': 'result', 'structured_output': {name: [1]}}))"
    )
    entry = {"schemaCommand": ["{python}", "-c", script, "{schema}"], "output": "claude-json"}
    assert ask(entry, schema={"type": "array"}).text == "[1]"


def test_codex_events_give_the_answer_and_an_estimated_cost(ask):
    command = printing(
        {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": "hi"}},
        {"type": "turn.completed", "usage": {"input_tokens": 900, "output_tokens": 100}},
    )
    reply = ask({"command": command, "output": "codex-json", "model": "gpt-5"})
    assert (reply.text, reply.usage.tokens, reply.usage.estimated) == ("hi", 1000, True)
