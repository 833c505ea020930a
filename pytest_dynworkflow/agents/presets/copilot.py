"""GitHub Copilot CLI."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pytest_dynworkflow.agents.cli.base import CliPreset
from pytest_dynworkflow.agents.cli.call import CliCall, LaunchSpec, UnsafeCall, escape_slash, option
from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.cli.transcript import MALFORMED, CliEvent, SearchTool, Transcript
from pytest_dynworkflow.agents.preset import Traits
from pytest_dynworkflow.agents.probes import tool_queries
from pytest_dynworkflow.agents.schema_forms import JsonSchema, NativeForm, strict_form, with_schema
from pytest_dynworkflow.agents.warm.channel import RequestRefused, WarmChannel
from pytest_dynworkflow.agents.warm.mode import WarmMode, WarmModeUnavailable, rpc_topic
from pytest_dynworkflow.model.text import READABLE

_GUARDS = ["--no-auto-update", "--no-custom-instructions", "--disable-builtin-mcps"]
_ENV = {"COPILOT_ALLOW_ALL": "false"}
_RUNS_IF_TRUSTED = (
    *(".github/hooks", ".github/extensions", ".github/mcp.json", ".github/lsp.json", ".mcp.json"),
    *(".github/copilot/settings.json", ".github/copilot/settings.local.json"),
    *(".claude/settings.json", ".claude/settings.local.json", ".vscode/mcp.json"),
)
_FINISH = re.compile(rb'"gen_ai\.response\.finish_reasons":\[([^]]*)')
_PROVIDER = "COPILOT_PROVIDER_"
_PROVIDER_KEYS = {
    "BASE_URL": "baseUrl",
    "TYPE": "type",
    "API_KEY": "apiKey",
    "API_KEY_COMMAND": "apiKeyCommand",
    "BEARER_TOKEN": "bearerToken",
    "WIRE_API": "wireApi",
    "TRANSPORT": "transport",
    "MODEL_ID": "modelId",
    "WIRE_MODEL": "wireModel",
}


class CopilotTranscript(Transcript):
    """Reads the events of copilot's JSON output and of its server."""

    file_tools: ClassVar = {"view": "path", "create": "path", "edit": "path"}
    search_tools: ClassVar = {
        "grep": SearchTool("paths", "glob", tool_queries.copilot_grep),
        "rg": SearchTool("paths", "glob", tool_queries.copilot_grep),
        "glob": SearchTool("paths", "pattern", tool_queries.glob_by_ripgrep),
    }
    tools_without_reads = frozenset({"web_fetch", "web_search"})

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._awaits_message = False

    def read(self, event: CliEvent) -> None:
        data = event.get("data", {})
        match event["type"]:
            case "model.call_start":
                # It prints nothing of an answer that was cut off, and asks the model for the rest.
                # Only its server says so outright, in the usage.
                self.cut_off |= self._awaits_message and self.usage.tokens is None
                self._awaits_message = True
            case "assistant.usage":
                sent = data.get("inputTokens", 0)
                cached = data.get("cacheReadTokens", 0)
                self.add_usage(sent, cached, data.get("outputTokens", 0))
                self.cut_off |= data.get("finishReason") in ("length", "content_filter")
            case "assistant.message":
                earlier = ""
                if data.get("chunkIndex"):
                    earlier = self.text
                self.text = earlier + data["content"]
                self.model = data.get("model")
                self._awaits_message = False
            case "tool.execution_start":
                self.tool_used(data["toolCallId"], data["toolName"], data.get("arguments"))
            case "tool.execution_complete" if error := data.get("error"):
                if error.get("code") == "denied" or error["message"].startswith("Tool '"):
                    self.deny(data["toolCallId"])
            case "model.call_failure":
                self._failed_request(data)
            case "session.error":
                self.failure = classify(data["message"], data.get("statusCode"))
            case "session.idle" | "result":
                self.finished = True

    def _failed_request(self, data: CliEvent) -> None:
        self._awaits_message = False
        status = data.get("statusCode")
        # It mends the others itself, with a new token or another transport, or gives up at once.
        if data.get("transport") != "websocket" and (not status or status == 429 or status >= 500):
            message = data.get("errorMessage") or f"API error {status}"
            self.abandon(classify(message, status or None, otherwise="overload"))


