"""Long-lived processes serve many calls, and nothing of one call reaches another."""

import json
import random
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from pytest_dynworkflow.agents.warm import pool
from pytest_dynworkflow.model.calls import AgentSpec, Request
from pytest_dynworkflow.processes.cancel import Cancel
from tests.presets.support import running, wait_until, warm_modes
from tests.support.cli_homes import read, shell, write

MARK = re.compile(r"MARK\d+X")
OK = {"text": "ok"}


def echo(request):
    return {"text": " ".join(sorted(set(MARK.findall(request.text))))}


def servers(real):
    """The CLI processes that are alive, told by their HOME."""
    found = set()
    for child in psutil.Process().children():
        if child.status() != "zombie" and child.environ().get("HOME") == str(real.home):
            found.add(child)
    return found


@pytest.mark.external
@warm_modes
def test_each_call_has_its_own_conversation_folder_and_permissions(real):
    real.model_does(read(real.cli, real.root / "src/a.py"), echo)
    assert real.ask("MARK1X").text == "MARK1X"
    [first] = servers(real)

    real.model_does(echo)
    reply = real.ask("MARK2X")
    assert (reply.text, reply.trace.files, reply.usage.input_tokens) == ("MARK2X", [], 140)
    assert "INSIDE_A" not in real.server.requests[0].text
    assert servers(real) == {first}

    for name, may_write in [("granted.txt", True), ("refused.txt", False)]:
        real.model_does(write(real.cli, real.root / name, "x\n"), OK)
        real.ask(write=may_write)
        assert (real.root / name).exists() == may_write

    real.configure(cwd="src")
    real.model_does(OK)
    real.ask()
    assert str(real.root / "src") in real.server.requests[0].text

    real.runner.close()
    assert servers(real) == set()


@pytest.mark.external
@warm_modes
def test_stopping_one_call_leaves_the_others_and_a_dead_process_is_replaced(real):
    release = threading.Event()

    def model(request):
        release.wait(60)
        return echo(request)

    real.model_does(model)
    cancel = Cancel()
    with ThreadPoolExecutor(3) as threads:
        cancelled = threads.submit(real.ask, "MARK1X", cancel)
        spared = threads.submit(real.ask, "MARK2X")
        wait_until(lambda: len(real.server.requests) == 2)
        assert len(servers(real)) == (1 if real.cli in ("codex", "copilot") else 2)
        cancel.set()
        assert cancelled.result().failure.cause == "cancelled"
        assert real.ask("MARK3X", timeout=0.3).failure.cause == "timeout"
        release.set()
        assert spared.result().text == "MARK2X"

    [process] = servers(real)
    for victim in (process, *process.children(recursive=True)):
        victim.kill()
    process.wait(30)
    assert real.ask("MARK4X").text == "MARK4X"


@pytest.mark.external
@pytest.mark.parametrize("mode", ["codex-warm"])
def test_a_shared_server_ends_the_commands_of_a_cancelled_call(real):
    seconds, cancel = f"300.{random.randrange(10**9)}", Cancel()
    real.model_does(shell("codex", f"sleep {seconds}; true"), {"hang": True})
    with ThreadPoolExecutor(1) as threads:
        threads.submit(real.ask, cancel=cancel)
        wait_until(lambda: running("sleep", seconds))
        cancel.set()
    wait_until(lambda: not running("sleep", seconds), 5)
    assert len(servers(real)) == 1


@pytest.mark.external
@pytest.mark.parametrize("mode", ["claude-warm"])
def test_idle_processes_are_bounded_and_grown_ones_replaced(real, monkeypatch):
    for number in range(pool.SPARE_PROCESSES + 3):
        real.configure(system_prompt=f"Role {number}.")
        real.ask()
    before = servers(real)
    assert len(before) == pool.SPARE_PROCESSES + 1

    monkeypatch.setattr(pool, "MEASURE_EVERY", 1)
    monkeypatch.setattr(pool, "GROWTH_LIMIT", 0)
    assert real.ask().text == "ok"
    assert len(before - servers(real)) == 1


@pytest.mark.external
@pytest.mark.parametrize("mode", ["codex", "codex-warm"])
def test_codex_sends_its_own_key_variable_and_does_not_store_it(real):
    config = real.home / ".codex/config.toml"
    text = config.read_text(encoding="utf-8")
    real.put(config, text.replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true"))
    real.configure(env={**real.spec.env, "CODEX_API_KEY": "codex-key"})

    assert real.ask().text == "ok"
    assert real.server.requests[0].headers["authorization"] == "Bearer codex-key"
    assert not (real.home / ".codex/auth.json").exists()


@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_a_program_with_no_warm_mode_is_asked_once_and_sent_no_prompt(
    cli, runner, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool, "SILENCE_SECONDS", 0.2)
    recorded = json.loads((Path(__file__).parent / "recorded" / f"{cli}.json").read_bytes())
    program, heard = tmp_path / cli, tmp_path / "heard"
    program.write_text(
        f"#!{sys.executable}\nimport sys\n"
        f"log = open({str(heard)!r}, 'a', buffering=1)\n"
        "for line in sys.stdin: log.write(line.strip() + '\\n')\n"
        f"print({recorded['success-text']['stdout']!r})\n",
        encoding="utf-8",
    )
    program.chmod(0o755)
    spec = AgentSpec(cli, cli, binary=str(program), env={"HOME": str(tmp_path)})

    def ask(number):
        request = Request(spec, f"MARK{number}X", str(tmp_path), timeout=30, write=number == 0)
        return runner.run(request, Cancel(), lambda text: None)

    with ThreadPoolExecutor(4) as threads:
        replies = list(threads.map(ask, range(4)))

    assert [reply.text for reply in replies] == ["hello"] * 4
    assert all("one process per call" in reply.notice for reply in replies)
    handshake, *prompts = heard.read_text(encoding="utf-8").splitlines()
    assert "initialize" in handshake
    assert sorted(prompts) == [f"MARK{number}X" for number in range(4)]
