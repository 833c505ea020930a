"""The one way to run git, so that neither a hook's variables nor a user's settings change it."""

from __future__ import annotations

import errno
import functools
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_dynworkflow.model.errors import ItemError, SetupError
from pytest_dynworkflow.model.text import READABLE

if TYPE_CHECKING:
    from git import Git

# Git exports these to hooks. They would aim every command at the hook's repository.
_HOOK_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
)
_VARIABLES = {
    "GIT_DIFF_OPTS": "",
    "GIT_GLOB_PATHSPECS": "0",
    "GIT_ICASE_PATHSPECS": "0",
    "GIT_LITERAL_PATHSPECS": "0",
    "GIT_NOGLOB_PATHSPECS": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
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
_NOT_STARTED = 127


class GitFailed(ItemError):
    """A git command could not start, or ended with a status other than 0."""

    def __init__(self, args: tuple[str, ...], status: int, stderr: str, stdout: bytes) -> None:
        super().__init__(f"`git {' '.join(args)[:200]}` ended with status {status}: {stderr}")
        self.status = status
        self.stderr = stderr
        self.stdout = stdout


def run_git(
    cwd: Path,
    *args: str,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    fail_on_warning: bool = False,
) -> bytes:
    """Run git in a folder, and return what it printed. Raises GitFailed."""
    git = load_gitpython()(cwd)
    from git.exc import GitCommandNotFound

    variables = {**_VARIABLES, **(env or {})}
    command = [*_without_hook_variables(variables), "git", *_OPTIONS, *args]
    # GitPython would run the command in the current folder instead.
    if not os.access(cwd, os.X_OK):
        raise GitFailed(args, _NOT_STARTED, f"{os.strerror(errno.ENOENT)}: {cwd}", b"")
    try:
        # With as_process it takes bytes on stdin, and its output is left as it is.
        execute: Any = git.execute
        process = execute(command, istream=subprocess.PIPE, as_process=True, env=variables)
    except (GitCommandNotFound, OSError) as error:
        raise GitFailed(args, _NOT_STARTED, str(error), b"") from error
    stdout, stderr = process.communicate(stdin)
    if process.returncode or (fail_on_warning and stderr):
        raise GitFailed(args, process.returncode, READABLE.decode(stderr).strip(), stdout)
    return bytes(stdout)


def git_line(cwd: Path, *args: str) -> str:
    """Return the one line that a git command prints. Raises GitFailed."""
    return os.fsdecode(run_git(cwd, *args)).removesuffix("\n")


def split_names(output: bytes) -> list[str]:
    """Return the entries that a command printed under `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


@functools.cache
def load_gitpython() -> type[Git]:
    """Import GitPython, which takes too long for a run without a workflow, and looks for git."""
    try:
        from git import Git
    except ImportError as error:
        reason = str(error).partition("\n")[0]
        raise SetupError(
            f"workflows need git, and GitPython cannot use it ({reason}). Install git and put it "
            "on PATH. If the project has a module called `git`, rename that."
        ) from None
    return Git


def _without_hook_variables(wanted: Mapping[str, str]) -> list[str]:
    """Return the words to put before `git`. GitPython can add variables, but not remove any."""
    words = []
    for name in _HOOK_VARIABLES:
        if name in os.environ and name not in wanted:
            words += ["-u", name]
    return ["env", *words] if words else []
