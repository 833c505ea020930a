"""One request to an agent, and what came back.

Everything in `model` crosses processes as JSON, so fields hold only None, bool, numbers, str,
bytes, lists, dicts with str keys, and other dataclasses of `model`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Cause = Literal[
    "login",
    "quota",
    "rate limit",
    "overload",
    "too long",
    "truncated",
    "refused tool",
    "invalid answer",
    "empty answer",
    "unknown model",
    "unsafe",
    "timeout",
    "cancelled",
    "crash",
]


@dataclass(frozen=True, slots=True)
class AgentSpec:
    """A fully resolved agent: one entry of agents.json with its defaults filled in."""

    name: str
    """The entry's name, or the preset's when there is no entry."""
    preset: str
    """`claude`, `codex`, ..., `api`, `fake`, or `command` for any other program."""
    model: str | None = None
    effort: str | None = None
    binary: str | None = None
    args: list[str] = field(default_factory=list)
    system_prompt: str | None = None
    timeout: float = 900.0
    cwd: str | None = None
    """Working folder, relative to the project root."""
    command: list[str] | str | None = None
    """An argv, or a shell string. The same goes for the next two."""
    json_command: list[str] | str | None = None
    schema_command: list[str] | str | None = None
    input: Literal["stdin", "file"] = "stdin"
    output: Literal["text", "json", "claude-json", "codex-json"] | None = None
    inherit_env: bool = False
    env: dict[str, str] = field(default_factory=dict)
    pass_env: list[str] = field(default_factory=list)
    """Further variable names, or patterns with `*`, that the child may see."""
    subscription_only: bool = False
    """Withhold the variables that switch a CLI to pay-per-use billing."""
    allow: list[str] = field(default_factory=list)
    """Grants for every call of this agent: `shell`, `web`."""
    fallback: str | None = None
    """The agent that takes over after a quota stop or a logout."""
    warm: bool = True
    no_model: bool = False
    """No model is behind this agent. Every output says so."""
    options: dict[str, Any] = field(default_factory=dict)
    """Settings that only this preset knows."""
    project: str = ""
    """Absolute path of the user's project, where a command's own script is found."""


@dataclass(frozen=True, slots=True)
class Request:
    """One attempt at a call."""

    agent: AgentSpec
    prompt: str
    root: str
    """Absolute path of the project, or of the item's workspace. Traced paths are relative to it."""
    timeout: float
    role: str = "default"
    schema: dict[str, Any] | None = None
    """Full JSON Schema of the answer. A preset translates it, and translates the answer back."""
    inputs: list[str] = field(default_factory=list)
    """Files, relative to `root`, for an agent that has no tools to read them with."""
    read: bool = True
    """False when the call needs no tools at all."""
    write: bool = False
    shell: bool = False
    web: bool = False
    env: dict[str, str] = field(default_factory=dict)
    """Set on top of the allow-list: what makes commands in a workspace use the copy."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens and cost. None means unknown, which is never shown as zero."""

    input_tokens: int | None = None
    """Every token that was sent, cached ones included."""
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    """US dollars."""
    estimated: bool = False
    """The cost comes from a price list, not from the CLI."""

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None and self.output_tokens is None:
            return None
        return (self.input_tokens or 0) + (self.output_tokens or 0)


@dataclass(frozen=True, slots=True)
class Search:
    """What a search or a listing could have matched. `Search()` is the whole project."""

    folder: str = ""
    """Relative to the root, with forward slashes."""
    glob: str | None = None
    """Matched below `folder`, at any depth, as a line of .gitignore with `**/` in front."""


@dataclass(frozen=True, slots=True)
class Probe:
    """A search, a listing or a read-only command that can be done again, with what it gave."""

    how: str
    """How to do it again, as JSON text. It is stored, and holds no absolute path of the project."""
    result: str
    """What it gave, in a short form that holds none of the project's text."""
    scopes: list[Search]
    """The files that could affect it."""
    sees_everything: bool = False
    """Whether ignored files and git's own state could affect it too."""


@dataclass(frozen=True, slots=True)
class Trace:
    """What an agent looked at. Files outside the root are absolute; all others are relative."""

    files: list[str] = field(default_factory=list)
    searches: list[Search] = field(default_factory=list)
    """What it may have seen through actions that cannot be done again."""
    probes: list[Probe] = field(default_factory=list)
    reported: bool = True
    """False for an agent that does not say what it looks at. `inputs=` then speaks for it."""


UNTRACED = Trace(searches=[Search()], reported=False)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why an attempt gave no usable answer."""

    cause: Cause
    message: str
    retry_after: float | None = None
    """Seconds that the provider asked us to wait, or until a quota resets."""


@dataclass(frozen=True, slots=True)
class Reply:
    """The end of one attempt. With a schema, `text` is meant to hold JSON but is not validated."""

    text: str = ""
    failure: Failure | None = None
    usage: Usage = Usage()
    trace: Trace = UNTRACED
    denied: list[str] = field(default_factory=list)
    """Tool uses that the CLI refused, one short line each."""
    model: str | None = None
    """The model that answered, where the CLI names it."""
    stdout: str = ""
    stderr: str = ""
    notice: str | None = None
    """A fact about the agent to say once per run, such as a failed warm start."""


@dataclass(frozen=True, slots=True)
class AgentInfo:
    """An agent as the header and the reports describe it."""

    name: str
    preset: str
    model: str | None = None
    version: str | None = None
    no_model: bool = False
    billing_variables: list[str] = field(default_factory=list)
    """Variables in force that switch this CLI from a subscription to pay-per-use."""
