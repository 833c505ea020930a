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

Command = list[str] | str

_PLACEHOLDER = re.compile(r"\{(schema|promptFile|model|effort|python)\}")
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*+\""""
_SHELL = r"(?:ba|da|z|k)?sh"
_SHELL_PIECE = re.compile(
    rf"(?P<script>\b{_SHELL}\s+-[a-z]*c\s+)?(?P<quoted>{_QUOTED})|\\.|{_PLACEHOLDER.pattern}", re.S
)
# Words, quotes with nothing to expand in them, and blanks: what needs no shell.
_PLAIN = re.compile(r"""(?:[\w \t@+=:,./-]|'[^']*'|"[^"$`\\]*")*+""")
_PLAIN_ON_WINDOWS = re.compile(r"""(?:[\w \t@+=:,./\\-]|(?<!\S)"[^"%]*"(?!\S))*+""")
_OF_THE_SHELL = re.compile(
    r"\w+=.*|[.:]|cd|command|echo|eval|exec|exit|export|printf|read|set|source|time|type|ulimit"
)


def command_for(spec: AgentSpec, *, has_schema: bool) -> Command | None:
    """The command that serves such a call. None leaves the call to the agent's preset."""
    if has_schema:
        return spec.schema_command or spec.json_command or spec.command
    if prints(spec) != "text":
        return spec.json_command or spec.command
    return spec.command or (spec.json_command if spec.preset == "command" else None)


def prints(spec: AgentSpec) -> str:
    """The form of a command's output. Commands of claude and codex print their CLI's JSON."""
    return spec.output or (f"{spec.preset}-json" if spec.preset in ("claude", "codex") else "text")


def placeholders(command: Command) -> set[str]:
    return set(_PLACEHOLDER.findall(command if isinstance(command, str) else " ".join(command)))


def as_argv(command: Command) -> list[str] | None:
    """None if it takes a shell."""
    words = _split(command) if isinstance(command, str) else command
    return list(words) if words else None


@functools.cache
def _split(command: str) -> tuple[str, ...]:
    windows = sys.platform == "win32"
    if not (_PLAIN_ON_WINDOWS if windows else _PLAIN).fullmatch(_PLACEHOLDER.sub("x", command)):
        return ()
    words = shlex.split(command, posix=not windows)
    if windows:
        words = [word.strip('"') for word in words]
    return () if _OF_THE_SHELL.fullmatch(words[0]) else tuple(words)


def prepare(
    command: Command, spec: AgentSpec, values: Mapping[str, str], cwd: Path
) -> tuple[Command, dict[str, str]]:
    """What to run, and the variables through which a shell gets the placeholders' values."""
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
            return _PLACEHOLDER.sub(lambda m: re.sub(r'([$"])', r"\\\1", reference(m)), piece[0])
        if not piece["script"] and quoted.startswith("'"):
            return _PLACEHOLDER.sub(lambda m: f"'{reference(m)}'", piece[0])
        return _PLACEHOLDER.sub(reference, piece[0])

    argv = as_argv(command)
    if argv is None:
        script = _shell_string(str(command), spec, cwd)
        return _SHELL_PIECE.sub(in_shell_piece, script), variables
    scripts = _own_scripts(argv, spec, cwd)
    filled = []
    for index, word in enumerate(argv):
        if _is_shell_script(argv, index):
            filled.append(_SHELL_PIECE.sub(in_shell_piece, word))
        else:
            filled.append(scripts.get(word) or _PLACEHOLDER.sub(lambda m: values[m[1]], word))
    return [*filled, *spec.args], variables


def _shell_string(command: str, spec: AgentSpec, cwd: Path) -> str:
    join = shlex.join
    if sys.platform == "win32":
        join = subprocess.list2cmdline
        if placeholders(command):
            reason = "cmd.exe cannot take a placeholder safely; write the command as a list"
            raise OSError(errno.EINVAL, reason)
    scripts = _own_scripts(command.split(), spec, cwd)
    command = re.sub(r"\S+", lambda m: join([scripts[m[0]]]) if m[0] in scripts else m[0], command)
    return f"{command.rstrip()} {join(spec.args)}" if spec.args else command


def _is_shell_script(argv: list[str], index: int) -> bool:
    return (
        index >= 2
        and re.fullmatch(r"-[a-z]*c", argv[index - 1]) is not None
        and any(re.fullmatch(_SHELL, Path(word).stem) for word in argv[:index])
    )


def _own_scripts(words: list[str], spec: AgentSpec, cwd: Path) -> dict[str, str]:
    """The program and its script, where only the project has them: a workspace lacks `.venv`."""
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
