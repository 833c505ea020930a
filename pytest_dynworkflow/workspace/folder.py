"""A folder that holds one copy after another, and is only ever changed where they differ."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from pytest_dynworkflow.workspace.environment import interpreters, layers, redirect
from pytest_dynworkflow.workspace.environment.ignored_files import IgnoredFiles
from pytest_dynworkflow.workspace.environment.links import SHUT, Links
from pytest_dynworkflow.workspace.environment.packages import Packages, hoisted
from pytest_dynworkflow.workspace.ignores import is_byproduct, is_installed, name_of
from pytest_dynworkflow.workspace.objects import (
    LINK,
    Entry,
    Files,
    Wanted,
    differences,
    outcome,
    overlaid,
    parents,
)
from pytest_dynworkflow.workspace.source import SourceTree
from pytest_dynworkflow.workspace.store import fill, remove
from pytest_dynworkflow.workspace.work_tree import Layout, WorkTree

# Build outputs must look older than every source, or make and its kin would trust them.
_LONG_AGO = 946_684_800
_REDIRECT = "_dynworkflow_redirect"


class CopyFolder:
    def __init__(self, folder: Path, source: SourceTree) -> None:
        self._source = source
        self._site = folder / "site"
        self.path = folder / "tree" / (source.ignores.prefix or source.root.name)
        self.path.mkdir(parents=True)
        self.layers = layers.Layers(folder, self._site / f"{_REDIRECT}.py")
        source.ignores.mirror(self.path)
        self._hoisted = hoisted(source.root, source.ignores.prefix.count("/"))
        self.links = Links(source.root, self.path, self._hoisted, folder / "link")
        self._packages = Packages(source.root, self.path, self.links, source.store)
        self._forms: dict[tuple[str, Entry], list[Entry]] = {}
        self._stand_ins: dict[str, tuple[Entry, list[Entry]]] = {}
        """The links that lead elsewhere here: as in the project, and the forms that they take."""
        self._disk = WorkTree(self.path, source.store.objects)
        self._layout = Layout(())
        self._files: Files = {}
        self._supplies = IgnoredFiles()

    def prepare(self, supplies: IgnoredFiles) -> dict[str, str]:
        """Begin an item. Returns the variables that make commands use the copy."""
        self._supplies = supplies
        arguments = str(self._source.root), str(self.path), supplies.outside
        script = Path(redirect.__file__).read_text(encoding="utf-8")
        script += f"\nREDIRECT = Redirect{arguments!a}\n"
        start = f"import {_REDIRECT} as r\nr.REDIRECT.install()\n"
        start += f"r.run_next_sitecustomize({str(self._site)!a})\n"
        modules = {f"{_REDIRECT}.py": script, "sitecustomize.py": start}
        fill(self._site, {name: text.encode("utf-8") for name, text in modules.items()})
        search_path = layers.search_path(self._source.root)
        self.layers.prepare(
            [*supplies.environments, *layers.active()],
            interpreters.with_project(self._source.root, search_path),
        )
        into_copy = redirect.Redirect(*arguments).moved

        def moved(name: str) -> list[str]:
            given = search_path if name == "PATH" else os.environ.get(name, "")
            return [
                entry
                for path in filter(None, given.split(os.pathsep))
                for entry in (*self.layers.before(path), into_copy(self.layers.moved(path)))
            ]

        lists = {
            "PATH": moved("PATH"),
            "PYTHONPATH": [str(self._site), *moved("PYTHONPATH")],
            "NODE_PATH": moved("NODE_PATH"),
            "VIRTUAL_ENV": moved("VIRTUAL_ENV"),
        }
        return {name: os.pathsep.join(paths) for name, paths in lists.items() if paths} | {
            # Any other Python is the user's own, with no layer to take what is installed.
            "PIP_REQUIRE_VIRTUALENV": "1",
            # Bytecode is judged by size and whole seconds, so a quick edit can hide behind it.
            "PYTHONDONTWRITEBYTECODE": "1",
            "PWD": str(self.path),
            "GIT_CEILING_DIRECTORIES": str(self.path.parent),
            # Else `uv run` points the user's own environment at the copy.
            "UV_NO_SYNC": "1",
        }

    def read(self) -> Files:
        """The project's files now: those last written, and new ones that nothing ignores."""
        present, extra = self._disk.survey(self._layout)
        new, stops = self._disk.expand(extra, self._stops)
        for path in stops:
            if name_of(path) == "__pycache__":
                remove(self.path / path)
        if self._supplies.files:
            present = [path for path in present if path in self._files]
        return self._read([*present, *(path for path in new if path[-1] != "/")])

    def ignored_writes(self) -> list[str]:
        """New and changed files that git ignores, apart from caches and installed packages."""
        present, extra = self._disk.survey(self._layout)
        supplied = self._read((self._supplies.files.keys() - self._files.keys()) & {*present})
        _, stops = self._disk.expand(extra, self._stops)
        new, _ = self._disk.expand(list(stops), self._generated)
        changed = [path for path, entry in supplied.items() if entry != self._supplies.files[path]]
        changed = [path for path in changed if not path.startswith(tuple(self._supplies.outside))]
        return sorted([*changed, *(path for path in new if path[-1] != "/")])

    def reset(self, files: Files) -> None:
        """Leave exactly these files, the supplies, and the agent's repository."""
        if self.path.is_symlink() or not self.path.is_dir():
            remove(self.path)
            self.path.mkdir(parents=True)
        wanted = self._expect(files)
        present, extra = self._disk.survey(self._layout)
        for path in extra:
            if path != ".git/" and path not in self._supplies.packages:
                remove(self.path / path)
        for path, entry in outcome(
            differences(self._disk.read(present), self.as_shown(wanted))
        ).items():
            if entry is not None:
                self._put(path, entry)
        for path in self._supplies.empty_folders:
            if not self._disk.is_blocked(path):
                (self.path / path).mkdir(parents=True, exist_ok=True)
        unblocked = [path for path in self._supplies.packages if not self._disk.is_blocked(path)]
        for path in (*unblocked, *self._hoisted):
            self._packages.refresh(path)

    def as_shown(self, files: Files) -> Files:
        """With links as an agent finds them."""
        shown = {path: forms[0] for path, (_, forms) in self._stand_ins.items() if path in files}
        return files | shown if shown else files

    def change(self, files: Files, writes: Wanted) -> None:
        """Change some of the files that `read` just gave. What builds have made stays."""
        self._expect(overlaid(files, writes))
        for path in writes.keys() & files.keys():
            remove(self.path / path)
            if writes[path] is None:
                self._disk.prune(path)
        for path, entry in self.as_shown(overlaid({}, writes)).items():
            for parent in filter(self._disk.entry, parents(path)):
                remove(self.path / parent)
            self._put(path, entry)

    def _expect(self, files: Files) -> Files:
        self._files = files
        wanted = self._supplies.files | files
        if wanted.keys() != self._layout.paths:
            self._layout = Layout(wanted)
        self._stand_ins = {
            path: (entry, forms)
            for path, entry in wanted.items()
            if entry.mode == LINK
            and path not in self._supplies.into_layers
            and (forms := self._forms_of(path, entry)) != [entry]
        }
        return wanted

    def _forms_of(self, path: str, link: Entry) -> list[Entry]:
        if (path, link) not in self._forms:
            objects = self._source.store.objects
            target = self.links.target_in_copy(path, os.fsdecode(objects.get(link.blob)))
            targets = [target, self.links.outward[path]] if target == SHUT else [target]
            self._forms[path, link] = [Entry(LINK, objects.put(os.fsencode(t))) for t in targets]
        return self._forms[path, link]

    def _read(self, paths: Iterable[str]) -> Files:
        files = self._disk.read(paths)
        for path, (link, forms) in self._stand_ins.items():
            if files.get(path) in forms:
                files[path] = link
        return files

    def _put(self, path: str, entry: Entry) -> None:
        remove(self.path / path)
        self._disk.create(path, entry, self._source.disk.permissions(path))
        if path not in self._files and entry.mode != LINK:
            os.utime(self.path / path, (_LONG_AGO, _LONG_AGO))

    def _generated(self, paths: list[str]) -> set[str]:
        outside = tuple(path for path in self._supplies.outside if path[-1] == "/")
        return {
            path
            for path in paths
            if is_byproduct(path)
            or path.startswith(outside)
            or path.endswith(".egg-info/")
            or self._source.project.is_output(path)
            or is_installed(self.path, path)
        }

    def _stops(self, paths: list[str]) -> set[str]:
        known = self._generated(paths)
        empty = self._supplies.empty_folders
        unknown = [
            path
            for path in paths
            if path not in known and (path not in empty or self._disk.children(path))
        ]
        return known | self._source.ignores.among(self.path, unknown)
