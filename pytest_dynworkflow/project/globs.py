"""Glob patterns over paths that are relative to a root and use forward slashes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import takewhile

_MAGIC = re.compile(r"[*?\[{]")
_INNERMOST_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_TOKEN = re.compile(r"\*+|\?|\[[!^]?\]?[^\]/]*\]|.", re.DOTALL)


def matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """Return a function that tells whether a path matches any of the globs.

    `*` stays in a folder, `**` crosses folders and `{a,b}` is a choice. A folder that is named
    covers all below it. Brackets match one of their characters, and also themselves.
    """
    cleaned = [posixpath.normpath(glob) for glob in globs]
    if "." in cleaned:
        return lambda path: True
    names = frozenset(cleaned)
    folders = tuple(f"{name}/" for name in cleaned)
    patterns = [_compile(glob).fullmatch for glob in cleaned if is_pattern(glob)]

    def matches(path: str) -> bool:
        return path in names or path.startswith(folders) or any(match(path) for match in patterns)

    return matches


def may_match_below(globs: Sequence[str], folder: str) -> bool:
    """Return whether any of the globs could match a file in this folder, or deeper down."""
    depth = folder.count("/") + 1
    for choice in {each for glob in globs for each in _choices(posixpath.normpath(glob))}:
        parts = choice.split("/")
        start = "/".join(parts[:depth])
        if "**" in start:
            start = start.partition("**")[0] + "**"
        elif len(parts) <= depth and is_pattern(parts[-1]):
            continue  # it matches only files that lie higher up
        if matcher([start])(folder):
            return True
    return False


def is_pattern(glob: str) -> bool:
    return _MAGIC.search(glob) is not None


def fixed_folder(glob: str) -> str:
    """Return the leading part of a pattern that holds no wildcard."""
    return "/".join(takewhile(lambda part: not is_pattern(part), glob.split("/")))


@lru_cache(maxsize=1024)
def _compile(glob: str) -> re.Pattern[str]:
    return re.compile("|".join(map(_translate, sorted(_choices(glob)))), re.DOTALL)


def _choices(glob: str) -> set[str]:
    braces = _INNERMOST_BRACES.search(glob)
    if braces is None:
        return {glob}
    before, after = glob[: braces.start()], glob[braces.end() :]
    return {each for word in braces[1].split(",") for each in _choices(before + word + after)}


def _translate(glob: str) -> str:
    *folders, name = glob.rstrip("/").split("/")
    start = "".join("(?:.*/)?" if part == "**" else _part(part) + "/" for part in folders)
    # `src/*` must stay in src, so only a last part without wildcards can name a folder.
    return start + _part(name) + ("" if is_pattern(name) else "(?:/.*)?")


def _part(part: str) -> str:
    return "".join(map(_token, _TOKEN.findall(part)))


def _token(token: str) -> str:
    if token == "*":
        return "[^/]*"
    if token[0] == "*":
        return ".*"
    if token == "?":
        return "[^/]"
    if len(token) < 3:
        return re.escape(token)
    negated = token[1] in "!^"
    members = ""
    for low, high in re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.DOTALL):
        if not high:
            members += re.escape(low)
        elif low <= high:
            members += f"{re.escape(low)}-{re.escape(high)}"
    if not members:
        return re.escape(token)
    any_of = f"[^/{members}]" if negated else f"[{members}]"
    # Brackets may also be part of a name, as in `app/[id]/*.tsx`.
    return f"(?:{any_of}|{re.escape(token)})"
