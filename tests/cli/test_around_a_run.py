import json
import os
import signal
import webbrowser

import pytest

from tests.support.projects import FLOW, wait_for

ASKS = """
    @each(n=range(6))
    def ask(n, agent):
        return agent("a", f"say {n}", inputs=[])
"""
FINDS = """
    @once
    def gate(agent, report):
        agent("a", "say done")
        finding = {"severity": "high", "file": "a.py", "line": 1, "title": "Wrong"}
        assert not report.findings([finding])
"""


def test_with_no_run_each_command_says_so(dynworkflow):
    assert dynworkflow("status").out == "No runs yet.\n"
    assert json.loads(dynworkflow("status", "--json").out) == []
    assert "usage: dynworkflow" in dynworkflow().out
    for command in ("report", "baseline", "undo"):
        said = dynworkflow(command)
        assert said.code == 1
        assert said.err.startswith("dynworkflow: no run")


def test_status_and_report_from_a_subfolder(sandbox, dynworkflow, monkeypatch):
    sandbox.workflow(ASKS)
    sandbox.run()
    monkeypatch.chdir(sandbox.root / "workflows")
    assert "ask: 6 of 6 checked" in dynworkflow("status", "flow.py").out
    (run,) = json.loads(dynworkflow("status", "--json").out)
    assert (run["workflow"], run["verdict"]) == (FLOW, "passed")

    page, opened = sandbox.folder() / "report.html", []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    assert dynworkflow("report", "flow", "--path").out == f"{page}\n"
    assert opened == []
    assert "No browser" in dynworkflow("report").out
    assert opened == [page.as_uri()]
    assert f"these have run: {FLOW}" in dynworkflow("report", "other").err


def test_a_live_run_is_told_from_a_killed_one(sandbox, dynworkflow):
    sandbox.workflow("import threading\n@once\ndef wait():\n    threading.Event().wait()")

    def states():
        return [run["state"] for run in json.loads(dynworkflow("status", "--json").out)]

    process = sandbox.start()
    try:
        wait_for((sandbox.folder() / "status.json").exists)
        assert states() == ["running"]
        for command in ("report", "baseline", "undo"):
            assert "still running" in dynworkflow(command).err
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert states() == ["dead"]
    assert "run the same command again" in dynworkflow("report").err


def test_baseline_turns_the_gate_green_but_not_from_a_rehearsal(sandbox, dynworkflow):
    sandbox.write("pytest.ini", "[pytest]\nwf_baseline = accepted.json\n")
    sandbox.write("a.py", "x = 1\n")
    sandbox.workflow(FINDS)
    sandbox.run("--wf-agent", "fake")
    assert "made up" in dynworkflow("baseline").err
    assert sandbox.run().ret == 1
    assert f"Accepted 1 finding of {FLOW} in accepted.json" in dynworkflow("baseline").out
    assert sandbox.run().ret == 0


def test_baseline_keeps_the_entries_that_a_narrower_run_did_not_look_for(sandbox, dynworkflow):
    def accept(*arguments):
        sandbox.run(*arguments)
        assert dynworkflow("baseline").code == 0
        entries = json.loads(sandbox.read(".dynamic-workflows/baseline.json"))["findings"]
        return [entry["file"] for entry in entries]

    sandbox.write("a.txt", "bad")
    sandbox.write("b.txt", "bad")
    sandbox.workflow("""
        @each(file=files(param("glob", "*.txt")))
        def check(file, report):
            if "bad" in open(file).read():
                report.findings([{"severity": "high", "file": file, "line": 1, "title": "Bad"}])
    """)
    sandbox.commit()
    assert accept() == accept("--wf-set=glob=a.*") == accept("-k", "a.txt") == ["a.txt", "b.txt"]
    sandbox.write("a.txt", "good")
    assert accept() == ["b.txt"]
    sandbox.edit(FLOW, '"*.txt")', '"*.txt"), since="HEAD"')
    assert accept() == ["b.txt"]


def test_undo_restores_all_but_what_changed_since(sandbox, dynworkflow):
    sandbox.write("a.txt", "old")
    sandbox.write("b.txt", "old")
    sandbox.workflow("""
        @each(file=files("*.txt"))
        def edit(file, workspace):
            (workspace.path / file).write_text("new")
    """)
    assert sandbox.run().ret == 0
    sandbox.write("b.txt", "mine")
    said = dynworkflow("undo", "flow")
    assert (said.code, sandbox.read("a.txt"), sandbox.read("b.txt")) == (1, "old", "mine")
    assert "Did not undo edit[b.txt]" in said.out
    sandbox.write("b.txt", "new")
    assert (dynworkflow("undo", FLOW).code, sandbox.read("b.txt")) == (0, "old")


def test_merged_shards_replay_until_they_are_pruned(sandbox, dynworkflow):
    sandbox.workflow(ASKS)
    sandbox.commit()
    shards = sandbox.outside / "shards"
    for n in (1, 2):
        sandbox.run(f"--wf-shard={n}/2", f"--wf-journal={shards}/{n}", "-pno:cacheprovider")
    assert sandbox.new_calls() == 6
    assert "Added 6 answers from 2 journals" in dynworkflow("journal", "merge", shards).out
    assert sandbox.git("status", "--porcelain") == ""
    assert (sandbox.run().ret, sandbox.new_calls()) == (0, 0)

    assert "no journal at absent" in dynworkflow("journal", "merge", "absent").err
    assert dynworkflow("journal", "prune", "--days", "-1").code == 1
    assert "Dropped 0 answers" in dynworkflow("journal", "prune").out
    assert "Dropped 6 answers" in dynworkflow("journal", "prune", "--days", "0").out


@pytest.mark.parametrize(
    ("ini", "variable", "journal"),
    [
        (None, None, ".pytest_cache/d/dynworkflow/journal.sqlite"),
        ("cache_dir = build", None, "build/d/dynworkflow/journal.sqlite"),
        ("wf_journal = kept.db", None, "kept.db"),
        ("wf_journal = kept.db", "here.db", "src/here.db"),
        ("addopts = --cov src -n auto -o cache_dir=c", None, "c/d/dynworkflow/journal.sqlite"),
        ("addopts = -p absent\nrequired_plugins = absent\nwf_journal = kept.db", None, "kept.db"),
    ],
)
def test_the_journal_is_where_pytest_keeps_it(
    sandbox, dynworkflow, monkeypatch, ini, variable, journal
):
    sandbox.write("pytest.ini", f"[pytest]\n{ini}\n")
    if ini is None:
        (sandbox.root / "pytest.ini").unlink()
    if variable:
        monkeypatch.setenv("WF_JOURNAL", variable)
    sandbox.write("src/conftest.py", "raise SystemExit('the project was imported')")
    monkeypatch.chdir(sandbox.root / "src")
    assert f" {sandbox.root / journal};" in dynworkflow("journal", "prune").out
