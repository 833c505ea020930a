"""How to start a program on Windows, where npm installs a CLI as a `.cmd` file."""

from __future__ import annotations

import errno
import re
import shutil
from pathlib import Path

from pytest_dynworkflow.model.text import READABLE

_NPM_TARGET = re.compile(r'"%~?dp0%?\\([^"]+)"\s+%\*')
_READ_BY_CMD = re.compile(r'["%!^&|<>()\r\n]')


def without_shim(argv: list[str], cwd: Path, path: str | None) -> list[str]:
    """Return an argv whose arguments cmd.exe cannot take for code, or raise OSError."""
    name, *arguments = argv
    if Path(name).name == name:
        program = shutil.which(name, path=path)
    else:
        program = shutil.which(str(cwd / name), path=path)
    if program is None:
        raise FileNotFoundError(errno.ENOENT, "no such program", name)
    shim = Path(program)
    if shim.suffix.lower() not in (".cmd", ".bat"):
        return [program, *arguments]
    text = shim.read_text(encoding="utf-8", errors=READABLE.errors)
    if match := _NPM_TARGET.search(text):
        target = shim.parent.joinpath(*match[1].split("\\"))
        if target.suffix.lower() == ".exe":
            return [str(target), *arguments]
        node = shutil.which("node", path=str(shim.parent)) or shutil.which("node", path=path)
        if node and "node.exe" in text:
            return [node, str(target), *arguments]
    if any(map(_READ_BY_CMD.search, arguments)):
        reason = "cmd.exe would run part of an argument as code; name the program behind this file"
        raise OSError(errno.EINVAL, reason, program)
    return [program, *arguments]
