"""Read the events of `codex exec` and of `codex app-server`, which differ only in spelling."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from pytest_dynworkflow.agents.cli.codex_commands import CodexCommands, without_tool_log
from pytest_dynworkflow.agents.cli.failures import classify, seconds_in
from pytest_dynworkflow.agents.cli.transcript import CliEvent, Transcript
from pytest_dynworkflow.model.calls import Cause, Failure, Reply, Usage

LOG_FILTER = "error,codex_sandboxing::violation=warn,codex_core::responses_retry=warn"
"""RUST_LOG for two facts that no event holds: a blocked command, and a provider's retry-after."""

# Its way round a proxy that blocks WebSockets is to reconnect five times and then use HTTP.
_RECONNECTS = 6
_WEBSOCKET = re.compile(r"websocket|wss?://", re.IGNORECASE)
_HTTP_STATUS = re.compile(r"status:? \d{3}|high demand")
_RETRY_DELAY = re.compile(r"responses_retry.* delay=(\S+).*http_status_code=429")
_BLOCKED_LOG = re.compile(r"recorded (sandbox violation.*)|tools::router: error=(.*rejected.*)")
_BLOCKED_OUTPUT = re.compile(r"rejected|read-only|not permitted|permission denied", re.IGNORECASE)
_NO_SANDBOX = re.compile(r"(?:\A|code [1-9]\d*\n.*\nOutput:\n)((?:bwrap|sandbox-exec): .*)")
_ITEMS_WITHOUT_READS = frozenset(
    {"usermessage", "reasoning", "plan", "todolist", "error", "websearch", "contextcompaction"}
)
_CALLS_WITHOUT_READS = ("update_plan", "write_stdin", "wait")
_CAUSES: dict[str, Cause] = {
    "contextWindowExceeded": "too long",
    "usageLimitExceeded": "quota",
    "apiKeySpendLimitExceeded": "quota",
    "projectSpendLimitExceeded": "quota",
    "organizationSpendLimitExceeded": "quota",
    "rateLimitExceeded": "rate limit",
    "serverOverloaded": "overload",
    "internalServerError": "overload",
    "modelNotFound": "unknown model",
    "unauthorized": "login",
}


