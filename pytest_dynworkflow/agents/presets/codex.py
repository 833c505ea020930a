"""OpenAI's Codex CLI."""

from __future__ import annotations

import json
import os
import re
import sys
import tomllib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pytest_dynworkflow.agents.cli.base import CliPreset
from pytest_dynworkflow.agents.cli.call import CliCall, LaunchSpec, folders_around, option
from pytest_dynworkflow.agents.cli.codex_commands import TOOL_LOG_FILTER, CodexCommands
from pytest_dynworkflow.agents.cli.codex_events import (
    LOG_FILTER,
    CodexTranscript,
    tells_of_lost_command,
)
from pytest_dynworkflow.agents.cli.codex_sandbox import (
    PROFILE,
    read_only_settings,
    sandbox_settings,
)
from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.cli.transcript import CliEvent
from pytest_dynworkflow.agents.preset import Traits
from pytest_dynworkflow.agents.schema_forms import JsonSchema, NativeForm, strict_form
from pytest_dynworkflow.agents.warm.channel import RequestRefused, WarmChannel
from pytest_dynworkflow.agents.warm.mode import WarmMode, WarmModeUnavailable, rpc_topic
from pytest_dynworkflow.model.calls import AgentSpec, Reply
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.processes.run import run_process

_UNUSED_FEATURES = (
    *("hooks", "plugins", "apps", "multi_agent", "goals", "view_image", "image_generation"),
    *("model_catalog_lookup", "shell_snapshot"),
)
_DISABLE = [word for name in _UNUSED_FEATURES for word in ("--disable", name)]
_COMMON: CliEvent = {
    "approval_policy": "never",
    "project_doc_max_bytes": 0,
    "skills.include_instructions": False,
    "notify": [],
}
_LOGGING = {"RUST_LOG": LOG_FILTER, "NO_COLOR": "1"}
_LOG_SECONDS = 0.5
_PROBE_SECONDS = 30.0
_LIFTS_SANDBOX = re.compile(r"sandbox|permission|profile|yolo|full-auto|add-dir|^-[sp]")
_SERVER_OPTIONS = {"-c", "--config", "--enable", "--disable"}
_UNUSED_NOTIFICATIONS = [
    *("item/agentMessage/delta", "item/commandExecution/outputDelta", "thread/started"),
    *("thread/status/changed", "account/rateLimits/updated", "rawResponse/completed"),
]


@dataclass(frozen=True)
class CodexServer(WarmMode):
    """codex's warm mode, `codex app-server`: calls run side by side, each in its own thread."""

    shared = True

    @staticmethod
    def topic(message: CliEvent) -> Hashable:
        return rpc_topic(message, "threadId")

    def handshake(self, channel: WarmChannel) -> None:
        channel.ask(
            "initialize",
            clientInfo={"name": "pytest_dynworkflow", "version": "1"},
            capabilities={
                "experimentalApi": True,
                "optOutNotificationMethods": _UNUSED_NOTIFICATIONS,
            },
        )
        channel.process.send({"method": "initialized"})
        if key := self.env.get("CODEX_API_KEY"):  # only `codex exec` reads it by itself
            channel.ask("account/login/start", type="apiKey", apiKey=key)

    def serve(self, channel: WarmChannel, call: CliCall) -> None:
        spec = call.request.agent
        transcript = call.transcript
        assert isinstance(transcript, CodexTranscript)
        try:
            started = channel.ask(
                "thread/start",
                cwd=call.cwd,
                ephemeral=True,
                approvalPolicy="never",
                model=spec.model,
                baseInstructions=spec.system_prompt,
                config=_call_settings(call),
                experimentalRawEvents=True,
            )
        except RequestRefused as refusal:
            channel.clean = True
            raise WarmModeUnavailable(str(refusal)) from None
        thread = started["thread"]["id"]
        turn = None
        schema = None
        if call.form is not None:
            schema = call.form.schema
        transcript.model = started.get("model")
        _note_confinement(transcript.commands, call)
        lines_logged = channel.process.lines_logged
        channel.listen(thread)
        try:
            turn = channel.ask(
                "turn/start",
                threadId=thread,
                input=[{"type": "text", "text": call.prompt}],
                outputSchema=schema,
            )["turn"]["id"]
            while not (transcript.finished or transcript.abandoned):
                transcript.feed(channel.receive())
                if transcript.rate_limit:
                    transcript.abandon(transcript.rate_limit)
                    transcript.read_log(channel.process.log_line(f"turn_id={turn}", _LOG_SECONDS))
            if transcript.ran_scripts:
                # The log does not say whose command it was, so every call under way is in doubt.
                log = channel.process.log_since(lines_logged)
                if log is None or tells_of_lost_command(log):
                    transcript.tracer.whole_project()
        except RequestRefused as refusal:
            transcript.abandon(classify(str(refusal)))
            channel.clean = True
        finally:
            if not channel.clean:
                self._clean_up(channel, transcript, thread, turn)

    def _clean_up(
        self, channel: WarmChannel, transcript: CodexTranscript, thread: str, turn: str | None
    ) -> None:
        with channel.cleaning_up():
            if not transcript.finished:
                if turn is None:
                    started = channel.until(lambda event: event.get("method") == "turn/started")
                    turn = started["params"]["turn"]["id"]
                channel.ask("turn/interrupt", threadId=thread, turnId=turn)
            # Commands outlive both an interrupt and the end of their turn.
            if transcript.ran_commands or not transcript.finished:
                channel.ask("thread/backgroundTerminals/clean", threadId=thread)
            channel.tell("thread/unsubscribe", threadId=thread)


