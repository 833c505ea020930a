"""Anthropic's Claude Code."""

from __future__ import annotations

import json
import re
import time
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from pytest_dynworkflow.agents.cli.base import CliPreset
from pytest_dynworkflow.agents.cli.call import CliCall, LaunchSpec, escape_slash, option
from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.cli.transcript import (
    MALFORMED,
    CliEvent,
    SearchTool,
    Transcript,
    text_of,
)
from pytest_dynworkflow.agents.preset import Traits
from pytest_dynworkflow.agents.probes import tool_queries
from pytest_dynworkflow.agents.schema_forms import JsonSchema, NativeForm, tool_form
from pytest_dynworkflow.agents.warm.channel import RequestRefused, WarmChannel
from pytest_dynworkflow.agents.warm.mode import WarmMode
from pytest_dynworkflow.model.calls import Failure, Reply, Usage

# The schema goes on the command line, of which Windows takes 32 KB.
_SCHEMA_LIMIT = 20_000
_ENV = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    # The state of git would reach the model without being traced.
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
}
_NO_SANDBOX = re.compile(r"sandbox.*(unavailable|not available)", re.IGNORECASE)


class ClaudeTranscript(Transcript):
    """Reads the events of `claude -p`, in either of its JSON formats."""

    file_tools: ClassVar = {"Read": "file_path", "Edit": "file_path", "Write": "file_path"}
    search_tools: ClassVar = {
        "Grep": SearchTool("path", "glob", tool_queries.claude_grep),
        "Glob": SearchTool("path", "pattern", tool_queries.glob_of_all_files),
    }
    tools_without_reads = frozenset({"StructuredOutput", "WebFetch", "WebSearch"})

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.reports_tools = False  # `--output-format json` prints only the result
        self._counted: set[str] = set()
        self._resets_in: float | None = None

    def read(self, event: CliEvent) -> None:
        match event:
            case {"type": "system", "subtype": "api_retry"}:
                self._retry(event)
            case {"type": "system", "subtype": "permission_denied"}:
                self.deny(event["tool_use_id"])
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"} as info}:
                if "resetsAt" in info:
                    self._resets_in = max(0.0, info["resetsAt"] - time.time())
            case {"type": "assistant"} if not event.get("is_api_error_message"):
                self._assistant(event["message"])
            case {"type": "user", "message": {"content": list(parts)}}:
                self._user(parts)
                self._search_output(parts, event.get("tool_use_result"))
            case _ if event.get("type", "result") == "result":
                self._result(event)

    def read_log(self, line: str) -> None:
        if _NO_SANDBOX.search(line):
            self.failure = Failure("unsafe", f"commands cannot be confined: {line.strip()}")

    def _retry(self, event: CliEvent) -> None:
        status = event.get("error_status")
        if status == 401 and event.get("attempt") == 1:
            return  # the first retry is how it renews an expired login
        wait = None
        if status == 429:
            wait = event.get("retry_delay_ms", 0) / 1000
        message = "no connection to the API"
        if status:
            message = f"API error {status}"
        message += f" ({event.get('error')})"
        self.abandon(classify(message, status, retry_after=wait, otherwise="overload"))

    def _assistant(self, message: CliEvent) -> None:
        self.reports_tools = True
        self.model = message.get("model")
        for part in message["content"]:
            if part["type"] == "tool_use":
                self.tool_used(part.get("id", ""), part["name"], part["input"])
        # For a call that is stopped before its result. Each part of a message repeats the usage.
        if "usage" in message and message.get("id") not in self._counted:
            self._counted.add(message.get("id", ""))
            self._add_message_usage(message["usage"])

    def _user(self, parts: list[CliEvent]) -> None:
        for part in parts:
            if part.get("is_error") and "No such tool available" in text_of(part["content"]):
                self.deny(part["tool_use_id"])
            elif part.get("text", "").startswith("Output token limit hit"):
                self.cut_off = True

    def _search_output(self, parts: list[CliEvent], result: Any) -> None:
        """Keep what Grep found, if it is whole. That spares a search of our own."""
        match parts, result:
            case _, {"appliedLimit": _} | {"appliedOffset": _}:
                pass
            case [{"tool_use_id": key}], {"mode": str(), "filenames": list(names)} as found:
                if key in self.searches:
                    self.searches[key].output = "\n".join([*names, found.get("content", "")])

    def _add_message_usage(self, usage: CliEvent, cost: float | None = None) -> None:
        cached = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        sent = usage.get("input_tokens", 0) + cached + written
        self.add_usage(sent, cached, usage.get("output_tokens", 0), cost)

    def _result(self, event: CliEvent) -> None:
        self.usage = Usage(cost=float(event.get("total_cost_usd") or 0) or None)
        if event.get("usage"):
            self._add_message_usage(event["usage"])
        self.model = self.model or next(iter(event.get("modelUsage") or ()), None)
        for denial in event.get("permission_denials") or ():
            self.deny(denial.get("tool_use_id", ""), denial["tool_name"])
        if event.get("is_error") or event.get("subtype", "success") != "success":
            self.failure = self._failure(event)
        elif event.get("structured_output") is not None:
            self.text = json.dumps(event["structured_output"], ensure_ascii=False)
        else:
            self.text = event["result"]
            self.cut_off |= event.get("stop_reason") == "max_tokens"
        self.finished = True

    def _failure(self, event: CliEvent) -> Failure:
        message = event.get("result") or " ".join(event.get("errors") or [event["subtype"]])
        if event.get("subtype") == "error_max_structured_output_retries":
            return Failure("invalid answer", str(message))
        if event.get("terminal_reason") == "prompt_too_long":
            return Failure("too long", str(message))
        if _NO_SANDBOX.search(message):
            return Failure("unsafe", f"commands cannot be confined: {message}")
        return classify(message, event.get("api_error_status"), retry_after=self._resets_in)


