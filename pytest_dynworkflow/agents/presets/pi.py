"""The pi coding agent."""

from __future__ import annotations

import re
from typing import ClassVar

from pytest_dynworkflow.agents.cli.base import CliPreset
from pytest_dynworkflow.agents.cli.call import CliCall, LaunchSpec, option
from pytest_dynworkflow.agents.cli.confinement import LEADS_INSIDE
from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.cli.providers import PAY_PER_USE, PROVIDER_VARIABLES
from pytest_dynworkflow.agents.cli.transcript import CliEvent, SearchTool, Transcript, text_of
from pytest_dynworkflow.agents.preset import Traits
from pytest_dynworkflow.agents.probes import tool_queries
from pytest_dynworkflow.agents.warm.channel import RequestRefused, WarmChannel
from pytest_dynworkflow.agents.warm.mode import WarmMode

_GUARDS = [
    *("--no-approve", "--no-extensions", "--no-skills", "--no-prompt-templates"),
    *("--no-context-files", "--no-session"),
]
_REFUSAL = re.compile(r"Tool \S+ not found|Files are confined")

# pi has no switch that keeps its file tools in a folder, but it lets an extension block a call.
_EXTENSION = (
    LEADS_INSIDE
    + """
export default function (pi) {
  pi.on("tool_call", ({ toolName, input }, { cwd }) => {
    if (toolName !== "bash" && !leadsInside(cwd, input.path || ".")) {
      return { block: true, reason: `Files are confined to ${cwd}` };
    }
  });
}
"""
)


class PiTranscript(Transcript):
    """Reads the events of pi's JSON and RPC modes."""

    file_tools: ClassVar = {"read": "path", "edit": "path", "write": "path"}
    search_tools: ClassVar = {
        "grep": SearchTool("path", "glob", tool_queries.pi_grep),
        "find": SearchTool("path", "pattern", tool_queries.pi_find),
        "ls": SearchTool("path", None, tool_queries.pi_ls),
    }

    def read(self, event: CliEvent) -> None:
        match event:
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self._assistant(message)
            case {"type": "tool_execution_start"}:
                self.tool_used(event["toolCallId"], event["toolName"], event.get("args"))
            case {"type": "tool_execution_end", "isError": True}:
                if _REFUSAL.match(text_of(event["result"]["content"])):
                    self.deny(event["toolCallId"])
            case {"type": "auto_retry_start"}:
                self.abandon(classify(event["errorMessage"], otherwise="overload"))
            case {"type": "response", "command": "prompt", "success": False}:
                self.abandon(classify(event["error"]))
            case {"type": "agent_settled"}:
                self.finished = True

    def _assistant(self, message: CliEvent) -> None:
        reason = message["stopReason"]
        used = message["usage"]
        self.text = text_of(message["content"])
        self.model = message.get("model")
        self.cut_off = reason == "length"
        self.failure = None  # it goes on after some errors, such as by compacting
        if reason not in ("stop", "length", "toolUse"):
            self.failure = classify(message.get("errorMessage") or f"the model stopped: {reason}")
        if sent := used["input"] + used["cacheRead"] + used["cacheWrite"]:
            self.add_usage(sent, used["cacheRead"], used["output"], used["cost"]["total"])


class PiRpc(WarmMode):
    """pi's warm mode: one call at a time, with a new session between them.

    The folder and the tools are fixed when the process starts.
    """

    def handshake(self, channel: WarmChannel) -> None:
        _command(channel, "get_state")

    def serve(self, channel: WarmChannel, call: CliCall) -> None:
        transcript = call.transcript
        channel.process.send({"type": "prompt", "message": call.prompt})
        while not (transcript.finished or transcript.abandoned):
            transcript.feed(channel.receive())
        with channel.cleaning_up():
            if transcript.abandoned:
                _command(channel, "abort")
            _command(channel, "new_session")


def _command(channel: WarmChannel, name: str) -> None:
    channel.process.send({"type": name})
    answer = channel.until(lambda event: event.get("command") == name)
    if not answer.get("success") or (answer.get("data") or {}).get("cancelled"):
        raise RequestRefused(f"{name}: {answer.get('error')}")


class Pi(CliPreset):
    """The preset `pi`."""

    traits = Traits(
        name="pi",
        binary="pi",
        install="npm install -g @earendil-works/pi-coding-agent",
        env=(
            *("PI_CODING_AGENT_DIR", "PI_PACKAGE_DIR", "PI_OFFLINE", "PI_TELEMETRY"),
            *PROVIDER_VARIABLES,
        ),
        billing_variables=PAY_PER_USE,
        reports_cost=True,
        reports_tokens=True,
        warm=True,
    )
    transcript = PiTranscript

    def launch(self, call: CliCall) -> LaunchSpec:
        return LaunchSpec(["--print", "--mode", "json", *self._arguments(call)], call.prompt)

    def warm_mode(self, call: CliCall) -> WarmMode:
        return PiRpc(["--mode", "rpc", *self._arguments(call)], call.cwd, call.env)

    def _arguments(self, call: CliCall) -> list[str]:
        spec = call.request.agent
        tools = call.tools(read="read grep find ls", write="edit write", shell="bash")
        arguments = list(_GUARDS)
        if tools:
            arguments += ["--tools", ",".join(tools)]
            arguments += ["--extension", self.file_with(_EXTENSION, ".js")]
        else:
            arguments.append("--no-tools")
        arguments += option("--model", spec.model)
        arguments += option("--thinking", spec.effort)
        if spec.system_prompt:
            arguments += ["--system-prompt", self.file_with(spec.system_prompt, ".md")]
        return arguments + spec.args


PRESET = Pi
