"""From a command of agents.json to what is started. A placeholder's value is never shell code."""

from __future__ import annotations

import errno
import functools
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from pytest_dynworkflow.model.calls import AgentSpec

CommandLine = list[str] | str
"""A program with its arguments, or a shell string."""

_PLACEHOLDER = re.compile(r"\{(schema|promptFile|model|effort|python)\}")
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*+\""""
_SHELL = r"(?:ba|da|z|k)?sh"
_SHELL_PIECE = re.compile(
    rf"(?P<script>\b{_SHELL}\s+-[a-z]*c\s+)?(?P<quoted>{_QUOTED})|\\.|{_PLACEHOLDER.pattern}", re.S
)
# Words, quotes with nothing to expand in them, and blanks: what needs no shell.
_PLAIN = r"""(?:[\w \t@+=:,./-]|'[^']*'|"[^"$`\\]*")*+"""
_PLAIN_ON_WINDOWS = r"""(?:[\w \t@+=:,./\\-]|(?<!\S)"[^"%]*"(?!\S))*+"""
_SHELL_BUILTIN = (
    r"\w+=.*|[.:]|cd|command|echo|eval|exec|exit|export|printf|read|set|source|time|type|ulimit"
)


def command_for(spec: AgentSpec, *, has_schema: bool) -> CommandLine | None:
    """Return the command that serves such a call. None leaves the call to the agent's preset."""
    if has_schema:
        return spec.schema_command or spec.json_command or spec.command
    if output_format(spec) != "text":
        return spec.json_command or spec.command
    if spec.preset == "command":
        return spec.command or spec.json_command
    return spec.command


def output_format(spec: AgentSpec) -> str:
    """Return what the agent's commands print. Those of claude and codex print their CLI's JSON."""
    if spec.output is not None:
        return spec.output
    if spec.preset in ("claude", "codex"):
        return f"{spec.preset}-json"
    return "text"


def placeholders(command: CommandLine) -> set[str]:
    """Return the names of the placeholders in a command."""
    if not isinstance(command, str):
        command = " ".join(command)
    return set(_PLACEHOLDER.findall(command))


def as_argv(command: CommandLine) -> list[str] | None:
    """Return the command as a program and its arguments, or None if it needs a shell."""
    if not isinstance(command, str):
        return list(command)
    words = _split(command)
    if words is None:
        return None
    return list(words)


@functools.cache
def _split(command: str) -> tuple[str, ...] | None:
    without_placeholders = _PLACEHOLDER.sub("x", command)
    if sys.platform == "win32":
        if not re.fullmatch(_PLAIN_ON_WINDOWS, without_placeholders):
            return None
        words = [word.strip('"') for word in shlex.split(command, posix=False)]
    else:
        if not re.fullmatch(_PLAIN, without_placeholders):
            return None
        words = shlex.split(command)
    if re.fullmatch(_SHELL_BUILTIN, words[0]):
        return None
    return tuple(words)


def prepare(
    command: CommandLine, spec: AgentSpec, values: Mapping[str, str], cwd: Path
) -> tuple[CommandLine, dict[str, str]]:
    """Return what to run, and variables through which a shell gets placeholders' values."""
    variables: dict[str, str] = {}

    def reference(match: re.Match[str]) -> str:
        name = f"DYNWORKFLOW_{match[1].upper()}"
        variables[name] = values[match[1]]
        # One word, inside double quotes and outside them.
        return f'${{{name}+"${name}"}}'

    def in_shell_piece(piece: re.Match[str]) -> str:
        quoted = piece["quoted"] or ""
        if piece[0].startswith("\\"):
            return piece[0]
        if piece["script"] and quoted.startswith('"'):
            # In `sh -c "..."`, it is the inner shell that has to expand the variable.
            return _PLACEHOLDER.sub(lambda m: re.sub(r'([$"])', r"\\\1", reference(m)), piece[0])
        if not piece["script"] and quoted.startswith("'"):
            # Single quotes expand nothing, so they are closed around the variable.
            return _PLACEHOLDER.sub(lambda m: f"'{reference(m)}'", piece[0])
        return _PLACEHOLDER.sub(reference, piece[0])

    argv = as_argv(command)
    if argv is None:
        script = _shell_string(str(command), spec, cwd)
        return _SHELL_PIECE.sub(in_shell_piece, script), variables
    scripts = _project_scripts(argv, spec, cwd)
    filled = []
    for index, word in enumerate(argv):
        if _is_shell_script(argv, index):
            filled.append(_SHELL_PIECE.sub(in_shell_piece, word))
        elif word in scripts:
            filled.append(scripts[word])
        else:
            filled.append(_PLACEHOLDER.sub(lambda m: values[m[1]], word))
    return [*filled, *spec.args], variables


def _shell_string(command: str, spec: AgentSpec, cwd: Path) -> str:
    join = shlex.join
    if sys.platform == "win32":
        join = subprocess.list2cmdline
        if placeholders(command):
            reason = "cmd.exe cannot take a placeholder safely; write the command as a list"
            raise OSError(errno.EINVAL, reason)
    scripts = _project_scripts(command.split(), spec, cwd)

    def full_path(word: re.Match[str]) -> str:
        if word[0] in scripts:
            return join([scripts[word[0]]])
        return word[0]

    command = re.sub(r"\S+", full_path, command)
    if spec.args:
        return f"{command.rstrip()} {join(spec.args)}"
    return command


def _is_shell_script(argv: list[str], index: int) -> bool:
    """Return whether this word is the script of `sh -c`, or of a shell like it."""
    return (
        index >= 2
        and re.fullmatch(r"-[a-z]*c", argv[index - 1]) is not None
        and any(re.fullmatch(_SHELL, Path(word).stem) for word in argv[:index])
    )


def _project_scripts(words: list[str], spec: AgentSpec, cwd: Path) -> dict[str, str]:
    """Return full paths for the program and its script, where `cwd` lacks them.

    A workspace has no `.venv`, for one, so `.venv/bin/tool` is taken from the project.
    """
    if not spec.project or str(cwd) == spec.project:
        return {}
    leading = [word for word in words if not word.startswith("-") and "=" not in word][:2]
    return {
        word: str(Path(spec.project, word))
        for word in leading
        if re.fullmatch(r"[\w@./\\ -]{0,200}[./\\][\w@. -]{1,100}", word)
        and not (cwd / word).exists()
        and Path(spec.project, word).is_file()
    }
