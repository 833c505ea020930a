import json
import sqlite3
import sys
import sysconfig
from contextlib import closing
from pathlib import Path

import pytest

from pytest_dynworkflow.cli import installation
from pytest_dynworkflow.journal.store import Journal
from tests.support import cli_homes
from tests.support.model_server import ModelServer

AGENTS = ".dynamic-workflows/agents.json"
COMMAND = Path(sysconfig.get_path("scripts"), "dynworkflow")


def test_new_lists_every_example_and_copies_one(sandbox, dynworkflow):
    examples = Path(__file__).parents[2] / "example_workflows"
    listed = [line.split()[0] for line in dynworkflow("new").out.split("\n\n")[0].splitlines()]
    assert listed == sorted(path.stem for path in examples.glob("*.py"))
    assert not (sandbox.root / "workflows").exists()

    dynworkflow("new", "review_codebase")
    dynworkflow("new", "workflows/audit.py", "--from", "review_codebase")
    original = (examples / "review_codebase.py").read_text(encoding="utf-8")
    assert sandbox.read("workflows/review_codebase.py") == original
    assert sandbox.read("workflows/audit.py") == original


def test_the_minimal_workflow_runs_with_the_printed_command(sandbox, dynworkflow, monkeypatch):
    (sandbox.root / "pytest.ini").unlink()
    sandbox.write("src/a.js", "let a\n")
    monkeypatch.chdir(sandbox.root / "src")
    rehearse = dynworkflow("new", "mine").out.partition("Rehearse:")[2].splitlines()[0]
    assert sandbox.pytester.run(*rehearse.split()).ret == 0
    assert sandbox.statuses("mine")["ask[src/a.js]"] == "passed"


def test_new_never_overwrites(sandbox, dynworkflow):
    sandbox.write("workflows/mine.py", "mine")
    agents = sandbox.read(AGENTS)
    said = dynworkflow("new", "mine")
    assert (said.code, sandbox.read("workflows/mine.py")) == (1, "mine")
    assert "exists" in said.err
    assert dynworkflow("new", "other").code == 0
    assert sandbox.read(AGENTS) == agents


def test_new_configures_the_clis_that_it_finds(sandbox, dynworkflow, program):
    (sandbox.root / AGENTS).unlink()
    assert "No agent CLI" in dynworkflow("new", "first").out
    assert not (sandbox.root / AGENTS).exists()
    program("pi", "")
    program("codex", "")
    dynworkflow("new", "second")
    assert json.loads(sandbox.read(AGENTS)) == {"agents": {"default": "codex", "pi": "pi"}}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["../up"], "cannot name a workflow"),
        (["json"], "try json_workflow"),
        (["mine", "--from", "review_dif"], "did you mean 'review_diff'"),
    ],
)
def test_new_refuses(sandbox, dynworkflow, arguments, message):
    said = dynworkflow("new", *arguments)
    assert said.code == 1
    assert message in said.err
    assert not (sandbox.root / "workflows").exists()


def test_doctor_names_versions_and_changes_nothing(sandbox, dynworkflow, program, monkeypatch):
    program("claude", '[ "$*" = --version ] && echo "2.1.0 (Claude Code)"')
    program("codex", "echo codex-cli 0.9.1")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-secret-value")
    sandbox.agents(default="claude", other={"command": sandbox.command})
    before = sorted(sandbox.root.rglob("*"))
    said = dynworkflow("doctor")
    assert said.code == 0
    for text in ("default: claude 2.1.0", "installed: codex 0.9.1", "git version", "pays per use"):
        assert text in said.out
    assert "a-secret-value" not in said.out
    assert (sorted(sandbox.root.rglob("*")), sandbox.prompts()) == (before, [])


def test_doctor_names_every_fix_at_once(sandbox, dynworkflow, program):
    program("claude", "exit 1")
    sandbox.agents(default="claude", skeptic="codex")
    sandbox.write("pytest.ini", "[pytest]\nwf_max_calls = many\n")
    sandbox.write(".pytest_cache", "a file")
    said = dynworkflow("doctor")
    assert said.code == 1
    for text in ("reinstall claude", "@openai/codex", "whole number", "WF_JOURNAL", "4 problems"):
        assert text in said.out


