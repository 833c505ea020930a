import pytest

from pytest_dynworkflow.journal import watcher
from tests.project.folders import commit


@pytest.fixture(autouse=True)
def ample_budget(monkeypatch):
    """So that no result depends on how busy the machine is."""
    monkeypatch.setattr(watcher, "ALLOWANCE", 1000.0)


@pytest.fixture
def no_budget(monkeypatch, ample_budget):
    monkeypatch.setattr(watcher, "ALLOWANCE", 0.0)
    monkeypatch.setattr(watcher, "SHARE", 0.0)


@pytest.fixture
def root(tmp_path):
    files = {"a.py": "a\n", "src/b.py": "b\n", "src/c.txt": "c\n", "flow.py": ""}
    return commit(tmp_path / "project", {**files, ".gitignore": "build/\n.pytest_cache/\n"})
