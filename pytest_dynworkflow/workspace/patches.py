"""Makes a git patch of two snapshots, and works out what a patch does to each file."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from pytest_dynworkflow.model.edits import Edit
from pytest_dynworkflow.model.errors import ItemError
from pytest_dynworkflow.project.git import GitFailed
from pytest_dynworkflow.project.snapshot import LINK, REGULAR, Changes, Entry, Snapshot
from pytest_dynworkflow.workspace.objects import GitIndex
from pytest_dynworkflow.workspace.store import CopyStore
from pytest_dynworkflow.workspace.work_tree import WorkTree

MOST_EDIT_BYTES = 100 << 20
_HEADER = re.compile(
    rb"^(?:index (?P<old>[0-9a-f]{40})\.\.(?P<new>[0-9a-f]{40})(?: (?P<mode>\d{6}))?"
    rb"|(?:old|deleted file) mode (?P<old_mode>\d{6})|new(?: file)? mode (?P<new_mode>\d{6})"
    rb"|rename from (?P<source>.+)|rename to (?P<target>.+))$",
    re.MULTILINE,
)
_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_RESERVED = (".git", "git~1", ".dynamic-workflows")

EntryLookup = Callable[[str], Entry | None]
"""Gives the file that a tree has at a path."""


class Conflict(Exception):
    """An edit does not fit the tree. The text names the file."""


def make_edit(store: CopyStore, changes: Changes) -> Edit:
    """Return the patch that makes these changes."""
    if not changes:
        return Edit()
    objects = store.objects
    sides = {
        "old": {path: old for path, (old, _) in changes.items() if old},
        "new": {path: new for path, (_, new) in changes.items() if new},
    }
    sizes = [(objects.size(e.blob), path) for side in sides.values() for path, e in side.items()]
    if sum(size for size, _ in sizes) > MOST_EDIT_BYTES:
        raise ItemError(
            f"the files of this edit hold more than {MOST_EDIT_BYTES >> 20} MB, before and after "
            f"together; the largest is {max(sizes)[1]}. Have git ignore what is only an output."
        )
    # One tree with a folder for each side takes half as many commands as two trees.
    both = {f"{name}/{path}": e for name, side in sides.items() for path, e in side.items()}
    with store.scratch() as folder:
        index = GitIndex(objects, folder / "index")
        try:
            tree = index.write_tree(Snapshot().overlaid(both), must_hold_all=True)
        except GitFailed as error:
            raise ItemError(f"git cannot make a patch of this edit: {error.stderr}") from None
    trees = [f"{tree}:{name}" if side else _EMPTY_TREE for name, side in sides.items()]
    options = "-r", "-M", "--patch", "--binary", "--full-index"
    return Edit(objects.git(store.path, "diff-tree", *options, *trees), sorted(changes))


def was_made_from(edit: Edit, changes: Changes) -> bool:
    """Return whether `read_edit` found the very files that the patch names, and no look-alikes."""
    named = {id for match in _HEADER.finditer(edit.patch) for id in match.group("old", "new")}
    blobs = {entry.blob for sides in changes.values() for entry in sides if entry}
    return all(blob.encode("ascii") in named for blob in blobs)


@dataclass(frozen=True, slots=True)
class _Part:
    """One file's part of a patch. A side that does not exist has no mode."""

    text: bytes
    source: str
    target: str
    old_mode: int | None
    new_mode: int | None
    old_blob: str | None
    """None, like `new_blob`, when only the name or the mode changes."""
    new_blob: str | None


def read_edit(store: CopyStore, edit: Edit, current: EntryLookup) -> Changes:
    """Return what the edit's files held before and after it. Raises Conflict."""
    changes: Changes = {}
    for text in re.split(rb"(?m)^(?=diff --git )", edit.patch)[1:]:
        part = _parse(text)
        before, after = _sides(store, part, current)
        if before:
            changes[part.source] = before, changes.get(part.source, (None, None))[1]
        if after:
            changes[part.target] = changes.get(part.target, (None, None))[0], after
    if edit.patch and not changes:
        raise Conflict("the edit is not a git patch")
    return changes


