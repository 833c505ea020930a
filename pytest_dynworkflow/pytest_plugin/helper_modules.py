"""What the modules that a file imports offer it for making steps, told without importing them."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.pytest_plugin.discovery import PACKAGE, read_source

# Reading all of a library such as pandas would slow down runs that have no workflow.
_LIBRARY_DEPTH = 2
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*|.*)", re.MULTILINE)
_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/(\w+)")


_Module = tuple[Path, int]
"""A file, and how many imports deep in unrelated libraries it was met."""


@dataclass
class Offer:
    makers: set[str] = field(default_factory=set)
    """Decorators and factories."""
    steps: set[tuple[str, Path]] = field(default_factory=set)
    """Ready steps, each with the file that defines it."""


class HelperModules:
    """Follows imports to any depth, except through installed packages that do not need ours."""

    def __init__(self, root: Path) -> None:
        self._search_path = [root, *map(Path, sys.path)]
        self._imports: dict[_Module, set[_Module]] = {}
        self._offers: dict[_Module, Offer] = {}
        self._found = functools.cache(self._find)

    def offer_to(self, path: Path, text: bytes) -> Offer:
        helpers = set(self._imported_by((path, 0), text))
        self._explore(helpers)
        return self._joined(helpers)

    def _explore(self, helpers: set[_Module]) -> None:
        """Offers spread from the modules that name our package, since imports may form cycles."""
        importers: defaultdict[_Module, list[_Module]] = defaultdict(list)
        unread, due = list(helpers), []
        while unread:
            if (module := unread.pop()) in self._imports:
                continue
            text = read_source(module[0])
            imported = self._imports[module] = set(self._imported_by(module, text))
            unread += imported
            for other in imported:
                importers[other].append(module)
            if PACKAGE.encode() in text or not self._offers.keys().isdisjoint(imported):
                due.append(module)
        while due:
            offer = self._offer_of(module := due.pop())
            if offer != self._offers.get(module, Offer()):
                self._offers[module] = offer
                due += importers[module]

    def _offer_of(self, module: _Module) -> Offer:
        from pytest_dynworkflow.pytest_plugin.outline import Outline

        offer = self._joined(self._imports[module])
        outline = Outline(read_source(module[0]), [], offer.makers)
        return Offer(outline.makers, offer.steps | {(n, module[0]) for n in outline.step_names})

    def _joined(self, modules: set[_Module]) -> Offer:
        joined = Offer()
        for module in modules & self._offers.keys():
            joined.makers |= self._offers[module].makers
            joined.steps |= self._offers[module].steps
        return joined

    def _imported_by(self, module: _Module, text: bytes) -> Iterator[_Module]:
        path, depth = module
        for file in self._imported_files(path, text) if depth < _LIBRARY_DEPTH else ():
            yield file, depth + 1 if _is_unrelated_library(file) else 0

    def _imported_files(self, path: Path, text: bytes) -> Iterator[Path]:
        for origin, imported in _IMPORT.findall(text.decode("utf-8-sig", "replace")):
            names = re.findall(r"(?:^\(?|,)\s*([\w.]+)", imported)
            if not origin:
                for name in names:
                    yield from self._found(path.parent, name)
            else:
                yield from self._found(path.parent, origin, *names)

    def _find(self, folder: Path, module: str, *names: str) -> list[Path]:
        """The module's file and, of a package, those of the names that are its modules."""
        parts = module.lstrip(".").split(".")
        dots = len(module) - len(module.lstrip("."))
        if not dots and (parts[0] == PACKAGE or parts[0] in sys.stdlib_module_names):
            return []
        for base in (folder, *folder.parents)[dots - 1 : dots] or (folder, *self._search_path):
            place = base.joinpath(*parts)
            files = [Path(f"{place}.py")]
            if os.path.isdir(place):  # noqa: PTH112 (never raises)
                files += [place / f"{name}.py" for name in ("__init__", *names)]
            if found := list(filter(os.path.isfile, files)):
                return found
        return []


def _is_unrelated_library(file: Path) -> bool:
    match = _INSTALLED.match(file.as_posix())
    return match is not None and match[2] not in _packages_needing_ours(match[1])


@functools.cache
def _packages_needing_ours(site: str) -> set[str]:
    packages = set()
    for metadata in Path(site).glob("*.dist-info/METADATA"):
        if re.search(rb"(?i)\nRequires-Dist: pytest[-_.]dynworkflow", read_source(metadata)):
            record = read_source(metadata.with_name("RECORD")).decode("utf-8", "replace")
            packages.update(re.findall(r"(?m)^\w+", record))
    return packages
