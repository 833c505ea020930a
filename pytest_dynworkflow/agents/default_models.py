"""The model that a CLI's own settings choose, for an agent that names none."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_dynworkflow.model.text import READABLE


class _ModelSetting(NamedTuple):
    """Where a CLI keeps the user's choice of model."""

    home_variable: str
    """The variable that names the folder with its settings."""
    home: str
    """That folder when the variable is not set, relative to the user's home."""
    files: tuple[str, ...]
    key: str
    """A regular expression for the setting's name."""
    overruled_by: str | None = None
    """A variable that wins over the files."""


_MODEL_SETTINGS = {
    "claude": _ModelSetting(
        "CLAUDE_CONFIG_DIR", ".claude", ("settings.json",), "model", "ANTHROPIC_MODEL"
    ),
    "codex": _ModelSetting("CODEX_HOME", ".codex", ("config.toml",), "model|profile"),
    "copilot": _ModelSetting(
        "COPILOT_HOME", ".copilot", ("config.json", "settings.json"), "model", "COPILOT_MODEL"
    ),
    "pi": _ModelSetting("PI_CODING_AGENT_DIR", ".pi/agent", ("settings.json",), "defaultModel"),
    "gemini": _ModelSetting(
        "GEMINI_CLI_HOME", ".", (".gemini/settings.json",), "model", "GEMINI_MODEL"
    ),
    "opencode": _ModelSetting(
        "XDG_CONFIG_HOME",
        ".config",
        ("opencode/config.json", "opencode/opencode.json", "opencode/opencode.jsonc"),
        "model",
    ),
}


def default_models(preset: str, env: Mapping[str, str]) -> list[str]:
    """Return every model that the user's settings for this CLI name. They are read once a run."""
    setting = _MODEL_SETTINGS.get(preset)
    if setting is None:
        return []
    if setting.overruled_by is not None and env.get(setting.overruled_by):
        return []
    return _read_models(setting, env.get("HOME"), env.get(setting.home_variable) or setting.home)


@functools.cache
def _read_models(setting: _ModelSetting, user_home: str | None, cli_home: str) -> list[str]:
    # Searched as text, since the files are TOML, JSON, and JSON with comments.
    entry = rf"""(?:^\s*|")(?:{setting.key})"?\s*[:=]\s*(?:{{[^}}]*?"name"\s*:\s*)?["']([^"']*)"""
    names = []
    for file in setting.files:
        with suppress(OSError):
            path = Path(user_home or Path.home(), cli_home, file)
            text = READABLE.decode_document(path.read_bytes())
            without_comments = re.sub(r"(?m)^\s*(?:#|//).*", "", text)
            names += re.findall(entry, without_comments, re.MULTILINE)
    return names
