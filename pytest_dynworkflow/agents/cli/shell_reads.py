"""Recognises the plain ways to read, list and search files in a shell.

Any read-only command can be run again. These need not be: what they give follows from the files
that changed, and they can be traced in a workspace too.
"""

from __future__ import annotations

import contextlib
import getopt
import re
import shlex
from dataclasses import dataclass, field

from pytest_dynworkflow.agents.probes.patterns import Dialect, UnknownSyntax
from pytest_dynworkflow.agents.probes.queries import (
    FOLDER_LISTING,
    FileQuery,
    IgnoreHandling,
    Shown,
)

# Words in which the shell expands nothing, the operators between commands, and dropped errors.
_TOKEN = re.compile(
    r"""[ \t]*(?:2>(?:/dev/null|&1)(?![^ |;&])|(?P<operator>&&|\|\||[|;\n])"""
    r"""|(?P<word>(?:[\w@%+=:,./-]|'[^']*'|"(?:[^"$`\\]|\\[^\n$`])*")+))"""
)
_LINE_RANGES = re.compile(r"(\d+(,(\d+|\$))?p;? *)+")
# The options of each program, as getopt spells them, that make it open no further file.
_READERS = {
    "cat": "nbAs",
    "nl": "b:w:s:v:",
    "head": "n:c:0123456789",
    "tail": "n:c:0123456789",
    "sed": "n",
    "wc": "lwcm",
}
_SEARCHERS = {"rg": "nNiSsFwxlcovHUPA:B:C:m:e:g:t:", "grep": "nirEFPwxlcovHhIA:B:C:m:e:"}
_STANDARD_PROGRAMS = frozenset(
    {
        *_READERS,
        *_SEARCHERS,
        "git",
        "ls",
        "find",
        "sort",
        "uniq",
        "cut",
        "tr",
        "echo",
        "pwd",
        "true",
    }
)
_WITHOUT_QUERY = frozenset({"-x", "-c", "-v", "-P", "-h"})
_LONG_NAMES = {
    "files": "--files",
    "hidden": "--hidden",
    "no-heading": "--no-heading",
    "line-number": "-n",
    "ignore-case": "-i",
    "smart-case": "-S",
    "fixed-strings": "-F",
    "word-regexp": "-w",
    "files-with-matches": "-l",
    "context=": "-C",
    "glob=": "-g",
    "include=": "-g",
    "type=": "-t",
    "max-count=": "-m",
}
_SHORT_NAMES = {f"--{name.rstrip('=')}": short for name, short in _LONG_NAMES.items()}


class _NotPlain(Exception):
    """What the command looks at cannot be told from its words."""


@dataclass(slots=True)
class PlainAction:
    """One read, listing or search of a script."""

    paths: list[str]
    """Relative to the folder in which the script ran, or absolute."""
    query: FileQuery | None = None
    """What a search or a listing looks for, if that is understood."""
    glob: str | None = None
    is_read: bool = False
    is_exact: bool = True
    """False if the command shows much less than this takes in, so that it is better run again."""
    prints_all_matches: bool = False
    """Whether the script's output starts a line with each file that the search found."""


@dataclass(slots=True)
class _SimpleCommand:
    """One program with its arguments, out of a script."""

    piped: bool
    """Whether a pipe feeds it."""
    words: list[str] = field(default_factory=list)


def plain_actions(script: str) -> list[PlainAction] | None:
    """Return all that a script looks at, or None if that cannot be told from its words."""
    try:
        commands = _commands(script)
        actions = [action for command in commands for action in _actions(command)]
    except (_NotPlain, getopt.GetoptError, ValueError):
        return None
    # After other output, the first match may not start its line.
    is_first = bool(actions) and commands[0].words[0] in _SEARCHERS
    is_filtered = any(command.piped and command.words != ["sort"] for command in commands)
    for index, action in enumerate(actions):
        action.prints_all_matches = is_first and index == 0 and not is_filtered
    return actions


def stays_in_project(script: str, root: str) -> bool:
    """Return whether a script plainly needs nothing but standard programs and the project."""
    try:
        commands = _commands(re.sub(r" 1?> ?/dev/null", "", script))
    except (_NotPlain, ValueError):
        return False
    for command in commands:
        if command.words[0] not in _STANDARD_PROGRAMS:
            return False
        for word in command.words:
            is_inside = f"{word}/".startswith(f"{root}/") or not word.startswith("/")
            if not is_inside or ".." in word.split("/") or word.startswith(("-exec", "--pre=")):
                return False
    return True


