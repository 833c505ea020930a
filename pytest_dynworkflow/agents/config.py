"""Read agents.json. `python -m pytest_dynworkflow.agents.config` prints its JSON Schema."""

from __future__ import annotations

import json
import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from pytest_dynworkflow.agents import catalog
from pytest_dynworkflow.agents.settings import (
    FLAG,
    NOTE_KEYS,
    NUMBER,
    OBJECT,
    TEXT,
    WORD,
    Key,
    Kind,
    checked,
    choices_after,
    is_text,
    is_word,
    list_of,
    object_schema,
    one_of,
    shown,
    without_repeats,
)
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.errors import SetupError

DEFAULT_FILE = ".dynamic-workflows/agents.json"
SIZE_LIMIT = 8 * 1024 * 1024

_WORDS = list_of(WORD)
_COMMAND = Kind(
    "a shell string, or a list of a program and its arguments as strings",
    lambda value: is_text(value) or (_WORDS.accepts(value) and value and is_text(value[0])),
    {"anyOf": [TEXT.schema, {**_WORDS.schema, "minItems": 1}]},
)
MILLISECONDS = Kind(
    "a number of milliseconds above 0",
    lambda value: (
        bool(re.fullmatch(r"[1-9][0-9]{0,14}", value))
        if isinstance(value, str)
        else NUMBER.accepts(value) and value > 0
    ),
    {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": "^[1-9][0-9]*$"},
)
_VARIABLES = Kind(
    "an object of variable names and their values",
    lambda value: (
        isinstance(value, dict)
        and all(is_text(name) and "=" not in name for name in value)
        and all(is_word(each) or isinstance(each, int | float) for each in value.values())
    ),
    {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}},
)
_PRESET = Kind(TEXT.expected, TEXT.accepts, {**TEXT.schema, "examples": list(catalog.BUILT_IN)})

KEYS = {
    "preset": Key(_PRESET, "The kind of agent."),
    "provider": Key(_PRESET, "Another name for preset."),
    "model": Key(TEXT, "The model, as the agent spells it."),
    "effort": Key(TEXT, "Reasoning effort, as the agent spells it."),
    "binary": Key(TEXT, "The preset's program, if it is not on PATH under its usual name."),
    "args": Key(_WORDS, "Further arguments for the program."),
    "systemPrompt": Key(TEXT, "A system prompt."),
    "timeoutMs": Key(MILLISECONDS, "Time limit of one attempt. The default is 900000."),
    "cwd": Key(TEXT, "Working folder, relative to the project root."),
    "command": Key(_COMMAND, "A program that takes a prompt and prints an answer."),
    "jsonCommand": Key(_COMMAND, "Used instead when the output is JSON or a call has a schema."),
    "schemaCommand": Key(_COMMAND, "Used instead when a call has a schema, given as {schema}."),
    "input": Key(one_of("stdin", "file"), "How a command gets the prompt; file is {promptFile}."),
    "output": Key(one_of("text", "json", "claude-json", "codex-json"), "What a command prints."),
    "inheritEnv": Key(FLAG, "Pass every variable, secrets included. The default is false."),
    "env": Key(_VARIABLES, "Variables to set."),
    "passEnv": Key(list_of(TEXT), "Further variables to pass: names, or patterns with *."),
    "subscriptionOnly": Key(FLAG, "Withhold the variables that switch a CLI to pay-per-use."),
    "allow": Key(list_of(one_of("shell", "web")), "Grants for every call of this agent."),
    "fallback": Key(TEXT, "The agent or preset that takes over after a quota stop or a logout."),
    "warm": Key(FLAG, "Serve calls from long-lived processes. The default is true."),
    "noModel": Key(FLAG, "No model is behind this agent. Every output says so."),
    "options": Key(OBJECT, "Settings that only this preset knows."),
}
_FILE_KEYS = {"agents": Key(OBJECT, "The agent of each role. Other roles use the one at default.")}
_COMMAND_KEYS = ("command", "jsonCommand", "schemaCommand")


def file_schema() -> dict[str, Any]:
    schema = object_schema(_FILE_KEYS)
    schema["properties"]["agents"]["additionalProperties"] = {
        "anyOf": [_PRESET.schema, object_schema(KEYS)]
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "agents.json of pytest-dynworkflow",
        **schema,
        "required": ["agents"],
    }


def read_agents(file: Path, root: Path) -> dict[str, AgentSpec]:
    """Every entry, by name. Raises SetupError naming the file, the key and the valid choices."""
    settings = checked(_read_json(file), _FILE_KEYS, f"{file}: the top level")
    if "agents" not in settings:
        raise SetupError(f'{file}: no key "agents"; write {{"agents": {{"default": "claude"}}}}')
    agents = {
        name: agent_from(name, entry, root, f"{file}: agents.{_key_name(name)}")
        for name, entry in settings["agents"].items()
        if name not in NOTE_KEYS or name.isalpha()
    }
    _check_fallbacks(agents, file)
    return agents


