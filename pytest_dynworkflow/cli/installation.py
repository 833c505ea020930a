"""What is known about this installation: its data, its origin, and the programs near it."""

from __future__ import annotations

import json
import shutil
import sys
import sysconfig
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pytest_dynworkflow.agents.catalog import CLI_PRESETS
from pytest_dynworkflow.agents.roster import Roster
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.errors import SetupError

_PACKAGE = Path(__file__).parent.parent


def _data(in_wheel: str, in_checkout: str) -> Path:
    packaged = _PACKAGE / "data" / in_wheel
    if packaged.is_dir():
        return packaged
    return _PACKAGE.parent / in_checkout


def examples() -> dict[str, Path]:
    """Return the example workflows by name."""
    paths = sorted(_data("examples", "example_workflows").glob("[a-z]*.py"))
    return {path.stem: path for path in paths if path.name != "conftest.py"}


def skill_folder() -> Path:
    """Return the folder that holds the skill's files."""
    return _data("skill", "skills/pytest-dynworkflow")


def source() -> str | None:
    """Return what `pip install` takes to install this again, if the installer recorded it."""
    record = json.loads(distribution("pytest-dynworkflow").read_text("direct_url.json") or "{}")
    url: str | None = record.get("url")
    if url is None:
        return None
    subfolder = record.get("subdirectory", "")
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif url.startswith("file:"):
        path = Path(url2pathname(urlsplit(url).path), subfolder)
        return str(path) if path.exists() else None
    if subfolder:
        return f"{url}#subdirectory={subfolder}"
    return url


def pytest_command() -> list[str]:
    """Return the command for the pytest that has this plugin, which need not be on PATH."""
    ours = shutil.which("pytest", path=sysconfig.get_path("scripts"))
    if ours is None:
        return [sys.executable, "-m", "pytest"]
    if ours == shutil.which("pytest"):
        return ["pytest"]
    return [ours]


def installed_clis(root: Path) -> dict[str, AgentSpec]:
    """Return the agent CLIs on PATH, in the order in which a role with no entry tries them."""
    roster = Roster(root, root, {}, None)
    found = {}
    for name in CLI_PRESETS:
        with suppress(SetupError):
            found[name] = roster.named(name)
    return found
