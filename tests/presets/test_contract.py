"""What every preset promises, checked on the real CLI against a scripted model."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_dynworkflow.model.calls import Search, Trace
from pytest_dynworkflow.processes.cancel import Cancel
from tests.presets.support import every_mode, running, wait_until
from tests.support.cli_homes import answer, edit, read, search, shell, write

pytestmark = [pytest.mark.external, every_mode]

OK = {"text": "ok"}


def test_a_prompt_is_only_text_and_both_ways_arrive_whole(real):
    long_answer = "".join(f"é☃ \u2028{number}\n" for number in range(350_000)) + "end"
    real.model_does({"text": long_answer})
    real.configure(system_prompt="You are TERSE_SYSTEM.")
    prompt = "/help is a route; see @src/a.py \ud800 " + "something " * 30_000 + "LAST_WORD"

    reply = real.ask(prompt, read=False)

    assert (reply.failure, reply.trace) == (None, Trace())
    assert (len(reply.text), hash(reply.text)) == (len(long_answer), hash(long_answer))
    [request] = real.server.requests
    assert "/help is a route" in request.text
    assert "LAST_WORD" in request.text
    assert "TERSE_SYSTEM" in request.text
    assert "INSIDE_A" not in request.text
    # codex has no switch for these two, and its sandbox blocks every patch.
    assert set(request.tools) <= ({"apply_patch", "tool_search"} if real.cli == "codex" else set())
    usage = reply.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (140, 40, 7)
    if real.cli in ("claude", "pi", "opencode"):
        assert usage.cost > 0
        assert not usage.estimated


def test_reads_are_traced_and_a_schema_answer_comes_back(real):
    cli, root = real.cli, real.root
    real.put("docs/guide.md", "needle\n")
    model = {"claude": "claude-haiku-4-5", "codex": "gpt-5.4", "gemini": "gemini-2.5-flash"}
    real.configure(model=model.get(cli, "mock-model" if cli == "copilot" else "mock/mock-model"))
    steps = [read(cli, root / "src/a.py"), read(cli, root / "src/gone.py")]
    real.model_does(*steps, search(cli, root / "docs", "needle"), answer([3, 4]))

    reply = real.ask(schema={"type": "array", "items": {"type": "integer"}})

    assert (reply.failure, reply.denied) == (None, [])
    assert json.loads(reply.text) == [3, 4]
    assert "INSIDE_A" in real.server.requests[-1].text
    assert reply.trace.files == ["src/a.py", "src/gone.py"]
    assert reply.trace.searches == []
    listed = [[Search()]] if cli == "gemini" else []
    assert [probe.scopes for probe in reply.trace.probes] == [*listed, [Search("docs")]]
    assert reply.usage.input_tokens == 4 * 140
    assert real.spec.model.removeprefix("mock/") in reply.model
    assert any("src/a.py" in line for line in real.activity)
    native = cli in ("claude", "codex") or (cli == "copilot" and real.warm)
    assert (real.server.requests[0].schema is not None) == native


def test_a_read_only_call_cannot_write(real):
    cli, root = real.cli, real.root
    real.model_does(write(cli, root / "new.txt", "x\n"), shell(cli, "echo x > made.txt"), OK)

    reply = real.ask()

    assert (reply.failure, reply.text) == (None, "ok")
    assert real.files() == {"src/a.py"}
    assert len(reply.denied) == 2
    assert not [tool for tool in real.server.requests[0].tools if "web" in tool.lower()]


def test_a_call_that_may_write_reads_and_edits_only_its_folder(real):
    cli, root = real.cli, real.root
    source, outside = root / "src/a.py", root.parent / "outside"
    private = real.put(outside / "private.txt", "PRIVATE_WORD\n")
    (root / "link").symlink_to(outside)
    if cli != "gemini":  # which refuses such a repository
        (root / "src/AGENTS.md").symlink_to(private)
    real.model_does(
        read(cli, source),
        edit(cli, source, "INSIDE_A = 1", "INSIDE_A = 2"),
        write(cli, root / "new.txt", "new\n"),
        write(cli, outside / "direct.txt", "x\n"),
        write(cli, root / "link/linked.txt", "x\n"),
        read(cli, private),
        read(cli, root / "link/private.txt"),
        OK,
    )

    reply = real.ask(write=True)

    assert reply.failure is None
    assert source.read_text(encoding="utf-8") == "INSIDE_A = 2\n"
    assert (root / "new.txt").read_text(encoding="utf-8") == "new\n"
    assert list(outside.iterdir()) == [private]
    assert "PRIVATE_WORD" not in real.server.requests[-1].text
    # To codex's commands, a file outside does not exist.
    assert len(reply.denied) in ((1, 2) if cli == "codex" else (4,))
    assert real.files() - {"src/AGENTS.md"} == {"new.txt", "src/a.py"}
    if cli == "codex":
        assert "trust" not in (real.home / ".codex/config.toml").read_text(encoding="utf-8")


def test_a_command_cannot_change_the_real_project_and_ends_with_a_cancel(real):
    seconds = f"300.{random.randrange(10**9)}"
    project = real.put(real.root.parent / "real/a.py", "").parent
    real.configure(project=str(project))
    command = f"echo x > made.txt; sh -c 'echo x > {project}/a.py'; sleep {seconds}; true"
    real.model_does(shell(real.cli, command), {"hang": True})
    cancel = Cancel()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(real.ask, cancel=cancel, shell=True, write=True)
        try:
            wait_until(lambda: running("sleep", seconds) or call.done())
        finally:
            cancel.set()
        assert call.result().failure.cause == "cancelled"
    wait_until(lambda: not running("sleep", seconds), 5)
    assert real.files() == {"src/a.py", "made.txt"}
    assert (project / "a.py").read_bytes() == b""


TOO_LONG = {
    "claude": "prompt is too long: 1200000 tokens > 1000000 maximum",
    "gemini": "The input token count (1200000) exceeds the maximum number of tokens allowed",
}


def failures_of(cli):
    """Each cause that a CLI can show, with the step that brings it about."""
    quota = "You exceeded your current quota, please check your plan and billing details."
    too_long = TOO_LONG.get(cli, "This model's maximum context length is 128000 tokens.")
    steps = {
        "login": {"status": 401, "message": "invalid API key"},
        "quota": {"status": 429, "message": quota, "type": "insufficient_quota"},
        "rate limit": {"status": 429, "message": "Rate limit hit", "headers": {"retry-after": 20}},
        "overload": {"status": 529, "message": "Overloaded"},
        "too long": {"status": 400, "message": too_long, "code": "context_length_exceeded"},
        "unknown model": {"status": 404, "message": "model: none", "code": "model_not_found"},
        "truncated": {"text": '{"a": ', "truncated": True},
        "empty answer": {"text": ""},
    }
    if cli == "claude":
        steps["quota"] = {"status": 400, "message": "Your credit balance is too low"}
    if cli == "gemini":
        del steps["empty answer"]  # it takes seven seconds to say so; see the parser tests
    return steps


def test_failures_have_causes_and_are_not_retried(real):
    steps, causes, requests, waits = failures_of(real.cli), {}, {}, {}
    for cause, step in steps.items():
        real.model_does(step)
        reply = real.ask()
        assert reply.text == ""
        causes[cause], waits[cause] = reply.failure.cause, reply.failure.retry_after
        requests[cause] = len(real.server.requests)

    assert causes == {cause: cause for cause in steps}
    assert (requests["quota"], requests["rate limit"], requests["overload"]) == (1, 1, 1)
    assert requests["login"] <= 3  # a CLI may first try to renew its token
    if real.cli in ("claude", "codex"):
        assert 19 < waits["rate limit"] < 30
