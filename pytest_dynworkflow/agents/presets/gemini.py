"""Google's Gemini CLI."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any, ClassVar

from pytest_dynworkflow.agents.cli.base import CliPreset
from pytest_dynworkflow.agents.cli.call import Call, Launch, Unsafe, as_text, option, repository
from pytest_dynworkflow.agents.cli.failures import classify
from pytest_dynworkflow.agents.cli.gemini_telemetry import check_answer, telemetry_variables
from pytest_dynworkflow.agents.cli.transcript import Event, Transcript
from pytest_dynworkflow.agents.preset import Traits
from pytest_dynworkflow.model.calls import Failure, Reply
from pytest_dynworkflow.model.errors import SetupError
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
    file_tools: ClassVar = {
        "read_file": "file_path",
        "replace": "file_path",
        "write_file": "file_path",
    }

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.tracer.anything()  # it always sends the model a list of the project's files
        self.instructions: list[str] = []
        """The names of the files that it sends from each folder that it reads in."""

    def read(self, event: Event) -> None:
        match event:
            case {"type": "message", "role": "assistant"}:
                self.text += event["content"]
            case {"type": "tool_use"}:
                self.use(event["tool_id"], event["tool_name"], event["parameters"])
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
        files = (Path(self.tracer.root, name) for name in self.tracer.trace().files)
        for folder in {folder for file in files for folder in file.parents}:
            for path in (folder / name for name in self.instructions):
                if folder.is_relative_to(self.tracer.root) and os.access(path, os.R_OK):
                    self.tracer.read(str(path))
        return super().reply(stdout, stderr, exit_code, ended)

    def _result(self, event: Event) -> None:
        stats = event.get("stats", {})
        if sent := stats.get("input_tokens"):
            # The total also holds the thinking, which is billed as output.
            self.spend(sent, stats["cached"], stats["total_tokens"] - sent)
            models = stats["models"]
            self.model = max(models, key=lambda name: models[name]["total_tokens"], default=None)
        if event["status"] != "success":
            error = event.get("error") or {"message": "it reported an error"}
            self.failure = self.failure or classify(error["message"])
        self.finished = True


class Gemini(CliPreset):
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

    def launch(self, call: Call) -> Launch:
        spec, transcript = call.request.agent, call.transcript
        assert isinstance(transcript, GeminiTranscript)
        transcript.instructions = names = _instruction_names(call)
        _refuse_links_out(call, names)
        for instructions in call.project_files(*names):
            transcript.tracer.read(str(instructions))
        tools = call.tools(
            read="read_file grep_search glob list_directory",
            write="replace write_file",
            shell="run_shell_command",
            web="web_fetch google_web_search",
        )
        policy = _POLICY + (_ALLOW.format(json.dumps(tools)) if tools else "")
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
        return Launch(
            arguments, _ATTACHMENT.sub(r"\\@", as_text(call.prompt)), env, exits_early=True
        )

    def after_exit(self, call: Call) -> None:
        check_answer(call.transcript, self.call_file(call, "telemetry"))


def _instruction_names(call: Call) -> list[str]:
    """The user's settings may hold comments, so they are searched as text."""
    names = ["GEMINI.md"]
    with contextlib.suppress(OSError):
        path = call.cli_home("GEMINI_CLI_HOME", "") / ".gemini" / "settings.json"
        for listed in _NAMED_INSTRUCTIONS.findall(path.read_text("utf-8", "replace")):
            names += re.findall(r'"([^"]+)"', listed)
    return names


def _refuse_links_out(call: Call, names: list[str]) -> None:
    """It sends an instruction file to the model, wherever on the machine a link leads."""
    root, endings = Path(call.request.root), tuple(name.lower() for name in names)
    try:
        below = [root / path for path in Project(root).paths() if path.lower().endswith(endings)]
    except SetupError as error:
        raise Unsafe(str(error)) from None
    tops = [repository(each, call.home) for each in (root, call.request.agent.project or root)]
    for path in [*call.project_files(*names), *below]:
        target = Path(os.path.realpath(path))
        if target != path and not any(map(target.is_relative_to, tops)):
            raise Unsafe(
                f"gemini would send {target} to the model, because {path} is a link to it. "
                "Replace the link with a file, or use another agent for this repository."
            )


def _dotenv_names(call: Call) -> set[str]:
    """It would take these from the repository, the API's address too, unless they are set."""
    files = [path for path in call.project_files(".env", ".gemini/.env") if path.is_file()]
    lines = [line for path in files for line in path.read_text("utf-8", "replace").splitlines()]
    return {name[1] for line in lines if (name := _DOTENV_NAME.match(line))}


PRESET = Gemini
