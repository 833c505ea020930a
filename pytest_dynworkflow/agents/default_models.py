"""The model that a CLI's own settings choose, for an agent that names none."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class _Place(NamedTuple):
    home_variable: str
    home: str
    files: str
    key: str
    overruled_by: str = ""


_PLACES = {
    "claude": _Place("CLAUDE_CONFIG_DIR", ".claude", "settings.json", "model", "ANTHROPIC_MODEL"),
    "codex": _Place("CODEX_HOME", ".codex", "config.toml", "model|profile"),
    "copilot": _Place(
        "COPILOT_HOME", ".copilot", "config.json settings.json", "model", "COPILOT_MODEL"
    ),
    "pi": _Place("PI_CODING_AGENT_DIR", ".pi/agent", "settings.json", "defaultModel"),
    "gemini": _Place("GEMINI_CLI_HOME", "", ".gemini/settings.json", "model", "GEMINI_MODEL"),
    "opencode": _Place(
        "XDG_CONFIG_HOME",
        ".config",
        "opencode/config.json opencode/opencode.json opencode/opencode.jsonc",
        "model",
    ),
}


def default_models(preset: str, env: Mapping[str, str]) -> list[str]:
    """Every model that the user's settings name. They are read once in a run."""
    place = _PLACES.get(preset)
    if place is None or env.get(place.overruled_by):
        return []
    return _named_in(place, env.get("HOME"), env.get(place.home_variable) or place.home)


@functools.cache
def _named_in(place: _Place, user: str | None, home: str) -> list[str]:
    # Searched as text, since the files are TOML, JSON, and JSON with comments.
    entry = rf"""(?:^\s*|")(?:{place.key})"?\s*[:=]\s*(?:{{[^}}]*?"name"\s*:\s*)?["']([^"']*)"""
    names = []
    for file in place.files.split():
        with suppress(OSError):
            path = Path(user or Path.home(), home, file)
            text = re.sub(r"(?m)^\s*(?:#|//).*", "", path.read_text("utf-8-sig", "replace"))
            names += re.findall(entry, text, re.MULTILINE)
    return names
