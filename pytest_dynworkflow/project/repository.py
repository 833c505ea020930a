"""What is committed and what is staged in the project's repository."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from pytest_dynworkflow.project.git import GitFailed, git_line, run_git, split_names
from pytest_dynworkflow.project.snapshot import MISSING, Snapshot

IdChanges = dict[str, tuple[str, str]]
"""The id that each path had, and the one that it has. Either may be MISSING."""

_RAW_DIFF = ("--raw", "-z", "--no-abbrev", "--no-renames", "--relative")


@dataclass(frozen=True, slots=True)
class RepositoryState:
    """What git itself would show of the project, beside the files on disk."""

    commit: str | None = None
    staged: IdChanges = field(default_factory=dict)
    """How the index differs from that commit."""


def read_repository(root: Path, commit: str | None) -> RepositoryState:
    """Return the state of a repository whose HEAD is `commit`, or that has none yet."""
    base = commit or git_line(root, "hash-object", "-t", "tree", "--stdin")
    staged = run_git(root, "diff-index", "--cached", *_RAW_DIFF, base)
    return RepositoryState(commit, _parse_raw_diff(staged))


def changes_between(root: Path, old: str, new: str) -> IdChanges | None:
    """Return how two commits differ below `root`, or None if git lacks one of them."""
    try:
        return _parse_raw_diff(run_git(root, "diff-tree", "-r", *_RAW_DIFF, old, new))
    except GitFailed:
        return None


def committed_files(root: Path, commit: str) -> Snapshot:
    """Return the files below `root` as a commit has them."""
    ids = {}
    for entry in split_names(run_git(root, "ls-tree", "-r", "-z", commit)):
        head, _, path = entry.partition("\t")
        ids[path] = head.rpartition(" ")[2]
    return Snapshot(ids)


def _parse_raw_diff(output: bytes) -> IdChanges:
    """Parse pairs of ":OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS" and a path."""
    words = split_names(output)
    changes = {}
    for head, path in zip(words[::2], words[1::2], strict=True):
        _, _, old, new, _ = head.split(" ")
        changes[path] = _id_or_missing(old), _id_or_missing(new)
    return changes


def _id_or_missing(id: str) -> str:
    return id if id.strip("0") else MISSING