class Codex(CliPreset):
    """The preset `codex`."""

    traits = Traits(
        name="codex",
        binary="codex",
        install="npm install -g @openai/codex",
        env=(
            *("CODEX_API_KEY", "CODEX_HOME", "CODEX_CA_CERTIFICATE", "CODEX_ACCESS_TOKEN"),
            *("OPENAI_*", "AZURE_OPENAI_*", "AWS_*"),
        ),
        billing_variables=("CODEX_API_KEY", "OPENAI_API_KEY"),
        reports_tokens=True,
        warm=True,
    )
    transcript = CodexTranscript
    has_sandbox = True

    def native_form(self, schema: JsonSchema) -> NativeForm | None:
        return strict_form(schema)

    def launch(self, call: CliCall) -> LaunchSpec:
        spec = call.request.agent
        settings = _call_settings(call)
        if spec.system_prompt:
            settings["model_instructions_file"] = self.file_with(spec.system_prompt, ".md")
        schema = None
        if call.form is not None:
            schema = self.file_with(call.form.text, ".json")
        transcript = call.transcript
        assert isinstance(transcript, CodexTranscript)
        transcript.model = spec.model or _configured_model(call)
        _note_confinement(transcript.commands, call)
        arguments = [
            *("exec", "--json", "--skip-git-repo-check", "--ephemeral", "--ignore-rules"),
            *_common_options(_home(call)),
            *_as_options(settings),
            *option("--model", spec.model),
            *option("--output-schema", schema),
            *spec.args,
        ]
        env = _env(call) | {"RUST_LOG": f"{LOG_FILTER},{TOOL_LOG_FILTER}"}
        return LaunchSpec(arguments, call.prompt, env)

    def after_exit(self, call: CliCall) -> None:
        """Probe the sandbox: `codex exec` reports a broken one as it does a blocked command."""
        transcript = call.transcript
        assert isinstance(transcript, CodexTranscript)
        if transcript.was_blocked and not transcript.ran_commands:
            argv = [call.binary, "sandbox", "true"]
            done = run_process(argv, cwd=self.scratch(), env=call.env, timeout=_PROBE_SECONDS)
            for line in READABLE.decode(done.stderr).splitlines():
                transcript.check_sandbox(line)

    def warm_mode(self, call: CliCall) -> WarmMode:
        extra = call.request.agent.args
        home = _home(call)
        if not _SERVER_OPTIONS.issuperset(extra[::2]):
            raise WarmModeUnavailable("its server takes no `args` but -c, --enable and --disable")
        if _has_rules(home):
            raise WarmModeUnavailable(f"its server would let {home / 'rules'} lift the sandbox")
        settings = {}
        if call.env.get("CODEX_API_KEY"):
            settings["cli_auth_credentials_store"] = "ephemeral"  # keeps the stored login as it is
        arguments = ["app-server", *_common_options(home), *_as_options(settings), *extra]
        return CodexServer(arguments, str(self.scratch()), call.env | _env(call))


