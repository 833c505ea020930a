"""Beside popular plugins, which live in an environment of their own."""

import os

import pytest

from tests.ecosystem.installs import environment
from tests.support.projects import FLOW, FORKED

pytestmark = pytest.mark.external
PLUGINS = ("cov", "timeout", "randomly", "rerunfailures", "asyncio", "sugar")
SETTINGS = """
    [pytest]
    testpaths = tests
    filterwarnings = error
    addopts = --cov=app --cov-fail-under=100 --reruns=1 --strict-markers --force-sugar
    pythonpath = .
    timeout = 0.2
    asyncio_mode = auto
    asyncio_default_fixture_loop_scope = function
"""
WORKFLOW = """
    import os, time

    @pytest.fixture
    async def word():
        return "hi"

    @each(n=[1, 2])
    def slow(n, agent, word):
        time.sleep(0.3)
        return agent("a", f"say {word} {n}")

    @each(text=slow)
    def judge(text):
        if "2" in text:
            reject("no")

    async def test_async(agent):
        assert agent("a", "say async")
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory, dist):
    plugins = (f"pytest-{name}" for name in PLUGINS)
    return environment(tmp_path_factory.mktemp("plugins"), dist["wheel"], *plugins)


@pytest.fixture
def run(sandbox, python):
    sandbox.write("pytest.ini", SETTINGS)
    sandbox.write("app.py", "def used():\n    return 1\n")
    return lambda *arguments: sandbox.pytester.run(python, "-m", "pytest", *arguments, timeout=120)


@pytest.mark.parametrize(
    ("arguments", "workers"),
    [
        ((), ""),
        ((*FORKED, "-p", "no:rerunfailures", "-o", "addopts=--cov=app --force-sugar"), "forked"),
        (("-n", "1"), "started by xdist"),
    ],
    ids=["alone", "forked", "xdist"],
)
def test_settings_for_unit_tests_leave_a_workflow_alone(sandbox, run, arguments, workers):
    sandbox.write(".coverage", "the suite's data")
    sandbox.workflow(WORKFLOW)
    result = run(FLOW, *arguments)
    assert result.ret == 0
    assert sorted(sandbox.statuses().values()) == [*["passed"] * 4, "rejected"]
    assert workers in result.stdout.str()
    assert sandbox.read(".coverage") == "the suite's data"


def test_a_timeout_mark_applies_and_a_failure_is_not_rerun(sandbox, run):
    sandbox.workflow("""
        @pytest.mark.timeout(2)
        @once
        def stuck(agent):
            agent("a", "touch started\\nawait never")
    """)
    assert run(FLOW).ret == 1
    assert sandbox.items()["stuck"]["cause"] == "timeout"
    assert len(sandbox.prompts()) == 1
    with pytest.raises(ProcessLookupError):
        os.kill(int(sandbox.flag("started").read_text(encoding="utf-8")), 0)


def test_the_suite_keeps_its_coverage_threshold(sandbox, run):
    sandbox.write("tests/conftest.py", "import pytest\n@pytest.fixture\ndef agent(): ...")
    sandbox.write("tests/test_it.py", "import app\ndef test_it(agent): ...")
    result = run("tests", "-o", "timeout=0")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*Required test coverage of 100% not reached*"])
