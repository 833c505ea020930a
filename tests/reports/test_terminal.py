"""What a run shows in a terminal and in a log."""

import json
import os
import re
import select
import shlex
import subprocess
import sys
import time

import pyte
import pytest

from pytest_dynworkflow.model.run import CallRecord
from pytest_dynworkflow.pytest_plugin import terminal
from pytest_dynworkflow.reports.console import live_lines, log_lines
from pytest_dynworkflow.reports.progress import status_of
from tests.reports.samples import Sample

REVIEW = """
from pytest_dynworkflow import Finding, each, gather, reject

@each(n=range(4))
def review(n):
    return Finding(severity="high", file="flow.py", line=n + 1, title=f"bug {n}", description="d")

@each(finding=review)
def verify(finding: Finding, agent):
    if agent("skeptic", finding.title) == "no":
        reject("not real")
    return finding

@gather(findings=verify)
def gate(findings: list[Finding], report):
    assert not report.findings(findings)
"""
HELD = """
import os, time
from pytest_dynworkflow import each

@each(n=range(3))
def work(n, report):
    report.log(f"holding {n}")
    while n == 2 and not os.path.exists("go"):
        time.sleep(0.01)
"""
QUICK_LINES = f"import {terminal.__name__} as view; view.FIRST_LINE_SECONDS = 0.1"


def project(pytester, workflow, *rules):
    pytester.makepyfile(flow=workflow)
    agents = {"agents": {"default": {"preset": "fake", "options": {"rules": list(rules)}}}}
    (pytester.mkdir(".dynamic-workflows") / "agents.json").write_text(json.dumps(agents), "utf-8")


def test_the_summary_says_what_was_covered_and_its_commands_work(pytester):
    rules = [{"when": "bug 0", "answer": "no"}, {"when": "bug 1", "fail": "too long"}]
    project(pytester, REVIEW, *rules)
    result = pytester.runpytest("flow.py", "--wf-fresh")
    result.stdout.fnmatch_lines(
        [
            "*flow.py failed, partial coverage: 7 of 9 items checked*",
            "verify: 3 of 4 checked (1 failed, 1 rejected, 2 passed)",
            "1 failed on an agent error: too long",
            "2 findings (2 high) from a partial run; 1 not checked; 1 refuted",
            "  high     flow.py:3  bug 2",
            "gate is partial: 1 input missing",
            "*no model*",
            "report: .dynamic-workflows/runs/flow/report.html",
        ]
    )
    rerun = re.search(r"(?m)^ +pytest (.*verify.*)", result.stdout.str())[1]
    resume = re.search(r"continue with: pytest (.*)", result.stdout.str())[1]
    assert "--wf-fresh" not in resume
    for command, verdict in ((rerun, "*selection only*"), (resume, "*partial coverage*")):
        again = pytester.runpytest(*shlex.split(command))
        again.stdout.fnmatch_lines([verdict, "1 agent call*", "1 failed on an agent*"])


def test_findings_are_not_lost_when_the_gate_never_runs(pytester):
    project(pytester, REVIEW, {"when": "bug 2", "fail": "too long"})
    result = pytester.runpytest("flow.py", "-x")
    result.stdout.fnmatch_lines(["no findings reported from a partial run; 2 found but not rep*"])
    assert "bug 1" in (pytester.path / ".dynamic-workflows/runs/flow/report.md").read_text("utf-8")


def test_under_github_only_our_own_commands_reach_the_log(pytester, monkeypatch):
    hostile = "x\n::stop-commands::a\n##[error]b\x1b[2J" + "y" * 5_000_000 + "token-0123456789"
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(pytester.path / "summary.md"))
    monkeypatch.setenv("SOME_TOKEN", "token-0123456789")
    workflow = """
        from pytest_dynworkflow import Finding, once

        @once
        def gate(agent, report):
            text = agent("reviewer", "go")
            print(text)
            report.findings([Finding(severity="low", file="flow.py", title="t", description=text)])
            raise ValueError(text)
    """
    project(pytester, workflow, {"answer": hostile})
    log = pytester.runpytest("flow.py", "--junitxml=junit.xml").stdout.str()
    assert re.findall(r"(?m)^\s*::([\w-]+)", log) == ["error", "notice"]
    assert "##[" not in log and "\x1b" not in log
    for text in (
        log,
        *((pytester.path / n).read_text("utf-8") for n in ("summary.md", "junit.xml")),
    ):
        assert 0 < len(text) < 150_000 and "token-0123456789" not in text


