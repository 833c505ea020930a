"""A model of a person who works on a project, and runs a workflow on it now and then.

After each run two things must hold. Its verdict is that of a run from nothing on a copy of the
project. And it made no call whose answer it had, since the agent would have seen the same.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from tests.support.projects import wait_for
from tests.user_model import agent

FLOW = "workflows/flow.py"
WORKFLOW = """\
from pathlib import Path

import pytest
from pytest_dynworkflow import each, files, gather, once, param

import limits

WORD = param("word", "plain") + "-v1"


@pytest.fixture(scope="session")
def banned():
    path = Path("banned.txt")
    return path.read_text().split() if path.exists() else []


@each(file=files("src/*"))
def review(file, agent, banned):
    seen = agent("a", f"{WORD} file {file}", inputs=[file])
    return [seen, banned, limits.MOST]


@each(folder=["data", ".dynamic-workflows/rules"])
def study(folder, agent):
    return [agent("a", f"{WORD} folder {folder}", inputs=[folder])]


@once
def survey(agent):
    return [agent("a", f"{WORD} project")]


@gather(reviews=review, studies=study, surveys=survey)
def gate(reviews, studies, surveys):
    text = repr([*reviews, *studies, *surveys])
    Path("SUMMARY.md").write_text(text.replace("BUG", "bug"))
    assert "BUG" not in text
