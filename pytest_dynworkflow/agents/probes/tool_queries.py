"""Turns the arguments of each CLI's search and list tools into a query.

The folder and the name pattern are left to the tracer. Every function raises ValueError or
TypeError for arguments that it does not know.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from pytest_dynworkflow.agents.probes.queries import (
    FOLDER_LISTING,
    FileQuery,
    IgnoreHandling,
    Shown,
)

ToolArguments = Mapping[str, Any]

_MODES: dict[str, Shown] = {"files_with_matches": "names", "count": "counts", "content": "lines"}


def claude_grep(arguments: ToolArguments) -> FileQuery:
    """Return the query for claude's Grep."""
    return _grep(arguments, numbered=True)


def copilot_grep(arguments: ToolArguments) -> FileQuery:
    """Return the query for copilot's grep, which is claude's without line numbers by default."""
    return _grep(arguments, numbered=False)


def pi_grep(arguments: ToolArguments) -> FileQuery:
    """Return the query for pi's grep."""
    _check_names(arguments, "pattern path glob ignoreCase literal context limit")
    context = _lines(arguments, "context")
    query = FileQuery(
        patterns=_pattern(arguments),
        ignored=_ignored(arguments.get("glob")),
        shown="numbered lines",
        ignore_case=_flag(arguments, "ignoreCase"),
        before=context,
        after=context,
    )
    if _flag(arguments, "literal"):
        return dataclasses.replace(query, dialect="fixed")
    return query


def opencode_grep(arguments: ToolArguments) -> FileQuery:
    """Return the query for opencode's grep."""
    _check_names(arguments, "pattern path include")
    ignored = _ignored(arguments.get("include"))
    return FileQuery(patterns=_pattern(arguments), ignored=ignored, shown="numbered lines")


def gemini_grep(arguments: ToolArguments) -> FileQuery:
    """Return the query for gemini's grep_search.

    It runs ripgrep, `git grep -E` or a search of its own, whichever it has, and adds up to 50
    lines around a match unasked.
    """
    _check_names(
        arguments,
        "pattern dir_path include_pattern exclude_pattern names_only case_sensitive fixed_strings "
        "context before after no_ignore max_matches_per_file total_max_matches",
    )
    ignored = _ignored(arguments.get("include_pattern"))
    if _flag(arguments, "no_ignore"):
        ignored = "included"
    # To git, a `*` also crosses folders, so only the ending says which files are meant.
    endings = re.findall(r"\*\.\w+$", arguments.get("include_pattern") or "")
    patterns = _pattern(arguments)
    # Only with ripgrep does it heed the flag, so both readings are searched for.
    if _flag(arguments, "fixed_strings"):
        patterns += (re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", patterns[0]),)
    return FileQuery(
        globs=tuple(endings),
        patterns=patterns,
        dialect="extended",
        ignore_case=True,
        any_case_names=True,
        ignored=ignored,
        shown="contents",
    )


def glob_of_all_files(arguments: ToolArguments) -> FileQuery:
    """Return the query for a glob tool that follows no ignore rules, as claude's."""
    _check_names(arguments, "pattern path")
    return FileQuery(ignored="included")


def glob_by_ripgrep(arguments: ToolArguments) -> FileQuery:
    """Return the query for a glob tool that runs `rg --files`, as copilot's and opencode's."""
    _check_names(arguments, "pattern path paths")
    return FileQuery(ignored="if named")


def pi_find(arguments: ToolArguments) -> FileQuery:
    """Return the query for pi's find, which runs fd."""
    _check_names(arguments, "pattern path limit")
    return FileQuery(any_case_names=True)


def gemini_glob(arguments: ToolArguments) -> FileQuery:
    """Return the query for gemini's glob."""
    _check_names(
        arguments, "pattern dir_path case_sensitive respect_git_ignore respect_gemini_ignore"
    )
    if arguments.get("respect_git_ignore", True) is True:
        return FileQuery(any_case_names=True)
    return FileQuery(any_case_names=True, ignored="perhaps")


def pi_ls(arguments: ToolArguments) -> FileQuery:
    """Return the query for pi's ls."""
    _check_names(arguments, "path limit")
    return FOLDER_LISTING


def gemini_ls(arguments: ToolArguments) -> FileQuery:
    """Return the query for gemini's list_directory, which gives each file's size."""
    _check_names(arguments, "dir_path ignore file_filtering_options")
    return dataclasses.replace(FOLDER_LISTING, shown="sizes", ignored="perhaps")


def _grep(arguments: ToolArguments, *, numbered: bool) -> FileQuery:
    _check_names(
        arguments,
        "pattern path paths glob type output_mode -A -B -C context -n -i -o head_limit offset "
        "multiline",
    )
    mode = arguments.get("output_mode") or "files_with_matches"
    if mode not in _MODES:
        raise ValueError(mode)
    shown = _MODES[mode]
    if shown == "lines" and arguments.get("-n", numbered) is not False:
        shown = "numbered lines"
    if shown == "counts" and _flag(arguments, "-o"):  # each match of a line is then counted
        shown = "lines"
    context = max(_lines(arguments, "-C"), _lines(arguments, "context"))
    return FileQuery(
        patterns=_pattern(arguments),
        ignored=_ignored(arguments.get("glob")),
        shown=shown,
        ignore_case=_flag(arguments, "-i"),
        multiline=_flag(arguments, "multiline"),
        before=max(context, _lines(arguments, "-B")),
        after=max(context, _lines(arguments, "-A")),
    )


def _check_names(arguments: ToolArguments, known: str) -> None:
    if unknown := arguments.keys() - known.split():
        raise ValueError(unknown)


def _pattern(arguments: ToolArguments) -> tuple[str, ...]:
    pattern = arguments.get("pattern")
    if not isinstance(pattern, str):
        raise TypeError(pattern)
    return (pattern,)


def _flag(arguments: ToolArguments, name: str) -> bool:
    value = arguments.get(name)
    if not isinstance(value, bool | None):
        raise TypeError(value)
    return value is True


def _lines(arguments: ToolArguments, name: str) -> int:
    value = arguments.get(name) or 0
    if not isinstance(value, int) or value < 0:
        raise TypeError(value)
    return value


def _ignored(glob: object) -> IgnoreHandling:
    if glob:
        return "if named"
    return "skipped"
