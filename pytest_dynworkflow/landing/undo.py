"""Takes a run's edits back."""

from __future__ import annotations

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pytest_dynworkflow.landing.encoding import load_contents
from pytest_dynworkflow.landing.records import LandingRecord, LandingRecords
from pytest_dynworkflow.landing.writer import Writer
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.project.snapshot import Changes, Entry
from pytest_dynworkflow.workspace.objects import ObjectStore
from pytest_dynworkflow.workspace.patches import Conflict
from pytest_dynworkflow.workspace.store import CopyStore


@dataclass(slots=True)
class UndoResult:
    """What an undo did, and what it left alone."""

    workflow: str
    run_id: str
    restored: list[str] = field(default_factory=list)
    """Files that are as before the run, or as before the items that were undone."""
    refused: dict[str, list[str]] = field(default_factory=dict)
    """Items whose files all stay as they are, each with those that have changed since."""
    others: list[str] = field(default_factory=list)
    """Ids of the other runs that have edits to undo."""


def undo(root: Path, workflow: str | None, run_id: str | None = None) -> UndoResult:
    """Undo the named run, or else the newest whose edits are still in place.

    `workflow` is the file's path relative to the root. Raises SetupError if there is no such run.
    """
    with closing(CopyStore(root)) as store, store.tree_lock():
        writer = Writer(root, store)
        try:
            writer.repair()
            paths = _find(writer.records, workflow, run_id)
            records = {path: LandingRecord.load(path) for path in paths}
            for record in records.values():
                load_contents(store.objects, record.contents)
            result = _take_back(writer, store.objects, records)
            runs = (LandingRecord.load(paths[0]).run for paths in writer.records.runs(workflow))
            result.others = [run for run in runs if run != result.run_id]
            return result
        except (OSError, Conflict) as error:
            raise SetupError(f"cannot undo: {error}. Put that right and try again.") from error


def workflow_named(root: Path, name: str) -> str:
    """Return the workflow with edits to undo that has this file name or stem, or else `name`."""
    for paths in LandingRecords(root).runs():
        workflow = PurePosixPath(LandingRecord.load(paths[0]).workflow)
        if name in (workflow.stem, workflow.name):
            return str(workflow)
    return name


def _find(records: LandingRecords, workflow: str | None, run_id: str | None) -> list[Path]:
    if runs := records.runs(workflow, run_id):
        return runs[0]
    known = [LandingRecord.load(paths[0]) for paths in records.runs()]
    if not known:
        raise SetupError("no run has edits to undo in this project")
    choices = ", ".join(f"{record.workflow} (run {record.run})" for record in known)
    raise SetupError(f"no such run has edits to undo; these have: {choices}")


def _take_back(
    writer: Writer, objects: ObjectStore, records: dict[Path, LandingRecord]
) -> UndoResult:
    newest = next(iter(records.values()))
    result = UndoResult(newest.workflow, newest.run)
    reverse = LandingRecord(newest.workflow, "", [])
    steps = [step for record in records.values() for step in reversed(record.steps)]
    original = {path: sides[0] for _, changes in steps for path, sides in changes.items()}
    tree: dict[str, Entry | None] = {path: writer.work_tree.entry(path) for path in original}
    for item, changes in steps:
        back: Changes = {}
        for path, (before, after) in changes.items():
            now = tree[path]
            starts = (before, original[path])
            if now == after or not any(_is_gone(objects, old, after, now) for old in starts):
                back[path] = after, before
        if changed := sorted(path for path, (after, _) in back.items() if tree[path] != after):
            result.refused[item] = changed
        else:
            reverse.steps.append((item, back))
            tree.update({path: before for path, (_, before) in back.items()})
    for record in records.values():
        reverse.permissions.update(record.permissions)
    writer.write(reverse).unlink()
    for file, record in records.items():
        record.steps = [step for step in record.steps if step[0] in result.refused]
        if record.steps:
            record.save(file)
        else:
            file.unlink()
    result.restored = sorted(reverse.changes)
    return result


def _is_gone(objects: ObjectStore, old: Entry | None, new: Entry | None, now: Entry | None) -> bool:
    """Return whether the user has taken an edit out, whatever else they typed.

    That is so when each line that the edit added or removed occurs as often as before it.
    """
    if now == old or old is None or new is None or now is None:
        return now == old
    before, after, present = (Counter(objects.get(e.blob).splitlines()) for e in (old, new, now))
    changed = (after - before) + (before - after)
    return bool(changed) and all(present[line] == before[line] for line in changed)
