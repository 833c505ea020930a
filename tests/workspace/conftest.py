import tempfile

import pytest

from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workspace.pool import CopyPool
from tests.workspace.scene import LINES, KeyValueTable, Run, commit, write


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Where the copies go."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "project"
    write(root, {"a.txt": LINES, "b.txt": "b\n", "src/c.txt": "c\n", ".gitignore": "build/\n"})
    commit(root)
    return root


@pytest.fixture
def pool_for():
    pools = []

    def make(root, **options):
        pools.append(CopyPool(Project(root), **options))
        return pools[-1]

    yield make
    for pool in pools:
        pool.close()


@pytest.fixture
def new_run(root):
    """Ends the last run and starts another, with the same journal."""
    table = KeyValueTable()
    runs = []

    def start(**options):
        if runs:
            runs[-1].close()
        runs.append(Run(root, table, f"run-{len(runs)}", **options))
        return runs[-1]

    yield start
    if runs:
        runs[-1].close()
