"""A workflow inside a project that has a pytest set-up of its own."""

import sys
import xml.etree.ElementTree as ET

import pytest

from tests.support.projects import FLOW, FORKED, XDIST, both_modes, every_mode

CHAIN = '''
    def documented():
        """
        >>> 1 + 1
        2
        """

    @each(n=[1, 2])
    def first(n, agent):
        print("asking", n)
        return agent("a", f"say {n}", schema=int)

    @each(n=first)
    def second(n):
        if n == 2:
            reject("too many")
        return n

    @gather(numbers=second)
    def gate(numbers):
        assert numbers == [1]
'''
CHAIN_OUTCOMES = {"passed": 4, "rejected": 1}


@every_mode
def test_a_strict_project(sandbox, mode):
    sandbox.write(
        "pytest.ini",
        """
        [pytest]
        testpaths = tests
        markers = slow
        filterwarnings = error
        faulthandler_timeout = 100
        addopts = --strict-markers --strict-config --import-mode=importlib --doctest-modules
            -m "not slow" -k "not slow" --deselect tests/test_x.py --durations=3 -rA
        """
        + ("strict = true\n" if pytest.version_tuple >= (9,) else ""),
    )
    sandbox.workflow(CHAIN)
    result = sandbox.run(*mode, "-W", "error", "--junitxml=junit.xml")
    assert result.parseoutcomes() == {"passed": 5, "rejected": 1}
    assert len(list(ET.parse(sandbox.root / "junit.xml").iter("testcase"))) == 6
    assert "selection" not in result.stdout.str().lower()
    assert "fork()" not in result.stderr.str()


@every_mode
def test_the_faulthandler_timer_is_started_for_tests_and_not_for_steps(sandbox, mode):
    sandbox.write(
        "conftest.py",
        """
        import faulthandler

        import pytest

        TIMERS = []
        faulthandler.dump_traceback_later = lambda seconds, **others: TIMERS.append(seconds)

        @pytest.fixture
        def timers():
            yield TIMERS
            TIMERS.clear()
        """,
    )
    sandbox.workflow("@each(n=[1, 2])\ndef work(n, timers): assert timers == []")
    sandbox.write("test_it.py", "def test_it(timers): assert timers == [50]")
    sandbox.run("test_it.py", "-o", "faulthandler_timeout=50", *mode).assert_outcomes(passed=3)


def test_a_doctest_run_does_not_hide_an_empty_source(sandbox):
    sandbox.workflow('@each(f=files("*.rs"))\ndef s(f): ...')
    sandbox.run("--doctest-modules").stderr.fnmatch_lines(["*.rs*"])


@pytest.mark.parametrize(
    "arguments",
    [
        ("-p", "no:xdist", "-p", "no:cacheprovider", "-p", "no:logging"),
        ("-p", "no:terminal", *FORKED),
        ("-s", "--setup-show"),
    ],
    ids=" ".join,
)
def test_pytests_own_switches(sandbox, arguments):
    sandbox.workflow(CHAIN)
    result = sandbox.run(*arguments)
    assert result.ret == 0
    assert sandbox.statuses()["gate"] == "passed"
    if "--setup-show" in arguments:
        result.stdout.fnmatch_lines(["*SETUP*agent*", "*first[[]1] (fixtures used*asking 1*"])


NATIVE = pytest.version_tuple >= (9,)


@pytest.mark.parametrize(
    ("name", "table"),
    [("tox.ini", "pytest"), ("pyproject.toml", "tool.pytest.ini_options")]
    + [("pyproject.toml", "tool.pytest")] * NATIVE,
)
def test_settings_in_each_kind_of_file(sandbox, name, table):
    (sandbox.root / "pytest.ini").unlink()
    sandbox.write(name, f"[{table}]\nwf_max_calls = 7\nwf_max_cost = 2.5\nwf_concurrency = 2\n")
    sandbox.workflow("@once\ndef work(): ...")
    sandbox.run("--wf-plan").stdout.fnmatch_lines(["caps: 7 calls, $2.5, 2 at once"])


def test_a_setting_that_is_no_number_is_named(sandbox):
    sandbox.workflow("@once\ndef work(): ...")
    result = sandbox.run("-o", "wf_max_calls=many")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*wf_max_calls*many*"])


def test_a_value_that_is_a_path_does_not_move_the_project(sandbox):
    (sandbox.root / "pytest.ini").unlink()
    sandbox.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--theirs')")
    sandbox.workflow(CHAIN)
    journal = str(sandbox.flag("answers"))
    for calls in (2, 0):
        result = sandbox.run("--wf-journal", journal, "--wf-agent", "default", "--theirs=1")
        result.stdout.fnmatch_lines([f"rootdir: {sandbox.root}"])
        assert (result.ret, sandbox.new_calls()) == (0, calls)


