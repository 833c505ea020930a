"""Takes back a landing that a kill cut off, before anything imports or lists the project."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import pytest

from pytest_dynworkflow.landing.writer import Writer
from pytest_dynworkflow.model.errors import WorkflowError
from pytest_dynworkflow.workspace.store import CopyStore


def repair_landings(config: pytest.Config, root: Path) -> None:
    """Repair the project. This leaves no thread or open file, so workers can still be forked."""
    try:
        with closing(CopyStore(root)) as store, store.tree_lock():
            config.pluginmanager.register(_Notices(Writer(root, store).repair()))
    except (WorkflowError, OSError) as error:
        raise pytest.UsageError(str(error)) from None


class _Notices:
    """The plugin that shows what was repaired, under pytest's header."""

    def __init__(self, notices: list[str]) -> None:
        self._notices = notices

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._notices
