"""Keeps pytest from rewriting the asserts of our modules, as it does for any installed plugin.

Rewriting ignores the installer's bytecode. Where pytest cannot cache its own, as in many
containers, it would compile this whole package on every run.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

import pytest


class _PlainFinder:
    """An import finder for our own modules, which comes before pytest's rewriting one."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.startswith("pytest_dynworkflow."):
            return PathFinder.find_spec(name, path)
        return None


def install(config: pytest.Config) -> None:
    """Import our modules as they are, until this pytest run ends."""
    finder = _PlainFinder()
    sys.meta_path.insert(0, finder)

    def remove() -> None:
        sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]

    config.add_cleanup(remove)