class CodexTranscript(Transcript):
    """Reads codex's events and its log, from a process of the call's own or from the server."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.commands = CodexCommands(self.tracer)
        self.ran_commands = False
        self.ran_scripts = False
        """It used `exec`, the JavaScript tool in which most of its models run commands."""
        self.was_blocked = False
        self.rate_limit: Failure | None = None
        """A rate limit that codex is waiting out. Only its log says for how long."""
        self._retry_after: float | None = None
        self._reconnects = 0
        self._items: set[str] = set()
        self._raw_calls: dict[str, CliEvent] = {}
        self._raw_outputs: dict[str, str] = {}

    def read(self, event: CliEvent) -> None:
        kind = (event.get("method") or event["type"]).replace("/", ".")
        body = event.get("params", event)
        match kind:
            case "item.started" | "item.completed":
                self._item(body["item"], completed=kind == "item.completed")
            case "rawResponseItem.completed":
                self._raw(body["item"])
            case "thread.tokenUsage.updated":
                total = body["tokenUsage"]["total"]
                self.usage = Usage()
                self.add_usage(
                    total["inputTokens"], total["cachedInputTokens"], total["outputTokens"]
                )
            case "error" if body.get("willRetry") or body.get("message", "").startswith("Reconn"):
                self._retry(body.get("error", body))
            case "turn.failed":
                self.failure = _failure(body["error"])
                self.finished = True
            case "turn.completed":
                self._completed(body)

    def read_log(self, line: str) -> None:
        if self.commands.read_log(line):
            return
        if blocked := _BLOCKED_LOG.search(line):
            self.deny(line, blocked[1] or blocked[2])
            self.was_blocked |= bool(blocked[1])
        if tells_of_lost_command(line):
            self.tracer.whole_project()
        if delay := _RETRY_DELAY.search(line):
            self._retry_after = seconds_in(delay[1])
            self._stop_when_the_wait_is_known()

    def reply(
        self, stdout: str, stderr: str, exit_code: int | None, ended: Failure | None = None
    ) -> Reply:
        self.commands.trace()
        return super().reply(stdout, without_tool_log(stderr), exit_code, ended)

    def _stop_when_the_wait_is_known(self) -> None:
        if self.rate_limit and self._retry_after and not self.finished:
            self.abandon(dataclasses.replace(self.rate_limit, retry_after=self._retry_after))

    def _item(self, item: CliEvent, *, completed: bool) -> None:
        kind = item["type"].replace("_", "").lower()
        key = item.get("id", "")
        is_new = not key or key not in self._items
        self._items.add(key)
        if kind == "agentmessage" and completed:
            self.text = item["text"]
        elif kind == "agentmessage":
            self.text = ""
        elif kind == "commandexecution" and is_new:
            self.text = ""
            self.ran_commands = True
            self.announce(key, "shell", item["command"])
        elif kind == "filechange" and is_new:
            self.text = ""
            for change in item["changes"]:
                self.announce(key, "edit", change["path"])
                self.tracer.read(change["path"])
        elif kind not in _ITEMS_WITHOUT_READS and is_new:
            self.tool_used(key, item["type"], item)
        if kind == "commandexecution":
            self.commands.read_item(item)
        if item.get("status") == "declined":
            self.deny(key)
        elif item.get("status") == "failed":
            self.check_sandbox(item.get("aggregated_output") or item.get("aggregatedOutput") or "")

    def check_sandbox(self, output: str) -> None:
        """Abandon the call if a command's output shows that the sandbox cannot start.

        codex reads only through commands. Left to go on, it would answer without having looked.
        """
        if said := _NO_SANDBOX.search(output[:500]):
            advice = "On Linux it needs user namespaces."
            if "execvp" in said[1]:
                advice = 'Set "binary" to its real program, or "options": {"sandbox": false}.'
            self.abandon(Failure("unsafe", f"its sandbox cannot start: {said[1]}. {advice}"))

    def _raw(self, item: CliEvent) -> None:
        if item["type"] in ("function_call", "custom_tool_call"):
            if item["name"] == "exec":
                self.ran_scripts = True
            self._raw_calls[item["call_id"]] = item
        elif item["type"] in ("function_call_output", "custom_tool_call_output"):
            output = str(item["output"])
            self._raw_outputs[item["call_id"]] = output[-500:]
            self.check_sandbox(output)

    def _retry(self, error: CliEvent) -> None:
        self._reconnects += 1
        failure = _failure(error, otherwise="overload")
        answered = failure.cause != "overload" or _HTTP_STATUS.search(failure.message)
        refused_by_provider = answered and not _WEBSOCKET.search(failure.message)
        if failure.cause == "rate limit" and not self.rate_limit:
            self.rate_limit = failure
            self._stop_when_the_wait_is_known()
        elif self._reconnects > _RECONNECTS or refused_by_provider:
            self.abandon(failure)

    def _completed(self, body: CliEvent) -> None:
        if usage := body.get("usage"):
            cached = usage.get("cached_input_tokens", 0)
            self.add_usage(usage["input_tokens"], cached, usage["output_tokens"])
        if (turn := body.get("turn")) and turn["status"] != "completed":
            self.failure = _failure(turn.get("error") or {"message": f"turn {turn['status']}"})
        # A command that the sandbox blocks gets no item, though it may have read files first.
        for key, call in self._raw_calls.items():
            if call["name"] == "exec":
                self.commands.expect(call.get("input", "").count("exec_command"))
            elif key in self._items and call["name"] == "exec_command":
                self.commands.expect(1)
            elif key not in self._items and call["name"] not in _CALLS_WITHOUT_READS:
                self.tracer.whole_project()
                if _BLOCKED_OUTPUT.search(self._raw_outputs.get(key, "")):
                    asked = call.get("arguments") or call.get("input", "")
                    self.deny(key, " ".join([call["name"], *asked.split()]))
        self.finished = True


def tells_of_lost_command(log: str) -> bool:
    """Return whether the log tells of a command that gets no item, yet may have read files."""
    return "recorded sandbox violation" in log or "tools::router: error=" in log


def _failure(error: CliEvent, otherwise: Cause = "crash") -> Failure:
    message = error.get("additionalDetails") or ""
    if not (message and error["message"].startswith("Reconn")):
        message = f"{error['message']} {message}"
    info = error.get("codexErrorInfo")
    status = None
    if isinstance(info, dict):
        status = next(iter(info.values())).get("httpStatusCode")
    failure = classify(message, status, otherwise=otherwise)
    if isinstance(info, str) and info in _CAUSES:
        return dataclasses.replace(failure, cause=_CAUSES[info])
    return failure