def sandbox_prefix(agent: AgentSpec, env: dict[str, str], root: str) -> list[str]:
    """Return what to put before a command so that it can do no more than read the project."""
    binary = agent.binary or "codex"
    home = Path(env.get("HOME") or Path.home())
    settings = read_only_settings(home, binary, root) | _distrust(folders_around(root))
    return [binary, "sandbox", *_as_options(settings), "-P", PROFILE, "-C", root, "--"]


def _distrust(folders: tuple[str, ...]) -> CliEvent:
    return {"projects": {folder: {"trust_level": "untrusted"} for folder in folders}}


def _note_confinement(commands: CodexCommands, call: CliCall) -> None:
    request = call.request
    args_may_lift_it = any(map(_LIFTS_SANDBOX.search, request.agent.args))
    commands.are_confined = not (request.write or args_may_lift_it)
    commands.read_anywhere = request.shell or not call.sandboxed or sys.platform == "win32"


def _home(call: CliCall) -> Path:
    return call.cli_home("CODEX_HOME", ".codex")


def _env(call: CliCall) -> dict[str, str]:
    """Return further variables, with the one that holds the key of the user's chosen provider."""
    config = _user_config(_home(call))
    provider = config.get("model_providers", {}).get(config.get("model_provider"), {})
    name = provider.get("env_key")
    withheld = call.request.agent.subscription_only and name in Codex.traits.billing_variables
    if name and name in os.environ and name not in call.env and not withheld:
        return {**_LOGGING, name: os.environ[name]}
    return _LOGGING


def _call_settings(call: CliCall) -> CliEvent:
    request = call.request
    settings: CliEvent = {
        **sandbox_settings(call),
        **_distrust(call.folders()),
        "web_search": "disabled",
        "features.shell_tool": request.read or request.write or request.shell,
    }
    if request.web:
        settings["web_search"] = "live"
    if request.agent.effort:
        settings["model_reasoning_effort"] = request.agent.effort
    return settings


@lru_cache(maxsize=16)
def _user_config(home: Path) -> CliEvent:
    try:
        return tomllib.loads((home / "config.toml").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}  # codex itself reports a file that it cannot read


@lru_cache(maxsize=16)
def _has_rules(home: Path) -> bool:
    return any(home.glob("rules/*.rules"))


def _configured_model(call: CliCall) -> str | None:
    if call.request.agent.args:
        return None  # they may choose another model
    return _user_config(_home(call)).get("model")


@lru_cache(maxsize=16)
def _common_options(home: Path) -> list[str]:
    """Return the options of every codex process.

    MCP servers are off because their tools run outside the sandbox. A provider's own retries
    are off because they are never announced.
    """
    config = _user_config(home)
    # As tables, which it merges with the user's, because a name may hold a dot.
    overrides = {
        "mcp_servers": {name: {"enabled": False} for name in config.get("mcp_servers", ())},
        "model_providers": {
            name: {"request_max_retries": 0}
            for name, provider in config.get("model_providers", {}).items()
            if "base_url" in provider
        },
    }
    return [*_DISABLE, *_as_options(_COMMON | overrides)]


def _as_options(settings: CliEvent) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(part)}" for key, part in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def parse_output(stdout: str, stderr: str, exit_code: int | None, root: str) -> Reply:
    """Read what `codex exec --json` printed."""
    transcript = CodexTranscript(root, root)
    transcript.replay(stdout, stderr)
    return transcript.reply(stdout, stderr, exit_code)


PRESET = Codex
