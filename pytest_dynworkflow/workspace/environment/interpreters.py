"""This module finds the Pythons outside virtual environments that have the project installed.

Such a Python, as the system's or conda's, would import the original of an editable install.
"""

from __future__ import annotations

import functools
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_dynworkflow.model.text import READABLE

_DESCRIBE_YOURSELF = """
import sys
del sys.path[0]
import json, site, sysconfig
assert sys.version_info >= (3, 7)
sites = [p for p in sys.path if p in site.getsitepackages() or p == site.USER_SITE]
venv_site = sysconfig.get_path("purelib", "posix_prefix", {"base": "."})
print(json.dumps([sys.executable, sites, venv_site]))
"""
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Interpreter:
    """A Python that is no virtual environment, as it describes itself."""

    program: Path
    """The path by which a command finds it. This may be a version manager's shim."""
    executable: Path
    sites: list[Path]
    """The folders of its installed packages."""
    venv_site: str
    """Where a virtual environment made from it keeps packages, relative to that environment."""


def with_project(root: Path, path: str) -> list[Interpreter]:
    """Return those that have the project, of the running Python and the first ones on `path`."""
    if os.name == "nt":
        return []
    return _find(root, path)


@functools.cache
def _find(root: Path, path: str) -> list[Interpreter]:
    found = []
    for program in _programs(path):
        if (program.parent.parent / "pyvenv.cfg").exists():
            continue
        python = _describe(program, root)
        if python is not None and any(_has_project(site, root) for site in python.sites):
            found.append(python)
    return found


def _programs(path: str) -> list[Path]:
    """Return the Pythons that a command is likely to run. Two names in one folder count once."""
    distinct = {}
    for name in (
        sys.executable,
        shutil.which("python", path=path),
        shutil.which("python3", path=path),
    ):
        if name:
            program = Path(name).absolute()
            distinct[program.parent, program.resolve()] = program
    return list(distinct.values())


def _describe(program: Path, root: Path) -> Interpreter | None:
    """Return None for a Python that does not work, since no command can use that either."""
    try:
        output = subprocess.check_output(
            [program, "-BEc", _DESCRIBE_YOURSELF],
            cwd=root,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_TIMEOUT_SECONDS,
        )
        last_line = output.strip().rpartition(b"\n")[2]  # a sitecustomize may print too
        executable, sites, venv_site = json.loads(READABLE.decode(last_line))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return Interpreter(program, Path(executable).resolve(), list(map(Path, sites)), venv_site)


def _has_project(site: Path, root: Path) -> bool:
    """Return whether a record of an install in this folder names the project's path."""
    spellings = (os.fsencode(root), os.fsencode(root.as_uri()))
    for record in (*site.glob("*.pth"), *site.glob("*.dist-info/direct_url.json")):
        with suppress(OSError):
            content = record.read_bytes()
            if any(spelling in content for spelling in spellings):
                return True
    return False
