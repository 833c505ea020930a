"""Attempts, budgets, back-off and the end of calls."""

import itertools
import json
import os
import signal

import psutil
import pytest

from tests.support.projects import (
    every_mode,
    is_alive,
    one_at_a_time,
    wait_for,
    with_workers,
)

MANY = """
    @each(n=range(12))
    def ask(n, agent):
        return agent("a", f"{param('order', '')}\\nsay {n}", inputs=[])

    @gather(answers=ask)
    def gate(answers): ...
"""


def test_a_bad_answer_goes_back_a_bounded_number_of_times(sandbox):
    sandbox.workflow("""
        @once
        def mended(agent):
            return agent("a", 'say ["BAD"]\\nrepaired say Here: ```json [1] ```', schema=list[int])

        @once
        def hopeless(agent):
            agent("a", "say never", schema={"type": "object"})

        @once
        def silent(agent):
            agent("a", "nothing")

        @once
        def slow(agent):
            agent("a", "await never", timeout=0.3)

        @once
        def retried(agent):
            return agent("a", "first once exit 1\\nsay fine", retries=1).strip()
    """)
    sandbox.run()
    items = sandbox.items()
    seen = {name: (i["cause"], len(i["calls"][0]["attempts"])) for name, i in items.items()}
    assert seen == {
        "mended": (None, 2),
        "hopeless": ("invalid answer", 3),
        "silent": ("empty answer", 1),
        "slow": ("timeout", 1),
        "retried": (None, 2),
    }
    assert items["mended"]["results"] == [[1]]


@every_mode
def test_the_call_cap_is_exact_and_the_next_run_continues(sandbox):
    sandbox.workflow(MANY)
    result = sandbox.run("--wf-max-calls=5")
    assert (result.ret, sandbox.new_calls()) == (2, 5)
    assert list(sandbox.statuses().values()).count("not run") == 7
    assert sandbox.statuses()["gate"] == "partial"
    assert (sandbox.run("--wf-max-calls=7").ret, sandbox.new_calls()) == (0, 7)


def test_a_step_cannot_swallow_a_budget_stop(sandbox):
    sandbox.workflow("""
        @once
        def ask(agent):
            try:
                parallel(lambda: reject("no"), lambda: agent("a", "say hi"))
            except Exception:
                pass
    """)
    assert sandbox.run("--wf-max-calls=0").ret == 2


@every_mode
def test_concurrency_holds_across_workers_and_parallel(sandbox):
    log = sandbox.flag("log")
    # Two calls must meet. The sleep only gives a third the chance to overlap them.
    prompt = f"append {log} +1\nawait-lines {log} 2\nsleep 0.2\nappend {log} -1\nsay ok"
    sandbox.workflow(f"""
        @each(n=range(4))
        def ask(n, agent):
            parallel(*[lambda: agent("a", {prompt!r})] * 3)
    """)
    assert (sandbox.run("--wf-concurrency=2").ret, sandbox.new_calls()) == (0, 12)
    changes = map(int, log.read_text(encoding="utf-8").split())
    assert max(itertools.accumulate(changes)) == 2


@every_mode
def test_a_quota_wall_stops_calls_at_once(sandbox, mode):
    sandbox.workflow(MANY)
    result = sandbox.run("--wf-set=order=complain Error: quota exceeded")
    assert result.ret == 2
    assert sandbox.new_calls() <= (3 if mode else 1)
    assert set(sandbox.statuses().values()) == {"not run", "partial"}
    result.stdout.fnmatch_lines(["*default stopped (quota)*"])


@every_mode
def test_a_fallback_takes_over_and_its_answers_replay(sandbox):
    spent = {"preset": "fake", "options": {"rules": [{"fail": "quota"}]}, "fallback": "spare"}
    sandbox.agents(default=spent, spare={"command": sandbox.command})
    sandbox.workflow(MANY)
    result = sandbox.run()
    assert (result.ret, sandbox.new_calls()) == (0, 12)
    result.stdout.fnmatch_lines(["*spare took over*"])
    assert (sandbox.run().ret, sandbox.new_calls()) == (0, 0)