"""
FIRST_FILES = {
    FLOW: WORKFLOW,
    "pytest.ini": "[pytest]\n",
    ".gitignore": "__pycache__/\n*.csv\n",
    "workflows/limits.py": "MOST = 'one'\n",
    ".dynamic-workflows/rules/style.md": "one",
    "data/schema.json": "one",
    "src/a": "one",
    "src/b": "one",
    "tests/test_unit.py": "def test_unit(): pass\n",
}
# The journal keeps only so many answers to one call.
ANSWERS_KEPT = 8

removable = strategies.sampled_from(["src/b", "src/c", "notes.md", "banned.txt", "data/rows.csv"])
lasting = strategies.sampled_from(
    ["src/a", "data/schema.json", ".dynamic-workflows/rules/style.md"]
)
texts = strategies.sampled_from(["one", "two", "BUG"])
workers = strategies.sampled_from([(), ("-n", "2")])
cleanings = strategies.sampled_from(["git clean", "delete the cache", "clear it for unit tests"])


class User(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp(prefix="user-model-")).resolve()
        self.root = self.top / "project"
        # So that the model can be tried on another version.
        self.python = os.environ.get("USER_MODEL_PYTHON", sys.executable)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.top),
            "TMPDIR": str(self.top),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.word = "plain"
        self.word_of_last_run = None
        self.answered = defaultdict(list)
        """For each prompt, what the agent saw on the calls that were paid for."""
        command = [sys.executable, "-IS", agent.__file__, str(self.top)]
        agents = json.dumps({"agents": {"default": {"command": command}}})
        for name, text in {**FIRST_FILES, ".dynamic-workflows/agents.json": agents}.items():
            self.write(name, text)
        self.git("init", "-q", "-b", "main")
        self.commit()
        self.git("branch", "other")

    def teardown(self):
        shutil.rmtree(self.top)

    # What a person does to the project.

    @rule(name=removable | lasting, text=texts)
    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text, encoding="utf-8")

    @rule(name=removable)
    def delete(self, name):
        (self.root / name).unlink(missing_ok=True)

    @rule(text=texts)
    def edit_code_beside_the_workflow(self, text):
        # Bytecode is judged by size and whole seconds.
        shutil.rmtree(self.root / "workflows/__pycache__", ignore_errors=True)
        self.write("workflows/limits.py", f"MOST = {text!r}\n")

    @rule()
    def stage(self):
        self.git("add", "-A")

    @rule()
    def commit(self):
        self.stage()
        self.git("commit", "-q", "--allow-empty", "-m", "state")

    @rule(action=strategies.sampled_from(["push", "pop"]))
    def stash(self, action):
        if self.git("stash", action).returncode and action == "pop":
            self.git("reset", "-q", "--hard")

    @rule(branch=strategies.sampled_from(["main", "other"]))
    def switch_branch(self, branch):
        self.git("switch", "-q", branch)

    @rule(how=cleanings)
    def clean(self, how):
        if how == "git clean":
            self.git("clean", "-xfdq")
        elif how == "delete the cache":
            shutil.rmtree(self.root / ".pytest_cache", ignore_errors=True)
        else:
            assert self.start(self.root, "tests", "--cache-clear").wait() == 0

    @rule(word=strategies.sampled_from(["plain", "strict"]))
    def change_a_setting(self, word):
        self.word = word

    @rule(change=strategies.sampled_from(["comment", "-v1", "-v2"]))
    def change_the_workflow(self, change):
        text = (self.root / FLOW).read_text(encoding="utf-8")
        if change == "comment":
            text += "# a remark\n"
        else:
            text = text.replace("-v1", change).replace("-v2", change)
        self.write(FLOW, text)

    # How they run the workflow.

    @rule(options=workers)
    def run_all(self, options=()):
        self.compare(self.run(FLOW, f"--wf-set=word={self.word}", *options), self.word)

    @precondition(lambda self: self.word_of_last_run)
    @rule(options=workers)
    def run_last_failed(self, options=()):
        word = self.word_of_last_run
        self.compare(self.run(FLOW, "--lf", *options, word=word), word)

    @rule(item=strategies.sampled_from(["review[src/a]", "study", "survey"]))
    def run_a_selection(self, item):
        code, items = self.run(f"{FLOW}::{item}", f"--wf-set=word={self.word}")
        _, expected = self.run_from_nothing(self.word)
        gate = items.pop("gate")
        assert any(name.startswith(item) and items[name][0] == "passed" for name in items)
        checked = {name: each for name, each in items.items() if each[0] != "deselected"}
        assert checked.items() <= expected.items()
        assert code == ("BUG" in repr(checked)), gate

    @rule(calls=strategies.integers(0, 2), number=strategies.sampled_from(["SIGINT", "SIGKILL"]))
    def interrupt(self, calls, number):
        (self.top / "hang").write_text(str(calls), encoding="utf-8")
        process = self.start(self.root, FLOW, f"--wf-set=word={self.word}")
        wait_for(lambda: process.poll() is not None or (self.top / "hanging").exists())
        if process.poll() is None:
            process.send_signal(getattr(signal, number))
            assert process.wait() != 0
        for name in ("hang", "hanging"):
            (self.top / name).unlink(missing_ok=True)
        self.word_of_last_run = self.word
        self.check_calls()

    # What must hold.

    def run(self, *arguments, word=None):
        code = self.start(self.root, *arguments).wait()
        assert code in (0, 1), (self.top / "output").read_text(encoding="utf-8")
        self.word_of_last_run = word or self.word
        self.check_calls()
        return code, outcomes(self.root)

    def compare(self, result, word):
        assert result == self.run_from_nothing(word)

    def run_from_nothing(self, word):
        copy = self.top / "copy"
        left_out = shutil.ignore_patterns("__pycache__", ".pytest_cache", "runs")
        shutil.copytree(self.root, copy, ignore=left_out)
        options = f"--wf-set=word={word}", f"--wf-journal={self.top / 'new' / 'journal.sqlite'}"
        result = self.start(copy, FLOW, *options).wait(), outcomes(copy)
        assert len(self.take_calls()) == len(result[1]) - 1, "it did not start from nothing"
        for folder in (copy, self.top / "new"):
            shutil.rmtree(folder)
        return result

    def check_calls(self):
        for prompt in self.take_calls():
            view = agent.look(self.root, prompt)
            if prompt.endswith("project"):
                view += self.git("rev-parse", "HEAD").stdout
            assert view not in self.answered[prompt][1 - ANSWERS_KEPT :], f"paid twice: {prompt}"
            self.answered[prompt].append(view)

    def take_calls(self):
        log = self.top / "calls"
        log.touch()
        prompts = log.read_text(encoding="utf-8").splitlines()
        log.unlink()
        return prompts

    def start(self, folder, *arguments):
        command = [self.python, "-m", "pytest", "-pno:anyio", *arguments]
        with (self.top / "output").open("wb") as output:
            return subprocess.Popen(command, cwd=folder, env=self.env, stdout=output, stderr=output)

    def git(self, *arguments):
        """Like a person, the model goes on when git refuses."""
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(
            [*command, *arguments], cwd=self.root, env=self.env, capture_output=True, text=True
        )


def outcomes(root):
    """Return each item's status and results, as the last run reported them."""
    report = json.loads((root / ".dynamic-workflows/runs/flow/items.json").read_bytes())
    return {item["name"]: (item["status"], tuple(item["results"])) for item in report["items"]}
