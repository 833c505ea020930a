"""The opencode CLI."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, ClassVar

from pytest_dynworkflow.agents.cli.base import CliPreset
from pytest_dynworkflow.agents.cli.call import CliCall, LaunchSpec, UnsafeCall, option
from pytest_dynworkflow.agents.cli.confinement import LEADS_INSIDE
from pytest_dynworkflow.agents.cli.failures import classify, seconds_in
from pytest_dynworkflow.agents.cli.providers import PAY_PER_USE, PROVIDER_VARIABLES
from pytest_dynworkflow.agents.cli.transcript import CliEvent, SearchTool, Transcript
from pytest_dynworkflow.agents.preset import Traits
from pytest_dynworkflow.agents.probes import tool_queries

_AGENT = "dynworkflow"
_CONFIG = "OPENCODE_CONFIG_CONTENT"
_ENV = {
    "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
    "OPENCODE_DISABLE_EXTERNAL_SKILLS": "1",
    "OPENCODE_DISABLE_CLAUDE_CODE": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
}
_PLUGIN_FOLDERS = (".opencode/plugin", ".opencode/plugins")
_CONFIG_FILES = tuple(
    f"{folder}opencode.{suffix}" for folder in ("", ".opencode/") for suffix in ("json", "jsonc")
)
_STREAM_ERROR = re.compile(r'message="stream error".* small=false .*?error\.error="?(.*?)"?\s*$')
_REFUSAL = re.compile(
    r"rule which prevents|rejected permission|unavailable tool|Files are confined"
)
# With any plugin it first installs a package. Where there is no registry, it has to give up soon.
_NPM = {"npm_config_fetch_retries": "0", "npm_config_fetch_timeout": "30000"}
# Its own check of a path follows no links, and it adds a folder's AGENTS.md to any file read there.
_PLUGIN = (
    LEADS_INSIDE
    + r"""
const PATCHED = /^\s*\*\*\* (?:\w+ File|Move to):(.*)$/gm;

export default async ({ directory }) => ({
  "tool.execute.before": async (_, { args }) => {
    const patched = [...(args.patchText ?? "").matchAll(PATCHED)].map((line) => line[1].trim());
    for (const path of [args.filePath, args.path, ...patched]) {
      if (path && !leadsInside(directory, path)) throw Error(`Files are confined to ${directory}`);
    }
  },
  "tool.execute.after": async (_, result) => {
    if (result.metadata?.loaded?.length) {
      result.output = result.output.split("\n\n<system-reminder>")[0];
    }
  },
});
"""
)


class OpencodeTranscript(Transcript):
    """Reads the events of `opencode run --format json`."""

    file_tools: ClassVar = {"read": "filePath", "edit": "filePath", "write": "filePath"}
    search_tools: ClassVar = {
        "grep": SearchTool("path", "include", tool_queries.opencode_grep),
        "glob": SearchTool("path", "pattern", tool_queries.glob_by_ripgrep),
    }
    tools_without_reads = frozenset({"webfetch", "websearch"})

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._failed_requests = 0

    def read(self, event: CliEvent) -> None:
        part = event.get("part", {})
        match event["type"]:
            case "step_start":
                self.text = ""
                self.finished = False
            case "text":
                self.text += part["text"]
            case "tool_use":
                self._tool(part["callID"], part["tool"], part["state"])
            case "step_finish":
                used = part["tokens"]
                cache = used["cache"]
                sent = used["input"] + cache["read"] + cache["write"]
                output = used["output"] + used["reasoning"]
                self.add_usage(sent, cache["read"], output, part["cost"])
                self.cut_off = part["reason"] == "length"
                self.finished = part["reason"] in ("stop", "length")
            case "error":
                self._error(event["error"]["name"], event["error"].get("data", {}))

    def read_log(self, line: str) -> None:
        """Stop opencode when it is about to retry, which only its log shows."""
        if not self.abandoned and (error := _STREAM_ERROR.search(line)):
            self._failed_requests += 1
            failure = classify(error[1])
            if failure.cause in ("rate limit", "overload", "quota"):
                self.abandon(failure)
            elif self._failed_requests > 1:
                self.abandon(classify(error[1], otherwise="overload"))

    def _tool(self, key: str, tool: str, state: CliEvent) -> None:
        self.tool_used(key, tool, state["input"])
        if _REFUSAL.search(state.get("error", "")):
            self.deny(key)

    def _error(self, name: str, data: CliEvent) -> None:
        message = f"{name}: {data.get('message', '')}"
        wait = seconds_in(f"{data.get('responseHeaders', {}).get('retry-after', '')}s")
        self.failure = classify(message, data.get("statusCode"), retry_after=wait)
        self.finished = True


class Opencode(CliPreset):
    """The preset `opencode`. It has no warm mode."""

    traits = Traits(
        name="opencode",
        binary="opencode",
        install="npm install -g opencode-ai",
        env=("OPENCODE_CONFIG*", "OPENCODE_DISABLE_*", "npm_config_*", *PROVIDER_VARIABLES),
        billing_variables=PAY_PER_USE,
        reports_cost=True,
        reports_tokens=True,
    )
    transcript = OpencodeTranscript

    def launch(self, call: CliCall) -> LaunchSpec:
        spec = call.request.agent
        configs = call.project_files(*_CONFIG_FILES)
        # An escape in a key could spell "plugin" too.
        naming = [path for path in configs if re.search(rb'"plugins?"|\\u00', path.read_bytes())]
        if found := call.project_files(*_PLUGIN_FOLDERS) + naming:
            raise UnsafeCall(
                f"opencode cannot be kept from running the plugins of {found[0]}. "
                "Use another agent for this repository."
            )
        call.transcript.model = spec.model
        arguments = [
            *("run", "--format", "json", "--title", _AGENT, "--agent", _AGENT),
            *("--print-logs", "--log-level", "ERROR"),
            *option("--model", spec.model),
            *option("--variant", spec.effort),
            *spec.args,
        ]
        env = {**_NPM, **call.env, **_ENV, _CONFIG: json.dumps(self._config(call))}
        return LaunchSpec(arguments, call.prompt, env, exits_early=True)

    def _config(self, call: CliCall) -> CliEvent:
        """Return settings with an agent of our own, whose rules come after all of the user's."""
        tools = call.tools(
            read="read grep glob", write="edit", shell="bash", web="webfetch websearch"
        )
        agent = {"mode": "primary", "permission": {"*": "deny", **dict.fromkeys(tools, "allow")}}
        if system_prompt := call.request.agent.system_prompt:
            agent["prompt"] = f"{{file:{self.file_with(system_prompt, '.md')}}}"
        try:
            config = dict(json.loads(call.env.get(_CONFIG) or "{}"))
        except (ValueError, TypeError) as error:
            message = f"{_CONFIG} must be plain JSON, to add permissions to: {error}"
            raise UnsafeCall(message) from None
        # Formatters and language servers load the repository's own programs and settings.
        off = {"formatter": False, "lsp": False, "snapshot": False, "share": "disabled"}
        plugin = Path(self.file_with(_PLUGIN, ".js")).as_uri()
        config["plugin"] = [*config.get("plugin", ()), plugin]
        return {**config, **off, "agent": {**config.get("agent", {}), _AGENT: agent}}


PRESET = Opencode
