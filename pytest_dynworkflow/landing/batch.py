"""Stacks waiting edits on the user's tree, in memory, and finds those that do not fit."""

from __future__ import annotations

import os
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_dynworkflow.landing.log import LandingLog
from pytest_dynworkflow.model.edits import Base, Edit, Landing, Verification
from pytest_dynworkflow.project.snapshot import LINK, Changes, Entry, Snapshot, parents, result_of
from pytest_dynworkflow.workspace.environment.links import winds
from pytest_dynworkflow.workspace.patches import Conflict, merge, read_edit
from pytest_dynworkflow.workspace.source import SourceState, SourceTree


@dataclass(eq=False, slots=True)
class QueuedEdit:
    """An item's edit in the merge queue."""

    item: str
    base: Base
    edit: Edit
    verification: Verification
    future: Future[Landing] = field(default_factory=Future)
    changes: Changes = field(default_factory=dict)
    """What the item did in its copy."""
    effect: Changes = field(default_factory=dict)
    """The same, but starting from the earlier landing that it replaces, if there is one."""

    def read_patch(self, source: SourceTree, log: LandingLog) -> None:
        """Work out `changes` and `effect`. Raises Conflict."""
        overlay = source.store.objects.put_all(self.base.files)

        def in_base(path: str) -> Entry | None:
            return overlay[path] if path in overlay else source.work_tree.entry(path)

        self.changes = read_edit(source.store, self.edit, in_base)
        self.effect = dict(self.changes)
        if self.base.replaces is None or not self.changes:
            return
        earlier = log.standing(self.item, source.work_tree.entry)
        if earlier is not None and earlier.id == self.base.replaces:
            for path, (start, result) in earlier.changes.items():
                wanted = self.changes[path][1] if path in self.changes else start
                self.effect[path] = result, wanted

    def answer(self, landing: Landing) -> None:
        """Tell the item what became of its edit. The first answer stands."""
        if not self.future.done():
            self.future.set_result(landing)


class StackedEdit(NamedTuple):
    """An edit that fits on those before it, with the writes that it needs there."""

    edit: QueuedEdit
    writes: Changes


class Batch:
    """Edits merged one after another onto a state of the user's tree."""

    def __init__(self, source: SourceTree, start: SourceState, edits: list[QueuedEdit]) -> None:
        self.start = start
        self.stacked: list[StackedEdit] = []
        self.conflicts: list[tuple[QueuedEdit, str]] = []
        """The edits that do not fit, each with the reason."""
        self._source = source
        self._written: dict[str, Entry | None] = {}
        for edit in edits:
            try:
                writes = merge(source.store, edit.effect, self._current)
                self._check_places(result_of(writes))
            except Conflict as conflict:
                self.conflicts.append((edit, str(conflict)))
                continue
            # What is in the tree already cannot be the later of two patches.
            if not writes and self._written.keys().isdisjoint(edit.effect):
                self.stacked.insert(0, StackedEdit(edit, writes))
            else:
                self.stacked.append(StackedEdit(edit, writes))
            self._written.update(result_of(writes))

    def snapshot(self, count: int) -> Snapshot:
        """Return the tree with the first `count` edits."""
        overlay = {}
        for _, writes in self.stacked[:count]:
            overlay.update(result_of(writes))
        return self.start.files.overlaid(overlay)

    def _current(self, path: str) -> Entry | None:
        if path in self._written:
            return self._written[path]
        return self.start.files.entry(path) or self._source.work_tree.entry(path)

    def _check_places(self, wanted: dict[str, Entry | None]) -> None:
        """Raise Conflict if a file cannot lie where it is wanted."""
        for path, entry in wanted.items():
            if entry is None:
                continue
            for parent in parents(path):
                in_the_way = wanted[parent] if parent in wanted else self._current(parent)
                if in_the_way:
                    raise Conflict(f"{path} lies beyond {parent}, which is a link or a file")
            if entry.mode == LINK:
                self._check_link(path, entry)
            if self._current(path) is None and not self._files_below(path) <= wanted.keys():
                raise Conflict(f"{path} is a folder with files in it")

    def _files_below(self, path: str) -> set[str]:
        tree = self._source.work_tree
        folder = f"{path}/"
        below = {name for name in self._written if name.startswith(folder)}
        if (tree.root / path).is_dir() and not tree.is_blocked(folder):
            on_disk, _ = tree.expand([folder], stop_at=lambda paths: ())
            below |= on_disk
        return {name for name in below if not name.endswith("/") and self._current(name)}

    def _check_link(self, path: str, entry: Entry) -> None:
        root = self._source.root
        target = os.fsdecode(self._source.store.objects.get(entry.blob))
        real = Path(os.path.realpath((root / path).parent / target))
        if winds(target) or not real.is_relative_to(root) or ".git" in real.relative_to(root).parts:
            raise Conflict(f"{path} would be a link to {target}, which can lead out of the project")
