"""Cleaning loses no answer and no record of a landing, and a live job is not run twice."""

import contextlib
import io
import json
import shutil

import pytest

from pytest_dynworkflow.cli.main import main
from tests.support.projects import FORKED, wait_for

EDITS = """
    @each(name=["a", "b"])
    def edit(name, agent):
        orders = f"if slow-{name} await go\\nappend {name} line"
        agent("a", orders, may_write=name, inputs=[name])
"""


@pytest.fixture
def project(sandbox):
    sandbox.workflow(EDITS)
    sandbox.write("a", "")
    sandbox.write("b", "")
    sandbox.write("tests/test_unit.py", "def test_unit(): ...")
    sandbox.commit()
    return sandbox


@pytest.fixture
def halfway(project):
    """A live run that has landed the first edit, and waits for its second answer."""
    project.flag("slow-b").touch()
    process = project.start()
    wait_for(lambda: len(project.prompts()) == 2)
    project.new_calls()
    yield process
    process.kill()
    process.wait()


def dynworkflow(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(said):
        return main(list(arguments)), said.getvalue()


def test_cleaning_after_a_kill(project, halfway):
    halfway.kill()
    halfway.wait()
    project.flag("go").touch()
    project.git("clean", "-xfdq")
    assert (project.run().ret, project.new_calls()) == (0, 1)
    project.pytest("tests", "--cache-clear").assert_outcomes(passed=1)
    shutil.rmtree(project.root / ".pytest_cache")
    assert (project.run().ret, project.new_calls()) == (0, 0)
    assert project.read("a") == project.read("b") == "line\n"
    project.git("clean", "-xfdq")
    assert [dynworkflow("undo", "flow")[0] for _ in "ba"] == [0, 0]
    assert project.git("status", "--short") == ""


def test_cleaning_during_a_run_and_a_second_run_beside_it(project, halfway):
    project.git("clean", "-xfdq")
    refused = project.run(*FORKED, "--cache-clear")
    assert refused.ret == pytest.ExitCode.USAGE_ERROR
    refused.stderr.fnmatch_lines([f"*flow.py is already running*process {halfway.pid}*"])
    assert "still running" in dynworkflow("undo")[1]
    project.run("--wf-plan").stdout.fnmatch_lines(["*plan for*"])
    project.workflow("@once\ndef other(): ...", "workflows/other.py")
    assert project.pytest("workflows/other.py").ret == 0
    project.git("clean", "-xfdq")
    project.flag("go").touch()
    assert halfway.wait(60) == 0
    assert project.statuses() == {"edit[a]": "passed", "edit[b]": "passed"}
    assert project.git("status", "--short").split() == ["M", "a", "M", "b"]
    assert (project.run().ret, project.new_calls()) == (0, 0)


def test_shards_run_at_once_with_journals_of_their_own(sandbox):
    sandbox.workflow('@once\ndef ask(agent): agent("a", "await go\\nsay so")')
    shards = [sandbox.start(f"--wf-shard={n}/2", f"--wf-journal=shards/{n}") for n in (1, 2)]
    try:
        wait_for(lambda: len(sandbox.prompts()) == 2)
        refused = sandbox.run("--wf-shard=2/2", "--wf-journal=shards/1")
    finally:
        sandbox.flag("go").touch()
    refused.stderr.fnmatch_lines(["*already running*--wf-journal of their own*"])
    assert [shard.wait(60) for shard in shards] == [0, 0]


def test_clearing_the_cache_on_the_workflows_run_forgets_answers_but_not_landings(project):
    project.run()
    project.git("clean", "-xfdq")
    cleared = project.run("--cache-clear", "--wf-max-calls=0")
    cleared.stdout.fnmatch_lines(["*dropped 2 paid answers*"])
    project.git("clean", "-xfdq")
    project.new_calls()
    project.run(*FORKED).stdout.fnmatch_lines(["*Edits of an earlier run are in place*"])
    assert project.new_calls() == 2
    assert [dynworkflow("undo")[0] for _ in range(2)] == [0, 0]
    assert project.git("status", "--short") == ""


def test_records_beside_the_run_folders_are_moved_to_safety(project):
    project.run()
    shutil.move(project.root / ".git/dynworkflow/landings", project.folder(".landings"))
    project.run()
    project.git("clean", "-xfdq")
    assert dynworkflow("undo")[0] == 0
    assert json.loads(dynworkflow("status", "--json")[1]) == []
    assert project.git("status", "--short") == ""
