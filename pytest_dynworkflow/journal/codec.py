"""The stored form of dependencies.

It is a JSON list: files, outside files, scopes and unlisted scopes, and then, if any of them is
needed, an object with the fields that came later. A long list of files is stored as a snapshot, so
that all the calls which name the same files share one copy of it.
"""

from __future__ import annotations

from dataclasses import astuple
from typing import Any, NamedTuple

from pytest_dynworkflow.journal.dependencies import Dependencies, SearchScope
from pytest_dynworkflow.journal.snapshots import SnapshotTable
from pytest_dynworkflow.model.calls import Probe, Search
from pytest_dynworkflow.project.repository import RepositoryState
from pytest_dynworkflow.project.snapshot import Snapshot

MOST_INLINE = 16


class EncodedDependencies(NamedTuple):
    """Dependencies as JSON data, with the ids of the further snapshots that the data refers to."""

    data: list[Any]
    snapshots: list[str]


def encode(dependencies: Dependencies, table: SnapshotTable) -> EncodedDependencies:
    """Return the stored form, without `snapshot` and `spoiled_by`, which may be revised."""
    files = dependencies.files
    later: dict[str, Any] = {}
    snapshots = []
    if len(files) > MOST_INLINE:
        later["files"] = table.put(Snapshot(files))
        snapshots.append(later["files"])
        files = {}
    if dependencies.probes:
        later["probes"] = [astuple(probe) for probe in dependencies.probes]
    if repository := dependencies.repository:
        later["commit"] = repository.commit
        if repository.staged:
            staged = {path: " ".join(ids) for path, ids in repository.staged.items()}
            later["staged"] = table.put(Snapshot(staged))
            snapshots.append(later["staged"])
    if dependencies.ignored is not None:
        later["ignored"] = dependencies.ignored
    data: list[Any] = [files, dependencies.outside, dependencies.scopes, dependencies.unlisted]
    if later:
        data.append(later)
    return EncodedDependencies(data, snapshots)


def decode(
    data: list[Any], snapshot: str, spoiled_by: str | None, table: SnapshotTable
) -> Dependencies:
    """Return the dependencies. If a snapshot that they refer to is lost, they never hold."""
    files, outside, scopes, unlisted, *rest = data
    later = rest[0] if rest else {}
    dependencies = Dependencies(
        files=files,
        outside=outside,
        scopes=[SearchScope(*scope) for scope in scopes],
        snapshot=snapshot,
        unlisted=[(SearchScope(*scope), digest) for scope, digest in unlisted],
        ignored=later.get("ignored"),
        spoiled_by=spoiled_by,
    )
    for how, result, searches, sees_everything in later.get("probes", ()):
        searches = [Search(*search) for search in searches]
        dependencies.probes.append(Probe(how, result, searches, sees_everything))
    lists = {}
    for name in later.keys() & {"files", "staged"}:
        stored = table.get(later[name])
        if stored is None:
            dependencies.spoiled_by = "the project"
        else:
            lists[name] = stored.ids
    dependencies.files = lists.get("files", files)
    if "commit" in later:
        staged = {}
        for path, ids in lists.get("staged", {}).items():
            old, _, new = ids.partition(" ")
            staged[path] = old, new
        dependencies.repository = RepositoryState(later["commit"], staged)
    return dependencies
