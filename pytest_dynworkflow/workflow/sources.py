"""Where a workflow's input comes from: the project's files, and the user's settings."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar, overload

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.run import Gap, SourceNotes
from pytest_dynworkflow.workflow.run_context import FileListing, current_run_context
from pytest_dynworkflow.workflow.steps import importing_frame
from pytest_dynworkflow.workflow.values import adapter

T = TypeVar("T")
# The name under which a module keeps the gaps of the `files` calls that its import made.
_GAPS = "__wf_gaps__"


def files(
    *globs: str,
    root: str | os.PathLike[str] = ".",
    exclude: str | Sequence[str] = (),
    since: str | None = None,
    deleted: bool = False,
) -> list[str]:
    """Return the project's text files that match, sorted, relative to the project root.

        files("**/*.py", root="src", exclude=["**/migrations/**"])

    With `since`, or `--wf-since` (which wins), only those changed since the merge base with that
    git ref, and with `deleted` also those that the change removes. Matching nothing is a usage
    error; nothing having changed is not. A match that is out of sight, as in a sparse checkout
    or a missing submodule, makes the run exit 2 unless `exclude` names it.
    """
    from pytest_dynworkflow.project.changes import changed_files, deleted_files, merge_base
    from pytest_dynworkflow.project.files import SourceFiles, list_files

    if not all(isinstance(glob, str) for glob in globs):
        raise SetupError(
            'files() takes patterns one by one: files("*.py", "*.md") or files(*globs)'
        )
    context = current_run_context()
    if isinstance(exclude, str):
        exclude = [exclude]
    ref = context.since or since

    def select() -> SourceFiles:
        project = context.project
        gone: set[str] = set()
        if deleted and ref is not None:
            gone = deleted_files(project, ref)
            context.deleted |= gone
        listing = list_files(project, globs or ["**/*"], os.fspath(root), exclude, gone)
        if ref is None:
            return listing
        return listing.only(changed_files(project, ref) | gone)

    try:
        listing = select()
    except SetupError:
        if context.in_workflow:
            raise
        return []
    notes = SourceNotes(listing.left_out, listing.gaps)
    if ref is not None:
        notes.changed_only = True
        notes.compared_with[ref] = merge_base(context.project, ref)
    context.sources.include(notes)
    if notes.gaps:
        importing_frame().f_globals.setdefault(_GAPS, []).extend(notes.gaps)
    context.listings.append(FileListing(tuple(listing.files), lambda: select().files))
    return listing.files


def gaps_of_helpers(workflows: Collection[ModuleType]) -> Iterator[Gap]:
    """Yield the gaps of the `files` calls at the top of all imported modules but these.

    A helper runs only once, perhaps for a conftest.py and before any workflow is imported.
    """
    for name, module in list(sys.modules.items()):
        if name != "__main__" and type(module) is ModuleType and module not in workflows:
            yield from vars(module).get(_GAPS, ())


@dataclass(frozen=True)
class FileChanges:
    """How one file differs from an earlier commit."""

    diff: str
    lines: set[int]
    """The file's added or changed lines, as it is now."""


def changes(file: str | os.PathLike[str], since: str = "HEAD") -> FileChanges:
    """Return how a file differs from the merge base with `since`, or `--wf-since` (which wins)."""
    from pytest_dynworkflow.project.changes import changed_lines, diff_since, merge_base
    from pytest_dynworkflow.project.files import out_of_sight

    context = current_run_context()
    ref = context.since or since
    path = os.fspath(file)
    diff = diff_since(context.project, ref, path)
    unseen = out_of_sight(context.project, path)
    compared_with = {ref: merge_base(context.project, ref)}
    context.sources.include(SourceNotes(unseen.left_out, unseen.gaps, compared_with))
    return FileChanges(diff, changed_lines(context.project, ref, path))


@overload
def param(name: str, default: None, *, choices: Sequence[str] = ...) -> str | None: ...
@overload
def param(name: str, default: T, *, choices: Sequence[T] = ...) -> T: ...
def param(name: str, default: Any, *, choices: Sequence[Any] = ()) -> Any:
    """Return a setting of the default's type, given with `--wf-set name=value`.

    A list is written as `a,b,c` or as JSON, and a dict or a model as JSON.
    """
    context = current_run_context()
    value = default
    if name in context.settings:
        value = _parse_param(name, context.settings[name], default)
    if choices and value is not None and value not in choices:
        valid = ", ".join(map(str, choices))
        raise SetupError(f"--wf-set {name}={value}: choose from {valid}")
    context.params[name] = value
    return value


def _parse_param(name: str, text: str, default: object) -> Any:
    if default is None or type(default) is str:
        return text
    from pydantic import BaseModel, ValidationError

    wanted: Any = type(default)
    try:
        if isinstance(default, list | tuple):
            return _parse_sequence(text, default)
        if isinstance(default, dict | BaseModel):
            return adapter(wanted).validate_python(json.loads(text))
        return adapter(wanted).validate_python(text)
    except ValueError as error:
        problem = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise SetupError(
            f"--wf-set {name}={text}: needs a value of type {type(default).__name__}, "
            f"like the default {default!r} ({problem})"
        ) from None


def _parse_sequence(text: str, default: list[Any] | tuple[Any, ...]) -> Any:
    if text.startswith("[") and text.endswith("]"):
        parts = json.loads(text)
    else:
        # A comma in braces, as in the glob *.{c,h}, separates nothing.
        parts = [part.strip() for part in re.split(r",(?![^{]*})", text) if part.strip()]
    element: Any = type(default[0]) if default else str
    wanted: Any = list[element] if isinstance(default, list) else tuple[element, ...]
    return adapter(wanted).validate_python(parts)
