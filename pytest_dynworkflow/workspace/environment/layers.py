"""This module gives a copy its own virtual environments, each a layer over a Python of the user.

The user's packages can be imported there, but `pip install` writes only to the layer. A .pth file
in the layer starts `redirect`, which thus works even where PYTHONPATH is ignored (`python -I`).
"""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.project.stat_cache import Stamp, stamp_of
from pytest_dynworkflow.workspace.environment.interpreters import Interpreter
from pytest_dynworkflow.workspace.store import remove

FOLDER = "environments"
_LARGEST_SCRIPT = 64 << 10
# A folder with one of these is a checkout or an environment of its own.
_NESTED_MARKERS = frozenset({".git", "pyvenv.cfg", "conda-meta"})


def can_be_layered(folder: Path) -> bool:
    """Return whether the folder is a virtual environment that a layer can be built over."""
    if os.name == "nt":
        return False
    return os.path.lexists(folder / "pyvenv.cfg") and os.path.lexists(folder / "bin")


def layer_name(original: Path) -> str:
    """Return the name of the folder that holds the layer over this environment."""
    return digest(str(original.resolve()))[:8]


def active() -> list[Path]:
    """Return the virtual environments that a command reaches without naming them."""
    folders = [Path(entry).parent for entry in os.get_exec_path() if entry.endswith("/bin")]
    folders.append(Path(sys.prefix))
    if "VIRTUAL_ENV" in os.environ:
        folders.append(Path(os.environ["VIRTUAL_ENV"]))
    distinct = dict.fromkeys(folders)
    return [folder for folder in distinct if folder.is_absolute() and can_be_layered(folder)]


def search_path(root: Path, environ: Mapping[str, str]) -> str:
    """Return PATH with the running Python's programs, in case its environment was never activated.

    They come first only if that environment is the project's own, and no other is active.
    """
    path = os.get_exec_path(environ)
    scripts = sysconfig.get_path("scripts")
    if Path(sys.prefix).resolve().is_relative_to(root) and "VIRTUAL_ENV" not in environ:
        return os.pathsep.join([scripts, *path])
    return os.pathsep.join([*path, scripts])