# No answer comes before the first refusal. The time that an answer takes only gives a run that
# does not slow down the chance to be refused again.
TWO_AT_A_TIME = """
import fcntl, pathlib, sys, time

folder = pathlib.Path(__file__).parent
with open(folder / "calls.jsonl", "a") as log:
    print('""', file=log)
for slot in "ab":
    held = open(folder / f"slot-{slot}", "w")
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        continue
    while not (folder / "refused").exists():
        time.sleep(0.01)
    time.sleep(0.15)
    print("ok")
    sys.exit()
(folder / "refused").touch()
sys.exit("429 Too Many Requests: rate limit exceeded")
"""


@with_workers
def test_a_rate_limit_slows_the_whole_run(sandbox):
    script = sandbox.outside / "limited.py"
    script.write_text(TWO_AT_A_TIME, encoding="utf-8")
    sandbox.agents(default={"command": [*sandbox.command[:3], str(script)]})
    sandbox.workflow(MANY.replace("12", "30"))
    assert sandbox.run("-n", "8").ret == 0
    assert 30 < sandbox.new_calls() < 45


@one_at_a_time
def test_token_and_cost_caps_stop_new_calls(sandbox):
    usage = {"input_tokens": 90, "output_tokens": 10}
    reply = {"type": "result", "is_error": False, "result": "ok", "total_cost_usd": 0.25}
    sandbox.agents(default={"command": sandbox.command, "output": "claude-json"})
    sandbox.workflow(f"""
        @each(n=range(9))
        def ask(n, agent):
            agent("a", "say " + {json.dumps({**reply, "usage": usage})!r})
    """)
    assert (sandbox.run("--wf-max-cost=0.6").ret, sandbox.new_calls()) == (2, 3)
    assert (sandbox.run("--wf-max-tokens=200").ret, sandbox.new_calls()) == (2, 2)
    plan = sandbox.run("--wf-plan")
    plan.stdout.fnmatch_lines(["5 answers would replay", "estimate*4 calls*$1.00*"])


@every_mode
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_run_and_answers_are_kept(sandbox, number):
    sandbox.workflow("""
        @once
        def ask(agent):
            agent("a", "say kept")
            prompts = [f"touch pid-{n}\\nawait go\\nsay ok" for n in (0, 1)]
            parallel(*[lambda p=p: agent("a", p) for p in prompts])

        @gather(asked=ask)
        def gate(asked): ...
    """)
    process = sandbox.start()
    flags = [sandbox.flag(f"pid-{n}") for n in (0, 1)]
    wait_for(lambda: all(flag.exists() and flag.stat().st_size for flag in flags))
    family = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert process.wait(60) == (-number if number == signal.SIGKILL else 2)
    wait_for(lambda: not any(map(is_alive, family)))
    if number != signal.SIGKILL:
        assert sandbox.statuses() == {"ask": "not run", "gate": "not run"}
        assert "Traceback" not in sandbox.flag("output").read_text(encoding="utf-8")
    sandbox.new_calls()
    sandbox.flag("go").touch()
    assert (sandbox.run("--lf").ret, sandbox.new_calls()) == (0, 2)


@every_mode
def test_a_plan_calls_nothing_and_changes_nothing(sandbox):
    sandbox.workflow(MANY)
    result = sandbox.run("--wf-plan")
    assert (result.ret, sandbox.new_calls()) == (0, 0)
    result.stdout.fnmatch_lines(["agent for a: default*", "ask (@each): 12 items", "0 answers*"])
    assert not sandbox.folder().exists()
    assert not list(sandbox.root.rglob("journal*"))


@with_workers
def test_items_that_wait_get_every_worker_whatever_the_cores(sandbox):
    sandbox.write("conftest.py", "import os\nos.cpu_count = lambda: 1")
    sandbox.workflow(f"""
        import pathlib, time

        @each(n=range(8))
        def meet(n):
            folder = pathlib.Path({str(sandbox.outside)!r})
            (folder / f"here-{{n}}").touch()
            deadline = time.monotonic() + 60
            while len(list(folder.glob("here-*"))) < 8:
                assert time.monotonic() < deadline
                time.sleep(0.01)
    """)
    sandbox.run("-n8").assert_outcomes(passed=8)


def test_a_run_deletes_the_oldest_run_folders(sandbox):
    sandbox.workflow("@once\ndef nothing(): ...")
    shelf = sandbox.folder(".history") / "flow"
    for number in range(1, 13):
        sandbox.write(shelf / f"{number:06}-20270101-000000" / "run.json", "{}")
    sandbox.run().assert_outcomes(passed=1)
    assert sorted(int(path.name[:6]) for path in shelf.iterdir()) == list(range(3, 13))
