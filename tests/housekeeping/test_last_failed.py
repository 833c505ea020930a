"""`--lf` continues a workflow's last run, with that run's options."""

import importlib
import json
import shutil

import pytest

from pytest_dynworkflow.model.run import CallRecord, ItemRecord, Run, StepRecord
from pytest_dynworkflow.reports.next_step import continue_command
from tests.support.projects import FLOW, XDIST

# pytester unloads what a run has imported, and the next run would meet two copies of a class.
importlib.import_module("pytest_dynworkflow.pytest_plugin.session")

WORK = """
    TASK = param("task", "default")

    @each(number=range(3))
    def work(number, agent):
        return agent("a", f"say {TASK} {number}", inputs=[])
"""


@pytest.fixture
def project(sandbox):
    sandbox.workflow(WORK)
    sandbox.commit()
    return sandbox


@pytest.fixture
def run(project):
    """Run pytest in this process, which is quicker."""
    return lambda *words: project.pytester.runpytest_inprocess(*words)


def settings(project):
    return json.loads((project.folder() / "run.json").read_bytes())["settings"]


def test_settings_and_caps_reach_workers_and_outlive_cleaning(project, run, monkeypatch):
    agents = project.outside / "agents.json"
    agents.write_text(json.dumps({"agents": {"mine": {"command": project.command}}}), "utf-8")
    monkeypatch.chdir(project.root / "workflows")
    given = ["--wf-set", "task=mine", f"--wf-agents={agents}", "--wf-agent", "mine"]
    assert run("flow.py", *given, "-o", "wf_max_calls=1", "--wf-journal", "../kept").ret == 2
    monkeypatch.chdir(project.root)
    project.git("clean", "-xfdq")
    run(FLOW, "--lf", "--wf-plan").stdout.fnmatch_lines(["task = 'mine'"])
    result = project.run("--lf", *XDIST)
    result.stdout.fnmatch_lines(["taken over: --wf-max-calls 1 --wf-set task=mine *journal kept*"])
    assert (result.ret, project.new_calls()) == (2, 2)
    project.run("--lf", "-n2", "--wf-max-calls=5").stdout.fnmatch_lines(["*forked*", "*passed*"])
    assert sorted(project.prompts()) == [f"say mine {number}" for number in range(3)]


def test_the_command_line_wins_and_a_plain_run_takes_over_nothing(project, run, monkeypatch):
    monkeypatch.setenv("WF_CONCURRENCY", "3")
    run(FLOW, "--wf-max-calls=0", "--wf-no-apply")
    monkeypatch.delenv("WF_CONCURRENCY")
    project.write("pytest.ini", "[pytest]\naddopts = --wf-max-calls=9")
    names = ("max_calls", "apply", "concurrency")
    for words, expected in [
        (["--lf"], [0, False, 3]),
        (["--lf", "-o", "wf_concurrency=2"], [0, False, 2]),
        ([], [9, True, None]),
        (["--lf"], [9, True, None]),
    ]:
        run(FLOW, *words)
        assert [settings(project)[name] for name in names] == expected


def test_a_rehearsal_is_continued_but_hides_no_unfinished_run(project, run):
    run(FLOW, "--wf-agent=fake")
    assert (run(FLOW, "--lf").ret, project.new_calls()) == (0, 0)
    run(FLOW, "--wf-max-calls=1")
    run(FLOW, "--wf-agent=fake")
    assert (run(FLOW, "--lf").ret, project.new_calls()) == (2, 2)


def test_a_journal_picks_its_own_last_run(project, run):
    for number in (1, 2):
        run(FLOW, f"--wf-journal=shards/{number}", f"--wf-shard={number}/2", "--wf-max-calls=0")
    run(FLOW, "--lf", "--wf-journal=shards/1", "--wf-max-calls=0")
    assert settings(project)["shard"] == [1, 2]