def test_pdb_stops_in_the_step_and_only_for_failures(sandbox):
    sandbox.workflow("""
        @each(n=[1, 2])
        def work(n, agent):
            secret = n * 21
            agent("a", "exit 1") if n == 2 else reject("no")
    """)
    command = [sys.executable, "-m", "pytest", FLOW, "--pdb"]
    result = sandbox.pytester.run(*command, stdin=b"p secret\nc\n", timeout=120)
    assert result.stdout.str().count("entering PDB") == 1
    result.stdout.fnmatch_lines(["(Pdb) 42"])
    assert sandbox.statuses() == {"work[1]": "rejected", "work[2]": "failed"}


def test_stepwise_stops_at_a_failure_and_skips_nothing_that_never_ran(sandbox):
    sandbox.workflow(CHAIN.replace('print("asking", n)', "assert n == 1"))
    assert sandbox.run("--sw").ret == pytest.ExitCode.INTERRUPTED
    listed = sandbox.run("--collect-only", "-q", "--lf")
    listed.stdout.fnmatch_lines(["*first[[]1]", "*first[[]2]", "*second[[][*]]", "*gate"])
    sandbox.workflow(CHAIN)
    assert sandbox.run("--sw").parseoutcomes() == CHAIN_OUTCOMES
    assert len(sandbox.prompts()) == 2


@both_modes
def test_marks_ids_and_subtests(sandbox, mode, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "tok-0123456789")
    sandbox.workflow("""
        import os

        @each(n=[
            pytest.param(1, id="one"),
            pytest.param(2, marks=pytest.mark.xfail(reason="known")),
            pytest.param(3, marks=[pytest.mark.skip]),
            pytest.param(4, marks=pytest.mark.xfail(strict=True)),
            pytest.param(5, marks=pytest.mark.xfail),
        ])
        def work(n):
            assert n != 2
            return reject("no") if n == 5 else n

        @each(n=[6, 7])
        def parts(n, request):
            if pytest.version_tuple < (9,):
                assert n == 6
                return n
            subtests = request.getfixturevalue("subtests")
            with subtests.test("skipped"):
                pytest.skip()
            with subtests.test("checked"):
                assert n == 6, os.environ["SERVICE_TOKEN"]
            return n

        @gather(whole=work, parted=parts)
        def gate(whole, parted):
            return [*whole, *parted]
    """)
    result = sandbox.run(*mode)
    assert result.ret == 1
    assert "tok-0123456789" not in result.stdout.str()
    assert sandbox.statuses() == {
        **{"work[one]": "passed", "work[2]": "skipped", "work[3]": "skipped"},
        **{"work[4]": "failed", "work[5]": "rejected", "parts[6]": "passed"},
        **{"parts[7]": "failed", "gate": "partial"},
    }
    assert sandbox.items()["gate"]["results"] == [[1, 6]]


def test_a_mark_filter_in_addopts_that_drops_every_step_says_so(sandbox):
    sandbox.workflow(CHAIN)
    result = sandbox.run("-o", "addopts=-m unit")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["-m 'unit' in addopts leaves out every step*"])


def test_workflows_outside_the_rootdir_and_in_the_root_folder(sandbox):
    sandbox.workflow(CHAIN, "here.py")
    outside = [sandbox.flag(name) for name in ("one.py", "two.py")]
    for path in outside:
        sandbox.workflow(CHAIN, path)
    result = sandbox.pytest(*outside, "here.py", "--rootdir=.", "-c", "pytest.ini", "-v", *XDIST)
    assert result.parseoutcomes() == {"passed": 12, "rejected": 3}
    result.stdout.fnmatch_lines(["*two.py::second[[]1]*"])


def test_a_symlink_leads_to_the_same_answers(sandbox):
    sandbox.write("notes.txt", "old")
    sandbox.workflow("""
        @each(n=[1, 2])
        def work(n, agent):
            assert n == 2 or open("notes.txt").read() == "old"
            agent("a", f"say {n}", inputs=[])
    """)
    link = sandbox.flag("link")
    link.symlink_to(sandbox.root)
    assert sandbox.run().ret == 0
    assert sandbox.pytest(link / FLOW).ret == 0
    assert len(sandbox.prompts()) == 2
    sandbox.write("notes.txt", "new")
    sandbox.pytest(f"{link / FLOW}::work[2]")
    assert sandbox.statuses()["work[1]"] != "passed"


