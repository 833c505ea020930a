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
class Call:
    request: Request
    binary: str
    cwd: str
    env: dict[str, str]
    prompt: str
    """With the schema in it, where there is one and it has no native form."""
    form: NativeForm | None
    cancel: Cancel
    transcript: Transcript

    def tools(self, *, read: str, write: str, shell: str, web: str = "") -> list[str]:
        """The tools that this call may use, out of a CLI's own (names divided by spaces)."""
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
        """False turns off the limits that we put on commands beyond the CLI's usual ones."""
        return bool(self.request.agent.options.get("sandbox", True))

    def cli_home(self, variable: str, default: str) -> Path:
        """The folder with the user's own settings for a CLI."""
        return _below_home(self.env.get("HOME"), self.env.get(variable) or default)

    @property
    def home(self) -> Path:
        return _below_home(self.env.get("HOME"), "")

    def folders(self) -> tuple[str, ...]:
        """The working folder and all above it, by their given and their real names."""
        return _folders(self.cwd)

    def project_files(self, *names: str) -> list[Path]:
        """Those of `names` that a CLI would find on its way up to the top of the repository."""
        found: list[Path] = []
        cwd, home = Path(self.cwd).resolve(), self.home.resolve()
        for folder in (cwd, *cwd.parents):
            if folder != home:
                found += [folder / name for name in names if (folder / name).exists()]
            if _is_top(folder):
                break
        return found


def repository(folder: str | Path, home: Path) -> Path:
    """The real top of the repository around a folder, or else of that folder itself."""
    start, home = Path(folder).resolve(), home.resolve()
    # One that holds the home folder is for the user's settings.
    above = (each for each in (start, *start.parents) if not home.is_relative_to(each))
    return next(filter(_is_top, above), start)


@lru_cache(maxsize=64)
def _below_home(home: str | None, path: str) -> Path:
    return Path(home or Path.home(), path)


@lru_cache(maxsize=1024)
def _folders(cwd: str) -> tuple[str, ...]:
    starts = [Path(cwd), Path(cwd).resolve()]
    return tuple({str(folder): None for start in starts for folder in (start, *start.parents)})


def _is_top(folder: Path) -> bool:
    return (folder / ".git" / "HEAD").exists() or (folder / ".git").is_file()


@dataclass(frozen=True, slots=True)
class Launch:
    """How to start a process for one call."""

    arguments: list[str]
    stdin: str
    env: dict[str, str] = field(default_factory=dict)
    """Set on top of the call's."""
    exits_early: bool = False
    """It does not wait for a pipe to drain, and so loses the end of a long answer."""


class Unsafe(Exception):
    """This CLI cannot keep this call within its grants. The message says why, and what to do."""


def as_text(prompt: str) -> str:
    """A CLI takes a leading slash for one of its own commands, but not after a space."""
    return f" {prompt}" if prompt.startswith("/") else prompt


def option(name: str, value: str | None) -> list[str]:
    return [name, value] if value else []
