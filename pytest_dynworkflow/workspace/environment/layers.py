"""A copy's own virtual environments, each a thin layer over one of the user's Pythons.

The user's packages can be imported there, but `pip install` writes only to the layer. And a .pth
file of ours starts the redirect, which works where PYTHONPATH does not, as under `python -I`.
"""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.contents import Stamp, stamp_of
from pytest_dynworkflow.workspace.environment.interpreters import Interpreter
from pytest_dynworkflow.workspace.store import remove

FOLDER = "environments"
_LARGEST_SCRIPT = 64 << 10


def can_be_layered(folder: Path) -> bool:
    return os.name != "nt" and all(os.path.lexists(folder / name) for name in ("pyvenv.cfg", "bin"))


def layer_name(original: Path) -> str:
    return digest(str(original.resolve()))[:8]


def active() -> list[Path]:
    """The environments that a command reaches without naming them."""
    folders = [Path(entry).parent for entry in os.get_exec_path() if entry.endswith("/bin")]
    folders += [Path(sys.prefix), Path(os.environ.get("VIRTUAL_ENV", sys.prefix))]
    return [f for f in dict.fromkeys(folders) if f.is_absolute() and can_be_layered(f)]


def search_path(root: Path) -> str:
    """PATH, with the running Python's programs in case its environment was never activated.

    They come first only if that environment is the project's own, and no other is active.
    """
    path, scripts = os.get_exec_path(), sysconfig.get_path("scripts")
    is_own = Path(sys.prefix).resolve().is_relative_to(root) and "VIRTUAL_ENV" not in os.environ
    return os.pathsep.join([scripts, *path] if is_own else [*path, scripts])


class Layers:
    def __init__(self, slot: Path, redirect: Path) -> None:
        self._folder = slot / FOLDER
        self._redirect = redirect
        self._layers: dict[str, Path] = {}
        self._fronts: dict[Path, list[Path]] = {}
        self._stamps: dict[Path, list[Stamp]] = {}

    def prepare(self, environments: list[Path], pythons: list[Interpreter]) -> None:
        """Drop whatever the last item installed."""
        for original in environments:
            layer = self._layers[str(original)] = self._folder / layer_name(original)
            if self._clear_if_written(layer):
                self._build(original, layer)
                self._stamps[layer] = _stamps(layer)
        self._fronts = {}
        for python in pythons:
            layer = self._folder / digest(str(python.program))[:8]
            self._fronts.setdefault(python.program.parent, []).append(layer / "bin")
            if self._clear_if_written(layer):
                self._build_over(python, layer)
                self._stamps[layer] = _stamps(layer)

    def moved(self, path: str) -> str:
        """Where an environment, its `bin` or a program in that lies here. Other paths stay."""
        for original, layer in self._layers.items():
            if path == original or f"{path}/".startswith(f"{original}/bin/"):
                return f"{layer}{path.removeprefix(original)}"
        folder, name = os.path.split(path)
        return next((f"{f}/{name}" for f in self.before(folder) if Path(f, name).exists()), path)

    def before(self, folder: str) -> list[str]:
        """What goes in front of an entry of PATH that also holds other programs than Python's."""
        return list(map(str, self._fronts.get(Path(folder), ()))) if self._fronts else []

    def _clear_if_written(self, layer: Path) -> bool:
        if self._stamps.get(layer) == _stamps(layer):
            return False
        remove(layer)
        (layer / "bin").mkdir(parents=True)
        return True

    def _build_over(self, python: Interpreter, layer: Path) -> None:
        settings = f"home = {python.executable.parent}\ninclude-system-site-packages = false\n"
        (layer / "pyvenv.cfg").write_bytes(os.fsencode(settings))
        start = b"#!%b\n" % os.fsencode(layer / "bin" / python.program.name)
        for program in python.program.parent.iterdir():
            own = layer / "bin" / program.name
            if program == python.program or os.path.realpath(program) == str(python.executable):
                own.symlink_to(python.executable)
            elif script := _script_for(python.executable, program):
                own.write_bytes(start + script)
                shutil.copymode(program, own)
        self._lend_sites(python.sites, layer / python.own_site)

    def _build(self, original: Path, layer: Path) -> None:
        for child in original.iterdir():
            if child.name == "bin":
                for program in child.iterdir():
                    _lend_program(program, original, layer)
            elif child.name == "lib64":
                (layer / child.name).symlink_to("lib")
            elif child.is_file():
                shutil.copyfile(child, layer / child.name)
            elif child.is_dir() and child.name != "lib":
                shutil.copytree(child, layer / child.name, True, _lodgers, os.symlink)
        sites = sorted({site.resolve() for site in original.glob("lib*/*/site-packages")})
        for site in original.glob("lib/*/site-packages"):
            self._lend_sites(sites, layer / site.relative_to(original))

    def _lend_sites(self, sites: list[Path], own: Path) -> None:
        lines = [f"import site; site.addsitedir({str(site)!a})" for site in sites]
        lines.append(f"import {self._redirect.stem} as redirect; redirect.REDIRECT.install()")
        own.mkdir(parents=True)
        (own / self._redirect.name).symlink_to(self._redirect)
        (own / "zz_dynworkflow.pth").write_text("\n".join(lines), encoding="ascii")


def _lodgers(folder: str, names: list[str]) -> list[str]:
    """A checkout or another environment in there is large, and is reached by its own path."""
    return names if {".git", "pyvenv.cfg", "conda-meta"}.intersection(names) else []


def _script_for(python: Path, program: Path) -> bytes:
    """All but the first line of a script that this Python runs. Empty for any other program."""
    with suppress(OSError, ValueError):
        if program.is_file() and program.stat().st_size <= _LARGEST_SCRIPT:
            first, _, rest = program.read_bytes().partition(b"\n")
            if first.startswith(b"#!/") and os.path.realpath(first[2:]) == os.fsencode(python):
                return rest
    return b""


def _lend_program(program: Path, original: Path, layer: Path) -> None:
    """A script names its environment, so it is rewritten. Any other program is linked."""
    target = layer / "bin" / program.name
    if program.is_symlink() or not program.is_file() or program.stat().st_size > _LARGEST_SCRIPT:
        if not program.is_dir():
            target.symlink_to(os.path.realpath(program))
        return
    content = program.read_bytes()
    if b"\0" in content:
        target.symlink_to(program)
        return
    for spelling in sorted({str(original), str(original.resolve())}, key=len, reverse=True):
        content = content.replace(os.fsencode(spelling), b"\0")
    target.write_bytes(content.replace(b"\0", os.fsencode(layer)))
    shutil.copymode(program, target)


def _stamps(layer: Path) -> list[Stamp]:
    folders = [layer, layer / "bin", *layer.glob("lib/*/site-packages")]
    return [stamp_of(folder.stat()) for folder in folders if folder.exists()]
