"""The pydantic models of agents.json, and of the `options` of the built-in presets.

Importing pydantic takes about 50 ms, so other modules import this one only when they have
settings to read. `python -m pytest_dynworkflow.agents.settings` prints the file's JSON Schema.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SkipValidation,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticCustomError, core_schema

from pytest_dynworkflow.agents.catalog import BUILT_IN
from pytest_dynworkflow.agents.json_input import NOTE_KEYS, choices_after, shown
from pytest_dynworkflow.model.calls import Cause
from pytest_dynworkflow.model.errors import SetupError

MILLISECONDS = "a number of milliseconds above 0"


def _is_passable(text: str) -> bool:
    """Return whether a program can be given this text: no NUL, and no half of a surrogate pair."""
    return not any(each == "\0" or "\ud800" <= each <= "\udfff" for each in text)


def is_milliseconds(value: float | str) -> bool:
    """Return whether a number, or a string of digits, is a time limit."""
    if isinstance(value, str):
        return re.fullmatch(r"[1-9][0-9]{0,14}", value) is not None
    return value > 0


def _only_if(accepts: Callable[[Any], object]) -> AfterValidator:
    """Return an annotation that refuses the values for which `accepts` is false."""

    def validate(value: Any) -> Any:
        if not accepts(value):
            raise ValueError("not accepted")
        return value

    return AfterValidator(validate)


def _must_be(expected: str) -> WrapValidator:
    """Return an annotation that replaces all errors within a value by one that says `expected`."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("must_be", "{expected}", {"expected": expected}) from None

    return WrapValidator(validate)


def _one_of(choices: object) -> str:
    return f"one of {', '.join(map(json.dumps, get_args(choices)))}"


_InputMode = Literal["stdin", "file"]
_OutputFormat = Literal["text", "json", "claude-json", "codex-json"]
_GrantName = Literal["shell", "web"]

_EACH = "a list in which each entry is"
_NOT_EMPTY = "a string that is not empty"
_TEXT_SCHEMA = {"type": "string", "pattern": r"\S"}

