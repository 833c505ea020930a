"""Stacks waiting edits on the user's tree, in memory, and finds those that do not fit."""

from __future__ import annotations

import os
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.landing.log import LandingLog
from pytest_dynworkflow.model.bases import Base
from pytest_dynworkflow.model.edits import Check, Edit, Landing
from pytest_dynworkflow.workspace.environment.links import winds
from pytest_dynworkflow.workspace.objects import (
    LINK,
    Changes,
    Entry,
    Files,
    outcome,
    overlaid,
    parents,
)
from pytest_dynworkflow.workspace.patches import Conflict, EntryLookup, merge, read_edit
from pytest_dynworkflow.workspace.source import Snapshot, SourceTree


@dataclass(eq=False, slots=True)
class QueuedEdit:
    item: str
    base: Base
    edit: Edit
    checks: list[Check]
    future: Future[Landing] = field(default_factory=Future)
    changes: Changes = field(default_factory=dict)
    """What the item did in its copy."""
    effect: Changes = field(default_factory=dict)
    """The same, but starting from the earlier landing that it replaces, if there is one."""

    def resolve(self, source: SourceTree, ledger: LandingLog, current: EntryLookup) -> None:
        """Work out `changes` and `effect`. Raises Conflict."""
        laid = source.store.objects.put_all(self.base.files)
        self.changes = self.effect = read_edit(
            source.store, self.edit, lambda path: laid[path] if path in laid else current(path)
        )
        earlier = ledger.standing(self.item, current) if self.base.replaces else None
        if self.changes and earlier is not None and earlier.id == self.base.replaces:
            self.effect = self.changes | {
                path: (result, self.changes[path][1] if path in self.changes else start)
                for path, (start, result) in earlier.changes.items()
            }


class Batch:
    """`steps` holds the proposals that fit, in order, each with the writes that it needs."""

    def __init__(self, source: SourceTree, snapshot: Snapshot, proposals: list[QueuedEdit]) -> None:
        self.snapshot = snapshot
        self.steps: list[tuple[QueuedEdit, Changes]] = []
        self.conflicts: list[tuple[QueuedEdit, str]] = []
        self._source = source
        self._written: dict[str, Entry | None] = {}
        for proposal in proposals:
            try:
                writes = merge(source.store, proposal.effect, self._current)
                self._check_places(outcome(writes))
            except Conflict as conflict:
                self.conflicts.append((proposal, str(conflict)))
                continue
            # What is in the tree already cannot be the later of two patches.
            is_old = not writes and self._written.keys().isdisjoint(proposal.effect)
            self.steps.insert(0 if is_old else len(self.steps), (proposal, writes))
            self._written.update(outcome(writes))

    def tree(self, count: int) -> Files:
        """With the first `count` steps."""
        writes = {path: sides[1] for _, step in self.steps[:count] for path, sides in step.items()}
        return overlaid(self.snapshot.files, writes)

    def _current(self, path: str) -> Entry | None:
        if path in self._written:
            return self._written[path]
        return self.snapshot.files.get(path) or self._source.disk.entry(path)

    def _check_places(self, wanted: dict[str, Entry | None]) -> None:
        disk = self._source.disk
        for path, entry in wanted.items():
            if entry is None:
                continue
            for parent in parents(path):
                if wanted[parent] if parent in wanted else self._current(parent):
                    raise Conflict(f"{path} lies beyond {parent}, which is a link or a file")
            if entry.mode == LINK:
                self._check_link(path, entry)
            if self._current(path) is None:
                below = {name for name in self._written if name.startswith(f"{path}/")}
                if (disk.root / path).is_dir() and not disk.is_blocked(f"{path}/"):
                    below |= disk.expand([f"{path}/"], lambda _: ())[0]
                if any(self._current(n) and n not in wanted for n in below if n[-1] != "/"):
                    raise Conflict(f"{path} is a folder with files in it")

    def _check_link(self, path: str, entry: Entry) -> None:
        root = self._source.root
        target = os.fsdecode(self._source.store.objects.get(entry.blob))
        real = Path(os.path.realpath((root / path).parent / target))
        if winds(target) or not real.is_relative_to(root) or ".git" in real.relative_to(root).parts:
            raise Conflict(f"{path} would be a link to {target}, which can lead out of the project")
