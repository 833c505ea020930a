"""What the modules that a file imports offer it for making steps, told without importing them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pytest_dynworkflow.glue.targets import PACKAGE, read_source

# A helper, and a helper's helper, as behind a package's __init__.py.
_DEPTH = 2
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*|.*)", re.MULTILINE)


class Offer:
    def __init__(self) -> None:
        self.makers: set[str] = set()
        """Decorators and factories."""
        self.steps: dict[str, Path] = {}
        """Ready steps, each with the file that defines it."""


class HelperModules:
    def __init__(self, root: Path) -> None:
        self._search_path = [root, *map(Path, sys.path)]
        self._offers: dict[tuple[Path, int], Offer] = {}

    def offer_to(self, path: Path, text: bytes, depth: int = _DEPTH) -> Offer:
        offer = Offer()
        for helper in self._imported_files(path, text) if depth else ():
            if (helper, depth) not in self._offers:
                self._offers[helper, depth] = self._offer_of(helper, depth)
            offer.makers |= self._offers[helper, depth].makers
            offer.steps |= self._offers[helper, depth].steps
        return offer

    def _offer_of(self, helper: Path, depth: int) -> Offer:
        text = read_source(helper)
        offer = self.offer_to(helper, text, depth - 1)
        if offer.makers or PACKAGE.encode() in text:
            from pytest_dynworkflow.glue.outline import Outline

            outline = Outline(text, [], offer.makers)
            offer.makers = outline.makers
            offer.steps |= dict.fromkeys(outline.step_names, helper)
        return offer

    def _imported_files(self, path: Path, text: bytes) -> Iterator[Path]:
        for origin, imported in _IMPORT.findall(text.decode("utf-8-sig", "replace")):
            names = re.findall(r"(?:^\(?|,)\s*([\w.]+)", imported)
            if not origin:
                for name in names:
                    yield from self._find(path, name, [])
            else:
                yield from self._find(path, origin, names)

    def _find(self, importer: Path, module: str, names: list[str]) -> list[Path]:
        """The module's file and, of a package, those of the names that are its modules."""
        parts = module.lstrip(".").split(".")
        dots = len(module) - len(module.lstrip("."))
        if not dots and (parts[0] == PACKAGE or parts[0] in sys.stdlib_module_names):
            return []
        for base in importer.parents[dots - 1 : dots] or (importer.parent, *self._search_path):
            place = base.joinpath(*parts)
            files = [Path(f"{place}.py")]
            if os.path.isdir(place):  # noqa: PTH112 (never raises)
                files += [place / f"{name}.py" for name in ("__init__", *names)]
            if found := list(filter(os.path.isfile, files)):
                return found
        return []
