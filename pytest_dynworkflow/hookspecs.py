"""Hooks that a conftest.py or another plugin can implement. They run in the controller."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_dynworkflow.model.run import CallRecord, ItemRecord, Run


@pytest.hookspec
def pytest_dynworkflow_call(
    item: ItemRecord, call: CallRecord, prompt: str, answer: str | None
) -> None:
    """Called after a call was answered or replayed, or has failed (`answer` is None).

    Other calls wait until the hook returns.
    """


@pytest.hookspec
def pytest_dynworkflow_finished(run: Run, folder: Path) -> None:
    """Called after a workflow's run has ended, however it ended. Its reports are in `folder`."""
