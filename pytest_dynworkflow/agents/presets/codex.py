"""OpenAI's Codex CLI."""

from __future__ import annotations

import json
import os
import tomllib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pytest_dynworkflow.agents.cli.base import CliPreset
from pytest_dynworkflow.agents.cli.call import Call, Launch, option
from pytest_dynworkflow.agents.cli.codex_events import LOG_FILTER, CodexTranscript
from pytest_dynworkflow.agents.cli.codex_sandbox import sandbox_settings
from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.cli.transcript import Event
from pytest_dynworkflow.agents.preset import Traits
from pytest_dynworkflow.agents.schema_forms import NativeForm, Schema, strict_form
from pytest_dynworkflow.agents.warm.channel import Channel, Refused
from pytest_dynworkflow.agents.warm.mode import Unavailable, WarmMode, rpc_topic
from pytest_dynworkflow.model.calls import Reply
from pytest_dynworkflow.processes.run import run_process

_UNUSED_FEATURES = (
    *("hooks", "plugins", "apps", "multi_agent", "goals", "view_image", "image_generation"),
    *("model_catalog_lookup", "shell_snapshot"),
)
_DISABLE = [word for name in _UNUSED_FEATURES for word in ("--disable", name)]
_COMMON: Event = {
    "approval_policy": "never",
    "project_doc_max_bytes": 0,
    "skills.include_instructions": False,
    "notify": [],
}
_LOGGING = {"RUST_LOG": LOG_FILTER, "NO_COLOR": "1"}
_LOG_SECONDS = 0.5
_PROBE_SECONDS = 30.0
_SERVER_OPTIONS = {"-c", "--config", "--enable", "--disable"}
_UNREAD = [
    *("item/agentMessage/delta", "item/commandExecution/outputDelta", "thread/started"),
    *("thread/status/changed", "account/rateLimits/updated", "rawResponse/completed"),
]


@dataclass(frozen=True)
class CodexServer(WarmMode):
    """One thread for each call, side by side."""

    shared = True

    @staticmethod
    def topic(message: Event) -> Hashable:
        return rpc_topic(message, "threadId")

    def greet(self, channel: Channel) -> None:
        channel.ask(
            "initialize",
            clientInfo={"name": "pytest_dynworkflow", "version": "1"},
            capabilities={"experimentalApi": True, "optOutNotificationMethods": _UNREAD},
        )
        channel.peer.send({"method": "initialized"})
        if key := self.env.get("CODEX_API_KEY"):  # only `codex exec` reads it by itself
            channel.ask("account/login/start", type="apiKey", apiKey=key)

    def converse(self, channel: Channel, call: Call) -> None:
        spec, transcript = call.request.agent, call.transcript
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
        except Refused as refusal:
            channel.clean = True
            raise Unavailable(str(refusal)) from None
        thread, turn = started["thread"]["id"], None
        transcript.model = started.get("model")
        channel.listen(thread)
        try:
            turn = channel.ask(
                "turn/start",
                threadId=thread,
                input=[{"type": "text", "text": call.prompt}],
                outputSchema=call.form.schema if call.form else None,
            )["turn"]["id"]
            while not (transcript.finished or transcript.abandoned):
                transcript.feed(channel.receive())
                if transcript.rate_limit:
                    transcript.abandon(transcript.rate_limit)
                    transcript.read_log(channel.peer.log_line(f"turn_id={turn}", _LOG_SECONDS))
        except Refused as refusal:
            transcript.abandon(classify(str(refusal)))
            channel.clean = True
        finally:
            if not channel.clean:
                self._leave(channel, transcript, thread, turn)

    def _leave(
        self, channel: Channel, transcript: CodexTranscript, thread: str, turn: str | None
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

    def native_form(self, schema: Schema) -> NativeForm | None:
        return strict_form(schema)

    def launch(self, call: Call) -> Launch:
        spec = call.request.agent
        settings = _call_settings(call)
        if spec.system_prompt:
            settings["model_instructions_file"] = self.file_with(spec.system_prompt, ".md")
        schema = self.file_with(call.form.text, ".json") if call.form else None
        call.transcript.model = spec.model or _configured_model(call)
        arguments = [
            *("exec", "--json", "--skip-git-repo-check", "--ephemeral", "--ignore-rules"),
            *_common_options(_home(call)),
            *_as_options(settings),
            *option("--model", spec.model),
            *option("--output-schema", schema),
            *spec.args,
        ]
        return Launch(arguments, call.prompt, _env(call))

    def after_exit(self, call: Call) -> None:
        """`codex exec` does not tell a blocked command from a sandbox that runs none at all."""
        transcript = call.transcript
        assert isinstance(transcript, CodexTranscript)
        if transcript.was_blocked and not transcript.ran_commands:
            argv, cwd = [call.binary, "sandbox", "true"], self.scratch()
            done = run_process(argv, cwd=cwd, env=call.env, timeout=_PROBE_SECONDS)
            for line in done.stderr.decode("utf-8", "replace").splitlines():
                transcript.check_sandbox(line)

    def warm_mode(self, call: Call) -> WarmMode:
        extra, home = call.request.agent.args, _home(call)
        if not _SERVER_OPTIONS.issuperset(extra[::2]):
            raise Unavailable("its server takes no `args` but -c, --enable and --disable")
        if _has_rules(home):
            raise Unavailable(f"its server would let {home / 'rules'} lift the sandbox")
        settings = {}
        if call.env.get("CODEX_API_KEY"):
            settings["cli_auth_credentials_store"] = "ephemeral"  # keeps the stored login as it is
        arguments = ["app-server", *_common_options(home), *_as_options(settings), *extra]
        return CodexServer(arguments, str(self.scratch()), call.env | _env(call))


def _home(call: Call) -> Path:
    return call.cli_home("CODEX_HOME", ".codex")


def _env(call: Call) -> dict[str, str]:
    """With the variable that the user's chosen provider takes its key from."""
    config = _user_config(_home(call))
    name = config.get("model_providers", {}).get(config.get("model_provider"), {}).get("env_key")
    withheld = call.request.agent.subscription_only and name in Codex.traits.billing_variables
    if name and name in os.environ and name not in call.env and not withheld:
        return {**_LOGGING, name: os.environ[name]}
    return _LOGGING


def _call_settings(call: Call) -> Event:
    request = call.request
    settings: Event = {
        **sandbox_settings(call),
        "projects": {folder: {"trust_level": "untrusted"} for folder in call.folders()},
        "web_search": "live" if request.web else "disabled",
        "features.shell_tool": request.read or request.write or request.shell,
    }
    if request.agent.effort:
        settings["model_reasoning_effort"] = request.agent.effort
    return settings


@lru_cache(maxsize=16)
def _user_config(home: Path) -> Event:
    try:
        return tomllib.loads((home / "config.toml").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}  # codex itself reports a file that it cannot read


@lru_cache(maxsize=16)
def _has_rules(home: Path) -> bool:
    return any(home.glob("rules/*.rules"))


def _configured_model(call: Call) -> str | None:
    return None if call.request.agent.args else _user_config(_home(call)).get("model")


@lru_cache(maxsize=16)
def _common_options(home: Path) -> list[str]:
    """MCP tools run outside the sandbox, and a provider's own retries are never announced."""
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


def _as_options(settings: Event) -> list[str]:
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