@dataclass(frozen=True)
class CopilotServer(WarmMode):
    """copilot's warm mode: calls run side by side, each in its own session."""

    shared = True
    headers = True

    @staticmethod
    def topic(message: CliEvent) -> Hashable:
        return rpc_topic(message, "sessionId")

    def handshake(self, channel: WarmChannel) -> None:
        channel.ask("ping")

    def serve(self, channel: WarmChannel, call: CliCall) -> None:
        transcript = call.transcript
        try:
            session = channel.ask("session.create", **_session(call))["sessionId"]
        except RequestRefused as refusal:
            channel.clean = True
            raise WarmModeUnavailable(str(refusal)) from None
        channel.listen(session)
        response_format = None
        if call.form is not None:
            named = {"name": "answer", "schema": call.form.schema}
            response_format = {"type": "json_schema", "jsonSchema": named}
        try:
            channel.ask(
                "session.send",
                sessionId=session,
                prompt=_prompt(call),
                responseFormat=response_format,
            )
            while not (transcript.finished or transcript.abandoned):
                if event := channel.receive()["params"].get("event"):
                    transcript.feed(event)
                    if event.get("type") == "permission.requested":
                        _answer_permission(channel, call, session, event["data"])
        except RequestRefused as refusal:
            transcript.abandon(classify(str(refusal)))
        finally:
            with channel.cleaning_up():
                if not transcript.finished:
                    channel.ask("session.abort", sessionId=session)
                channel.ask("session.delete", sessionId=session)


class Copilot(CliPreset):
    """The preset `copilot`."""

    traits = Traits(
        name="copilot",
        binary="copilot",
        install="npm install -g @github/copilot",
        env=(
            *("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN", "GH_HOST", "GH_CONFIG_DIR"),
            *("COPILOT_GH_HOST", "COPILOT_HOME", "COPILOT_OFFLINE", f"{_PROVIDER}*"),
        ),
        billing_variables=(f"{_PROVIDER}BASE_URL",),
        model_variables=("COPILOT_MODEL", f"{_PROVIDER}MODEL_ID", f"{_PROVIDER}WIRE_MODEL"),
        reports_tokens=True,
        warm=True,
    )
    transcript = CopilotTranscript

    def native_form(self, schema: JsonSchema) -> NativeForm | None:
        return strict_form(schema)

    def launch(self, call: CliCall) -> LaunchSpec:
        spec = call.request.agent
        found = call.project_files(*_RUNS_IF_TRUSTED)
        if found and _trusts_folder(call):
            raise UnsafeCall(
                f"copilot trusts this folder, so it would run what {found[0]} names. Use its warm "
                "mode, or take the folder out of trustedFolders in its config.json."
            )
        arguments = [
            *("--output-format", "json", *_GUARDS, "--no-ask-user", "--disallow-temp-dir"),
            *("--usage-output-file", str(self.call_file(call, "usage"))),
            f"--available-tools={','.join(_tools(call))}",
        ]
        arguments += [f"--allow-tool={kind}" for kind in call.tools(write="write", shell="shell")]
        if call.request.web:
            arguments.append("--allow-all-urls")
        arguments += option("--model", spec.model)
        arguments += option("--reasoning-effort", spec.effort)
        arguments += spec.args
        # Only its server can replace the system prompt.
        stdin = "\n\n".join(filter(None, [spec.system_prompt, _prompt(call)]))
        # Only its telemetry shows that a content filter has stopped an answer.
        telemetry = {"COPILOT_OTEL_FILE_EXPORTER_PATH": str(self.call_file(call, "telemetry"))}
        return LaunchSpec(arguments, escape_slash(stdin), _ENV | telemetry)

    def after_exit(self, call: CliCall) -> None:
        with contextlib.suppress(OSError, IndexError):
            reasons = _FINISH.findall(self.call_file(call, "telemetry").read_bytes())
            call.transcript.cut_off |= b"content_filter" in reasons[-1]
        path = self.call_file(call, "usage")
        with contextlib.suppress(OSError, *MALFORMED):
            for metrics in json.loads(path.read_bytes())["modelMetrics"].values():
                used = metrics["usage"]
                call.transcript.add_usage(
                    used["inputTokens"], used["cacheReadTokens"], used["outputTokens"]
                )

    def warm_mode(self, call: CliCall) -> WarmMode:
        if call.request.agent.args:
            raise WarmModeUnavailable("its server takes no `args`")
        for name in call.env:
            if name.startswith(_PROVIDER) and name.removeprefix(_PROVIDER) not in _PROVIDER_KEYS:
                raise WarmModeUnavailable(f"its server does not read {name}")
        arguments = ["--headless", "--stdio", *_GUARDS]
        return CopilotServer(arguments, str(self.scratch()), call.env | _ENV)


