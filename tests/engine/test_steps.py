"""Steps, their items and their outcomes."""

import json
import sys
import xml.etree.ElementTree as ET

import pytest

from tests.support.projects import (
    ALONE,
    FLOW,
    FORKED,
    XDIST,
    every_mode,
    one_at_a_time,
    with_workers,
)

CHAIN = """
    from pydantic import BaseModel

    class Word(BaseModel):
        file: str
        text: str

    @pytest.fixture
    def shout(word):
        return word.text.upper()

    @each(file=files("src/*.txt"))
    def split(file, agent):
        for text in agent("reader", f"read {file}", inputs=[file]).split():
            yield Word(file=file, text=text)

    @each(word=split)
    def judge(word: Word, shout):
        if word.text == "no":
            reject("it says no")
        return shout

    @gather(words=judge)
    def gate(words, report):
        report.table("Words", [{"word": word} for word in words])
        return words
"""


@pytest.mark.parametrize(
    ("mode", "in_a_worker", "started_afresh"),
    [(ALONE, False, False), (FORKED, True, sys.platform != "linux"), (XDIST, True, True)],
    ids=["alone", "forked", "xdist"],
)
def test_each_mode_has_the_workers_that_it_names(sandbox, in_a_worker, started_afresh):
    sandbox.workflow("""
        import sys

        @once
        def where(worker_id):
            return [worker_id != "master", "pytest" not in sys.orig_argv]
    """)
    sandbox.run()
    assert sandbox.items()["where"]["results"] == [[in_a_worker, started_afresh]]


@every_mode
def test_results_flow_through_real_items_in_a_stable_order(sandbox):
    sandbox.write("src/a.txt", "one no two")
    sandbox.write("src/b.txt", "three")
    sandbox.workflow(CHAIN)
    result = sandbox.run("-v", "--junitxml=junit.xml")
    assert result.ret == 0
    assert result.parseoutcomes() == {"passed": 6, "rejected": 1}
    assert sandbox.items()["gate"]["results"] == [["ONE", "TWO", "THREE"]]
    cases = [case.get("name") for case in ET.parse(sandbox.root / "junit.xml").iter("testcase")]
    assert sorted(cases) == sorted(sandbox.items())
    assert sum(name.startswith("judge[src/a.txt-") for name in cases) == 3
    assert sandbox.new_calls() == 2
    assert sandbox.run().ret == 0
    assert sandbox.new_calls() == 0


@every_mode
def test_dead_verifiers_make_the_run_red_and_the_gather_partial(sandbox):
    sandbox.workflow("""
        @once
        def find():
            yield from range(18)

        @each(n=find)
        def verify(n, agent):
            return agent("skeptic", "say real" if n < 3 else "exit 1")

        @gather(kept=verify)
        def gate(kept):
            return [len(kept), len(kept.missing)]
    """)
    result = sandbox.run()
    assert result.ret == 1
    assert result.parseoutcomes() == {"failed": 15, "passed": 4, "partial": 1}
    result.stdout.fnmatch_lines(["*verify*3 of 18*"])
    assert sandbox.items()["gate"]["results"] == [[3, 15]]
    assert sandbox.items()["verify[7]"]["cause"] == "crash"
    assert "pytest_dynworkflow/" not in result.stdout.str()


def test_a_failure_two_steps_up_is_missing_too_and_passes_no_results(sandbox):
    sandbox.workflow("""
        @each(n=[1, 2, 3])
        def first(n):
            yield n
            assert n != 2
            if n == 3:
                pytest.skip("not today")

        @each(n=first)
        def second(n):
            return n

        @gather(numbers=second)
        def gate(numbers):
            assert not numbers.missing
    """)
    result = sandbox.run()
    assert sandbox.items()["gate"]["missing"] == ["first[2]", "first[3]"]
    assert [name for name in sandbox.items() if name.startswith("second")] == ["second[1]"]
    result.stdout.fnmatch_lines(["*gather is partial*"])


@with_workers
def test_no_barrier_and_no_queue_behind_a_slow_item(sandbox):
    sandbox.workflow("""
        @each(n=range(8))
        def first(n, agent):
            agent("a", "await all-done\\nsay late" if n == 0 else f"say {n}")
            return n

        @each(n=first)
        def second(n, agent):
            agent("a", f"touch second-{n}\\nsay ok")
            if n == 7:
                agent("a", "\\n".join(f"await second-{i}" for i in range(1, 7)) + "\\nsay ok")
                agent("a", "touch all-done\\nsay ok")
    """)
    assert sandbox.run().parseoutcomes() == {"passed": 16}