def _key_name(name: str) -> str:
    return name if name.isprintable() and 0 < len(name) < 80 else shown(name)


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
        found = repr(rest.splitlines()[0]) if rest else "the end of the file"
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


def agent_from(name: str, entry: object, root: Path, where: str) -> AgentSpec:
    """One entry: a preset's name, or an object of KEYS."""
    if not isinstance(entry, str | dict):
        raise SetupError(f"{where} must be a preset's name or an object, not {shown(entry)}")
    given = checked({"preset": entry} if isinstance(entry, str) else entry, KEYS, where)
    preset = _preset_of(given, where)
    _check_commands(given, preset, where)
    return AgentSpec(
        name=name,
        preset=preset,
        model=given.get("model"),
        effort=given.get("effort"),
        binary=given.get("binary"),
        args=given.get("args", []),
        system_prompt=given.get("systemPrompt"),
        timeout=float(given.get("timeoutMs", 900_000)) / 1000,
        cwd=_folder(given["cwd"], where) if "cwd" in given else None,
        command=given.get("command"),
        json_command=given.get("jsonCommand"),
        schema_command=given.get("schemaCommand"),
        input=given.get("input", "stdin"),
        output=given.get("output"),
        inherit_env=given.get("inheritEnv", False),
        env={
            variable: value if isinstance(value, str) else json.dumps(value)
            for variable, value in given.get("env", {}).items()
        },
        pass_env=given.get("passEnv", []),
        subscription_only=given.get("subscriptionOnly", False),
        allow=sorted(set(given.get("allow", []))),
        fallback=given.get("fallback"),
        warm=given.get("warm", True),
        no_model=given.get("noModel", False) or preset == "fake",
        options=_options(given.get("options", {}), preset, f"{where}.options"),
        project=str(root),
    )


def _preset_of(given: dict[str, Any], where: str) -> str:
    names: set[str] = {given[key].strip().lower() for key in ("preset", "provider") if key in given}
    if len(names) > 1:
        raise SetupError(f'{where}: "preset" and "provider" differ; keep "preset" only')
    preset = names.pop() if names else "command"
    if not catalog.is_preset(preset):
        hint = choices_after(preset, catalog.preset_names(), "presets")
        raise SetupError(f"{where}: unknown preset {preset[:80]!r}; {hint}")
    return preset


def _check_commands(given: dict[str, Any], preset: str, where: str) -> None:
    commands = {key: str(given[key]) for key in _COMMAND_KEYS if key in given}
    if preset == "command" and not commands:
        presets = ", ".join(name for name in catalog.preset_names() if name != "command")
        raise SetupError(f'{where} needs a "command", or a "preset" out of: {presets}')
    if preset in ("fake", "api") and commands:
        raise SetupError(f'{where}: the preset {preset!r} runs no "{next(iter(commands))}"')
    if preset == "command" and "binary" in given:
        raise SetupError(f'{where}: "binary" is for presets; name the program in "command"')
    by_file = given.get("input") == "file"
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


def _folder(cwd: str, where: str) -> str | None:
    path = PurePosixPath(cwd.replace("\\", "/"))
    if path.is_absolute() or PureWindowsPath(cwd).drive or ".." in path.parts:
        raise SetupError(f"{where}.cwd must be a relative path inside the project, not {cwd!r}")
    return str(path) if path.parts else None


def _options(options: dict[str, Any], preset: str, where: str) -> dict[str, Any]:
    check = options and getattr(catalog.preset_class(preset), "check_options", None)
    return dict(check(options, where)) if check else options


def _check_fallbacks(agents: dict[str, AgentSpec], file: Path) -> None:
    sound: set[str] = set()
    for name, agent in agents.items():
        chain = {name: None}
        while (fallback := agent.fallback) is not None and agent.name not in sound:
            where = f"{file}: agents.{_key_name(agent.name)}.fallback"
            if fallback in chain:
                raise SetupError(f"{where} closes a circle: {' -> '.join([*chain, fallback])}")
            if fallback not in agents:
                if catalog.is_preset(fallback):
                    break
                hint = choices_after(fallback, [*agents, *catalog.CLI_PRESETS], "agents")
                raise SetupError(f"{where}: unknown agent {fallback[:80]!r}; {hint}")
            chain[fallback] = None
            agent = agents[fallback]
        sound.update(chain)


if __name__ == "__main__":
    print(json.dumps(file_schema(), indent=2))
