"""Read agents.json into one AgentSpec for each entry, with the checks that span several keys."""

from __future__ import annotations

import json
import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING, Any

from pytest_dynworkflow.agents import catalog
from pytest_dynworkflow.agents.json_input import NOTE_KEYS, choices_after, shown, without_repeats
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.errors import SetupError

if TYPE_CHECKING:
    from pytest_dynworkflow.agents.settings import AgentEntry

DEFAULT_FILE = ".dynamic-workflows/agents.json"
SIZE_LIMIT = 8 * 1024 * 1024

_COMMAND_KEYS = ("command", "jsonCommand", "schemaCommand")


def read_agents(file: Path, root: Path) -> dict[str, AgentSpec]:
    """Return every entry by name. Raises SetupError naming the file, the key and the choices."""
    from pytest_dynworkflow.agents.settings import AgentEntry, AgentsFile

    entries = AgentsFile.from_json(_read_json(file), f"{file}: the top level").agents
    if entries is None:
        raise SetupError(f'{file}: no key "agents"; write {{"agents": {{"default": "claude"}}}}')
    agents = {}
    for name, given in entries.items():
        # "comment" and "description" could be the names of roles.
        if name in NOTE_KEYS and not name.isalpha():
            continue
        where = _location(file, name)
        if isinstance(given, str):
            entry = AgentEntry.from_json({"preset": given}, where)
        elif isinstance(given, dict):
            entry = AgentEntry.from_json(given, where)
        else:
            raise SetupError(f"{where} must be a preset's name or an object, not {shown(given)}")
        agents[name] = _spec_of(name, entry, root, where)
    _check_fallbacks(agents, file)
    return agents


def preset_agent(name: str, root: Path) -> AgentSpec:
    """Return the agent that a preset's name stands for when agents.json has no such entry."""
    preset = name.lower()
    if preset == "command":
        raise _no_command(f"the agent {name!r}")
    return AgentSpec(name=preset, preset=preset, no_model=preset == "fake", project=str(root))


def timeout_from_variable(variable: str, text: str) -> float:
    """Return the seconds that a variable gives in milliseconds. Raises SetupError."""
    from pytest_dynworkflow.agents.settings import MILLISECONDS, is_milliseconds

    if not is_milliseconds(text):
        raise SetupError(f"{variable} must be {MILLISECONDS}, not {text!r}")
    return int(text) / 1000


def _location(file: Path, name: str) -> str:
    """Return how messages refer to the entry of this name."""
    if name.isprintable() and 0 < len(name) < 80:
        return f"{file}: agents.{name}"
    return f"{file}: agents.{shown(name)}"


def _read_json(file: Path) -> object:
    try:
        with file.open("rb") as stream:
            data = stream.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise SetupError(f"{file} cannot be read: {error.strerror}") from error
    if len(data) > SIZE_LIMIT:
        raise SetupError(f"{file} is larger than the limit of {SIZE_LIMIT >> 20} MB")
    try:
        return json.loads(data, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos : error.pos + 20]
        found = "the end of the file"
        if rest:
            found = repr(rest.splitlines()[0])
        raise SetupError(
            f"{file}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}, found {found}. "
            "JSON takes straight double quotes, and has no comments or trailing commas."
        ) from error
    except UnicodeDecodeError as error:
        raise SetupError(f"{file} is not UTF-8 at byte {error.start}; save it as UTF-8") from error
    except RecursionError as error:
        raise SetupError(f"{file} is nested too deeply") from error
    except ValueError as error:
        raise SetupError(f"{file}: {error}") from error


def _spec_of(name: str, entry: AgentEntry, root: Path, where: str) -> AgentSpec:
    preset = _preset_of(entry, where)
    _check_commands(entry, preset, where)
    return AgentSpec(
        name=name,
        preset=preset,
        model=entry.model,
        effort=entry.effort,
        binary=entry.binary,
        args=entry.args,
        system_prompt=entry.system_prompt,
        timeout=float(entry.timeout_ms) / 1000,
        cwd=_working_folder(entry.cwd, where),
        command=entry.command,
        json_command=entry.json_command,
        schema_command=entry.schema_command,
        input=entry.input,
        output=entry.output,
        inherit_env=entry.inherit_env,
        env={variable: _variable_text(value) for variable, value in entry.env.items()},
        pass_env=entry.pass_env,
        subscription_only=entry.subscription_only,
        allow=sorted(set(entry.allow)),
        fallback=entry.fallback,
        warm=entry.warm,
        no_model=entry.no_model or preset == "fake",
        options=_checked_options(entry.options, preset, f"{where}.options"),
        project=str(root),
    )


