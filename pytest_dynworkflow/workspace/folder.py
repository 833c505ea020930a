"""A folder that holds one copy after another, and is only ever changed where they differ."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pytest_dynworkflow.project.ignore import is_byproduct, is_installed, name_of
from pytest_dynworkflow.project.snapshot import LINK, Entry, Overlay, Snapshot, parents
from pytest_dynworkflow.workspace.environment.ignored_files import IgnoredFiles
from pytest_dynworkflow.workspace.environment.links import SHUT, Links
from pytest_dynworkflow.workspace.environment.packages import Packages, hoisted
from pytest_dynworkflow.workspace.environment.variables import CopyEnvironment
from pytest_dynworkflow.workspace.source import SourceTree
from pytest_dynworkflow.workspace.store import remove
from pytest_dynworkflow.workspace.work_tree import Layout, WorkTree

# Build outputs must look older than every source, or make and its kin would trust them.
_LONG_AGO = 946_684_800


class _RedirectedLink(NamedTuple):
    """A symbolic link whose target differs between the project and the copy."""

    original: Entry
    forms: list[Entry]
    """What it may be in the copy: first as agents find it, then as commands do."""


class CopyFolder:
    """Writes snapshots into one folder on disk, and reads back what an item made of them."""

    def __init__(self, folder: Path, source: SourceTree) -> None:
        rules = source.ignore_rules
        self.path = folder / "tree" / (rules.prefix or source.root.name)
        self.path.mkdir(parents=True)
        rules.mirror(self.path)
        self._source = source
        self._hoisted = hoisted(source.root, rules.prefix.count("/"))
        self.environment = CopyEnvironment(source.root, self.path, folder)
        self.links = Links(source.root, self.path, self._hoisted, folder / "link")
        self._packages = Packages(source.root, self.path, self.links, source.store)
        self._work_tree = WorkTree(self.path, source.store.objects)
        self._layout = Layout(())
        self._files = Snapshot()
        """The project's files, as they were last written here."""
        self._ignored = IgnoredFiles()
        self._link_forms: dict[tuple[str, Entry], list[Entry]] = {}
        self._redirected: dict[str, _RedirectedLink] = {}

    def prepare(self, ignored: IgnoredFiles) -> None:
        """Get ready for an item. `reset` then writes the files."""
        self._ignored = ignored
        self.environment.prepare(ignored)

    def read(self) -> Snapshot:
        """Return the project's files now: those last written, and new ones that nothing ignores."""
        present, extra = self._work_tree.survey(self._layout)
        new, ignored = self._work_tree.expand(extra, self._ignored_among)
        for path in ignored:
            if name_of(path) == "__pycache__":
                remove(self.path / path)
        if self._ignored.files:
            present = [path for path in present if path in self._files.ids]
        return self._read_paths([*present, *_without_folders(new)])

    def ignored_writes(self) -> list[str]:
        """Return new and changed files that git ignores, apart from caches and packages."""
        present, extra = self._work_tree.survey(self._layout)
        _, ignored = self._work_tree.expand(extra, self._ignored_among)
        new, _ = self._work_tree.expand(list(ignored), self._generated_among)
        given = self._ignored.files
        found = self._read_paths((given.keys() - self._files.ids.keys()).intersection(present))
        outside = tuple(self._ignored.outside)
        changed = [
            path
            for path in found.ids
            if found.entry(path) != given[path] and not path.startswith(outside)
        ]
        return sorted([*changed, *_without_folders(new)])

    def reset(self, files: Snapshot) -> None:
        """Leave exactly these files, the ignored ones of the project, and the repository."""
        if self.path.is_symlink() or not self.path.is_dir():
            remove(self.path)
            self.path.mkdir(parents=True)
        wanted = self.as_shown(self._expect(files))
        present, extra = self._work_tree.survey(self._layout)
        for path in extra:
            if path != ".git/" and path not in self._ignored.packages:
                remove(self.path / path)
        for path, entry in self._work_tree.read(present).overlay_to(wanted).items():
            if entry is not None:
                self._put(path, entry)
        for path in self._ignored.empty_folders:
            if not self._work_tree.is_blocked(path):
                (self.path / path).mkdir(parents=True, exist_ok=True)
        for path in self._ignored.packages:
            if not self._work_tree.is_blocked(path):
                self._packages.refresh(path)
        for path in self._hoisted:
            self._packages.refresh(path)

    def as_shown(self, files: Snapshot) -> Snapshot:
        """Return the files with their links as an agent finds them."""
        links = self._redirected.items()
        return files.overlaid({path: link.forms[0] for path, link in links if path in files})

    def change(self, files: Snapshot, writes: Overlay) -> None:
        """Change some of the files that `read` just gave. What builds have made stays."""
        self._expect(files.overlaid(writes))
        for path, entry in writes.items():
            if path in files:
                remove(self.path / path)
                if entry is None:
                    self._work_tree.prune(path)
        for path, entry in writes.items():
            if entry is None:
                continue
            for parent in filter(self._work_tree.entry, parents(path)):
                remove(self.path / parent)
            link = self._redirected.get(path)
            self._put(path, link.forms[0] if link else entry)

    def _expect(self, files: Snapshot) -> Snapshot:
        """Note which files are about to be here. Returns them with the ignored ones added."""
        self._files = files
        ignored = self._ignored.files.items()
        wanted = files.overlaid({path: entry for path, entry in ignored if path not in files})
        if wanted.ids.keys() != self._layout.paths:
            self._layout = Layout(wanted.ids)
        self._redirected = {}
        for path, mode in wanted.modes.items():
            if mode == LINK and path not in self._ignored.into_layers:
                link = Entry(LINK, wanted.ids[path])
                forms = self._forms_of(path, link)
                if forms != [link]:
                    self._redirected[path] = _RedirectedLink(link, forms)
        return wanted

    def _forms_of(self, path: str, link: Entry) -> list[Entry]:
        if (path, link) not in self._link_forms:
            objects = self._source.store.objects
            targets = [self.links.target_in_copy(path, os.fsdecode(objects.get(link.blob)))]
            if targets[0] == SHUT:
                targets.append(self.links.outward[path])
            forms = [Entry(LINK, objects.put(os.fsencode(target))) for target in targets]
            self._link_forms[path, link] = forms
        return self._link_forms[path, link]

    def _read_paths(self, paths: Iterable[str]) -> Snapshot:
        """Read files, with the links that we redirected as they are in the project."""
        files = self._work_tree.read(paths)
        links = self._redirected.items()
        return files.overlaid(
            {path: link.original for path, link in links if files.entry(path) in link.forms}
        )

    def _put(self, path: str, entry: Entry) -> None:
        remove(self.path / path)
        self._work_tree.create(path, entry, self._source.work_tree.permissions(path))
        if path not in self._files and entry.mode != LINK:
            os.utime(self.path / path, (_LONG_AGO, _LONG_AGO))

    def _generated_among(self, paths: list[str]) -> set[str]:
        outside = tuple(path for path in self._ignored.outside if path.endswith("/"))
        return {
            path
            for path in paths
            if is_byproduct(path)
            or path.startswith(outside)
            or path.endswith(".egg-info/")
            or self._source.project.is_output(path)
            or is_installed(self.path, path)
        }

    def _ignored_among(self, paths: list[str]) -> set[str]:
        generated = self._generated_among(paths)
        empty = self._ignored.empty_folders
        unknown = [
            path
            for path in paths
            if path not in generated and (path not in empty or self._work_tree.children(path))
        ]
        return generated | self._source.ignore_rules.among(self.path, unknown)


def _without_folders(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not path.endswith("/")]