@one_at_a_time
def test_started_chains_finish_before_new_ones_open(sandbox):
    sandbox.workflow("""
        @each(n=[1, 2])
        def first(n, agent):
            return agent("a", f"say first {n}") and n

        @each(n=first)
        def second(n, agent):
            agent("a", f"say second {n}")
    """)
    sandbox.run()
    assert sandbox.prompts() == ["say first 1", "say second 1", "say first 2", "say second 2"]


@with_workers
def test_a_crashed_worker_fails_only_its_own_item(sandbox):
    sandbox.workflow("""
        import os

        @each(n=range(4))
        def work(n, worker_id):
            assert worker_id.startswith("gw")
            if n == 1:
                os._exit(3)
    """)
    result = sandbox.run("-n", "1")
    assert result.parseoutcomes() == {"failed": 1, "passed": 3}
    result.stdout.fnmatch_lines(["*crashed while running*work[[]1]*"])


@every_mode
def test_plain_tests_other_workflows_and_ordinary_tests_share_a_run(sandbox):
    sandbox.write(
        "conftest.py",
        f"""
        import pytest

        @pytest.fixture(scope="module")
        def shared(request):
            yield request.module.__name__
            open({str(sandbox.flag("ended"))!r}, "a").close()
    """,
    )
    sandbox.write(
        "tests/test_plain.py",
        """
        import pytest

        @pytest.mark.parametrize("word", ["a", "b"])
        def test_asks(word, agent, shell, report, shared):
            assert agent("any", f"say {word}").strip() == word
            assert shell(["git", "--version"], check=True).stdout.startswith("git")
            assert shared == "test_plain"
            report.metric("length", 1)
    """,
    )
    sandbox.write("tests/test_usual.py", "def test_ok(shared, tmp_path): pass\ndef test_bad(): 1/0")
    sandbox.workflow("""
        @pytest.mark.parametrize("twice", [False, True])
        @each(n=[1, 1])
        def work(n, twice, shared):
            assert shared == "flow"
    """)
    result = sandbox.pytest("workflows", "tests")
    assert result.parseoutcomes() == {"failed": 1, "passed": 7}
    assert sorted(sandbox.items()) == [
        f"work[{n}-{t}]" for n in ("1", "1~2") for t in (False, True)
    ]
    assert list(sandbox.items("test_plain")) == ["test_asks[a]", "test_asks[b]"]
    assert sandbox.flag("ended").exists()


@every_mode
def test_a_session_fixture_that_fails_at_the_end_is_not_green(sandbox):
    sandbox.workflow("""
        @pytest.fixture(scope="session")
        def service():
            yield
            raise OSError("could not stop")

        @once
        def work(service): ...
    """)
    result = sandbox.run()
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*could not stop*"])


@pytest.mark.parametrize("arguments", [(), (".",), ("-n", "2"), ("-o", "testpaths=workflows")])
def test_a_run_that_names_no_workflow_spends_nothing(sandbox, arguments):
    source = """
        @each(file=files("nothing/*"))
        def test_step(file, agent):
            agent("a", "say hi")

        def test_plain(agent):
            agent("a", "say hi")

        def test_usual(): ...
    """
    sandbox.workflow(source, "workflows/test_flow.py")
    sandbox.pytest(*arguments).assert_outcomes(passed=1, skipped=1)
    assert sandbox.prompts() == []
    assert not (sandbox.root / ".dynamic-workflows" / "runs").exists()


@every_mode
def test_a_suite_with_fixtures_of_the_same_names_is_left_alone(sandbox, mode):
    sandbox.write("their_plugin.py", "import pytest\n@pytest.fixture\ndef shell(): return 'theirs'")
    sandbox.write("tests/test_own.py", "def test_it(shell): assert shell == 'theirs'")
    result = sandbox.pytest("-p", "their_plugin", "tests/test_own.py")
    result.assert_outcomes(passed=1)
    assert (" workers [1 item]" in result.stdout.str()) == bool(mode)
    assert not (sandbox.root / ".dynamic-workflows" / "runs").exists()


def test_files_are_found_from_a_subfolder_without_an_ini_file(sandbox, monkeypatch):
    (sandbox.root / "pytest.ini").unlink()
    sandbox.write("src/a.txt", "text")
    sandbox.workflow("""
        from pathlib import Path

        @each(file=files("src/*"))
        def look(file: Path, agent):
            return agent("a", f"say {file.read_text()}").strip()
    """)
    assert sandbox.run().ret == 0
    monkeypatch.chdir(sandbox.root / "workflows")
    assert sandbox.pytest("flow.py").ret == 0
    assert sandbox.items()["look[src/a.txt]"]["results"] == ["text"]
    assert len(sandbox.prompts()) == 1


