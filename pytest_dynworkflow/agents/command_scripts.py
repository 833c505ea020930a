"""Finds the scripts that a command agent runs. They decide its answers, as a model would."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template

from pytest_dynworkflow.agents.catalog import CLI_PRESETS
from pytest_dynworkflow.agents.command_line import CommandLine
from pytest_dynworkflow.project import ignore

_SHELL = re.compile(r"(?:ba|da|z|k|fi)?sh")
_INTERPRETER = re.compile(
    r"(?:python|pypy|py|node|nodejs|deno|bun|tsx|ts-node|ruby|perl|php|lua|julia|java|Rscript"
    rf"|pwsh|powershell|{_SHELL.pattern})[\d.]*[tw]?"
)
# Words that only lead up to the program: launchers, their verbs, assignments and durations.
_LEADS_UP = re.compile(
    r"env|exec|nice|nohup|time|timeout|uv|uvx|poetry|pdm|pipenv|pipx|hatch|npx|go|run|source|\."
    r"|\w+=.*|[\d.]+[smh]?"
)
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".go", ".bat", ".cmd")
_INLINE_CODE = ("-c", "-e", "--eval", "-Command")
_PRELOADS = ("-r", "--require", "--import", "--loader")


def scripts_of(command: CommandLine, cwd: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the scripts that a command starts: no interpreter, and no argument of a script."""
    if not isinstance(command, str):
        yield from _scripts_in(command, cwd, env)
        return
    for words in _simple_commands(command, env):
        if words[0] == "cd":
            cwd = cwd / words[-1]
        else:
            yield from _scripts_in(words, cwd, env)


def _simple_commands(script: str, env: Mapping[str, str]) -> Iterator[list[str]]:
    script = re.sub(r"\$\{(\w+)\+[^}]*\}", r"${\1}", script)  # as placeholders are spelt
    lexer = shlex.shlex(script, posix=True, punctuation_chars="();|&\n")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    if os.sep == "\\":
        lexer.escape = ""
    tokens = []
    with contextlib.suppress(ValueError):  # what comes before a broken quote still counts
        for token in lexer:
            tokens.append(Template(re.sub(r"^~/", "$HOME/", token)).safe_substitute(env))
    for is_operator, words in itertools.groupby(tokens, lambda word: not word.strip("();|&\n")):
        if not is_operator:
            yield list(words)


def _scripts_in(words: list[str], cwd: Path, env: Mapping[str, str]) -> Iterator[Path]:
    for index, word in enumerate(words):
        name = Path(word).name.removesuffix(".exe")
        if _INTERPRETER.fullmatch(name):
            yield from _interpreted(name, words[index + 1 :], cwd, env)
            return
        if not (word.startswith("-") or _LEADS_UP.fullmatch(name) or _LEADS_UP.fullmatch(word)):
            yield from _program(word, cwd, env)
            return


def _interpreted(
    interpreter: str, arguments: list[str], cwd: Path, env: Mapping[str, str]
) -> Iterator[Path]:
    is_shell = _SHELL.fullmatch(interpreter) is not None
    for previous, word in itertools.pairwise(["", *arguments]):
        if is_shell and re.fullmatch(r"-[a-z]*c", previous):
            yield from scripts_of(word, cwd, env)
            return
        if not is_shell and re.fullmatch(r"-[A-Za-z]*m", previous):
            yield from _module(word, cwd, env)
            return
        if not is_shell and previous in _INLINE_CODE:
            return
        if os.path.isfile(cwd / word):  # noqa: PTH113 (Path.is_file raises on overlong names)
            yield cwd / word
            if previous not in _PRELOADS:
                return
        elif not (word.startswith("-") or previous.startswith("-") or word == "run"):
            return


def _module(name: str, cwd: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the file that `python -m` runs, unless it is installed."""
    stem = name.replace(".", "/")
    for folder in ("", *env.get("PYTHONPATH", "").split(os.pathsep)):
        for path in (cwd / folder / f"{stem}.py", cwd / folder / stem / "__main__.py"):
            if os.path.isfile(path):  # noqa: PTH113
                yield path
                return


def _program(word: str, cwd: Path, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the program, if it is a script or was built in the project, and is not installed."""
    path = cwd / word
    if Path(word).name == word and (found := shutil.which(word, path=env.get("PATH"))):
        path = Path(found)
    if not os.path.isfile(path) or path.stem in CLI_PRESETS or _is_installed(path):  # noqa: PTH113
        return
    if path.is_relative_to(cwd) or path.suffix in _SCRIPT_SUFFIXES or _is_text(path):
        yield path


def _is_installed(program: Path) -> bool:
    """Return whether a package manager wrote it. It then differs between machines."""
    folder = program.parent
    if folder.name == "shims" or ignore.is_environment(folder.parent):
        return True
    return not set(program.resolve().parts).isdisjoint(ignore.INSTALLED_FOLDERS)


def _is_text(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return b"\0" not in file.read(256)
    except OSError:
        return False