def test_doctor_reports_bad_files_and_leaves_them(sandbox, dynworkflow):
    sandbox.write(AGENTS, '{"agents": {"default": "cladue"}}')
    sandbox.write("damaged.db", "not a database" * 100)
    said = dynworkflow("doctor", "--wf-journal", "damaged.db")
    assert "did you mean 'claude'" in said.out
    assert "cannot be read" in said.out
    assert sandbox.read("damaged.db") == "not a database" * 100

    Journal.open(sandbox.root / "newer.db").close()
    with closing(sqlite3.connect("newer.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "newer" in dynworkflow("doctor", "--wf-journal", "newer.db").out.replace("newer.db", "")


def test_doctor_without_git_or_an_agent(sandbox, program):
    (sandbox.outside / "bin/git").unlink()
    (sandbox.root / AGENTS).unlink()
    result = sandbox.pytester.run(COMMAND, "doctor")
    assert (result.ret, result.errlines) == (1, [])
    result.stdout.fnmatch_lines(
        ["FIX*Install git*", "FIX*no agent*", "*@anthropic-ai/claude-code*"]
    )


def test_a_broken_ini_file_gets_a_message(sandbox):
    sandbox.write("pytest.ini", "addopts = -q\n")
    result = sandbox.pytester.run(COMMAND, "status")
    assert result.ret == 1
    assert len(result.errlines) == 1
    assert "pytest.ini" in result.errlines[0]


def test_smoke_pays_each_time_and_ignores_the_projects_test_set_up(sandbox):
    sandbox.write("pytest.ini", "[pytest]\naddopts = --cov src\n")
    sandbox.write("conftest.py", "import not_installed")
    sandbox.write(
        "agent.py",
        """
        import sys
        prompt = sys.stdin.read()
        print(file=open(sys.argv[1], "a"))
        word = '{"word": "red", "letters": 3}'
        print("smoke" if "single" in prompt else word if "count its" in prompt else "true")
        """,
    )
    calls = sandbox.flag("count")
    sandbox.agents(default={"command": [sys.executable, "agent.py", str(calls)]})
    for total in (4, 8):
        assert sandbox.pytester.run(COMMAND, "smoke").ret == 0
        assert len(calls.read_bytes()) == total
    assert sandbox.pytester.run(COMMAND, "status").outlines == ["No runs yet."]


def test_smoke_fails_with_the_agents_own_words(sandbox):
    sandbox.agents(default={"command": "echo out of order >&2; exit 3"})
    result = sandbox.pytester.run(COMMAND, "smoke")
    assert result.ret == 1
    assert "out of order" in result.stdout.str()


@pytest.mark.external
def test_smoke_on_a_real_cli(sandbox):
    def model(request):
        if request.schema is None:
            return {"text": "Smoke"}
        value = {"word": "red", "letters": 3} if "count its" in request.text else True
        return cli_homes.answer(value)(request)

    with ModelServer(model) as server:
        env = cli_homes.prepare("codex", server.url, sandbox.outside / "home")
        sandbox.agents(default={"preset": "codex", "env": env})
        assert sandbox.pytester.run(COMMAND, "smoke").ret == 0
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("record", "source"),
    [
        (None, None),
        ({"url": "file:///gone/plugin.whl"}, None),
        ({"url": Path(__file__).parent.as_uri()}, str(Path(__file__).parent)),
        (
            {"url": "https://example.com/r", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "git+https://example.com/r@abc",
        ),
    ],
)
def test_the_source_is_what_the_installer_recorded(tmp_path, monkeypatch, record, source):
    metadata = tmp_path / "pytest_dynworkflow-9.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: pytest-dynworkflow\n", encoding="utf-8")
    if record:
        (metadata / "direct_url.json").write_text(json.dumps(record), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    assert installation.source() == source