def test_params_are_typed(sandbox):
    sandbox.workflow("""
        NAME = param("name", None, choices=["x"])
        GIVEN = [param("n", 1), param("on", False), param("globs", ["a"]), NAME]

        @once
        def show():
            return [*GIVEN, param("late", 0.5)]
    """)
    settings = ["n=3", "on=yes", "globs=x/*.{a,b},y", "late=2"]
    sandbox.run(*(f"--wf-set={setting}" for setting in settings))
    assert sandbox.items()["show"]["results"] == [[3, True, ["x/*.{a,b}", "y"], None, 2.0]]


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ('@each(f=files("*.rs"))\ndef s(f): ...', (), "*.rs*"),
        ("@each(f=[])\ndef s(f): ...", (), "*source of step s is empty*"),
        ("@each(f=[1])\ndef s(g): ...", (), "*needs a parameter 'f'*"),
        ("@each(f=[object()])\ndef s(f): ...", (), "*cannot become JSON*"),
        ('n = param("n", 1)\n@once\ndef s(): ...', ("--wf-set=m=1",), "*m: no such param*has: n"),
        ('n = param("n", 1)\n@once\ndef s(): ...', ("--wf-set=n=x",), "*n=x: needs*int*"),
        ("@once\ndef s(agent): ...", ("--wf-agent=cladue",), "*unknown agent 'cladue'*"),
        ("@once\ndef s(): ...", ("--wf-max-calls=many",), "*--wf-max-calls needs a whole*"),
        ('@once\ndef s(agent): agent("a", "x")', ("--wf-max-cost=1",), "*cost*is unknown*"),
        (
            '@each(n=[1, 2])\ndef s(n, agent): agent("a", "x", schema={"type": 3})',
            ("-n3",),
            "*chema*",
        ),
    ],
)
def test_bad_input_gets_one_message_before_any_call(sandbox, source, arguments, message):
    sandbox.workflow(source)
    result = sandbox.run(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
    assert sandbox.prompts() == []


def test_a_result_that_is_no_json_or_never_ends_fails_its_item(sandbox):
    sandbox.workflow("""
        import itertools

        @once
        def odd():
            return {"lock": object()}

        @once
        def endless():
            yield from itertools.count()

        @once
        def number():
            return "many"

        @each(n=number)
        def typed(n: int): ...
    """)
    assert sandbox.run().ret == 1
    reasons = {name: item["reason"] for name, item in sandbox.items().items()}
    assert "'lock'" in reasons["odd"] and "cannot become JSON" in reasons["odd"]
    assert "does it ever end" in reasons["endless"]
    assert "is no valid int" in reasons["typed[many]"]


@every_mode
def test_rounds_see_their_history_and_can_end_the_loop(sandbox):
    sandbox.workflow("""
        @once
        def start():
            return 10

        @rounds(9, start=start)
        def climb(history, start):
            if len(history) == 1:
                reject("no gain")
            if len(history) == 3:
                history.stop()
            return max([start, *history.results]) + 1

        @gather(heights=climb)
        def top(heights):
            return [heights, [round.reason for round in heights.rejected]]
    """)
    assert sandbox.run().ret == 0
    assert sandbox.items()["top"]["results"] == [[[11, 12, 13], ["no gain"]]]


@every_mode
def test_hooks_receive_each_call_and_the_finished_run(sandbox):
    sandbox.write(
        "conftest.py",
        """
        import json
        seen = []

        def pytest_dynworkflow_call(item, call, prompt, answer):
            seen.append([item.name, call.state, prompt, answer.strip()])

        def pytest_dynworkflow_finished(run, folder):
            assert (folder / "report.md").exists()
            (folder / "seen.json").write_text(json.dumps([run.exit_code, seen]))
    """,
    )
    sandbox.workflow('@once\ndef ask(agent): agent("a", "say hi")')
    for state in ("answered", "replayed"):
        sandbox.run()
        seen = json.loads((sandbox.folder() / "seen.json").read_text(encoding="utf-8"))
        assert seen == [0, [["ask", state, "say hi", "hi"]]]


def test_a_command_of_a_workflow_starts_no_second_workflow(sandbox):
    sandbox.workflow(f"""
        import sys

        @once
        def outer(shell):
            inner = shell([sys.executable, "-m", "pytest", "{FLOW}"])
            assert inner.exit_code == 4 and "no second workflow" in inner.stderr
    """)
    assert sandbox.run().ret == 0


def test_secrets_and_control_codes_stay_out_of_pytests_own_output(sandbox, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "tok-0123456789")
    sandbox.workflow("""
        import os

        @once
        def leak():
            text = os.environ["SERVICE_TOKEN"] + "\\x1b[2J\\n::error::forged" + "x" * 1_000_000
            print(text)
            raise ValueError(text)
    """)
    output = sandbox.run("--junitxml=junit.xml").stdout.str() + sandbox.read("junit.xml")
    assert "tok-0123456789" not in output and "\x1b[2J" not in output
    assert "\n::error" not in output
    assert len(output) < 200_000