def _variable_text(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value)


def _preset_of(entry: AgentEntry, where: str) -> str:
    names = {name.strip().lower() for name in (entry.preset, entry.provider) if name is not None}
    if not names:
        return "command"
    if len(names) > 1:
        raise SetupError(f'{where}: "preset" and "provider" differ; keep "preset" only')
    preset = names.pop()
    if not catalog.is_preset(preset):
        hint = choices_after(preset, catalog.preset_names(), "presets")
        raise SetupError(f"{where}: unknown preset {preset[:80]!r}; {hint}")
    return preset


def _no_command(where: str) -> SetupError:
    presets = ", ".join(name for name in catalog.preset_names() if name != "command")
    return SetupError(f'{where} needs a "command", or a "preset" out of: {presets}')


def _check_commands(entry: AgentEntry, preset: str, where: str) -> None:
    given = entry.as_written()
    commands = {key: str(given[key]) for key in _COMMAND_KEYS if key in given}
    if preset == "command" and not commands:
        raise _no_command(where)
    if preset in ("fake", "api") and commands:
        raise SetupError(f'{where}: the preset {preset!r} runs no "{next(iter(commands))}"')
    if preset == "command" and entry.binary is not None:
        raise SetupError(f'{where}: "binary" is for presets; name the program in "command"')
    by_file = entry.input == "file"
    if by_file and not commands:
        raise SetupError(f'{where}: "input": "file" needs a "command" with {{promptFile}}')
    for key, command in commands.items():
        # Pasted from a web page, it looks like a space but joins two words.
        if "\xa0" in re.sub(r"'[^']*'|\"[^\"]*\"", "", command):
            raise SetupError(f"{where}.{key} has a no-break space (U+00A0); type a plain space")
        if by_file and "{promptFile}" not in command:
            raise SetupError(f'{where}.{key} needs {{promptFile}}, because "input" is "file"')
        if not by_file and "{promptFile}" in command:
            raise SetupError(f'{where}.{key} has {{promptFile}}, which needs "input": "file"')


def _working_folder(cwd: str | None, where: str) -> str | None:
    """Return `cwd` with forward slashes, or None if it is the project root."""
    if cwd is None:
        return None
    path = PurePosixPath(cwd.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(cwd).drive or ".." in path.parts:
        raise SetupError(f"{where}.cwd must be a relative path inside the project, not {cwd!r}")
    if not path.parts:
        return None
    return str(path)


def _checked_options(options: dict[str, Any], preset: str, where: str) -> dict[str, Any]:
    if not options:
        return options
    check = getattr(catalog.preset_class(preset), "check_options", None)
    if check is None:
        return options
    return dict(check(options, where))


def _check_fallbacks(agents: dict[str, AgentSpec], file: Path) -> None:
    """Raise SetupError if a chain of fallbacks names an unknown agent, or goes in a circle."""
    checked: set[str] = set()
    for name, agent in agents.items():
        chain = {name: None}  # an ordered set
        while agent.fallback is not None and agent.name not in checked:
            fallback = agent.fallback
            where = f"{_location(file, agent.name)}.fallback"
            if fallback in chain:
                raise SetupError(f"{where} closes a circle: {' -> '.join([*chain, fallback])}")
            if fallback not in agents:
                if catalog.is_preset(fallback):
                    break
                hint = choices_after(fallback, [*agents, *catalog.CLI_PRESETS], "agents")
                raise SetupError(f"{where}: unknown agent {fallback[:80]!r}; {hint}")
            chain[fallback] = None
            agent = agents[fallback]
        checked.update(chain)
