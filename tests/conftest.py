import os

import pytest

from tests.support.projects import Sandbox


@pytest.fixture
def sandbox(pytester, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("WF_", "PYTEST_XDIST_", "GITHUB_")):
            monkeypatch.delenv(name)
    return Sandbox(pytester, tmp_path, monkeypatch)