def test_a_secret_is_taken_from_its_variable_or_asked_for(project, run, monkeypatch):
    secret = "made-up-0123456789"
    monkeypatch.setenv("SERVICE_TOKEN", secret)
    run(FLOW, "--wf-set", f"task={secret}", "--wf-max-calls=0")
    result = run(FLOW, "--lf", "--wf-max-calls=1")
    assert project.prompts() == [f"say {secret} 0"]
    assert secret not in result.stdout.str()
    monkeypatch.delenv("SERVICE_TOKEN")
    run(FLOW, "--lf").stderr.fnmatch_lines(["*secrets are not stored. Add --wf-set task=...*"])
    run(FLOW, "--lf", "--wf-set", f"task=https://me:{secret}@host", "--wf-max-calls=0")
    assert run(FLOW, "--lf").ret == pytest.ExitCode.USAGE_ERROR
    stored = (project.root / ".git/dynworkflow/jobs").iterdir()
    assert not any(secret.encode() in path.read_bytes() for path in stored)


def test_a_run_that_left_only_its_run_folder_is_continued(project, run, monkeypatch):
    monkeypatch.chdir(project.root / "workflows")
    run("flow.py", "--wf-set=task=mine", "-o", "wf_max_calls=2", "--wf-journal=../kept")
    monkeypatch.chdir(project.root)
    shutil.rmtree(project.root / ".git/dynworkflow")
    assert run(FLOW, "--lf").ret == 0
    assert project.prompts() == [f"say mine {number}" for number in range(3)]
    assert settings(project)["max_calls"] == 2


def test_workflows_with_different_options_are_not_continued_together(project, run):
    project.workflow("@once\ndef other(): ...", "workflows/other.py")
    run("workflows", "--wf-set=task=mine", "--wf-max-calls=0")
    assert run("workflows", "--lf").ret == pytest.ExitCode.INTERRUPTED
    assert run("workflows/other.py", "--lf", "--wf-max-calls=1").ret == 0
    run("workflows", "--lf").stderr.fnmatch_lines(["*Name one at a time*"])
    assert project.prompts() == []


def test_without_a_path_it_runs_no_workflow_and_says_what_to_type(project, run):
    run(FLOW, "--wf-max-calls=0")
    run("--lf", "-q").stdout.fnmatch_lines([f"*runs only when it is named: pytest {FLOW} --lf"])
    assert project.prompts() == []
    run(FLOW)
    run("--lf").stdout.no_fnmatch_line("*only when it is named*")


def ended(*items, command=(), **fields):
    steps = [StepRecord("work", "each"), StepRecord("gate", "gather")]
    run = Run("id", FLOW, "/", 0.0, ["pytest", FLOW, *command], steps=steps, **fields)
    run.items = {str(number): item for number, item in enumerate(items)}
    return run


def failed(step, cause, reason="", *, asked=True):
    calls = [CallRecord(1, "a", "a", 0.0, state="answered")] if asked else []
    return ItemRecord(step, step, step, "failed", reason, cause, calls=calls)


NOT_RUN = ItemRecord("work", "work", "work", "not run")


@pytest.mark.parametrize(
    ("run", "helps"),
    [
        (ended(NOT_RUN, stopped="the cap", exit_code=2), True),
        (ended(failed("work", "gate")), True),
        (ended(failed("gate", "crash")), True),
        (ended(failed("work", "error", "`make` was killed from outside; run again")), True),
        (ended(failed("work", "gate", asked=False), NOT_RUN, stopped="-x"), True),
        (ended(failed("work", "gate", asked=False)), False),
        (ended(failed("gate", "gate"), NOT_RUN), False),
        (ended(failed("work", "error", "KeyError: 'x'")), False),
        (ended(failed("work", "unknown model")), False),
        (ended(NOT_RUN, stopped="no such agent", exit_code=4), False),
    ],
)
def test_it_is_suggested_only_where_it_can_help(run, helps):
    assert (continue_command(run) is not None) == helps


@pytest.mark.parametrize(
    ("command", "settings", "suggested"),
    [
        (["-n2", "--wf-fresh", "--lf"], {}, "-n2 --lf"),
        (["--wf-set", "a=[masked KEY]", "--wf-set=b=[masked KEY]", "-x"], {}, "-x --lf"),
        (["--", "other.py"], {}, "--lf -- other.py"),
        (["-pno:cacheprovider"], {"cache": None, "journal": "/j"}, "-pno:cacheprovider"),
    ],
)
def test_the_suggested_command_can_be_pasted(command, settings, suggested):
    run = ended(NOT_RUN, command=command, settings=settings)
    assert continue_command(run) == f"pytest {FLOW} {suggested}"
