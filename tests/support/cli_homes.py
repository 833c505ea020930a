"""Point a real agent CLI at a ModelServer, and script what its model does.

with ModelServer([]) as server:
    server.script = script(read("codex", project / "a.py"), answer({"real": True}))
    environment = prepare("codex", server.url, tmp_path / "home")
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.support.model_server import Json, Request

CLIS = ("claude", "codex", "copilot", "pi", "gemini", "opencode")
WARM_CLIS = CLIS[:4]
KEY = "dummy-key"

Step = Json | Callable[[Request], Json]


def prepare(cli: str, url: str, home: Path) -> dict[str, str]:
    """Write the CLI's settings under `home`, and return a whole environment for it.

    The `env` of an agents.json entry can take it as it is. Keys are dummies, and telemetry and
    updates are off.
    """
    assert shutil.which(cli), f"{cli} is not on PATH; tests/clis/package.json names its package"
    variables, files = _settings(cli, url)
    home.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content, encoding="utf-8")
    folders = {
        f"XDG_{kind.upper()}_HOME": str(home / f".{kind}") for kind in ("config", "data", "state")
    }
    # copilot unpacks 235 MB into the cache on its first run, so all homes share one.
    folders["XDG_CACHE_HOME"] = str(Path(tempfile.gettempdir(), "dynworkflow-test-cli-cache"))
    # The server refuses to act as a proxy, so a CLI that would download a helper stays local.
    local = {"HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
    basics = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
    return {**basics, **folders, **local, **variables}


def use_default_codex_model(home: Path) -> None:
    """Let codex choose its own model, which runs commands through `js`."""
    config = home / ".codex/config.toml"
    text = config.read_text(encoding="utf-8").replace('model = "gpt-5.5"\n', "")
    config.write_text(text, encoding="utf-8")


def script(*steps: Step) -> Callable[[Request], Json]:
    """One step for each model turn of a conversation. The last one repeats."""

    def step_for(request: Request) -> Json:
        step = steps[min(request.turn, len(steps) - 1)]
        return step(request) if callable(step) else step

    return step_for


def answer(value: object) -> Callable[[Request], Json]:
    """A schema answer in the way the request asks for it: by tool or as text, wrapped or not."""

    def step_for(request: Request) -> Json:
        wrapped = list((request.schema or {}).get("properties", ())) == ["result"]
        sent = {"result": value} if wrapped else value
        if "StructuredOutput" in request.tools:
            return {"tool": "StructuredOutput", "input": sent}
        return {"text": json.dumps(sent)}

    return step_for


def read(cli: str, path: Path | str) -> Json:
    """Read a file. copilot wants absolute paths; the others take either kind."""
    if cli == "codex":
        return shell(cli, shlex.join(["cat", str(path)]))
    tool, argument = {
        "claude": ("Read", "file_path"),
        "copilot": ("view", "path"),
        "pi": ("read", "path"),
        "gemini": ("read_file", "file_path"),
        "opencode": ("read", "filePath"),
    }[cli]
    return {"tool": tool, "input": {argument: str(path)}}


def search(cli: str, folder: Path | str, pattern: str) -> Json:
    """Look for a pattern in the files of a folder."""
    if cli == "codex":
        return shell(cli, shlex.join(["grep", "-rn", pattern, str(folder)]))
    tool, argument = {
        "claude": ("Grep", "path"),
        "copilot": ("grep", "paths"),
        "pi": ("grep", "path"),
        "gemini": ("grep_search", "dir_path"),
        "opencode": ("grep", "path"),
    }[cli]
    return {"tool": tool, "input": {"pattern": pattern, argument: str(folder)}}


def write(cli: str, path: Path | str, content: str) -> Json:
    """Create a file. `content` ends with a line break."""
    if cli == "codex":
        lines = "".join(f"+{line}\n" for line in content.splitlines())
        return _patch(f"*** Add File: {path}\n{lines}")
    tool, where, what = {
        "claude": ("Write", "file_path", "content"),
        "copilot": ("create", "path", "file_text"),
        "pi": ("write", "path", "content"),
        "gemini": ("write_file", "file_path", "content"),
        "opencode": ("write", "filePath", "content"),
    }[cli]
    return {"tool": tool, "input": {where: str(path), what: content}}


def edit(cli: str, path: Path | str, old: str, new: str) -> Json:
    """Replace one whole line, given without its line break. claude has to `read` the file first."""
    if cli == "codex":
        return _patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}\n")
    where = str(path)
    strings = {"file_path": where, "old_string": old, "new_string": new}
    tool, arguments = {
        "claude": ("Edit", strings),
        "copilot": ("edit", {"path": where, "old_str": old, "new_str": new}),
        "pi": ("edit", {"path": where, "edits": [{"oldText": old, "newText": new}]}),
        "gemini": ("replace", {**strings, "instruction": "Replace the line."}),
        "opencode": ("edit", {"filePath": where, "oldString": old, "newString": new}),
    }[cli]
    return {"tool": tool, "input": arguments}


def shell(cli: str, command: str) -> Json:
    if cli == "codex":
        return {"tool": "exec_command", "input": {"cmd": command}}
    tool = {"claude": "Bash", "gemini": "run_shell_command"}.get(cli, "bash")
    described = {"description": "Run a command"} if cli == "copilot" else {}
    return {"tool": tool, "input": {"command": command, **described}}


def js(command: str, **options: str) -> Json:
    """Run a command as most of codex's models do: inside their one JavaScript tool."""
    arguments = json.dumps({"cmd": command, **options})
    return {"tool": "exec", "input": f"text((await tools.exec_command({arguments})).output)"}


def _patch(body: str) -> Json:
    return {"tool": "apply_patch", "input": f"*** Begin Patch\n{body}*** End Patch"}


def _settings(cli: str, url: str) -> tuple[dict[str, str], dict[str, str]]:
    """The CLI's variables, and its files by their paths under HOME."""
    if cli == "claude":
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
        }, {}
    if cli == "codex":
        config = f"""\
model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""
        return {"OPENAI_API_KEY": KEY}, {".codex/config.toml": config}
    if cli == "copilot":
        return {
            "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
            "COPILOT_PROVIDER_API_KEY": KEY,
            "COPILOT_MODEL": "mock-model",
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
        }, {}
    if cli == "pi":
        price = {"input": 1, "output": 10, "cacheRead": 0.1, "cacheWrite": 1}
        provider = {
            "baseUrl": f"{url}/v1",
            "api": "openai-completions",
            "apiKey": KEY,
            "models": [{"id": "mock-model", "cost": price}],
        }
        return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}, {
            ".pi/agent/models.json": json.dumps({"providers": {"mock": provider}}),
            ".pi/agent/settings.json": json.dumps(
                {"defaultProvider": "mock", "defaultModel": "mock-model"}
            ),
        }
    if cli == "gemini":
        gemini = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-pro"},
        }
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}, {
            ".gemini/settings.json": json.dumps(gemini)
        }
    if cli == "opencode":
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
            "models": {"mock-model": {"cost": {"input": 1, "output": 10, "cache_read": 0.1}}},
        }
        opencode = {
            "model": "mock/mock-model",
            "enabled_providers": ["mock"],
            "provider": {"mock": provider},
            "share": "disabled",
        }
        return {
            "OPENCODE_CONFIG_CONTENT": json.dumps(opencode),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "npm_config_offline": "true",  # it installs its plugin SDK at start-up
        }, {}
    raise ValueError(f"unknown CLI {cli!r}; choose from {', '.join(CLIS)}")
