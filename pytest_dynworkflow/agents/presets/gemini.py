"""Google's Gemini CLI."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any, ClassVar

from pytest_dynworkflow.agents.cli.base import CliPreset
from pytest_dynworkflow.agents.cli.call import (
    CliCall,
    LaunchSpec,
    UnsafeCall,
    escape_slash,
    option,
    repository_root,
)
from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.cli.gemini_telemetry import check_answer, telemetry_variables
from pytest_dynworkflow.agents.cli.transcript import CliEvent, SearchTool, Transcript
from pytest_dynworkflow.agents.preset import Traits
from pytest_dynworkflow.agents.probes import tool_queries
from pytest_dynworkflow.agents.probes.queries import FileQuery
from pytest_dynworkflow.model.calls import Failure, Reply
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.text import READABLE
from pytest_dynworkflow.project.project import Project

_RETRY = re.compile(r"Attempt \d+ failed")
_LOGGED_STATUS = re.compile(r"^ +(?:status|code): ([45]\d\d)\b", re.MULTILINE)
_ATTACHMENT = re.compile(r"(?<!\\)@(?=[^\s])")
_DOTENV_NAME = re.compile(r"[\s\ufeff]*(?:export[\s\ufeff]+)?([A-Za-z0-9_.-]+)")
_NAMED_INSTRUCTIONS = re.compile(r'"(?:fileName|contextFileName)"\s*:\s*(\[[^]]*|"[^"]*")')
_REFUSALS = ("tool_not_registered", "policy_violation", "path_not_in_workspace")
_POLICY = """\
[[rule]]
toolName = "*"
decision = "deny"
priority = 998
"""
_ALLOW = """
[[rule]]
toolName = {}
decision = "allow"
priority = 999
allowRedirection = true
allowCommandSubstitution = true
"""


class GeminiTranscript(Transcript):
    """Reads the events of gemini's `stream-json` output."""

    file_tools: ClassVar = {
        "read_file": "file_path",
        "replace": "file_path",
        "write_file": "file_path",
    }
    search_tools: ClassVar = {
        "grep_search": SearchTool("dir_path", None, tool_queries.gemini_grep),
        "glob": SearchTool("dir_path", "pattern", tool_queries.gemini_glob),
        "list_directory": SearchTool("dir_path", None, tool_queries.gemini_ls),
    }
    tools_without_reads = frozenset({"web_fetch", "google_web_search"})

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.instructions: list[str] = []
        """The names of the files that it sends from each folder that it reads in."""

    def read(self, event: CliEvent) -> None:
        match event:
            case {"type": "message", "role": "assistant"}:
                self.text += event["content"]
            case {"type": "tool_use"}:
                self.tool_used(event["tool_id"], event["tool_name"], event["parameters"])
            case {"type": "tool_result", "error": {"type": kind, "message": message}}:
                if kind in _REFUSALS or message.startswith("Path not in workspace"):
                    self.deny(event["tool_id"])
            # It reports success after it has broken off what it takes for a loop.
            case {"type": "error", "message": message}:
                if event["severity"] == "error" or message.startswith("Loop detected"):
                    self.failure = classify(message)
            case {"type": "result"}:
                self._result(event)

    def read_log(self, line: str) -> None:
        if _RETRY.match(line) and not self.abandoned:
            self.abandon(classify(line, otherwise="overload"))

    def reply(
        self, stdout: str, stderr: str, exit_code: int | None, ended: Failure | None = None
    ) -> Reply:
        # Its events leave out the HTTP status, which its log has.
        if self.failure and not self.abandoned and (status := _LOGGED_STATUS.search(stderr)):
            self.failure = classify(self.failure.message, int(status[1]))
        self._trace_instructions()
        return super().reply(stdout, stderr, exit_code, ended)

    def _trace_instructions(self) -> None:
        """Count as read the instruction files above each file that was read or listed."""
        root = self.tracer.root
        listed = [query.start for each in self.searches.values() for query in each.queries]
        places = [Path(root, name) for name in [*self.tracer.files, *listed]]
        for folder in {folder for place in places for folder in (place, *place.parents)}:
            if not folder.is_relative_to(root):
                continue
            for name in self.instructions:
                if os.access(folder / name, os.R_OK):
                    self.tracer.read(str(folder / name))

    def _result(self, event: CliEvent) -> None:
        stats = event.get("stats", {})
        if sent := stats.get("input_tokens"):
            # The total also holds the thinking, which is billed as output.
            self.add_usage(sent, stats["cached"], stats["total_tokens"] - sent)
            models = stats["models"]
            self.model = max(models, key=lambda name: models[name]["total_tokens"], default=None)
        if event["status"] != "success":
            error = event.get("error") or {"message": "it reported an error"}
            self.failure = self.failure or classify(error["message"])
        self.finished = True


