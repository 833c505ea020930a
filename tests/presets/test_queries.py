"""Searches and listings are settled in this process, and never miss a difference."""

import dataclasses
import subprocess

import pytest

from pytest_dynworkflow.agents.cli.tracing import Tracer
from pytest_dynworkflow.agents.presets.claude import ClaudeTranscript
from pytest_dynworkflow.agents.probes.recorder import ProbeRecorder
from pytest_dynworkflow.agents.probes.repeater import Repeater
from pytest_dynworkflow.agents.roster import Roster
from pytest_dynworkflow.model.calls import AgentSpec, Request, Search
from tests.presets.support import trace_command

FILES = {
    ".gitignore": "*.csv\nbuild/\n",
    "src/a.py": "top\n\ndef find(): pass\nnext\nlast\n",
    "src/b.py": "x = 1\n",
    "data/q.csv": "find\n",
    "build/out.py": "x\n",
}


class Project:
    """A repository in which an agent searches, and a file then changes."""

    def __init__(self, root):
        self.root = root
        for name, text in FILES.items():
            self.write(name, text)
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            path.unlink()
        else:
            path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def recorder(self):
        return ProbeRecorder(Request(AgentSpec("a", "claude"), "", str(self.root), 1))

    def tool(self, tool, **arguments):
        transcript = ClaudeTranscript(str(self.root), str(self.root))
        transcript.tracer.recorder = self.recorder()
        transcript.tool_used("1", tool, arguments)
        return transcript.tracer.trace()

    def command(self, script):
        tracer = Tracer(str(self.root), str(self.root))
        tracer.recorder = self.recorder()
        trace_command(tracer, script)
        return tracer.trace()

    def holds(self, trace, changed):
        assert (trace.searches, bool(trace.probes)) == ([], True)
        repeater = Repeater(self.root, Roster(self.root, self.root, {}, None))
        return all(repeater.is_same(probe, changed, "state") for probe in trace.probes)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize(
    ("script", "missed", "matched"),
    [
        ("rg find", "FIND", "refind"),
        ("rg -i find", "fin", "FIND"),
        ("rg '(?i)mask'", "mas", "MAS\u212a"),
        ("rg -w find", "find_user", "a.find()"),
        (r"rg '\bfind\('", "refind(", "find("),
        ("rg 'colou?r|^grey$'", "greyish", "color"),
        ("rg '^grey$'", " grey", "grey\r"),
        (r"rg 'def \w+_user'", "def user", "def é_user"),
        ("rg -F 'a.(b'", "ax(b", "a.(b"),
        ("rg -e one -e two", "three", "two"),
        (r"rg -U 'one\ntwo'", "three", "one\ntwo"),
        ("rg '(a+)+z'", "a" * 200, "az"),
        ("rg wide", "narrow", "wide".encode("utf-16")),
        ("grep -r 'a+b' .", "aab", "a+b"),
        (r"grep -r 'one\|two' .", "on|tw", "two"),
        ("grep -rE 'a+b' .", "a+c", "aab"),
        (r"grep -rE 'v\d' .", "w1", "vd"),
    ],
)
def test_a_line_counts_if_the_program_could_match_it(project, script, missed, matched):
    trace = project.command(script)
    project.write("src/b.py", missed)
    assert project.holds(trace, ["src/b.py"])
    project.write("src/b.py", matched)
    assert not project.holds(trace, ["src/b.py"])


@pytest.mark.parametrize(
    ("arguments", "unseen", "seen"),
    [
        ({}, ("def find()", "find = find"), ("find", "lose")),
        ({"output_mode": "count"}, ("find()", "find(x)"), ("last", "find")),
        ({"output_mode": "content"}, ("next", "other"), ("top", "top\n")),
        ({"output_mode": "content", "-n": False}, ("top", "top\n"), ("pass", "return")),
        ({"output_mode": "content", "-A": 1}, ("last", "other"), ("next", "other")),
        ({"output_mode": "content", "context": 2}, ("last\n", "last\nmore"), ("top", "other")),
    ],
)
def test_only_what_was_shown_of_a_matching_file_counts(project, arguments, unseen, seen):
    trace = project.tool("Grep", pattern="find", **arguments)
    project.write("src/a.py", FILES["src/a.py"].replace(*unseen))
    assert project.holds(trace, ["src/a.py"])
    project.write("src/a.py", FILES["src/a.py"].replace(*seen))
    assert not project.holds(trace, ["src/a.py"])


