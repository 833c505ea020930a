import pytest


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    """Sample runs must not write to the summary of the job that runs these tests."""
    for name in ("GITHUB_STEP_SUMMARY", "GITHUB_ACTIONS", "CI"):
        monkeypatch.delenv(name, raising=False)
