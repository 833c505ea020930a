"""Never pay twice, never stale, never falsely green: the cases that take an accident to reach."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest

from pytest_dynworkflow.journal.store import merge
from tests.support.projects import FLOW, FORKED, both_modes, wait_for

JOURNAL = ".pytest_cache/d/dynworkflow/journal.sqlite"
CHAIN = """
    @each(n=range(4))
    def ask(n, agent):
        return agent("finder", f"if broken-{n} exit 1\\nsay {n}", inputs=[])

    @each(answer=ask)
    def check(answer, agent):
        return agent("judge", f"if slow-{answer} await go\\nsay ok {answer}", inputs=[])

    @gather(answers=check)
    def gate(answers):
        return answers
"""
ALL = [["ok 0", "ok 1", "ok 2", "ok 3"]]


@pytest.fixture
def chain(sandbox):
    sandbox.workflow(CHAIN)
    return sandbox


def fake(*rules):
    return {"preset": "fake", "options": {"rules": list(rules)}}


def attempts(sandbox):
    return sum(len(c["attempts"]) for item in sandbox.items().values() for c in item["calls"])


def test_a_plan_names_roles_counts_replays_and_leaves_every_byte(chain):
    def snapshot():
        files = (p for p in chain.root.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
        return {path: path.read_bytes() for path in files if "v" not in path.parts}

    chain.agents(default={"command": chain.command}, judge={"command": chain.command})
    chain.flag("broken-2").touch()
    chain.run()
    before = snapshot()
    chain.new_calls()
    chain.run("--wf-plan").stdout.fnmatch_lines(
        [
            "agent for finder: default*",
            "agent for judge: judge*",
            "check (@each after ask): 3 items known so far, more are made at run time*",
            "6 answers would replay",
            "estimate from the last run: 1 call*",
        ]
    )
    chain.run("--wf-plan", "--wf-fresh").stdout.fnmatch_lines(["0 answers would replay"])
    assert (chain.new_calls(), snapshot()) == (0, before)


def test_the_call_cap_is_exact_with_parallel_and_keeps_each_answer(sandbox):
    sandbox.workflow("""
        @each(n=range(3))
        def vote(n, agent):
            return parallel(*[lambda: agent("a", "unique", inputs=[])] * 4)
    """)
    assert (sandbox.run(*FORKED, "--wf-max-calls=5").ret, sandbox.new_calls()) == (2, 5)
    assert (sandbox.run(*FORKED, "--wf-max-calls=7").ret, sandbox.new_calls()) == (0, 7)


@pytest.mark.parametrize(
    ("rule", "most", "said"),
    [
        ({"fail": "rate limit", "retryAfter": 3600}, 3, "*stopped (rate limit)*it resets at*"),
        ({"fail": "rate limit", "retryAfter": 0.01}, 12, "*stopped (rate limit)*"),
        ({"fail": "quota", "retryAfter": 1e14}, 3, "*stopped (quota)*"),
        ({"fail": "login"}, 3, "*stopped (login)*"),
    ],
    ids=["an hour", "always 429", "never", "logout"],
)
def test_an_agent_that_cannot_answer_stops_the_run(chain, rule, most, said):
    chain.edit(FLOW, "range(4)", "range(40)")
    chain.agents(default=fake(rule))
    result = chain.run(*FORKED)
    assert result.ret == 2
    assert attempts(chain) <= most
    result.stdout.fnmatch_lines([said, "continue with: pytest *--lf"])


def test_ctrl_c_ends_branches_that_wait_for_their_turn(sandbox):
    sandbox.workflow("""
        @once
        def ask(agent):
            parallel(*[lambda: agent("a", "touch started\\nawait never")] * 3)
    """)
    process = sandbox.start("--wf-concurrency=1")
    wait_for(sandbox.flag("started").exists)
    os.killpg(process.pid, signal.SIGINT)
    assert (process.wait(60), sandbox.new_calls()) == (2, 1)


def test_what_follows_a_partial_gather_is_partial_and_is_done_again(chain):
    chain.write(
        FLOW,
        chain.read(FLOW)
        + "\n@each(answers=gate)\ndef count(answers): return len(answers)"
        + "\n@gather(counts=count)\ndef last(counts): return counts",
    )
    chain.flag("broken-1").touch()
    for arguments in ((), ("--lf",)):
        assert chain.run(*arguments).ret == 1
        assert [chain.statuses()[name] for name in ("gate", "last")] == ["partial"] * 2
    chain.flag("broken-1").unlink()
    assert (chain.run("--lf").ret, chain.items()["last"]["results"]) == (0, [[4]])


def test_lf_after_sigkill_is_not_green_until_all_is_done(chain):
    chain.flag("slow-1").touch()
    process = chain.start()
    wait_for(lambda: len(chain.prompts()) == 4)
    process.kill()
    process.wait()
    chain.flag("go").touch()
    chain.new_calls()
    assert (chain.run("--lf", "--wf-max-calls=0").ret, chain.statuses()["gate"]) == (2, "partial")
    assert (chain.run("--lf", "--wf-max-calls=9").ret, chain.new_calls()) == (0, 5)
    assert chain.items()["gate"]["results"] == ALL


def test_fake_answers_never_reach_a_real_run(chain):
    assert chain.run("--wf-agent=fake").ret == 0
    chain.run("--wf-plan").stdout.fnmatch_lines(["0 answers would replay", "no estimate for*"])
    assert (chain.run("--lf", "--wf-agent=default").ret, chain.new_calls()) == (0, 8)
    assert chain.items()["gate"]["results"] == ALL


def test_a_gate_that_a_rehearsal_failed_costs_no_real_answer(sandbox):
    sandbox.workflow('@once\ndef ask(agent): assert agent("a", "say real") == "real"')
    runs = ((), ("--wf-agent=fake",), ("--lf",), ("--lf", "--wf-agent=default"))
    assert [sandbox.run(*arguments).ret for arguments in runs] == [0, 1, 1, 0]
    assert sandbox.new_calls() == 1


def test_an_item_that_starts_over_asks_afresh_only_once(sandbox):
    sandbox.workflow("""
        @once
        def edit(agent):
            agent("a", "say plan")
            agent("a", "append notes line", may_write="notes")
    """)
    for arguments in ((), ("--wf-fresh",)):
        assert (sandbox.run(*arguments).ret, sandbox.new_calls()) == (0, 2)


def test_equal_results_keep_their_own_answers_in_another_order(sandbox):
    sandbox.workflow("""
        @each(n=[1, 2][::param("direction", 1)])
        def find(n): return "same"

        @each(word=find)
        def ask(word, agent): return agent("a", "unique", inputs=[])
    """)
    answers = []
    for direction in (1, -1):
        sandbox.run(f"--wf-set=direction={direction}")
        answers.append({i["parent"]: i["results"] for i in sandbox.items().values() if i["parent"]})
    assert (answers[0], sandbox.new_calls()) == (answers[1], 2)


def test_a_file_edited_during_a_call_does_not_validate_its_answer(sandbox):
    sandbox.write("a", "before")
    sandbox.workflow("""
        @each(file=["a"])
        def ask(file, agent):
            return agent("a", "touch started\\nawait edited\\nread a\\ntouch read\\nawait back")
    """)
    process = sandbox.start()
    for awaited, text, flag in (("started", "meanwhile", "edited"), ("read", "before", "back")):
        wait_for(sandbox.flag(awaited).exists)
        sandbox.write("a", text)
        sandbox.flag(flag).touch()
    assert process.wait(60) == 0
    sandbox.run("--lf")
    assert sandbox.items()["ask[a]"]["results"] == ["before"]


def test_an_own_file_that_the_user_makes_or_removes_is_a_change(sandbox):
    sandbox.workflow('@each(file=["a"])\ndef ask(file, agent): agent("a", "say hi", inputs=[])')
    sandbox.run()
    sandbox.write("a", "new")
    sandbox.run()
    assert sandbox.new_calls() == 2


def test_a_journal_that_is_damaged_newer_or_unwritable_is_named(chain):
    journal = chain.root / JOURNAL
    journal.parent.mkdir(parents=True)
    journal.write_bytes(b"not a database" * 100)
    chain.run().stdout.fnmatch_lines(["*journal was damaged*set aside*", "*9 passed*"])
    assert [p.read_bytes()[:3] for p in journal.parent.glob("*.damaged-*")] == [b"not"]
    connection = sqlite3.connect(journal)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    chain.new_calls()
    result = chain.run()
    assert (result.ret, chain.new_calls()) == (pytest.ExitCode.USAGE_ERROR, 0)
    result.stderr.fnmatch_lines(["*journal.sqlite was written by a newer*"])
    result = chain.run("-o", "cache_dir=pytest.ini/cache", "-v")
    result.stdout.fnmatch_lines(["*cannot be kept*", "*ask*PASSED*"])


@both_modes
def test_an_edit_does_not_land_while_its_answer_cannot_be_kept(sandbox, mode):
    sandbox.write(
        "conftest.py",
        """
        import os
        from pytest_dynworkflow.journal import answers, store

        def refuse(*arguments, **options):
            raise store.JournalFailed("disk is full")

        if "FULL" in os.environ:
            answers.AnswerTable.add = refuse
        """,
    )
    sandbox.workflow('@once\ndef edit(agent): agent("a", "append notes line", may_write="notes")')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FULL", "yes")
        result = sandbox.run(*mode)
    assert (result.ret, sandbox.statuses()) == (2, {"edit": "not run"})
    result.stdout.fnmatch_lines(["*disk is full*"])
    assert (sandbox.run().ret, sandbox.read("notes")) == (0, "line\n")


def test_no_secret_is_stored_and_answers_that_hold_one_replay(sandbox, monkeypatch):
    secret = "sk-0123456789-abcdefghij"
    monkeypatch.setenv("SERVICE_TOKEN", secret)
    sandbox.workflow("""
        import os

        @once
        def ask(agent, report):
            report.log("." * 985 + os.environ["SERVICE_TOKEN"])
            return agent("a", "say " + os.environ["SERVICE_TOKEN"])

        @gather(answers=ask)
        def gate(answers):
            assert answers == [os.environ["SERVICE_TOKEN"]]
    """)
    for calls in (1, 0):
        assert (sandbox.run().ret, sandbox.new_calls()) == (0, calls)
    files = [path for path in sandbox.root.rglob("*") if path.is_file()]
    assert [path for path in files if secret[:12].encode() in path.read_bytes()] == []


def test_a_shallow_clone_gets_the_fix_for_since(sandbox, monkeypatch):
    sandbox.workflow('@each(file=files("*.txt"))\ndef read(file): ...')
    sandbox.commit()
    for branch, start in (("base", "HEAD"), ("topic", "HEAD~")):
        sandbox.git("checkout", "-q", "-b", branch, start)
        sandbox.write(f"{branch}.txt", branch)
        sandbox.commit()
    clone = sandbox.outside / "clone"
    sandbox.git("clone", "-q", "--depth=1", "--no-single-branch", sandbox.root.as_uri(), clone)
    monkeypatch.chdir(clone)
    result = sandbox.run("--wf-since=origin/base")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*shallow clone lacks the merge base*--unshallow*"])


def test_shards_in_separate_checkouts_merge_into_one_gate(chain):
    journals = [chain.flag(f"shard-{index}.sqlite") for index in (1, 2)]
    for index, journal in enumerate(journals, 1):
        checkout = shutil.copytree(chain.root, chain.flag(f"checkout-{index}"))
        command = [FLOW, f"--wf-shard={index}/2", f"--wf-journal={journal}"]
        subprocess.run([sys.executable, "-m", "pytest", *command], cwd=checkout, check=True)
    assert chain.new_calls() == merge(chain.root / JOURNAL, journals) == 8
    assert (chain.run().ret, chain.new_calls(), chain.items()["gate"]["results"]) == (0, 0, ALL)
    run = json.loads((chain.folder() / "run.json").read_text(encoding="utf-8"))
    assert run["complete"]


@pytest.mark.parametrize("left_behind", ["d/dynworkflow/journal.sqlite", "notes.txt"])
def test_git_never_sees_the_journal(sandbox, left_behind):
    """The cache folder is there without pytest's .gitignore, as after a full disk."""
    sandbox.workflow("@once\ndef ask(agent): agent('a', 'say hello')")
    sandbox.write(f".pytest_cache/{left_behind}", "")
    sandbox.run().assert_outcomes(passed=1)
    seen = sandbox.git("status", "--short", "--untracked-files=all")
    assert "journal" not in seen
    assert (".pytest_cache" in seen) == (left_behind == "notes.txt")


SIGNAL_AT = {
    "fork": "os.register_at_fork(before=once)",
    "thread": """
def start(self, start=threading.Thread.start):
    start(self)
    once()

threading.Thread.start = start
""",
    "reports": "pytest_sessionfinish = pytest.hookimpl(tryfirst=True)(lambda: once())",
    "end": "def pytest_unconfigure(): once()",
}


@pytest.mark.parametrize("moment", SIGNAL_AT)
def test_ctrl_c_around_the_items_is_neither_lost_nor_cuts_the_reports_off(sandbox, moment):
    once = "def once(left=[1]):\n    left and left.pop() and signal.raise_signal(signal.SIGINT)"
    sandbox.write(
        "conftest.py", f"import os, pytest, signal, threading\n{once}\n{SIGNAL_AT[moment]}"
    )
    sandbox.workflow("@once\ndef ask(agent): agent('a', 'say hello')")
    result = sandbox.run("-n2")
    too_late = moment in ("reports", "end")
    assert result.ret == (pytest.ExitCode.OK if too_late else pytest.ExitCode.INTERRUPTED)
    assert sandbox.new_calls() == too_late
    assert sandbox.statuses() == {"ask": "passed" if too_late else "not run"}
