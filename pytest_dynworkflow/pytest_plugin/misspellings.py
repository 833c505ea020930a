"""Refuses settings that would have no effect. pytest at most warns, and one may be a budget."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import pytest

from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.pytest_plugin.compat import pytest_internals
from pytest_dynworkflow.pytest_plugin.source_text import read_source
from pytest_dynworkflow.workflow.run_context import RunContext

_SECTIONS = {".cfg": "[tool:pytest]", ".toml": "[tool.pytest.ini_options]"}


def check_ini(config: pytest.Config, ours: Collection[str]) -> None:
    """Raise UsageError for a setting of ours that is misspelled, or stands in the wrong section."""
    overrides = {text.partition("=")[0] for text in config.option.override_ini or ()}
    keys = pytest_internals.ini_keys(config) | overrides  # pytest 8 keeps the two apart
    for key in sorted(keys):
        if _is_declared(config, key):
            continue
        if meant := _closest_match(key, ours):
            raise pytest.UsageError(f"there is no setting {key}; did you mean {meant}?")
        if re.match(r"(?i)-*(wf|dynworkflow)[-_.]", key):
            valid = ", ".join(ours)
            raise pytest.UsageError(f"there is no setting {key}; the settings are {valid}")

    file = config.inipath
    if file is None:
        return
    for key in re.findall(r"(?m)^(wf_\w+)\s*[=:]", READABLE.decode(read_source(file))):
        if key in ours and key not in keys:
            raise pytest.UsageError(
                f"{file}: pytest does not read {key} there; put it in {_pytests_section(file)}"
            )


def check_wf_set(names: Iterable[str], context: RunContext) -> None:
    """Raise UsageError for a name in `wf_set` that is nearly that of a `param()`.

    The setting serves all workflows, so only a near miss shows that a name is a mistake.
    """
    unset = context.params.keys() - context.settings.keys()
    for name in names:
        if name not in context.params and (meant := _closest_match(name, unset)):
            raise pytest.UsageError(
                f"wf_set names {name!r}, but this workflow has {meant!r}. Correct it, or set "
                "both if another workflow has that param()."
            )


def _pytests_section(file: Path) -> str:
    if "pytest" in file.stem:
        return "[pytest]"
    return _SECTIONS.get(file.suffix, "[pytest]")


def _is_declared(config: pytest.Config, key: str) -> bool:
    try:
        config.getini(key)
    except (TypeError, ValueError, pytest.UsageError) as error:
        return "unknown configuration value" not in str(error)
    return True


def _closest_match(name: str, known: Iterable[str]) -> str | None:
    import difflib

    matches = difflib.get_close_matches(name.lower().replace("-", "_"), known, n=1, cutoff=0.85)
    return matches[0] if matches else None
