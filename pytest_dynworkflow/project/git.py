"""The one way to run git, so that neither a hook's variables nor a user's settings change it."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from pytest_dynworkflow.model.errors import ItemError, SetupError

# Git exports the first group to hooks. They would aim every command at the hook's repository.
_WITHHELD = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_DIR",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_WORK_TREE",
    }
    | {"GIT_DIFF_OPTS", "GIT_EXTERNAL_DIFF"}
    | {f"GIT_{kind}_PATHSPECS" for kind in ("GLOB", "ICASE", "LITERAL", "NOGLOB")}
)
_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", "LANGUAGE": "C"}
_SETTINGS = (
    "color.diff=false",
    "color.ui=false",
    "core.checkStat=default",
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "core.quotepath=false",
    "core.safecrlf=false",
    "core.trustctime=true",
    "diff.mnemonicPrefix=false",
    "diff.noprefix=false",
    "diff.relative=false",
    "diff.suppressBlankEmpty=false",
    "gc.auto=0",
)
_OPTIONS = [word for setting in _SETTINGS for word in ("-c", setting)]


class GitFailed(ItemError):
    def __init__(self, args: tuple[str, ...], status: int, stderr: str, stdout: bytes) -> None:
        super().__init__(f"`git {' '.join(args)[:200]}` ended with status {status}: {stderr}")
        self.status = status
        self.stderr = stderr
        self.stdout = stdout


def run_git(
    cwd: Path, *args: str, stdin: bytes | None = None, env: Mapping[str, str] | None = None
) -> bytes:
    """Return what git printed. Raises GitFailed for any status but 0."""
    inherited = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
    try:
        process = _launcher()(
            ["git", *_OPTIONS, *args],
            cwd=cwd,
            env={**inherited, **_VARIABLES, **(env or {})},
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except OSError as error:
        raise GitFailed(args, 127, str(error), b"") from error
    with process:
        stdout, stderr = process.communicate(stdin)
    if process.returncode:
        message = stderr.decode("utf-8", errors="replace").strip()
        raise GitFailed(args, process.returncode, message, stdout)
    return bytes(stdout)


@functools.cache
def _launcher() -> Callable[..., subprocess.Popen[bytes]]:
    if shutil.which("git") is None:
        raise SetupError("git was not found on PATH; workflows need it. Install git.")
    if sys.platform == "win32":
        # Windows would run a git.exe that lies in the project. Elsewhere this is plain Popen.
        from git.cmd import safer_popen

        return safer_popen
    return subprocess.Popen


def split_names(output: bytes) -> list[str]:
    """The entries that a command printed under `-z`."""
    return os.fsdecode(output).split("\0")[:-1]
