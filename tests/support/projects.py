"""A small project with a workflow and a stand-in agent, run through pytester."""

import json
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

AGENT = Path(__file__).with_name("stand_in_agent.py")
FLOW = "workflows/flow.py"
IMPORTS = """import pytest
from pytest_dynworkflow import each, files, gather, once, parallel, param, reject, rounds
"""
ALONE = ()
FORKED = ("-n", "3")
XDIST = ("-n", "2", "-o", "wf_fork=false")


def extra_mode(options, name):
    """Return a value for `mode` that runs only with `scripts/test.py --all`."""
    return pytest.param(options, id=name, marks=pytest.mark.extra_mode)


every_mode = pytest.mark.parametrize(
    "mode",
    [
        pytest.param(ALONE, id="alone"),
        pytest.param(FORKED, id="forked"),
        extra_mode(XDIST, "xdist"),
    ],
)
both_modes = pytest.mark.parametrize("mode", [ALONE, FORKED], ids=["alone", "forked"])
with_workers = pytest.mark.parametrize("mode", [FORKED, XDIST], ids=["forked", "xdist"])
# All three modes, for a test that counts on the order of items.
one_at_a_time = pytest.mark.parametrize(
    "mode",
    [
        pytest.param(ALONE, id="alone"),
        extra_mode((*FORKED, "-n", "1"), "forked"),
        extra_mode((*XDIST, "-n", "1"), "xdist"),
    ],
)


def wait_for(condition, seconds=60):
    """The limit only ends a test that has failed. The stand-in agent waits for longer."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Sandbox:
    def __init__(self, pytester, outside, monkeypatch):
        self.pytester = pytester
        self.outside = outside
        self.root = pytester.mkdir("project")
        self.mode = ALONE
        """Options that every run of pytest begins with."""
        self._counted = 0
        monkeypatch.chdir(self.root)
        self.command = [sys.executable, "-I", "-S", str(AGENT), str(outside)]
        self.agents(default={"command": self.command})
        # These come with the tests' own dependencies, and would be a third of each run's time.
        self.write("pytest.ini", "[pytest]\naddopts = -p no:anyio -p no:hypothesispytest\n")
        self.write(".gitignore", "__pycache__/\n")
        self.git("init", "-q")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.root, encoding="utf-8")

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "state")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def agents(self, **roles):
        self.write(".dynamic-workflows/agents.json", json.dumps({"agents": roles}))

    def workflow(self, source, name=FLOW):
        self.write(name, IMPORTS + textwrap.dedent(source))

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def flag(self, name):
        return self.outside / name

    def pytest(self, *arguments):
        command = [sys.executable, "-m", "pytest", *self.mode, *arguments]
        result = self.pytester.run(*command, timeout=120)
        assert "INTERNALERROR" not in result.stdout.str()
        assert "Traceback (most recent call last)" not in result.stderr.str()
        return result

    def run(self, *arguments):
        return self.pytest(FLOW, *arguments)

    def start(self, *arguments):
        with (self.outside / "output").open("wb") as output:
            command = [sys.executable, "-m", "pytest", *self.mode, FLOW, *arguments]
            return subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)

    def prompts(self):
        log = self.flag("calls.jsonl")
        lines = log.read_text(encoding="utf-8").splitlines() if log.exists() else []
        return [json.loads(line) for line in lines]

    def new_calls(self):
        """How many calls were made since this was last asked."""
        before, self._counted = self._counted, len(self.prompts())
        return self._counted - before

    def folder(self, stem="flow"):
        return self.root / ".dynamic-workflows" / "runs" / stem

    def items(self, stem="flow"):
        data = json.loads((self.folder(stem) / "items.json").read_text(encoding="utf-8"))
        for item in data["items"]:
            item["results"] = [json.loads(result) for result in item["results"]]
        return {item["name"]: item for item in data["items"]}

    def statuses(self, stem="flow"):
        return {name: item["status"] for name, item in self.items(stem).items()}