def test_two_workflows_of_one_name_are_refused(sandbox):
    for folder in "ab":
        sandbox.workflow(CHAIN, f"{folder}/flow.py")
    result = sandbox.pytest("a", "b", "--import-mode=importlib")
    result.stderr.fnmatch_lines(["*same folder; rename one*"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@once\ndef s(:", "*SyntaxError*"),
        ("@once\ndef s(agent): agent('a', 'x')\n1 / 0", "*ZeroDivisionError*"),
        ("class TestIt:\n    @once\n    def s(self): ...", "*step s is inside a class*"),
        ("@each(n=[pytest.param(1, 2)])\ndef s(n): ...", "*pytest.param takes one value*"),
        ("@once\ndef s(agent): parallel(lambda: agent('a', 'exit 1'), int)", "*exited*"),
        (
            "class Plain: ...\n@once\ndef s(agent): agent('a', 'say 1')\n"
            "@each(n=s)\ndef t(n, agent): agent('a', 'x', schema=list[Plain])",
            "*flow.py:7: invalid schema*",
        ),
    ],
    ids=["syntax", "import", "class", "param", "agent", "schema"],
)
def test_an_error_shows_none_of_our_code(sandbox, source, message):
    sandbox.workflow(source)
    result = sandbox.pytest("workflows", *FORKED)
    assert result.ret not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    output = pytest.LineMatcher(result.outlines + result.errlines)
    output.fnmatch_lines([message])
    output.no_fnmatch_line("*pytest_dynworkflow/*.py*")
    output.no_fnmatch_line("*traceback entries are hidden*")
    assert sandbox.prompts() == [] or "parallel" in source


@pytest.mark.parametrize("home", ["conftest.py", "wrapping.py"])
def test_a_fixture_can_wrap_ours_for_tests_in_classes(sandbox, home):
    sandbox.write(
        home,
        """
        import pytest

        @pytest.fixture
        def agent(agent):
            return lambda word: agent("a", f"say {word}").strip().upper()

        @pytest.fixture
        def shout(agent):
            return agent("hi")
        """,
    )
    sandbox.write(
        "tests/test_it.py", "class TestIt:\n    def test_a(self, shout): assert shout == 'HI'"
    )
    plugin = ["-p", "wrapping"] if home == "wrapping.py" else []
    sandbox.pytest("tests", *plugin).assert_outcomes(passed=1)
    assert sandbox.statuses("test_it") == {"TestIt::test_a": "passed"}


ORDINARY = {
    "tests/conftest.py": """
        import pytest

        @pytest.fixture(name="agent")
        def theirs():
            return "theirs"
    """,
    "tests/test_a.py": '''
        import pytest
        from pytest_dynworkflow import Finding

        SAMPLE = """
        @each(n=[1])
        def step(n): ...
        """

        def helper(shell): ...

        @pytest.fixture
        def report():
            return "theirs"

        def test_own(agent, report):
            assert agent == report == "theirs"

        @pytest.mark.parametrize("n, workspace", [(1, "x")])
        def test_fails(n, workspace):
            assert not workspace
    ''',
    "tests/test_b.py": "def test_other(): ...",
    "tests/script.py": "from pytest_dynworkflow import Finding\n1 / 0",
}


def test_a_suite_with_no_workflow_reads_as_if_the_plugin_were_absent(sandbox):
    for name, text in ORDINARY.items():
        sandbox.write(name, text)

    def output(*arguments):
        lines = sandbox.pytest(*arguments).outlines
        return [line.partition(" in ")[0].strip("= ") for line in lines if "plugins:" not in line]

    assert "1 failed, 2 passed" in output("tests")
    for arguments in (["tests", "--lf"], ["tests", "-n1"], ["tests/test_a.py::test_own"]):
        assert output(*arguments) == output(*arguments, "-p", "no:dynworkflow")
    assert not (sandbox.root / ".dynamic-workflows" / "runs").exists()


def test_a_run_that_xdist_gets_back_counts_nothing_twice(sandbox):
    sandbox.workflow("import warnings\nwarnings.warn('old')\ndef test_a(): ...", "tests/test_a.py")
    sandbox.write("tests/test_b.py", "def test_left_out(): ...")
    sandbox.write("tests/test_c.py", "import pytest\npytest.importorskip('not_installed')")
    result = sandbox.pytest("tests", "-n1", "-k", "not left_out")
    assert result.parseoutcomes() == {"passed": 1, "skipped": 1, "warnings": 1}


@pytest.mark.parametrize("mark", ["paid", "skipif(True, reason='no key')"])
def test_a_suite_that_leaves_out_its_paid_tests_needs_no_agent(sandbox, mark):
    sandbox.agents(default={"command": ["no-such-program"]})
    source = f"@pytest.mark.{mark}\ndef test_paid(agent): agent('a', 'x')\ndef test_free(): ..."
    sandbox.workflow(source, "tests/test_it.py")
    result = sandbox.pytest("tests", "-m", "not paid", "-o", "markers=paid")
    assert (result.ret, result.parseoutcomes()["passed"]) == (0, 1)


def test_steps_are_found_under_other_names_or_else_refused(sandbox):
    sandbox.write(FLOW, "from pytest_dynworkflow import once as step\n@step\ndef work(): ...")
    factory = "def make():\n    @once\n    def made(): ...\n    return made\nwork = make()"
    sandbox.workflow(factory, "workflows/factory.py")
    sandbox.pytest("workflows").assert_outcomes(passed=2)
    sandbox.write("test_hidden.py", "from flow import step\n@step\ndef work(): ...")
    result = sandbox.pytest("test_hidden.py", "-o", "pythonpath=workflows")
    result.stdout.fnmatch_lines(["*test_hidden.py was not recognised as a workflow*"])
