"""Refuses settings that would have no effect. pytest at most warns, and one may be a budget."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

import pytest

from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.source_text import read_source
from pytest_dynworkflow.workflow.run_context import RunContext

_SECTIONS = {".cfg": "[tool:pytest]", ".toml": "[tool.pytest.ini_options]"}


def check_ini(config: pytest.Config, ours: Collection[str]) -> None:
    overrides = {text.partition("=")[0] for text in config.option.override_ini or ()}
    keys = pytest_internals.ini_keys(config) | overrides  # pytest 8 keeps the two apart
    for key in sorted(key for key in keys if not _is_declared(config, key)):
        meant = _meant_by(key, ours)
        if meant or re.match(r"(?i)-*(wf|dynworkflow)[-_.]", key):
            fix = f"did you mean {meant}?" if meant else f"the settings are {', '.join(ours)}"
            raise pytest.UsageError(f"there is no setting {key}; {fix}")
    if file := config.inipath:
        text = read_source(file).decode("utf-8", "replace")
        for key in re.findall(r"(?m)^(wf_\w+)\s*[=:]", text):
            if key in ours and key not in keys:
                section = "[pytest]" if "pytest" in file.stem else _SECTIONS.get(file.suffix)
                raise pytest.UsageError(
                    f"{file}: pytest does not read {key} there; put it in {section or '[pytest]'}"
                )


def check_wf_set(names: Iterable[str], scope: RunContext) -> None:
    """`wf_set` serves all workflows, so only a near miss shows that a name is a mistake."""
    unset = scope.params.keys() - scope.settings.keys()
    for name in names:
        if name not in scope.params and (meant := _meant_by(name, unset)):
            raise pytest.UsageError(
                f"wf_set names {name!r}, but this workflow has {meant!r}. Correct it, or set "
                "both if another workflow has that param()."
            )


def _is_declared(config: pytest.Config, key: str) -> bool:
    try:
        config.getini(key)
    except (TypeError, ValueError, pytest.UsageError) as error:
        return "unknown configuration value" not in str(error)
    return True


def _meant_by(name: str, known: Iterable[str]) -> str | None:
    import difflib

    close = difflib.get_close_matches(name.lower().replace("-", "_"), known, 1, 0.85)
    return close[0] if close else None