def _commands(script: str) -> list[_SimpleCommand]:
    """Split a script at its operators. Raises _NotPlain if the shell would expand anything."""
    commands = [_SimpleCommand(piped=False)]
    script = script.strip()
    position = 0
    while position < len(script):
        token = _TOKEN.match(script, position)
        if token is None:
            raise _NotPlain
        position = token.end()
        if token["operator"]:
            if commands[-1].words:
                commands.append(_SimpleCommand(piped=token["operator"] == "|"))
        elif token["word"]:
            commands[-1].words.extend(shlex.split(token["word"]))
    return [command for command in commands if command.words]


def _actions(command: _SimpleCommand) -> list[PlainAction]:
    program, *arguments = command.words
    if program in ("pwd", "echo", "true") or command.words in (["sort"], ["uniq"]):
        return []
    if program in _READERS:
        paths = _files_read(program, arguments)
        return [PlainAction(paths, is_read=True, is_exact=program != "wc")]
    if program == "ls":
        options, paths = getopt.gnu_getopt(arguments, "1aAplRFh")
        if all(name[1] in "1aAp" for name, _ in options):
            return [PlainAction(paths or ["."], FOLDER_LISTING)]
        return [PlainAction(paths or ["."], is_exact=False)]
    if program == "find":
        return [_find(arguments)]
    if program in _SEARCHERS:
        return _search(program, arguments, command.piped)
    raise _NotPlain


def _files_read(program: str, arguments: list[str]) -> list[str]:
    paths = getopt.gnu_getopt(arguments, _READERS[program])[1]
    if program != "sed":
        return paths
    # The first operand is sed's script, which may only print lines.
    if not paths or not _LINE_RANGES.fullmatch(paths[0]):
        raise _NotPlain
    return paths[1:]


def _find(arguments: list[str]) -> PlainAction:
    if len(arguments) % 2 == 0 or arguments[0].startswith(("-", "!", "(")):
        raise _NotPlain
    tests = dict(zip(arguments[1::2], arguments[2::2], strict=True))
    if not tests.keys() <= {"-type", "-name", "-maxdepth"} or tests.get("-type") != "f":
        raise _NotPlain
    return PlainAction(arguments[:1], FileQuery(ignored="included"), tests.get("-name"))


def _search(program: str, arguments: list[str], piped: bool) -> list[PlainAction]:
    given, paths = getopt.gnu_getopt(arguments, _SEARCHERS[program], list(_LONG_NAMES))
    options = [(_SHORT_NAMES.get(name, name), value) for name, value in given]
    names = {name for name, _ in options}
    patterns = [value for name, value in options if name == "-e"]
    if names.isdisjoint({"-e", "--files"}):
        patterns = paths[:1]
        paths = paths[1:]
    if piped and not paths and names.isdisjoint({"-r", "--files"}):
        return [PlainAction([], is_read=True, is_exact=False)]
    globs = [value for name, value in options if name == "-g" and not value.startswith("!")]
    ignored: IgnoreHandling = "skipped"
    if program == "grep":
        ignored = "included"
    elif globs:
        ignored = "if named"
    query = None
    if "--files" in names:
        query = FileQuery(ignored=ignored)
    elif patterns and names.isdisjoint(_WITHOUT_QUERY):
        with contextlib.suppress(UnknownSyntax):
            query = _query(program, patterns, options, ignored)
    # A pattern with slashes starts from the command's folder, not from the one that is searched.
    name_patterns: list[str | None] = [glob.rpartition("/")[2] or None for glob in globs]
    if not globs or any("/" in glob and "{" in glob for glob in globs):
        name_patterns = [None]
    is_exact = query is not None
    return [PlainAction(paths or ["."], query, each, is_exact=is_exact) for each in name_patterns]


def _query(
    program: str, patterns: list[str], options: list[tuple[str, str]], ignored: IgnoreHandling
) -> FileQuery:
    names = {name for name, _ in options}
    context = max((int(n) for name, n in options if name in ("-A", "-B", "-C")), default=0)
    query = FileQuery(
        ignored=ignored,
        shown=_shown(names),
        patterns=tuple(patterns),
        dialect=_dialect(program, names),
        ignore_case=not names.isdisjoint({"-i", "-S"}),
        words="-w" in names,
        multiline="-U" in names,
        before=context,
        after=context,
    )
    query.check_patterns()
    return query


def _shown(options: set[str]) -> Shown:
    # With these the query may ignore case where the tool did not, and so match more lines.
    may_match_more = not options.isdisjoint({"-S", "-s"})
    if "-l" in options and not may_match_more:
        return "names"
    if "-n" in options:
        return "numbered lines"
    return "lines"


def _dialect(program: str, options: set[str]) -> Dialect:
    if {"-F", "-E"} <= options:
        raise _NotPlain
    if "-F" in options:
        return "fixed"
    if program == "rg":
        return "ripgrep"
    if "-E" in options:
        return "extended"
    return "basic"