_PassableText = Annotated[str, _only_if(_is_passable)]
_Text = Annotated[
    _PassableText, _only_if(str.strip), _must_be(_NOT_EMPTY), WithJsonSchema(_TEXT_SCHEMA)
]
_PresetName = Annotated[_Text, WithJsonSchema({**_TEXT_SCHEMA, "examples": list(BUILT_IN)})]
_Flag = Annotated[bool, _must_be("true or false")]
_Object = Annotated[dict[Any, Any], _must_be("an object")]
# An integer stays one: `options` are part of an agent's identity, in which 1 is not 1.0.
_Number = Annotated[
    int | float,
    _only_if(lambda number: 0 <= number < 1e15),
    _must_be("a number that is not negative"),
]
_Milliseconds = Annotated[
    _Number | str,
    _only_if(is_milliseconds),
    _must_be(MILLISECONDS),
    WithJsonSchema(
        {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": "^[1-9][0-9]*$"}
    ),
]
_Argv = Annotated[
    list[_PassableText], Field(min_length=1), _only_if(lambda words: words[0].strip())
]
_CommandSetting = Annotated[
    _Text | _Argv, _must_be("a shell string, or a list of a program and its arguments as strings")
]
_VariableName = Annotated[_PassableText, _only_if(lambda name: name.strip() and "=" not in name)]
_Variables = Annotated[
    dict[_VariableName, _PassableText | bool | int | float],
    _must_be("an object of variable names and their values"),
]
_FileTexts = Annotated[
    dict[_Text, _PassableText | None],
    _must_be("an object of paths, each with its new text or with null to delete it"),
]


def _allow_notes(schema: dict[str, Any]) -> None:
    for key in NOTE_KEYS:
        schema["properties"][key] = {}


class _EditorSchema(GenerateJsonSchema):
    """Writes a schema that does not make editors offer null, or show a title for every key."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class SettingsModel(BaseModel):
    """A JSON object with keys in camelCase. Notes are ignored, and null stands for the default."""

    model_config = ConfigDict(
        strict=True,
        extra="forbid",
        alias_generator=to_camel,
        defer_build=True,
        json_schema_extra=_allow_notes,
    )

    @model_validator(mode="before")
    @classmethod
    def _without_notes_and_nulls(cls, given: dict[str, Any]) -> dict[str, Any]:
        # To a field that takes any value, null is a value like the others.
        typed = {each.alias for each in cls.model_fields.values() if each.annotation is not Any}
        return {
            key: value
            for key, value in given.items()
            if key not in NOTE_KEYS and not (value is None and key in typed)
        }

    @classmethod
    def from_json(cls, given: object, where: str) -> Self:
        """Validate decoded JSON. Raises SetupError, starting with `where`, for the first error."""
        if not isinstance(given, dict):
            raise SetupError(f"{where} must be an object, not {shown(given)}")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise SetupError(cls._first_mistake(given, error, where)) from None

    @classmethod
    def _first_mistake(cls, given: dict[str, Any], error: ValidationError, where: str) -> str:
        """Describe the mistake that comes first in the file. pydantic goes by its own order."""
        valid_keys = [str(each.alias) for each in cls.model_fields.values()]
        expected = {each["loc"]: each["msg"] for each in error.errors()}
        for key, value in given.items():
            if key not in valid_keys and key not in NOTE_KEYS:
                hint = choices_after(key, valid_keys, "valid keys")
                return f"{where}: unknown key {shown(key)}; {hint}"
            if (key,) in expected:
                return f"{where}.{key} must be {expected[(key,)]}{_instead(key, value)}"
        raise error

    def as_written(self) -> dict[str, Any]:
        """Return the settings that were given, under their keys in the file."""
        return {to_camel(name): value for name, value in self if name in self.model_fields_set}


def _instead(key: str, value: object) -> str:
    """Return the end of a message about a wrong value, which is left out if it may be secret."""
    text = ""
    if key != "env" and not isinstance(value, dict):
        text = f", not {shown(value)}"
    if isinstance(value, str) and not _is_passable(value):
        text += ", which holds a NUL or half of a surrogate pair"
    return text


class AgentEntry(SettingsModel):
    """One agent: a preset or a command, and how to run it."""

    preset: _PresetName | None = Field(None, description="The kind of agent.")
    provider: _PresetName | None = Field(None, description="Another name for preset.")
    model: _Text | None = Field(None, description="The model, as the agent spells it.")
    effort: _Text | None = Field(None, description="Reasoning effort, as the agent spells it.")
    binary: _Text | None = Field(
        None, description="The preset's program, if it is not on PATH under its usual name."
    )
    args: Annotated[list[_PassableText], _must_be(f"{_EACH} a string")] = Field(
        [], description="Further arguments for the program."
    )
    system_prompt: _Text | None = Field(None, description="A system prompt.")
    timeout_ms: _Milliseconds = Field(
        900_000, description="Time limit of one attempt. The default is 900000."
    )
    cwd: _Text | None = Field(None, description="Working folder, relative to the project root.")
    command: _CommandSetting | None = Field(
        None, description="A program that takes a prompt and prints an answer."
    )
    json_command: _CommandSetting | None = Field(
        None, description="Used instead when the output is JSON or a call has a schema."
    )
    schema_command: _CommandSetting | None = Field(
        None, description="Used instead when a call has a schema, given as {schema}."
    )
    input: Annotated[_InputMode, _must_be(_one_of(_InputMode))] = Field(
        "stdin", description="How a command gets the prompt; file is {promptFile}."
    )
    output: Annotated[_OutputFormat, _must_be(_one_of(_OutputFormat))] | None = Field(
        None, description="What a command prints."
    )
    inherit_env: _Flag = Field(
        False, description="Pass every variable, secrets included. The default is false."
    )
    env: _Variables = Field({}, description="Variables to set.")
    pass_env: Annotated[list[_Text], _must_be(f"{_EACH} {_NOT_EMPTY}")] = Field(
        [], description="Further variables to pass: names, or patterns with *."
    )
    subscription_only: _Flag = Field(
        False, description="Withhold the variables that switch a CLI to pay-per-use."
    )
    allow: Annotated[list[_GrantName], _must_be(f"{_EACH} {_one_of(_GrantName)}")] = Field(
        [], description="Grants for every call of this agent."
    )
    fallback: _Text | None = Field(
        None, description="The agent or preset that takes over after a quota stop or a logout."
    )
    warm: _Flag = Field(
        True, description="Serve calls from long-lived processes. The default is true."
    )
    no_model: _Flag = Field(
        False, description="No model is behind this agent. Every output says so."
    )
    options: _Object = Field({}, description="Settings that only this preset knows.")


# Each entry is validated when its turn comes, so that the first mistake in the file is reported.
_Entries = Annotated[dict[Any, SkipValidation[_PresetName | AgentEntry]], _must_be("an object")]


class AgentsFile(SettingsModel):
    """Which agent plays each role."""

    model_config = ConfigDict(title="agents.json of pytest-dynworkflow")

    agents: _Entries | None = Field(
        None, description="The agent of each role. Other roles use the one at default."
    )
    """None is an error, which the reader of the file reports with an example."""

    @classmethod
    def published_schema(cls) -> dict[str, Any]:
        """Return the content of agents.schema.json."""
        return {
            "$schema": "http://json-schema.org/draft-07/schema#",
            **cls.model_json_schema(schema_generator=_EditorSchema),
            "required": ["agents"],
        }


class CliOptions(SettingsModel):
    """The `options` of the presets for agent CLIs."""

    sandbox: _Flag = True
    """Limit commands more than the CLI would."""


class ApiOptions(SettingsModel):
    """The `options` of the preset `api`."""

    base_url: _Text | None = None
    """An OpenAI-style server, such as http://localhost:11434/v1."""
    api_key_env: _Text | None = None
    """The variable that holds the key."""
    max_tokens: _Number | None = None
    temperature: _Number | None = None


class FakeOptions(SettingsModel):
    """The `options` of the preset `fake`."""

    answers: _Object = Field({})
    """The answer of each role."""
    rules: Annotated[list[_Object], _must_be(f"{_EACH} an object")] = Field([])
    """Each is a FakeRule. The first that fits a call decides."""


class FakeRule(SettingsModel):
    """What the preset `fake` does for the calls of `role` whose prompt holds `when`."""

    role: _Text | None = None
    when: _Text | None = None
    answer: Any = None
    write: _FileTexts = Field({})
    """Edits, made if the call may write."""
    fail: Annotated[Cause, _must_be(_one_of(Cause))] | None = None
    retry_after: _Number | None = None
    """Seconds to ask for with the failure."""


if __name__ == "__main__":
    print(json.dumps(AgentsFile.published_schema(), indent=2))
