import dataclasses
import os
import subprocess

import pytest

from pytest_dynworkflow.agents.runner import Runner
from pytest_dynworkflow.model.calls import AgentSpec, Request
from pytest_dynworkflow.processes.cancel import Cancel
from tests.support import cli_homes
from tests.support.model_server import ModelServer


class RealCli:
    """A real CLI in one of its modes, with a project and a scripted model."""

    def __init__(self, mode, folder, server, runner):
        self.cli, _, warm = mode.partition("-")
        self.warm = bool(warm)
        self.server, self.runner = server, runner
        self.home, self.root = folder / "home", folder / "project"
        (self.root / "src").mkdir(parents=True)
        subprocess.run(["git", "init", "-q"], cwd=self.root, check=True)
        self.put("src/a.py", "INSIDE_A = 1\n")
        env = cli_homes.prepare(self.cli, server.url, self.home)
        self.spec = AgentSpec(self.cli, self.cli, env=env, warm=self.warm)
        self.activity = []

    def put(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
        return path

    def files(self):
        """Sandboxes leave empty folders behind, which git does not see."""
        paths = [path.relative_to(self.root) for path in self.root.rglob("*") if not path.is_dir()]
        return {path.as_posix() for path in paths if path.parts[0] != ".git"}

    def configure(self, **settings):
        self.spec = dataclasses.replace(self.spec, **settings)

    def model_does(self, *steps):
        self.server.script = cli_homes.script(*steps)
        self.server.requests.clear()

    def ask(self, prompt="Look.", cancel=None, **settings):
        request = Request(self.spec, prompt, **{"root": str(self.root), "timeout": 90, **settings})
        reply = self.runner.run(request, cancel or Cancel(), self.activity.append)
        assert reply.notice is None
        return reply


@pytest.fixture
def runner(monkeypatch):
    """Children see nothing of the logins and settings of whoever runs the tests."""
    for name in set(os.environ) - {"PATH", "TMPDIR", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    runner = Runner()
    yield runner
    runner.close()


@pytest.fixture
def real(mode, tmp_path, runner):
    with ModelServer([{"text": "ok"}]) as server:
        yield RealCli(mode, tmp_path, server, runner)
        runner.close()
