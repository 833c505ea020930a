"""Keeps pytest's `faulthandler_timeout`, which is meant for unit tests, off a workflow's items.

Cancelling the timer would race with it. So pytest reads the setting as 0 while such an item runs.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import pytest

_SETTING = "faulthandler_timeout"


def install(config: pytest.Config, is_workflow_item: Callable[[pytest.Item], bool]) -> None:
    """Register the plugin, if a timeout is set."""
    if config.pluginmanager.has_plugin("faulthandler") and config.getini(_SETTING):
        config.pluginmanager.register(_NoTimeoutPlugin(is_workflow_item))


class _NoTimeoutPlugin:
    """The plugin that hides the setting. Its hook runs around the one that starts the timer."""

    def __init__(self, is_workflow_item: Callable[[pytest.Item], bool]) -> None:
        self._is_workflow_item = is_workflow_item

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._is_workflow_item(item):
            return (yield)
        config: Any = item.config
        timeout = config.getini(_SETTING)
        config._inicache[_SETTING] = 0.0
        try:
            return (yield)
        finally:
            config._inicache[_SETTING] = timeout