def _prompt(call: CliCall) -> str:
    """Return the prompt with the schema in it: not every model heeds a response format."""
    if call.form is None:
        return call.prompt
    return with_schema(call.prompt, call.form.schema)


def _tools(call: CliCall) -> list[str]:
    tools = call.tools(
        read="view grep glob",
        write="create edit apply_patch",
        shell="bash read_bash stop_bash powershell read_powershell stop_powershell",
        web="web_fetch web_search",
    )
    return tools or ["none"]  # an empty list means every tool


def _session(call: CliCall) -> CliEvent:
    spec = call.request.agent
    provider = {
        key: call.env[_PROVIDER + name]
        for name, key in _PROVIDER_KEYS.items()
        if call.env.get(_PROVIDER + name)
    }
    session: CliEvent = {
        "workingDirectory": call.cwd,
        "model": spec.model or call.env.get("COPILOT_MODEL"),
        "reasoningEffort": spec.effort,
        "availableTools": _tools(call),
        "requestPermission": True,
        "skipCustomInstructions": True,
        "enableConfigDiscovery": False,
        "enableFileHooks": False,
        "enableSkills": False,
        "enableSessionStore": False,
        "enableHostGitOperations": False,
    }
    if "baseUrl" in provider:
        session["provider"] = provider
    if spec.system_prompt:
        session["systemMessage"] = {"mode": "replace", "content": spec.system_prompt}
    return session


def _answer_permission(
    channel: WarmChannel, call: CliCall, session: str, question: CliEvent
) -> None:
    if _is_granted(call, question["permissionRequest"]):
        kind = "approve-once"
    else:
        # "reject" would end the turn. This way the model hears of it and can still answer.
        kind = "user-not-available"
    channel.tell(
        "session.permissions.handlePendingPermissionRequest",
        sessionId=session,
        requestId=question["requestId"],
        result={"kind": kind},
    )


def _is_granted(call: CliCall, asked: CliEvent) -> bool:
    request = call.request

    def inside(path: str) -> bool:
        try:
            place = (call.cwd / Path(path).expanduser()).resolve()
        except (OSError, ValueError, RuntimeError):
            return False
        return place.is_relative_to(Path(request.root).resolve())

    match asked:
        case {"kind": "read", "path": str(path)}:
            return inside(path)
        case {"kind": "write", "fileName": str(path)}:
            edited = [edit.get("path", path) for edit in asked.get("fileEdits") or ()]
            return request.write and all(map(inside, [path, *edited]))
        case {"kind": "shell"}:
            return request.shell
        case {"kind": "url"}:
            return request.web
    return False


def _trusts_folder(call: CliCall) -> bool:
    """Return whether copilot trusts the working folder, or one above it.

    Its settings files hold comments, so they are searched as text.
    """
    home = call.cli_home("COPILOT_HOME", ".copilot")
    for path in (home / "config.json", home / "settings.json"):
        with contextlib.suppress(FileNotFoundError):
            text = READABLE.decode(path.read_bytes()).lower()
            text = text.replace("trusted_folders", "trustedfolders")
            listed = text.partition("trustedfolders")[2]
            for folder in call.folders():
                for name in (folder, f"{folder}/"):
                    if json.dumps(name, ensure_ascii=False).lower() in listed:
                        return True
    return False


PRESET = Copilot
