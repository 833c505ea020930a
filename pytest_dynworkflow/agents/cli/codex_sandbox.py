"""The settings that hold codex's commands to one call's grants."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from pathlib import Path

from pytest_dynworkflow.agents.cli.call import CliCall, repository_root
from pytest_dynworkflow.agents.cli.transcript import CliEvent
from pytest_dynworkflow.project.git import GitFailed, run_git

PROFILE = "dynworkflow"


def sandbox_settings(call: CliCall) -> CliEvent:
    """Return codex's settings for what this call's commands may read, write and reach."""
    request = call.request
    settings: CliEvent = {"sandbox_mode": "read-only"}
    if request.write:
        settings["sandbox_mode"] = "workspace-write"
        settings["sandbox_workspace_write"] = {
            "exclude_slash_tmp": True,
            "exclude_tmpdir_env_var": True,
            "writable_roots": [],
            "network_access": request.web and request.shell,
        }
    if request.shell or not call.sandboxed:
        return settings
    # Without the grant, commands are there to read the project, and not the user's secrets.
    settings["shell_environment_policy.ignore_default_excludes"] = False
    if sys.platform != "win32":
        project = request.agent.project or request.root
        settings["allow_login_shell"] = False
        settings["default_permissions"] = PROFILE
        settings[f"permissions.{PROFILE}"] = _profile(
            call.home, call.binary, project, request.root, request.write
        )
    return settings


def read_only_settings(home: Path, binary: str, root: str) -> CliEvent:
    """Return the settings that define PROFILE as that of a read-only call without a shell."""
    return {f"permissions.{PROFILE}": _profile(home, binary, root, root, False)}


@lru_cache(maxsize=1024)
def _profile(home: Path, binary: str, project: str, root: str, write: bool) -> CliEvent:
    """Return a permission profile. A codex that knows them prefers it to `sandbox_mode`."""
    readable = [":minimal", *_installation(Path(binary), home), repository_root(project, home)]
    readable += _git_folders(root)
    access = dict.fromkeys(map(str, readable), "read")
    real_root = str(Path(root).resolve())
    access[real_root] = "read"
    if write:
        access[real_root] = "write"
    return {"filesystem": access}


def _git_folders(root: str) -> list[str]:
    """Return git's folders outside `root`, where a workspace or a worktree keeps its history."""
    try:
        common = run_git(Path(root), "rev-parse", "--path-format=absolute", "--git-common-dir")
        counts = run_git(Path(root), "-c", "core.quotePath=false", "count-objects", "--verbose")
    except GitFailed:
        return []
    borrowed = re.findall(rb"^alternate: (/.*)", counts, re.MULTILINE)
    folders = (os.path.realpath(os.fsdecode(each)) for each in (common.rstrip(b"\n"), *borrowed))
    return [each for each in folders if not Path(each).is_relative_to(Path(root).resolve())]


def _installation(binary: Path, home: Path) -> list[Path]:
    """Return codex's own folders: commands start through its program, and use its `rg`."""
    real = binary.resolve()
    # Under npm the launcher and the program are in different packages.
    if packages := [folder for folder in real.parents if folder.name == "node_modules"]:
        return packages[-1:]
    folders = [real.parent, real.parent.parent / "codex-path"]
    if binary.parent.name == "shims" or real.name == "volta-shim":  # of a version manager
        folders.append(binary.parent.parent.resolve())
    found = [each for each in folders if each.is_dir() and not home.resolve().is_relative_to(each)]
    return found or [real]
