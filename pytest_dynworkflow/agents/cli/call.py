"""One attempt, as the parts of a CLI preset pass it around."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pytest_dynworkflow.agents.cli.transcript import Transcript
from pytest_dynworkflow.agents.schema_forms import NativeForm
from pytest_dynworkflow.model.calls import Request
from pytest_dynworkflow.processes.cancel import Cancel


@dataclass(frozen=True, slots=True)
class CliCall:
    """One attempt on an agent CLI: the request, what was prepared for it, and its transcript."""

    request: Request
    binary: str
    cwd: str
    env: dict[str, str]
    prompt: str
    """With the schema in it, where there is one and it has no native form."""
    form: NativeForm | None
    cancel: Cancel
    transcript: Transcript

    def tools(
        self, *, read: str = "", write: str = "", shell: str = "", web: str = ""
    ) -> list[str]:
        """Return the tools that this call may use. Each argument names those of one grant."""
        request = self.request
        grants = [
            (request.read or request.write, read),
            (request.write, write),
            (request.shell, shell),
            (request.web, web),
        ]
        return [name for granted, names in grants if granted for name in names.split()]

    @property
    def sandboxed(self) -> bool:
        """Whether we limit commands more than the CLI would. The option `sandbox` says so."""
        return bool(self.request.agent.options.get("sandbox", True))

    def cli_home(self, variable: str, default: str) -> Path:
        """Return the folder with the user's own settings for a CLI."""
        return _below_home(self.env.get("HOME"), self.env.get(variable) or default)

    @property
    def home(self) -> Path:
        """The user's home folder, as the CLI sees it."""
        return _below_home(self.env.get("HOME"), "")

    def folders(self) -> tuple[str, ...]:
        """Return the working folder and all above it, by their given and their real names."""
        return folders_around(self.cwd)

    def project_files(self, *names: str) -> list[Path]:
        """Return those of `names` that a CLI finds on its way up to the top of the repository."""
        found: list[Path] = []
        cwd = Path(self.cwd).resolve()
        home = self.home.resolve()
        for folder in (cwd, *cwd.parents):
            if folder != home:
                found += [folder / name for name in names if (folder / name).exists()]
            if _is_repository_root(folder):
                break
        return found


def repository_root(folder: str | Path, home: Path) -> Path:
    """Return the real top of the repository around a folder, or else the folder itself."""
    start = Path(folder).resolve()
    home = home.resolve()
    for each in (start, *start.parents):
        # A repository that holds the home folder is for the user's settings.
        if not home.is_relative_to(each) and _is_repository_root(each):
            return each
    return start


@lru_cache(maxsize=64)
def _below_home(home: str | None, path: str) -> Path:
    return Path(home or Path.home(), path)


@lru_cache(maxsize=1024)
def folders_around(cwd: str) -> tuple[str, ...]:
    """Return a folder and all above it, by their given and their real names."""
    starts = [Path(cwd), Path(cwd).resolve()]
    return tuple({str(folder): None for start in starts for folder in (start, *start.parents)})


def _is_repository_root(folder: Path) -> bool:
    return (folder / ".git" / "HEAD").exists() or (folder / ".git").is_file()


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    """How to start a process for one call."""

    arguments: list[str]
    stdin: str
    env: dict[str, str] = field(default_factory=dict)
    """Variables to set on top of the call's."""
    exits_early: bool = False
    """Whether the CLI exits before a pipe has drained, and so loses the end of a long answer."""


class UnsafeCall(Exception):
    """This CLI cannot keep this call within its grants. The message says why, and what to do."""


def escape_slash(prompt: str) -> str:
    """Put a space before a leading slash, which a CLI would take for one of its own commands."""
    if prompt.startswith("/"):
        return f" {prompt}"
    return prompt


def option(name: str, value: str | None) -> list[str]:
    """Return a command-line option with its value, or nothing if there is no value."""
    if not value:
        return []
    return [name, value]