class ClaudeStream(WarmMode):
    """claude's warm mode: one call at a time, with `/clear` between them.

    The folder, the tools and the schema are fixed when the process starts.
    """

    def handshake(self, channel: WarmChannel) -> None:
        hello = {"subtype": "initialize"}
        channel.process.send({"type": "control_request", "request_id": "1", "request": hello})
        answer = channel.until(lambda event: event.get("type") in ("control_response", "result"))
        if answer.get("response", {}).get("subtype") != "success":
            raise RequestRefused(json.dumps(answer)[:300])

    def serve(self, channel: WarmChannel, call: CliCall) -> None:
        transcript = call.transcript
        channel.process.send({**_message(escape_slash(call.prompt)), "client_composed": True})
        while True:
            event = channel.receive()
            transcript.feed(event)
            if event.get("type") == "result":
                break
            if transcript.abandoned:
                return
        with channel.cleaning_up():
            channel.process.send(_message("/clear"))
            channel.until(lambda event: event.get("type") == "conversation_reset")
            channel.until(lambda event: event.get("type") == "result")


class Claude(CliPreset):
    """The preset `claude`."""

    traits = Traits(
        name="claude",
        binary="claude",
        install="npm install -g @anthropic-ai/claude-code",
        env=(
            *("ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*"),
            *("CLAUDE_CODE_SKIP_*_AUTH", "CLAUDE_CODE_CLIENT_*", "CLAUDE_CODE_DISABLE_*"),
            *("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "CLAUDE_CODE_GIT_BASH_PATH", "MAX_THINKING_TOKENS"),
            *("DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"),
            *("AWS_*", "CLOUD_ML_REGION", "VERTEX_REGION_*", "GOOGLE_APPLICATION_CREDENTIALS"),
            *("GOOGLE_CLOUD_PROJECT", "API_TIMEOUT_MS"),
        ),
        billing_variables=(
            *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_USE_BEDROCK"),
            *("CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
        ),
        model_variables=(
            *("ANTHROPIC_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL"),
            *("ANTHROPIC_DEFAULT_SONNET_MODEL", "ANTHROPIC_DEFAULT_HAIKU_MODEL"),
        ),
        reports_cost=True,
        reports_tokens=True,
        warm=True,
    )
    transcript = ClaudeTranscript
    has_sandbox = True

    def native_form(self, schema: JsonSchema) -> NativeForm | None:
        form = tool_form(schema)
        if form is None or len(form.text) >= _SCHEMA_LIMIT:
            return None
        return form

    def launch(self, call: CliCall) -> LaunchSpec:
        return LaunchSpec(self._arguments(call), escape_slash(call.prompt), _env(call))

    def warm_mode(self, call: CliCall) -> WarmMode:
        arguments = ["--input-format", "stream-json", *self._arguments(call)]
        return ClaudeStream(arguments, call.cwd, call.env | _env(call))

    def _arguments(self, call: CliCall) -> list[str]:
        request = call.request
        spec = request.agent
        tools = call.tools(
            read="Read Grep Glob", write="Edit Write", shell="Bash", web="WebFetch WebSearch"
        )
        # File tools are not named here: that would allow them outside the working folder too.
        allowed = call.tools(shell="Bash", web="WebFetch WebSearch")
        narrowed = _narrowed_settings(call)
        settings = {key: value for key, value in narrowed.items() if key != "env"}
        if request.shell:
            settings["sandbox"] = _sandbox(call)

        arguments = ["-p", "--output-format", "stream-json", "--verbose"]
        arguments += ["--no-session-persistence", "--safe-mode", "--strict-mcp-config"]
        if narrowed:
            arguments.append("--setting-sources=")  # the narrowed copy takes their place
        else:
            arguments.append("--setting-sources=user")
        arguments += ["--tools", ",".join(tools)]
        arguments += option("--allowedTools", ",".join(allowed))
        if request.write:
            arguments += ["--permission-mode", "acceptEdits"]
        else:
            arguments += ["--permission-mode", "dontAsk"]
        if settings:
            arguments += ["--settings", self.file_with(json.dumps(settings), ".json")]
        if call.form is not None:
            arguments += ["--json-schema", call.form.text]
        arguments += option("--model", spec.model)
        arguments += option("--effort", spec.effort)
        if spec.system_prompt:
            arguments += ["--system-prompt-file", self.file_with(spec.system_prompt, ".md")]
        arguments.append("--exclude-dynamic-system-prompt-sections")
        return arguments + spec.args


def _env(call: CliCall) -> dict[str, str]:
    """Return further variables. The user's `env` block may hold keys, so it goes in no file."""
    block = _narrowed_settings(call).get("env", {})
    return {**{name: str(value) for name, value in block.items()}, **_ENV}


def _narrowed_settings(call: CliCall) -> CliEvent:
    return _without_grants(call.cli_home("CLAUDE_CONFIG_DIR", ".claude"))


@lru_cache(maxsize=16)
def _without_grants(home: Path) -> CliEvent:
    """Return the user's settings less what would widen a call, or {} if nothing would."""
    try:
        settings = json.loads((home / "settings.json").read_bytes())
        permissions = settings.get("permissions", {})
        if permissions.keys() <= {"deny", "ask", "defaultMode"} and "sandbox" not in settings:
            return {}
        limits = {key: permissions[key] for key in ("deny", "ask") if key in permissions}
        return {**settings, "permissions": limits, "sandbox": {}}
    except (OSError, *MALFORMED):
        return {}  # claude too ignores a file that it cannot read


def _sandbox(call: CliCall) -> CliEvent:
    sandbox: CliEvent = {
        "enabled": True,
        "failIfUnavailable": True,
        "allowUnsandboxedCommands": False,
    }
    if not call.request.write:
        sandbox["filesystem"] = {"denyWrite": [call.request.root]}
    return sandbox


def _message(text: str) -> CliEvent:
    return {"type": "user", "message": {"role": "user", "content": text}}


def parse_output(stdout: str, stderr: str, exit_code: int | None, root: str) -> Reply:
    """Read what `claude -p` printed, with `--output-format` set to `json` or `stream-json`."""
    transcript = ClaudeTranscript(root, root)
    transcript.replay(stdout, stderr)
    return transcript.reply(stdout, stderr, exit_code)


PRESET = Claude
