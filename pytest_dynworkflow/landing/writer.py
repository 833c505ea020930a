"""The only code that changes the user's tree. Callers hold the store's tree lock."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from pytest_dynworkflow.landing.encoding import contents_to_json, load_contents
from pytest_dynworkflow.landing.records import LandingRecord, LandingRecords
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.project.snapshot import LINK, Changes, Entry, parents
from pytest_dynworkflow.workspace.patches import Conflict
from pytest_dynworkflow.workspace.store import CopyStore
from pytest_dynworkflow.workspace.work_tree import WorkTree

OwnEdit = Callable[[list[str], dict[str, str | None]], AbstractContextManager[None]]
"""Wraps a write of these files, with their new blob ids, so that the journal knows it as ours."""


class Writer:
    """Writes a record's files so that a kill leaves all of them or, after repair, none."""

    def __init__(self, root: Path, store: CopyStore) -> None:
        self.records = LandingRecords(root)
        self.work_tree = WorkTree(root.resolve(), store.objects)
        self._store = store

    def write(self, record: LandingRecord, own_edit: OwnEdit | None = None) -> Path:
        """Write all files or none. Returns the record's file, still pending.

        Raises Conflict if a file is not what the record expects, and OSError.
        """
        changes = record.changes
        sides = [side for _, step in record.steps for pair in step.values() for side in pair]
        record.contents = contents_to_json(self._store.objects, sides)
        for path, (before, _) in changes.items():
            self._expect(path, before)
            if (permissions := self.work_tree.permissions(path)) is not None:
                record.permissions[path] = permissions
        pending = self.records.begin(record)
        blobs = {path: after.blob if after else None for path, (_, after) in changes.items()}
        with own_edit(sorted(changes), blobs) if own_edit else nullcontext():
            try:
                self._replace(changes, record.permissions, pending)
            except (OSError, Conflict):
                self._remove_scratches(record, pending)
                self._roll_back(record, pending)
                raise
        return pending

    def repair(self) -> list[str]:
        """Take back the writes that a kill or a full disk cut off. Returns notices."""
        try:
            return list(filter(None, map(self._mend, self.records.pending())))
        except (OSError, Conflict) as error:
            raise SetupError(
                f"an earlier run stopped while it wrote to the project, and that cannot be taken "
                f"back: {error}. Put that right and run again."
            ) from error

    def _mend(self, pending: Path) -> str | None:
        """Finish the record of a write that got to its end, or else take the write back."""
        record = LandingRecord.load(pending)
        changes = record.changes
        self._remove_scratches(record, pending)
        if all(self.work_tree.entry(path) != before for path, (before, _) in changes.items()):
            if record.is_undo:
                pending.unlink()
            else:
                pending.replace(pending.with_suffix(".written"))
            return None
        load_contents(self._store.objects, record.contents)
        kept = self._roll_back(record, pending)
        notice = f"an interrupted write of {len(changes)} file(s) was taken back"
        if kept:
            notice += f", apart from those changed since: {', '.join(kept)}"
        return notice

    def _remove_scratches(self, record: LandingRecord, pending: Path) -> None:
        for path in record.changes:
            for scratch in self._scratches(path, pending):
                (self.work_tree.root / scratch).unlink(missing_ok=True)

    def _roll_back(self, record: LandingRecord, pending: Path) -> list[str]:
        """Take a write back. Returns the files that someone has changed since, which stay."""
        back: Changes = {}
        kept = []
        for path, (before, after) in record.changes.items():
            now = self.work_tree.entry(path)
            if now == after:
                back[path] = after, before
            elif now != before:
                kept.append(path)
            elif before is None:
                self.work_tree.prune(path)
        self._replace(back, record.permissions, pending)
        pending.unlink()
        return kept

    def _replace(self, changes: Changes, permissions: dict[str, int], pending: Path) -> None:
        """Make the changes. All that needs disk space happens before the first file is touched."""
        root = self.work_tree.root
        staged = {}
        for path, (_, after) in changes.items():
            self._store.note_landing(path, after)
            if after is not None:
                staged[path] = self._scratches(path, pending)[-1]
                self.work_tree.create(staged[path], after, permissions.get(path))
                if after.mode != LINK:
                    _sync(root / staged[path])
        for path in changes.keys() - staged.keys():
            self._expect(path, changes[path][0])
            (root / path).unlink()
        for path, scratch in staged.items():
            if self.work_tree.is_blocked(path):
                raise Conflict(f"{path} lies beyond a link or a file")
            self._expect(path, changes[path][0])
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            if (root / path).is_dir() and not (root / path).is_symlink():
                for folder, _, _ in os.walk(root / path, topdown=False):
                    Path(folder).rmdir()
            (root / scratch).replace(root / path)
        for path in changes:
            _drop_bytecode(root / path)
            if path not in staged:
                self.work_tree.prune(path)

    def _scratches(self, path: str, pending: Path) -> list[str]:
        """Return where a file can wait for its turn. The last place is on its own file system."""
        name = f".dynworkflow-{digest(pending.name, path)[:16]}.tmp"
        folders = [
            f"{folder}/" for folder in parents(path) if (self.work_tree.root / folder).is_dir()
        ]
        return [folder + name for folder in ("", *folders) if not self.work_tree.is_blocked(folder)]

    def _expect(self, path: str, entry: Entry | None) -> None:
        if self.work_tree.entry(path) != entry:
            raise Conflict(f"{path} changed while the edit was landing")


def _sync(path: Path) -> None:
    with path.open("rb+" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())


def _drop_bytecode(path: Path) -> None:
    """Remove a file's bytecode, which Python trusts after a quick edit of the same size."""
    cache = path.parent / "__pycache__"
    if path.suffix == ".py" and not cache.is_symlink():
        with suppress(OSError):
            for file in cache.glob(f"{glob.escape(path.stem)}.*.pyc"):
                file.unlink()
