"""This module makes imports of the project load the copy, whatever an editable install says.

Every Python started in a workspace loads this source. That may be any version from 3.7 on, with
none of our packages, so it imports only what is loaded anyway.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class Redirect:
    """An import finder that maps paths in the user's project to the same paths in a copy."""

    def __init__(self, root: str, copy: str, outside: list[str]) -> None:
        """`outside` are the project's folders that the copy lacks. Paths into them stay."""
        self._root = root + os.sep
        self._copy = copy + os.sep
        self._outside = tuple(os.path.normpath(path) + os.sep for path in outside)

    def moved(self, path: str) -> str:
        """Return where a path of the project lies in the copy. Any other path stays."""
        if not os.path.isabs(path):  # noqa: PTH117
            return path
        real = os.path.realpath(path) + os.sep
        inner = real[len(self._root) :]
        if not real.startswith(self._root) or inner.startswith(self._outside):
            return path
        return os.path.normpath(self._copy + inner)

    def install(self) -> None:
        """Redirect this Python's imports from now on. A second call does no harm."""
        sys.dont_write_bytecode = True  # `-I` ignores the variable that says so
        sys.path[:] = [self.moved(path) for path in sys.path]
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable___"):
                self._redirect_setuptools_finder(module)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return what the other finders find, moved into the copy.

        This catches the finders of other build backends, and links into the project.
        """
        spec = self._ask_other_finders(name, path, target)
        if spec is None or not spec.origin:
            return spec
        origin = self.moved(spec.origin)
        if origin == spec.origin:
            return spec
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, origin)

    def _ask_other_finders(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    return spec
        return None

    def _redirect_setuptools_finder(self, finder: ModuleType) -> None:
        for package, path in getattr(finder, "MAPPING", {}).items():
            finder.MAPPING[package] = self.moved(path)
        for paths in getattr(finder, "NAMESPACES", {}).values():
            paths[:] = [self.moved(path) for path in paths]


def run_next_sitecustomize(ours: str) -> None:
    """Run the user's or the system's sitecustomize, which the one in the folder `ours` hides."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != ours])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])
