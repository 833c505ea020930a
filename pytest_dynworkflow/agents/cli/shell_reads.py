"""Trace a shell command, if it is one of the few plain ways to read or search files."""

from __future__ import annotations

import getopt
import re
import shlex
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pytest_dynworkflow.agents.cli.tracing import Tracer

# Words in which the shell expands nothing, the operators between commands, and dropped errors.
_TOKEN = re.compile(
    r"""[ \t]*(?:2>(?:/dev/null|&1)(?![^ |;&])|(?P<operator>&&|\|\||[|;\n])"""
    r"""|(?P<word>(?:[\w@%+=:,./-]|'[^']*'|"(?:[^"$`\\]|\\[^\n])*")+))"""
)
_LINE_RANGES = re.compile(r"(\d+(,(\d+|\$))?p;? *)+")
_SHELLS = ("sh", "bash", "zsh")
# The options of each program, as getopt spells them, that make it open no further file.
_READERS = {
    "cat": "nbAs",
    "nl": "b:w:s:v:",
    "head": "n:c:0123456789",
    "tail": "n:c:0123456789",
    "wc": "lwcm",
    "sed": "n",
}
_SEARCHERS = {"rg": "nNiSsFwxlcovHUPA:B:C:m:e:g:t:", "grep": "nirEFPwxlcovHhIA:B:C:m:e:"}
_LONG_OPTIONS = ["files", "hidden", "line-number", "no-heading", "glob=", "include=", "max-count="]


class _NotPlain(Exception):
    """The command may open files that cannot be told from its words."""


@dataclass(slots=True)
class _SimpleCommand:
    """One program with its arguments, out of a script."""

    piped: bool
    """Whether a pipe feeds it."""
    words: list[str] = field(default_factory=list)


def trace_command(tracer: Tracer, command: str, cwd: str | None) -> None:
    """Note what a command read. `cwd` is where it ran, or None if the CLI does not say."""
    try:
        for each in _commands(_script(command)):
            paths, globs = _operands(each)
            for path in paths:
                if cwd is None and not path.startswith("/"):
                    tracer.by_name(path)
                place = str(PurePosixPath(cwd or tracer.cwd, path))
                if not globs:
                    tracer.search(place)
                # A pattern with slashes starts from the command's folder, not from the agent's.
                for glob in globs:
                    tracer.search(place, glob.rpartition("/")[2] or None)
    except (_NotPlain, getopt.GetoptError, ValueError):
        tracer.whole_project()


def _script(command: str) -> str:
    match shlex.split(command):
        case [shell, "-c" | "-lc", script] if PurePosixPath(shell).name in _SHELLS:
            return script
    return command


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
            commands.append(_SimpleCommand(piped=token["operator"] == "|"))
        elif token["word"]:
            commands[-1].words.extend(shlex.split(token["word"]))
    return [command for command in commands if command.words]


def _operands(command: _SimpleCommand) -> tuple[list[str], list[str]]:
    """Return the paths that one command opens, and the name patterns that narrow its search."""
    program, *arguments = command.words
    if program in ("pwd", "echo", "true") or command.words in (["sort"], ["uniq"]):
        return [], []
    if program == "ls":
        return getopt.gnu_getopt(arguments, "1aAlRFhp")[1] or ["."], []
    if program in _READERS:
        paths = getopt.gnu_getopt(arguments, _READERS[program])[1]
        if program != "sed":
            return paths, []
        # The first operand is sed's script, which may only print lines.
        if not paths or not _LINE_RANGES.fullmatch(paths[0]):
            raise _NotPlain
        return paths[1:], []
    if program not in _SEARCHERS:
        raise _NotPlain
    options, paths = getopt.gnu_getopt(arguments, _SEARCHERS[program], _LONG_OPTIONS)
    names = {name for name, _ in options}
    if names.isdisjoint({"-e", "--files"}):
        paths = paths[1:]  # the first operand is the pattern
    globs = [value for name, value in options if name in ("-g", "--glob", "--include")]
    if any(glob.startswith("!") or ("{" in glob and "/" in glob) for glob in globs):
        globs = []
    reads_pipe = command.piped and names.isdisjoint({"-r", "--files"})
    if not paths and not reads_pipe:
        paths = ["."]
    return paths, globs
