"""The only code that changes the user's tree. Callers hold the store's tree lock."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from pytest_dynworkflow.landing.packing import contents_of, load_contents
from pytest_dynworkflow.landing.records import LandingRecord, LandingRecords
from pytest_dynworkflow.model.digests import digest
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.workspace.objects import LINK, Changes, Entry, parents
from pytest_dynworkflow.workspace.patches import Conflict
from pytest_dynworkflow.workspace.store import CopyStore
from pytest_dynworkflow.workspace.work_tree import WorkTree

OwnEdit = Callable[[list[str], dict[str, str | None]], AbstractContextManager[None]]


class Writer:
    def __init__(self, root: Path, store: CopyStore) -> None:
        self.records = LandingRecords(root)
        self.disk = WorkTree(root.resolve(), store.objects)
        self._store = store

    def write(self, record: LandingRecord, own_edit: OwnEdit | None = None) -> Path:
        """Write all files or none. Returns the record's file, still pending.

        Raises Conflict if a file is not what the record expects, and OSError.
        """
        changes = record.changes
        sides = [side for _, step in record.steps for pair in step.values() for side in pair]
        record.contents = contents_of(self._store.objects, sides)
        for path, (before, _) in changes.items():
            self._expect(path, before)
            if (permissions := self.disk.permissions(path)) is not None:
                record.permissions[path] = permissions
        pending = self.records.begin(record)
        blobs = {path: after.blob if after else None for path, (_, after) in changes.items()}
        with own_edit(sorted(changes), blobs) if own_edit else nullcontext():
            try:
                self._replace(changes, record.permissions, pending)
            except (OSError, Conflict):
                self._tidy(record, pending)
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

    def _mend(self, pending: Path) -> str:
        record = LandingRecord.load(pending)
        changes = record.changes
        self._tidy(record, pending)
        if all(self.disk.entry(path) != before for path, (before, _) in changes.items()):
            if record.run:
                pending.replace(pending.with_suffix(".written"))
            else:  # an undo
                pending.unlink()
            return ""
        load_contents(self._store.objects, record.contents)
        kept = self._roll_back(record, pending)
        notice = f"an interrupted write of {len(changes)} file(s) was taken back"
        return f"{notice}, apart from those changed since: {', '.join(kept)}" if kept else notice

    def _tidy(self, record: LandingRecord, pending: Path) -> None:
        for path in record.changes:
            for scratch in self._scratches(path, pending):
                (self.disk.root / scratch).unlink(missing_ok=True)

    def _roll_back(self, record: LandingRecord, pending: Path) -> list[str]:
        back: Changes = {}
        kept = []
        for path, (before, after) in record.changes.items():
            now = self.disk.entry(path)
            if now == after:
                back[path] = after, before
            elif now != before:
                kept.append(path)
            elif before is None:
                self.disk.prune(path)
        self._replace(back, record.permissions, pending)
        pending.unlink()
        return kept

    def _replace(self, changes: Changes, permissions: dict[str, int], pending: Path) -> None:
        """All that needs disk space happens before the first file is touched."""
        root = self.disk.root
        staged = {}
        for path, (_, after) in changes.items():
            self._store.note("landed", path, after)
            if after is not None:
                staged[path] = self._scratches(path, pending)[-1]
                self.disk.create(staged[path], after, permissions.get(path))
                if after.mode != LINK:
                    _sync(root / staged[path])
        for path in changes.keys() - staged.keys():
            self._expect(path, changes[path][0])
            (root / path).unlink()
        for path, scratch in staged.items():
            if self.disk.is_blocked(path):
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
                self.disk.prune(path)

    def _scratches(self, path: str, pending: Path) -> list[str]:
        """Where a file can wait for its turn. The last place is on the file's own file system."""
        name = f".dynworkflow-{digest(pending.name, path)[:16]}.tmp"
        folders = [f"{folder}/" for folder in parents(path) if (self.disk.root / folder).is_dir()]
        return [folder + name for folder in ("", *folders) if not self.disk.is_blocked(folder)]

    def _expect(self, path: str, entry: Entry | None) -> None:
        if self.disk.entry(path) != entry:
            raise Conflict(f"{path} changed while the edit was landing")


def _sync(path: Path) -> None:
    with path.open("rb+" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())


def _drop_bytecode(path: Path) -> None:
    """Python would trust it after an edit of the same size within the same second."""
    cache = path.parent / "__pycache__"
    if path.suffix == ".py" and not cache.is_symlink():
        with suppress(OSError):
            for file in cache.glob(f"{glob.escape(path.stem)}.*.pyc"):
                file.unlink()
