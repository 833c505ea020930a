"""Refuses settings that would have no effect. pytest at most warns, and one may be a budget."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

import pytest

from pytest_dynworkflow.workflow.scope import Scope


def check_wf_set(names: Iterable[str], scope: Scope) -> None:
    """`wf_set` serves all workflows, so only a near miss shows that a name is a mistake."""
    unset = scope.params.keys() - scope.settings.keys()
    for name in names:
        if name not in scope.params and (meant := _meant_by(name, unset)):
            raise pytest.UsageError(
                f"wf_set names {name!r}, but this workflow has {meant!r}. Correct it, or set "
                "both if another workflow has that param()."
            )


def _meant_by(name: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(name.lower().replace("-", "_"), known, 1, 0.85)
    return close[0] if close else None