def _parse(text: bytes) -> _Part:
    fields = {
        name: value
        for match in _HEADER.finditer(text.partition(b"\n@@")[0])
        for name, value in match.groupdict().items()
        if value
    }
    names = text.partition(b"\n")[0].removeprefix(b"diff --git ")
    if "source" in fields and "target" in fields:
        source = _unquoted(fields["source"])
        target = _unquoted(fields["target"])
    else:  # "a/NAME b/NAME"
        source = target = _unquoted(names[: len(names) // 2]).removeprefix("a/")
    for name in re.split(r"[/\\:]" if os.name == "nt" else "/", f"{source}/{target}"):
        if name in ("", ".", "..") or name.lower().rstrip(". ") in _RESERVED or "\0" in name:
            raise Conflict(f"{target} is not a path that an edit may write")

    def mode(side: str) -> int | None:
        digits = fields.get(f"{side}_mode") or fields.get("mode")
        return int(digits, 8) if digits else None

    def blob(side: str) -> str | None:
        return fields[side].decode("ascii") if side in fields else None

    return _Part(text, source, target, mode("old"), mode("new"), blob("old"), blob("new"))


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):
        name = codecs.escape_decode(name[1:-1])[0]
    return os.fsdecode(name)


def _sides(
    store: CopyStore, part: _Part, current: EntryLookup
) -> tuple[Entry | None, Entry | None]:
    """Return the file before and after one part, making whichever side the store lacks."""
    now = current(part.source) or current(part.target)
    if part.old_blob is None or part.new_blob is None:
        if now is None:
            raise Conflict(f"{part.source} is gone")
        old_mode = part.old_mode or now.mode
        new_mode = part.new_mode or now.mode
        return Entry(old_mode, now.blob), Entry(new_mode, now.blob)
    before = Entry(part.old_mode, part.old_blob) if part.old_mode else None
    after = Entry(part.new_mode, part.new_blob) if part.new_mode else None
    has = store.objects.has
    if before is None or has(before.blob):
        if after is None or has(after.blob):
            return before, after
        return before, _patched(store, part, before)
    if after is None or has(after.blob):
        return _patched(store, part, after, reverse=True), after
    # Neither side is known: the patch is from an earlier run, and the file has changed since.
    fits = []
    if now is not None:
        with suppress(Conflict):
            fits.append((now, _patched(store, part, now)))
        with suppress(Conflict):
            fits.append((_patched(store, part, now, reverse=True), now))
    if len(fits) != 1:  # if it fits both ways, nothing tells whether it has been applied
        raise Conflict(f"{part.source} has changed since the edit was made")
    return fits[0]


def _patched(store: CopyStore, part: _Part, entry: Entry | None, *, reverse: bool = False) -> Entry:
    """Return what applying one part of a patch makes of a file. Raises Conflict."""
    options = ["--whitespace=nowarn"]
    if reverse:
        options.append("--reverse")
        source = part.target
        target = part.source
        mode = part.old_mode
    else:
        source = part.source
        target = part.target
        mode = part.new_mode
    with store.scratch() as folder:
        tree = WorkTree(folder, store.objects)
        if entry is not None:
            tree.create(source, entry)
        with suppress(GitFailed):
            store.objects.git(folder, "apply", *options, stdin=part.text)
            if result := tree.entry(target):
                return Entry(mode or result.mode, result.blob)
    raise Conflict(f"the patch does not apply to {source}")


def merge(store: CopyStore, changes: Changes, current: EntryLookup) -> Changes:
    """Return the writes that bring changes into a tree that may have moved on. Raises Conflict."""
    writes: Changes = {}
    for path, (before, after) in changes.items():
        now = current(path)
        if now == after or before == after:
            continue
        merged = after if now == before else _merge_file(store, path, before, now, after)
        if merged != now:
            writes[path] = now, merged
    return writes


def _merge_file(
    store: CopyStore, path: str, before: Entry | None, now: Entry | None, after: Entry | None
) -> Entry:
    if before and now and after and LINK not in (before.mode, now.mode, after.mode):
        mode = now.mode if before.mode == after.mode else after.mode
        if before.blob == after.blob:
            return Entry(mode, now.blob)
        if before.blob == now.blob:
            return Entry(mode, after.blob)
        with store.scratch() as folder, suppress(GitFailed):
            sides = {"now": now, "before": before, "after": after}
            for name, entry in sides.items():
                WorkTree(folder, store.objects).create(name, Entry(REGULAR, entry.blob))
            merged = store.objects.git(folder, "merge-file", "--stdout", *sides)
            return Entry(mode, store.objects.put(merged))
    raise Conflict(f"{path} has changed since the edit was made")
