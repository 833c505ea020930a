"""The event readers, on output recorded from the real CLIs against a scripted model."""

import json
import random
from pathlib import Path

import pytest

from pytest_dynworkflow.agents.catalog import preset_class
from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.presets import claude, codex
from pytest_dynworkflow.model.calls import UNTRACED, AgentSpec, Request, Search, Trace
from pytest_dynworkflow.processes.cancel import Cancel
from tests.support.cli_homes import CLIS

RECORDED = {
    cli: json.loads((Path(__file__).parent / "recorded" / f"{cli}.json").read_bytes())
    for cli in CLIS
}
CAUSES = {
    "context-too-long": "too long",
    "http-401": "login",
    "http-429": "rate limit",
    "http-500": "overload",
    "http-529": "overload",
    "quota-exhausted": "quota",
    "schema-invalid": "crash",
    "schema-rejected": "crash",
    "schema-retries-exhausted": "invalid answer",
    "truncated": "truncated",
    "unknown-model": "unknown model",
}


def parse(cli, stdout, stderr="", exit_code=0):
    transcript = preset_class(cli).transcript("/project", "/project")
    transcript.replay(stdout, stderr)
    return transcript.reply(stdout, stderr, exit_code)


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


@pytest.mark.parametrize(("cli", "case"), [(cli, case) for cli in CLIS for case in RECORDED[cli]])
def test_recorded_output(cli, case):
    recorded = RECORDED[cli][case]
    reply = parse(cli, recorded["stdout"], recorded["stderr"], recorded["exit"])
    cause = reply.failure and reply.failure.cause
    if case == "empty-answer":
        assert reply.text == ""
        assert cause in (None, "empty answer")
    else:
        assert cause == CAUSES.get(case)
        assert bool(reply.text) == (cause is None)


@pytest.mark.parametrize("cli", CLIS)
def test_output_that_breaks_off_is_never_a_partial_answer(cli):
    stdout = RECORDED[cli]["success-text"]["stdout"]
    for end in range(0, len(stdout), 23):
        reply = parse(cli, stdout[:end])
        assert reply.failure or reply.text == "hello"
    assert parse(cli, stdout[: len(stdout) // 2]).failure.cause == "crash"


def damage(value, chance):
    if chance.random() < 0.04:
        return chance.choice([None, 7, -1.5, "", "\ud800", [], {}, [None], {"type": 3}, True])
    if isinstance(value, dict):
        return {key: damage(part, chance) for key, part in value.items() if chance.random() > 0.02}
    return [damage(part, chance) for part in value] if isinstance(value, list) else value


@pytest.mark.parametrize("cli", CLIS)
def test_damaged_events_never_raise(cli):
    chance = random.Random(cli)
    for recorded in RECORDED[cli].values():
        events = [json.loads(line) for line in recorded["stdout"].splitlines()]
        for _ in range(25):
            reply = parse(cli, lines(*(damage(event, chance) for event in events)))
            assert isinstance(reply.text, str)
            assert reply.failure is None or isinstance(reply.failure.message, str)


def test_claude_result_alone_says_nothing_of_reads():
    result = json.loads(RECORDED["claude"]["success-schema"]["stdout"])
    for stdout in (json.dumps(result), json.dumps(result, indent=2), json.dumps([result])):
        reply = claude.parse_output(stdout, "", 0, "/project")
        assert (reply.text, reply.trace) == ('{"ok": true}', UNTRACED)
        assert (reply.usage.tokens, reply.usage.cost) == (147, 0.000548)


def test_claude_subscription_limit_has_its_reset_time():
    limit = {"status": "rejected", "resetsAt": 10**11}
    result = {"is_error": True, "api_error_status": 429, "result": "You've hit your limit"}
    stdout = lines({"type": "rate_limit_event", "rate_limit_info": limit}, result)
    failure = claude.parse_output(stdout, "", 1, "/project").failure
    assert failure.cause == "quota"
    assert failure.retry_after > 10**10


def test_codex_exec_survives_its_own_retry_and_a_command_in_an_unknown_folder_is_in_doubt():
    command = {"id": "1", "type": "command_execution", "command": "bash -lc 'cat src/a.py'"}
    stdout = lines(
        {"type": "error", "message": "Reconnecting... 1/5 (unexpected status 529)"},
        {"type": "item.completed", "item": command},
    )
    reply = codex.parse_output(stdout + RECORDED["codex"]["success-text"]["stdout"], "", 0, "/p")
    assert (reply.failure, reply.text) == (None, "hello")
    assert reply.trace.searches == [Search()]


def test_a_flood_through_a_file_is_ended(runner, tmp_path):
    program = tmp_path / "opencode"
    program.write_text("#!/bin/sh\nhead -c 70000000 /dev/zero\nsleep 60\n", encoding="utf-8")
    program.chmod(0o755)
    request = Request(AgentSpec("a", "opencode", binary=str(program)), "Look.", str(tmp_path), 30)

    reply = runner.run(request, Cancel(), lambda text: None)

    assert "more output than can be kept" in reply.failure.message
    assert len(reply.stdout) < 1_000_000


def test_words_in_an_answer_are_not_taken_for_errors():
    stdout = RECORDED["codex"]["success-text"]["stdout"].replace("hello", "status 401, quota")
    reply = parse("codex", stdout)
    assert (reply.failure, reply.trace) == (None, Trace())
    assert parse("codex", stdout, exit_code=9).failure.cause == "crash"


@pytest.mark.parametrize(
    ("message", "cause", "wait"),
    [
        ("Rate limit reached. Please try again in 1m30s.", "rate limit", 90),
        ("429 Quota exceeded for metric requests. Please retry in 12.5s.", "rate limit", 12.5),
        ("You've hit your usage limit. Try again in 2 hours 5 minutes.", "quota", 7500),
        ("Not logged in · Please run /login", "login", None),
        ("Segmentation fault at line 429", "crash", None),
    ],
)
def test_causes_from_text(message, cause, wait):
    failure = classify(message)
    assert (failure.cause, failure.retry_after) == (cause, wait)
