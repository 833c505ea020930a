"""Follows a file's import lines, without importing anything, to see if they lead to our package.

pytest imports only the test files of a named folder. This search picks the other files there that
are worth importing, so that an unrelated script is never run.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pytest_dynworkflow.pytest_plugin import source_text

# Reading all of a library such as pandas would slow down runs that have no workflow.
_MAX_LIBRARY_DEPTH = 2
_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(\w+)")
_NOT_FOLLOWED = {*sys.stdlib_module_names, "pytest", os.fsdecode(source_text.PACKAGE)}


class ImportSearch:
    """A search along imports, in the project and on `sys.path`, that reads each file once."""

    def __init__(self, project_root: Path) -> None:
        self._search_path = [project_root, *map(Path, sys.path)]
        self._read = functools.cache(source_text.read_for_search)
        self._imported_files = functools.cache(self._find_imported_files)
        self._module_files = functools.cache(self._find_module_files)
        self._dead_ends: set[tuple[Path, int]] = set()

    def reaches_step_decorator(self, path: Path) -> bool:
        """Return whether the file imports a step decorator, itself or through other modules."""
        # Each file goes with the number of imports that it lies deep in unrelated libraries.
        pending = [(path, 0)]
        visited = set()
        while pending:
            entry = pending.pop()
            if entry in visited or entry in self._dead_ends:
                continue
            visited.add(entry)
            file, depth = entry
            if source_text.imports_step_decorator(self._read(file)):
                return True
            if depth == _MAX_LIBRARY_DEPTH:
                continue
            for imported in self._imported_files(file):
                if _is_unrelated_library(imported):
                    pending.append((imported, depth + 1))
                else:
                    pending.append((imported, 0))
        self._dead_ends |= visited
        return False

    def _find_imported_files(self, path: Path) -> list[Path]:
        files = []
        for origin, imported in source_text.import_statements(self._read(path)):
            names = [os.fsdecode(name) for name in imported]
            if origin is None:
                for name in names:
                    files += self._module_files(path.parent, name)
            else:
                files += self._module_files(path.parent, os.fsdecode(origin), *names)
        return files

    def _find_module_files(self, importer_folder: Path, module: str, *names: str) -> list[Path]:
        """Return the module's file and, for a package, the files of `names` in it."""
        for base in self._base_folders(importer_folder, module):
            place = base.joinpath(*module.lstrip(".").split("."))
            files = [Path(f"{place}.py")]
            if os.path.isdir(place):  # noqa: PTH112 (never raises)
                files += [place / f"{name}.py" for name in ("__init__", *names)]
            if existing := list(filter(os.path.isfile, files)):
                return existing
        return []

    def _base_folders(self, importer_folder: Path, module: str) -> Iterator[Path]:
        dots = len(module) - len(module.lstrip("."))
        if dots:
            yield from (importer_folder, *importer_folder.parents)[dots - 1 : dots]
        elif module.partition(".")[0] not in _NOT_FOLLOWED:
            yield importer_folder
            yield from self._search_path


def _is_unrelated_library(file: Path) -> bool:
    """Return whether the file is of an installed package that does not depend on ours."""
    installed = _INSTALLED.match(file.as_posix())
    if installed is None:
        return False
    site, package = installed.groups()
    return os.fsencode(package) not in _packages_that_depend_on_ours(site)


@functools.cache
def _packages_that_depend_on_ours(site: str) -> set[bytes]:
    packages = set()
    for metadata in Path(site).glob("*.dist-info/METADATA"):
        text = source_text.read_source(metadata)
        if re.search(rb"(?i)\nRequires-Dist: pytest[-_.]dynworkflow", text):
            record = source_text.read_source(metadata.with_name("RECORD"))
            packages.update(re.findall(rb"(?m)^\w+", record))
    return packages