@pytest.mark.parametrize("arguments", [{"pattern": "(?<=a)b"}, {"pattern": "a", "fuzzy": True}])
def test_what_is_not_understood_stands_for_all_that_it_could_match(project, arguments):
    trace = project.tool("Grep", path="src", glob="*.py", **arguments)
    assert (trace.searches, trace.probes) == ([Search("src", "*.py")], [])


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("rg find -g '*.csv'", "data/q.csv"),
        ("rg find data/q.csv", "data/q.csv"),
        ("rg x build", "build/out.py"),
        ("grep -r x .", "build/out.py"),
        ("ls build", "build/out.py"),
        ("find . -type f -name '*.py'", "build/out.py"),
    ],
)
def test_ignored_files_count_where_the_program_sees_them(project, script, name):
    trace = project.command(script)
    assert [probe.sees_everything for probe in trace.probes] == [True]
    assert project.holds(trace, None)
    project.write(name, None)
    assert not project.holds(trace, None)


def test_a_change_of_the_ignore_rules_counts_if_it_hides_or_shows_a_match(project):
    subprocess.run(["git", "add", "src"], cwd=project.root, check=True)
    trace = project.command("rg find")
    assert [probe.sees_everything for probe in trace.probes] == [False]
    for rules, holds in [("*.csv\n*.log\n", True), ("", False), ("*.csv\na.py\n", False)]:
        project.write(".gitignore", rules)
        assert project.holds(trace, [".gitignore"]) == holds
    project.write(".gitignore", FILES[".gitignore"])
    project.write("src/.ignore", "a.py\n")
    assert not project.holds(trace, ["src/.ignore"])
    assert not project.holds(trace, None)


def test_inside_an_ignored_folder_any_change_of_the_rules_counts(project):
    trace = project.command("rg x build")
    project.write(".gitignore", "build/\nout.py\n")
    assert not project.holds(trace, [".gitignore"])
    assert not project.holds(trace, None)


def test_a_rule_of_the_tool_s_own_can_take_ignored_files_back_in(project):
    project.write(".ignore", "!*.csv\n")
    assert [probe.sees_everything for probe in project.command("rg find").probes] == [True]


def test_many_matches_are_stored_small_and_still_compared(project):
    for number in range(150):
        project.write(f"many/{number}.py", "find\n")
    trace = project.command("rg find")
    assert len(trace.probes[0].result) < 100
    project.write("many/7.py", "find\nmore\n")
    assert project.holds(trace, ["many/7.py"])
    project.write("many/7.py", "more\n")
    assert not project.holds(trace, ["many/7.py"])


def test_what_runs_leave_behind_is_no_difference(project):
    trace = project.tool("Glob", pattern="**/*")
    for name in (".dynamic-workflows/runs/w/run.json", "src/__pycache__/a.pyc", ".DS_Store"):
        project.write(name, "")
    assert project.holds(trace, None)
    project.write(".dynamic-workflows/prompt.md", "")
    assert not project.holds(trace, None)


def test_a_folder_that_is_gone_or_has_become_a_link_is_a_difference(project):
    trace = project.command("rg nothing src")
    (project.root / "src").rename(project.root / "lib")
    assert not project.holds(trace, ["src/a.py"])
    (project.root / "src").symlink_to("lib")
    assert not project.holds(trace, ["src/a.py"])


@pytest.mark.parametrize("alter", [("find", "****"), ("[1,", "[2,"), ("[", "")])
def test_a_probe_that_was_masked_or_is_of_another_version_never_holds(project, alter):
    trace = project.command("rg find")
    altered = dataclasses.replace(trace.probes[0], how=trace.probes[0].how.replace(*alter))
    assert project.holds(trace, ["src/b.py"])
    assert not project.holds(dataclasses.replace(trace, probes=[altered]), ["src/b.py"])