class Screen:
    """pytest in a pseudo-terminal, as a terminal emulator shows it."""

    def __init__(self, folder, arguments, columns, **variables):
        import termios

        self.folder, self.raw = folder, b""
        self.screen = pyte.HistoryScreen(columns, 12, history=500)
        self.stream = pyte.ByteStream(self.screen)
        self.ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (12, columns))
        unset = ("NO_COLOR", "PY_COLORS", "FORCE_COLOR", "COLUMNS")
        env = {name: value for name, value in os.environ.items() if name not in unset}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "pytest", "flow.py", *arguments],
            env=env | {"TERM": "xterm"} | variables,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        )
        os.close(theirs)

    @property
    def text(self):
        above = ["".join(row[x].data for x in sorted(row)) for row in self.screen.history.top]
        return "\n".join(line.rstrip() for line in above + self.screen.display)

    def wait_for(self, pattern):
        while not re.search(pattern, self.text):
            assert select.select([self.ours], [], [], 60)[0], self.text
            data = os.read(self.ours, 65536)
            self.raw += data
            self.stream.feed(data)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        (self.folder / "go").touch()
        try:
            self.wait_for(r"3 passed in \d")
        finally:
            self.process.terminate()
            self.process.wait()
            os.close(self.ours)


@pytest.mark.parametrize(("arguments", "columns"), [([], 100), (["-n2"], 100), (["-v"], 50)])
def test_the_live_area_shows_progress_and_leaves_no_trace(pytester, arguments, columns):
    project(pytester, HELD)
    with Screen(pytester.path, arguments, columns) as screen:
        screen.wait_for(r"work .*2/3  1 running\n +work\[2\] .*s  holding 2")
    assert "holding" not in screen.text and "running" not in screen.text
    progress = r"work\[2\] PASSED +\[100%\]" if "-v" in arguments else r"\.\.\. +\[100%\]"
    assert re.search(progress, screen.text)


@pytest.mark.parametrize(("arguments", "variables"), [([], {"NO_COLOR": "1"}), (["-s"], {})])
def test_plain_lines_stand_in_where_the_cursor_must_not_move(pytester, arguments, variables):
    project(pytester, HELD)
    pytester.makeconftest(QUICK_LINES)
    with Screen(pytester.path, arguments, 100, **variables) as screen:
        screen.wait_for(r"(?m)^flow.py \| work 2/3 \(1 running\).*\n  work\[2\] .*: holding 2")
    assert not re.search(rb"\x1b(?!\[[\d;]*m)", screen.raw)


def test_silent_and_waiting_calls_stand_out_and_everything_fits(tmp_path):
    sample, now = Sample(tmp_path), time.time()
    for number in range(40):
        call = CallRecord(number, "reviewer", "claude", now - 300, state="running", heard=now)
        sample.item(f"review[src/{'deep/' * 9}{number}.py]", "running").calls.append(call)
    call.heard, call.activity = now - 200, "Read \x1b[2Ja.py"
    first = next(iter(sample.run.items.values())).calls[0]
    first.state, first.activity, first.started = "waiting", "rate limit", now - 400
    sample.run.ended = now  # stops the clock
    status = status_of(sample.run, sample.mask)
    lines = [text for text, _ in live_lines(status, 120, 8)]
    assert re.fullmatch(r"  ! review.*39.py\] +5m 00s  reviewer  silent for 3m 20s.*py", lines[2])
    assert lines[3].endswith("waiting: rate limit") and lines[-1].endswith("and 35 more")
    assert len(log_lines(status)) == 3
    for width, height in [(1, 1), (20, 3), (45, 8), (200, 60)]:
        lines = [text for text, _ in live_lines(status, width, height)]
        assert len(lines) <= height and all(len(t) <= width and t.isprintable() for t in lines)
