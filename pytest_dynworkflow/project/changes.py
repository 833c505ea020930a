"""What has changed since the merge base with a ref, uncommitted and untracked files included."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pytest_dynworkflow.model.errors import ItemError, SetupError
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.project.git import GitFailed, git_line, run_git, split_names
from pytest_dynworkflow.project.project import Project

_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames", "-l0")
_SHAPE = ("--diff-algorithm=myers", "--inter-hunk-context=0", "--src-prefix=a/", "--dst-prefix=b/")
_HUNK = re.compile(r"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
_DEEPEN = "run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`"


@dataclass(frozen=True, slots=True)
class _MergeBase:
    """The commit that changes are counted from, and the name that each changed file had there."""

    commit: str
    former_names: dict[str, str]


# Found once for a project, so that each item's diff costs one command.
_bases: WeakKeyDictionary[Project, dict[str, _MergeBase]] = WeakKeyDictionary()


def merge_base(project: Project, ref: str) -> str:
    """Return the commit that changes since `ref` are counted from. Raises SetupError if none is."""
    return _base(project, ref).commit


def changed_files(project: Project, ref: str) -> set[str]:
    """Return the changed files that are not deleted, whether or not they are checked out.

    A changed submodule that is missing is among them, with a slash at its end.
    """
    changed = set(_changes(project, _base(project, ref).commit))
    untracked = run_git(project.root, "ls-files", "-z", "--others", "--exclude-standard")
    changed.update(name.rstrip("/") for name in split_names(untracked))
    present, unseen = project.paths_with_unseen()
    paths = [*present, *unseen]
    # Git names a changed submodule but not the files in it, so all of them count.
    nested = tuple(f"{name}/" for name in changed.difference(paths))
    return {path for path in paths if path in changed or path.startswith(nested)}


def deleted_files(project: Project, ref: str) -> set[str]:
    """Return the files that were deleted, and not merely renamed."""
    options = ("--name-only", "-z", "--relative", "--diff-filter=D", _base(project, ref).commit)
    names = split_names(run_git(project.root, *_DIFF, *options, "--", "."))
    return {name for name in names if not os.path.lexists(project.root / name)}


def changed_lines(project: Project, ref: str, path: str) -> set[int]:
    """Return the added and changed lines, numbered as in the file now."""
    hunks = _HUNK.findall(_diff(project, ref, path, "--unified=0", "--text"))
    return {int(first) + n for first, count in hunks for n in range(int(count or 1))}


def diff_since(project: Project, ref: str, path: str) -> str:
    """Return a file's changes as a unified diff."""
    return _diff(project, ref, path, "--unified=3")


def _diff(project: Project, ref: str, path: str, *options: str) -> str:
    # The file itself may be a link, which git does not follow. A folder above it may not.
    if not (project.root / path).parent.resolve().is_relative_to(project.root.resolve()):
        raise ItemError(f"{path!r} leads outside the project")
    base = _base(project, ref)
    command = (*_DIFF, *_SHAPE, *options)
    names = [f":(literal){name}" for name in {path, base.former_names.get(path, path)}]
    output = run_git(project.root, *command, "--relative", base.commit, "--", *names)
    is_file = (project.root / path).is_file()
    if not output and is_file and not run_git(project.root, "ls-files", "--", *names):
        try:
            run_git(project.root, *command, "--no-index", "--", os.devnull, f"./{path}")
        except GitFailed as error:  # status 1 says that the two differ
            if error.status != 1:
                raise
            output = error.stdout.replace(os.fsencode(f"/./{path}"), os.fsencode(f"/{path}"), 3)
    return READABLE.decode(output)


def _base(project: Project, ref: str) -> _MergeBase:
    known = _bases.setdefault(project, {})
    if ref not in known:
        commit = _find_merge_base(project, ref)
        known[ref] = _MergeBase(commit, _changes(project, commit))
    return known[ref]


def _changes(project: Project, commit: str) -> dict[str, str]:
    """Each path that differs from the commit, with the name that it had there."""
    options = ("--name-status", "-z", "--relative", "--ignore-submodules=none")
    words = iter(split_names(run_git(project.root, *_DIFF, *options, commit, "--", ".")))
    changes = {}
    for status in words:
        former = next(words)
        is_renamed_or_copied = status[0] in "RC"
        present = next(words) if is_renamed_or_copied else former
        changes[present] = former
    return changes


def _find_merge_base(project: Project, ref: str) -> str:
    problem = f"cannot find the changes since {ref!r}"
    if refusal := project.repository_problem:
        raise SetupError(f"{problem}: git will not read the repository: {refusal}")
    if not project.in_repository:
        raise SetupError(f"{problem}: no git repository tracks {project.root}")
    if project.commit() is None:
        raise SetupError(f"{problem}: the branch has no commits yet. Commit first.")
    shallow = _ask(project, "rev-parse", "--is-shallow-repository") == "true"
    theirs = _commit(project, ref)
    if theirs is None:
        branch = ref.removeprefix("origin/")
        if _commit(project, f"origin/{ref}"):
            fix = f"Use 'origin/{ref}'."
        else:
            fix = (
                f"Check the name, or run `git fetch origin {branch}:refs/remotes/origin/{branch}`."
            )
        if shallow:
            fix += f" This clone is shallow: {_DEEPEN}."
        raise SetupError(f"{problem}: git knows no such commit. {fix}")
    # During a merge the files are those of both parents, and so is the history that counts.
    ours = filter(None, ["HEAD", _commit(project, "MERGE_HEAD")])
    base = _ask(project, "merge-base", theirs, *ours)
    if base is None and shallow:
        raise SetupError(f"{problem}: this shallow clone lacks the merge base; {_DEEPEN}")
    if base is None:
        raise SetupError(f"{problem}: it shares no history with HEAD. Name another ref.")
    return base


def _commit(project: Project, ref: str) -> str | None:
    return _ask(project, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")


def _ask(project: Project, *args: str) -> str | None:
    try:
        return git_line(project.root, *args)
    except GitFailed:
        return None
