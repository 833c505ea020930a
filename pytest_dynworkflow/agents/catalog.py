"""The presets by name: ours, and those that other packages add. Each is imported on first use."""

from __future__ import annotations

import functools
import importlib
from importlib.metadata import EntryPoint, entry_points
from typing import cast

from pytest_dynworkflow.agents.preset import ENTRY_POINT_GROUP, Preset, Traits
from pytest_dynworkflow.model.errors import SetupError

CLI_PRESETS = ("claude", "codex", "copilot", "pi", "gemini", "opencode")
"""Each is also its program's name. PATH is searched in this order."""
BUILT_IN = (*CLI_PRESETS, "api", "command", "fake")


@functools.cache
def _entry_points() -> dict[str, EntryPoint]:
    return {point.name.lower(): point for point in entry_points(group=ENTRY_POINT_GROUP)}


def is_preset(name: str) -> bool:
    """Return whether a built-in or installed preset has this name."""
    return name in BUILT_IN or name in _entry_points()


def preset_names() -> list[str]:
    """Return the names of all presets, the built-in ones first."""
    return [*BUILT_IN, *sorted(set(_entry_points()) - set(BUILT_IN))]


@functools.cache
def preset_class(name: str) -> type[Preset]:
    """Import a preset. Raises SetupError if there is none, or its package is broken."""
    if name in BUILT_IN:
        module = importlib.import_module(f"pytest_dynworkflow.agents.presets.{name}")
        return cast(type[Preset], module.PRESET)
    if name not in _entry_points():
        raise SetupError(f"unknown preset {name!r}; presets: {', '.join(preset_names())}")
    point = _entry_points()[name]
    try:
        found = point.load()
    except Exception as error:
        raise SetupError(f"preset {name!r} ({point.value}) cannot be loaded: {error!r}") from error
    if not isinstance(getattr(found, "traits", None), Traits):
        raise SetupError(f"preset {name!r} ({point.value}) needs a class attribute `traits`")
    return cast(type[Preset], found)


def traits_of(name: str) -> Traits:
    """Return the traits of the preset with this name."""
    return preset_class(name).traits