class Gemini(CliPreset):
    """The preset `gemini`. It has no warm mode."""

    traits = Traits(
        name="gemini",
        binary="gemini",
        install="npm install -g @google/gemini-cli",
        env=(
            *("GEMINI_API_KEY", "GEMINI_CLI_HOME", "GOOGLE_API_KEY", "GOOGLE_*_BASE_URL"),
            *("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_GENAI_*", "GOOGLE_CLOUD_*"),
            *("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "CLOUDSDK_CONFIG"),
        ),
        billing_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"),
        model_variables=("GEMINI_MODEL",),
        reports_tokens=True,
    )
    transcript = GeminiTranscript

    def launch(self, call: CliCall) -> LaunchSpec:
        spec = call.request.agent
        transcript = call.transcript
        assert isinstance(transcript, GeminiTranscript)
        names = _instruction_names(call)
        transcript.instructions = names
        _refuse_links_out(call, names)
        # It always sends the model a list of the files. A call without tools is not about them.
        if call.request.read:
            transcript.tracer.search(query=FileQuery())
        if _may_see_ignored_files(call):
            transcript.tracer.recorder = None
        for instructions in call.project_files(*names):
            transcript.tracer.read(str(instructions))
        tools = call.tools(
            read="read_file grep_search glob list_directory",
            write="replace write_file",
            shell="run_shell_command",
            web="web_fetch google_web_search",
        )
        policy = _POLICY
        if tools:
            policy += _ALLOW.format(json.dumps(tools))
        arguments = [
            *("--output-format", "stream-json", "--skip-trust", "--approval-mode", "default"),
            *("--policy", self.file_with(policy, ".toml")),
            *("--extensions", "none", "--allowed-mcp-server-names", "none"),
            *option("--model", spec.model),
            *spec.args,
        ]
        env = {
            **dict.fromkeys(_dotenv_names(call) - call.env.keys(), ""),
            # It reads settings before `--skip-trust` applies, and so leaves out the repository's.
            "GEMINI_CLI_TRUST_WORKSPACE": "false",
            "GEMINI_CLI_NO_RELAUNCH": "true",
            **telemetry_variables(self.call_file(call, "telemetry")),
        }
        if spec.system_prompt:
            env["GEMINI_SYSTEM_MD"] = self.file_with(spec.system_prompt, ".md")
        # Unescaped, `@name` would attach that file.
        prompt = _ATTACHMENT.sub(r"\\@", escape_slash(call.prompt))
        return LaunchSpec(arguments, prompt, env, exits_early=True)

    def after_exit(self, call: CliCall) -> None:
        check_answer(call.transcript, self.call_file(call, "telemetry"))


def _settings_text(call: CliCall) -> str:
    """Return the user's settings. They have comments, so they are searched as text."""
    with contextlib.suppress(OSError):
        path = call.cli_home("GEMINI_CLI_HOME", "") / ".gemini" / "settings.json"
        return READABLE.decode(path.read_bytes())
    return ""


def _instruction_names(call: CliCall) -> list[str]:
    """Return the names of instruction files."""
    names = ["GEMINI.md"]
    for listed in _NAMED_INSTRUCTIONS.findall(_settings_text(call)):
        names += re.findall(r'"([^"]+)"', listed)
    return names


def _may_see_ignored_files(call: CliCall) -> bool:
    return re.search(r'"respectGitIgnore"\s*:\s*false', _settings_text(call)) is not None


def _refuse_links_out(call: CliCall, names: list[str]) -> None:
    """Raise UnsafeCall if an instruction file links outside the project: gemini would send it."""
    root = Path(call.request.root)
    endings = tuple(name.lower() for name in names)
    try:
        below = [root / path for path in Project(root).paths() if path.lower().endswith(endings)]
    except SetupError as error:
        raise UnsafeCall(str(error)) from None
    tops = [repository_root(each, call.home) for each in (root, call.request.agent.project or root)]
    for path in [*call.project_files(*names), *below]:
        target = Path(os.path.realpath(path))
        if target != path and not any(map(target.is_relative_to, tops)):
            raise UnsafeCall(
                f"gemini would send {target} to the model, because {path} is a link to it. "
                "Replace the link with a file, or use another agent for this repository."
            )


def _dotenv_names(call: CliCall) -> set[str]:
    """Return the variables in the repository's .env files.

    gemini takes each from there unless it is set already, the API's address included.
    """
    names = set()
    for path in call.project_files(".env", ".gemini/.env"):
        if not path.is_file():
            continue
        for line in READABLE.decode(path.read_bytes()).splitlines():
            if name := _DOTENV_NAME.match(line):
                names.add(name[1])
    return names


PRESET = Gemini
