"""Where a workflow's input comes from: the project's files, and the user's settings."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.workflow.reads import note_listing, unwatched
from pytest_dynworkflow.workflow.run_context import current_run_context
from pytest_dynworkflow.workflow.values import adapter

T = TypeVar("T")


def files(
    *globs: str,
    root: str | os.PathLike[str] = ".",
    exclude: str | Sequence[str] = (),
    since: str | None = None,
    deleted: bool = False,
) -> list[str]:
    """The project's text files that match, sorted, relative to the project root.

        files("**/*.py", root="src", exclude=["**/migrations/**"])

    With `since`, or `--wf-since` (which wins), only those changed since the merge base with that
    git ref, and with `deleted` also those that the change removes. Matching nothing is a usage
    error; nothing having changed is not.
    """
    from pytest_dynworkflow.project.changes import changed_files, deleted_files
    from pytest_dynworkflow.project.files import list_files

    if not all(isinstance(glob, str) for glob in globs):
        raise SetupError(
            'files() takes patterns one by one: files("*.py", "*.md") or files(*globs)'
        )
    scope = current_run_context()
    excluded = [exclude] if isinstance(exclude, str) else exclude
    ref = scope.since or since
    note_listing()
    try:
        with unwatched():
            gone = deleted_files(scope.project, ref) if deleted and ref is not None else set()
            listing = list_files(scope.project, globs or ["**/*"], os.fspath(root), excluded, gone)
            changed = None if ref is None else changed_files(scope.project, ref) | gone
    except SetupError:
        if scope.in_workflow:
            raise
        return []
    scope.changed_only |= changed is not None
    scope.left_out.update(
        (path, why) for path, why in listing.left_out.items() if changed is None or path in changed
    )
    return [path for path in listing.files if changed is None or path in changed]


@dataclass(frozen=True)
class FileChanges:
    diff: str
    lines: set[int]
    """The file's added or changed lines, as it is now."""


def changes(file: str | os.PathLike[str], since: str = "HEAD") -> FileChanges:
    """How a file differs from the merge base with `since`, or with `--wf-since` (which wins)."""
    from pytest_dynworkflow.project.changes import changed_lines, diff_since

    scope = current_run_context()
    ref, path = scope.since or since, os.fspath(file)
    return FileChanges(
        diff_since(scope.project, ref, path), changed_lines(scope.project, ref, path)
    )


@overload
def param(name: str, default: None, *, choices: Sequence[str] = ...) -> str | None: ...
@overload
def param(name: str, default: T, *, choices: Sequence[T] = ...) -> T: ...
def param(name: str, default: Any, *, choices: Sequence[Any] = ()) -> Any:
    """A setting of the default's type, given with `--wf-set name=value`.

    A list is written as `a,b,c` or as JSON, and a dict or a model as JSON.
    """
    scope = current_run_context()
    value = _parsed(name, scope.settings[name], default) if name in scope.settings else default
    if choices and value is not None and value not in choices:
        valid = ", ".join(map(str, choices))
        raise SetupError(f"--wf-set {name}={value}: choose from {valid}")
    scope.params[name] = value
    return value


def _parsed(name: str, text: str, default: object) -> Any:
    if default is None or type(default) is str:
        return text
    from pydantic import BaseModel, ValidationError

    wanted: Any = type(default)
    given: object = text
    try:
        if isinstance(default, list | tuple):
            element: Any = type(default[0]) if default else str
            wanted = list[element] if isinstance(default, list) else tuple[element, ...]
            parts = [part.strip() for part in re.split(r",(?![^{]*})", text) if part.strip()]
            given = json.loads(text) if text.startswith("[") and text.endswith("]") else parts
        elif isinstance(default, dict | BaseModel):
            given = json.loads(text)
        return adapter(wanted).validate_python(given)
    except ValueError as error:
        problem = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise SetupError(
            f"--wf-set {name}={text}: needs a value of type {type(default).__name__}, "
            f"like the default {default!r} ({problem})"
        ) from None
