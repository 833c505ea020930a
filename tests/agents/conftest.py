import json

import pytest

from pytest_dynworkflow.agents.roster import Roster
from pytest_dynworkflow.agents.runner import Runner
from pytest_dynworkflow.model.calls import Request
from pytest_dynworkflow.processes.cancel import Cancel


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in ("WF_TIMEOUT_MS", "WF_COPILOT_BIN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "my project"
    (root / ".dynamic-workflows").mkdir(parents=True)
    return root


@pytest.fixture
def load(root):
    """A roster from these entries, or from these bytes as the whole file."""

    def load(agents, override=None):
        data = agents if isinstance(agents, bytes) else json.dumps({"agents": agents}).encode()
        (root / ".dynamic-workflows/agents.json").write_bytes(data)
        return Roster.load(root, override=override)

    return load


@pytest.fixture
def ask(root, load):
    """One attempt by the agent of this entry."""
    runner = Runner()

    def ask(entry, prompt="hello", *, cancel=None, folder=root, timeout=60, **request):
        spec = load({"default": entry}).resolve("any")
        request = Request(spec, prompt, str(folder), timeout, **request)
        return runner.run(request, cancel or Cancel(), lambda text: None)

    yield ask
    runner.close()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put shell scripts on an otherwise empty PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def install(name, script="echo 1.2.3"):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
        (folder / name).chmod(0o755)
        return str(folder / name)

    return install
