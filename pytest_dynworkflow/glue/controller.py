"""The plugin that is registered when the command line names what may be a workflow."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from pytest_dynworkflow.glue.collection import Collection
from pytest_dynworkflow.glue.targets import Targets
from pytest_dynworkflow.glue.xdist_workers import Takeover
from pytest_dynworkflow.model.errors import WorkflowError

if TYPE_CHECKING:
    from pytest_dynworkflow.glue.running import Running


class Controller:
    def __init__(self, config: pytest.Config, targets: Targets) -> None:
        self._config = config
        self._collection = Collection(config, targets)
        self._takeover = Takeover()
        self._running: Running | None = None
        config.pluginmanager.register(self._collection)
        config.pluginmanager.register(self._takeover)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if not self._collection.workflows and not session.testsfailed:
            self._takeover.hand_back(session)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        if not self._collection.workflows:
            return (yield)
        from pytest_dynworkflow.glue.pytest_internals import stop_selecting_last_failed
        from pytest_dynworkflow.glue.running import Running

        stop_selecting_last_failed(self._config)
        yield
        if not session.testsfailed or self._config.option.continue_on_collection_errors:
            try:
                self._running = Running(session, self._collection, items)
            except WorkflowError as error:
                raise pytest.UsageError(str(error)) from None
            self._config.pluginmanager.register(self._running, "dynworkflow-running")
        return None
