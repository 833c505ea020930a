import json
import os
import sys
from pathlib import Path

import pytest

from tests.released import layout


class Project:
    """The recorded project, in another folder than the one where it was recorded."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.root = sandbox.root
        self.log = sandbox.flag("calls")

    def run(self, *arguments, exit_code):
        """Run pytest, and return the prompts and measurements that were not replayed, sorted."""
        self.log.write_bytes(b"")
        assert self.sandbox.pytest(*arguments).ret == exit_code
        return sorted(self.log.read_text(encoding="utf-8").splitlines())

    def dynworkflow(self, *arguments):
        program = Path(sys.executable).with_name("dynworkflow")
        result = self.sandbox.pytester.run(program, *arguments, timeout=120)
        assert result.ret == 0
        return result.stdout.str()

    def files(self):
        """The user's own files, without what runs keep for themselves."""
        return {
            name: content
            for name, content in layout.read_files(self.root).items()
            if not name.startswith((".pytest_cache/", ".dynamic-workflows/runs/"))
        }

    def outcomes(self, stem):
        return {
            name: (item["status"], item["parent"], item["results"])
            for name, item in self.sandbox.items(stem).items()
        }

    def findings(self):
        """Those of the last review, by title."""
        run = json.loads((self.sandbox.folder("review") / "run.json").read_bytes())
        return {finding["title"]: finding for finding in run["findings"]}


@pytest.fixture
def fresh(sandbox, monkeypatch):
    """The project before any run."""
    project = Project(sandbox)
    for name in list(os.environ):
        # The user's git settings may ignore .DS_Store. A model's name is part of a key.
        if name == "XDG_CONFIG_HOME" or name.endswith("MODEL"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("CALL_LOG", str(project.log))
    monkeypatch.setenv("DEPLOY_TOKEN", layout.TOKEN)
    layout.create_project(project.root)
    return project


@pytest.fixture
def released(fresh):
    """The project as the runs of 91ea0bb left it."""
    layout.write_files(fresh.root, layout.load(layout.WRITTEN))
    (fresh.root / layout.DELETED).unlink()
    return fresh
