"""Finds the Pythons that are no virtual environment, and have the project installed editable."""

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

_QUESTION = """
import sys
del sys.path[0]
import json, site, sysconfig
assert sys.version_info >= (3, 7)
sites = [p for p in sys.path if p in site.getsitepackages() or p == site.USER_SITE]
own = sysconfig.get_path("purelib", "posix_prefix", {"base": "."})
print(json.dumps([sys.executable, sites, own]))
"""
_PATIENCE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Interpreter:
    program: Path
    """As a command finds it. It may be a version manager's shim."""
    executable: Path
    sites: list[Path]
    own_site: str
    """Where a virtual environment of it keeps its packages."""


def with_project(root: Path, path: str) -> list[Interpreter]:
    """Of the running Python, and the first on this PATH."""
    return [] if os.name == "nt" else _find(root, path)


@functools.cache
def _find(root: Path, path: str) -> list[Interpreter]:
    named = (shutil.which(name, path=path) for name in ("python", "python3"))
    programs = [Path(program).absolute() for program in (sys.executable, *named) if program]
    distinct = {(program.parent, program.resolve()): program for program in programs}
    plain = [p for p in distinct.values() if not (p.parent.parent / "pyvenv.cfg").exists()]
    found = filter(None, (_ask(program, root) for program in plain))
    return [python for python in found if any(_leads_to(root, site) for site in python.sites)]


def _ask(program: Path, root: Path) -> Interpreter | None:
    with suppress(OSError, ValueError, subprocess.SubprocessError):  # no check can use it either
        output = subprocess.check_output(
            [program, "-BEc", _QUESTION],
            cwd=root,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_PATIENCE_SECONDS,
        )
        executable, sites, own = json.loads(output.strip().rpartition(b"\n")[2])
        return Interpreter(program, Path(executable).resolve(), list(map(Path, sites)), own)
    return None


def _leads_to(root: Path, site: Path) -> bool:
    for record in (*site.glob("*.pth"), *site.glob("*.dist-info/direct_url.json")):
        with suppress(OSError):
            content = record.read_bytes()
            if os.fsencode(root) in content or root.as_uri().encode("ascii") in content:
                return True
    return False
