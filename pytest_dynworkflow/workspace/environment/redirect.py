"""Makes imports of the original project load the copy, whatever an editable install says.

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
    def __init__(self, root: str, copy: str, outside: list[str]) -> None:
        self._root = root + os.sep
        self._copy = copy + os.sep
        self._outside = tuple(os.path.normpath(path) + os.sep for path in outside)

    def moved(self, path: str) -> str:
        """Where a path of the original lies in the copy. Any other path stays."""
        if not os.path.isabs(path):  # noqa: PTH117
            return path
        real = os.path.realpath(path) + os.sep
        inner = real[len(self._root) :]
        if not real.startswith(self._root) or inner.startswith(self._outside):
            return path
        return os.path.normpath(self._copy + inner)

    def install(self) -> None:
        sys.dont_write_bytecode = True  # `-I` ignores the variable that says so
        sys.path[:] = [self.moved(path) for path in sys.path]
        for name, module in list(sys.modules.items()):
            if name.startswith("__editable___"):  # a finder written by setuptools
                for package, path in getattr(module, "MAPPING", {}).items():
                    module.MAPPING[package] = self.moved(path)
                for paths in getattr(module, "NAMESPACES", {}).values():
                    paths[:] = [self.moved(path) for path in paths]
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Catches the finders of other build backends, and links into the original."""
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            origin = self.moved(spec.origin or "")
            if origin == (spec.origin or ""):
                return spec
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, origin)
        return None


def run_next_sitecustomize(ours: str) -> None:
    """Ours must not hide the one that the user or the system has."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize", [path for path in sys.path if path != ours])
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])