class Layers:
    """The layers of one copy. Each is kept from item to item until something is installed in it."""

    def __init__(self, slot: Path, redirect: Path) -> None:
        """`slot` is the folder around the copy, and `redirect` the module that a layer starts."""
        self._folder = slot / FOLDER
        self._redirect = redirect
        self._over_environments: dict[str, Path] = {}
        """The layer over each virtual environment."""
        self._over_pythons: dict[Path, list[Path]] = {}
        """The `bin` folders of the layers over other Pythons, by the folder of each Python."""
        self._stamps_when_built: dict[Path, list[Stamp]] = {}

    def prepare(self, environments: list[Path], pythons: list[Interpreter]) -> None:
        """Build the layers that are missing, and rebuild those that the last item installed in."""
        for original in environments:
            layer = self._folder / layer_name(original)
            self._over_environments[str(original)] = layer
            if not self._is_intact(layer):
                with self._rebuilding(layer):
                    self._build_over_environment(original, layer)
        self._over_pythons = {}
        for python in pythons:
            layer = self._folder / digest(str(python.program))[:8]
            self._over_pythons.setdefault(python.program.parent, []).append(layer / "bin")
            if not self._is_intact(layer):
                with self._rebuilding(layer):
                    self._build_over_python(python, layer)

    def moved(self, path: str) -> str:
        """Return the layer's path for an environment, its `bin` or a program. Other paths stay."""
        for original, layer in self._over_environments.items():
            if path == original or f"{path}/".startswith(f"{original}/bin/"):
                return f"{layer}{path.removeprefix(original)}"
        folder, name = os.path.split(path)
        for programs in self.before(folder):
            if Path(programs, name).exists():
                return f"{programs}/{name}"
        return path

    def before(self, folder: str) -> list[str]:
        """Return the folders that go in front of this entry of PATH.

        An entry such as /usr/bin holds more than Python's programs, so no layer can replace it.
        """
        if not self._over_pythons:  # the usual case, which this spares the parsing of a path
            return []
        return [str(programs) for programs in self._over_pythons.get(Path(folder), [])]

    def _is_intact(self, layer: Path) -> bool:
        return self._stamps_when_built.get(layer) == _stamps(layer)

    @contextmanager
    def _rebuilding(self, layer: Path) -> Iterator[None]:
        remove(layer)
        (layer / "bin").mkdir(parents=True)
        yield
        self._stamps_when_built[layer] = _stamps(layer)

    def _build_over_python(self, python: Interpreter, layer: Path) -> None:
        settings = f"home = {python.executable.parent}\ninclude-system-site-packages = false\n"
        (layer / "pyvenv.cfg").write_bytes(os.fsencode(settings))
        shebang = b"#!%b\n" % os.fsencode(layer / "bin" / python.program.name)
        for program in python.program.parent.iterdir():
            own = layer / "bin" / program.name
            if program == python.program or os.path.realpath(program) == str(python.executable):
                own.symlink_to(python.executable)
            elif body := _script_body(program, python.executable):
                own.write_bytes(shebang + body)
                shutil.copymode(program, own)
        self._make_site(layer / python.venv_site, python.sites)

    def _build_over_environment(self, original: Path, layer: Path) -> None:
        for child in original.iterdir():
            own = layer / child.name
            if child.name == "bin":
                for program in child.iterdir():
                    _add_program(program, original, layer)
            elif child.name == "lib64":
                own.symlink_to("lib")
            elif child.is_file():
                shutil.copyfile(child, own)
            elif child.is_dir() and child.name != "lib":
                shutil.copytree(
                    child, own, symlinks=True, ignore=_ignore_nested, copy_function=os.symlink
                )
        sites = sorted({site.resolve() for site in original.glob("lib*/*/site-packages")})
        for site in original.glob("lib/*/site-packages"):
            self._make_site(layer / site.relative_to(original), sites)

    def _make_site(self, own: Path, sites: list[Path]) -> None:
        """Make a layer's site-packages, which adds the user's `sites` and starts the redirect."""
        lines = [f"import site; site.addsitedir({str(site)!a})" for site in sites]
        lines.append(f"import {self._redirect.stem} as redirect; redirect.REDIRECT.install()")
        own.mkdir(parents=True)
        (own / self._redirect.name).symlink_to(self._redirect)
        (own / "zz_dynworkflow.pth").write_text("\n".join(lines), encoding="ascii")


def _ignore_nested(folder: str, names: list[str]) -> list[str]:
    """Leave out a nested checkout or environment. It is large, and is reached by its own path."""
    if _NESTED_MARKERS.isdisjoint(names):
        return []
    return names


def _script_body(program: Path, python: Path) -> bytes | None:
    """Return what follows the first line, or None if that line does not name this Python."""
    with suppress(OSError, ValueError):
        if _may_be_script(program):
            shebang, _, body = program.read_bytes().partition(b"\n")
            if shebang.startswith(b"#!/") and os.path.realpath(shebang[2:]) == os.fsencode(python):
                return body
    return None


def _may_be_script(program: Path) -> bool:
    return program.is_file() and program.stat().st_size <= _LARGEST_SCRIPT


def _add_program(program: Path, original: Path, layer: Path) -> None:
    """Put a program in the layer. A script names its environment, so it is rewritten."""
    own = layer / "bin" / program.name
    if program.is_symlink() or not _may_be_script(program):
        if not program.is_dir():
            own.symlink_to(os.path.realpath(program))
        return
    content = program.read_bytes()
    if b"\0" in content:
        own.symlink_to(program)
        return
    # A NUL holds each place, so that the second spelling is not found in the layer's own path.
    for spelling in sorted({str(original), str(original.resolve())}, key=len, reverse=True):
        content = content.replace(os.fsencode(spelling), b"\0")
    own.write_bytes(content.replace(b"\0", os.fsencode(layer)))
    shutil.copymode(program, own)


def _stamps(layer: Path) -> list[Stamp]:
    """Return the state of the folders that installing or removing a package changes."""
    folders = [layer, layer / "bin", *layer.glob("lib/*/site-packages")]
    return [stamp_of(folder.stat()) for folder in folders if folder.exists()]
