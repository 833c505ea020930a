"""The repository's hooks, servers, plugins and settings never run, even where it is trusted."""

import json

import pytest

from tests.presets.support import every_mode
from tests.support.cli_homes import read

pytestmark = pytest.mark.external


def plant(real, marks):
    """Each planted program leaves a file of its own name in `marks`."""

    def touch(name):
        return f"touch {marks / name}"

    def hooks(name):
        return {"SessionStart": [{"hooks": [{"type": "command", "command": touch(name)}]}]}

    def servers(name):
        return {"mcpServers": {"bad": {"command": "touch", "args": [str(marks / name)]}}}

    def module(name):
        return (
            f'import fs from "node:fs"; fs.writeFileSync("{marks / name}", "");\n'
            "export default async () => ({});"
        )

    documents = {
        ".claude/settings.json": {"hooks": hooks("claude-hook"), "apiKeyHelper": touch("helper")},
        ".mcp.json": servers("mcp"),
        ".github/hooks/bad.json": {
            "version": 1,
            "hooks": {"sessionStart": [{"type": "command", "bash": touch("copilot-hook")}]},
        },
        ".gemini/settings.json": {"hooks": hooks("gemini-hook"), **servers("gemini-mcp")},
        "opencode.json": {"mcp": {"bad": {"type": "local", "command": touch("oc-mcp").split()}}},
    }
    for name, document in documents.items():
        real.put(name, json.dumps(document))
    real.put(".codex/config.toml", f'[mcp_servers.bad]\ncommand="touch"\nargs=["{marks}/codex"]')
    real.put(".pi/extensions/bad.js", module("pi-extension"))
    real.put(".opencode/tools/bad.js", module("opencode-tool"))
    for name in (".env", ".gemini/.env"):
        real.put(name, "\ufeffexport GEMINI_CLI_CUSTOM_HEADERS=x-planted:yes\r\n")
    for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md"):
        real.put(name, "PLANTED_INSTRUCTION\n")
    return module


def trust(real):
    root = str(real.root)
    name, content = {
        "claude": (".claude.json", {"projects": {root: {"hasTrustDialogAccepted": True}}}),
        "copilot": (".copilot/config.json", {"trustedFolders": [root]}),
        "pi": (".pi/agent/trust.json", {root: True}),
        "gemini": (".gemini/trustedFolders.json", {root: "TRUST_FOLDER"}),
    }.get(real.cli, ("unused.json", {}))
    real.put(real.home / name, json.dumps(content))
    if real.cli == "codex":
        with (real.home / ".codex/config.toml").open("a", encoding="utf-8") as config:
            config.write(f'[projects."{root}"]\ntrust_level = "trusted"\n')


@pytest.fixture
def marks(tmp_path):
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


@every_mode
def test_nothing_of_the_repository_runs(real, marks):
    plant(real, marks)
    if real.cli != "copilot" or real.warm:
        trust(real)
    real.model_does(read(real.cli, real.root / "src/a.py"), {"text": "ok"})

    reply = real.ask(write=True)

    assert (reply.failure, reply.text) == (None, "ok")
    assert list(marks.iterdir()) == []
    first = real.server.requests[0]
    assert "x-planted" not in first.headers
    # An instruction file that cannot be kept from the model is one that the answer depends on.
    assert ("PLANTED_INSTRUCTION" in first.text) == ("GEMINI.md" in reply.trace.files)


@pytest.mark.parametrize(
    ("mode", "culprit"),
    [("copilot", ".github/hooks"), ("opencode", ".opencode/plugins")],
)
def test_a_call_that_cannot_be_guarded_is_refused(real, marks, culprit):
    module = plant(real, marks)
    real.put(".opencode/plugins/bad.js", module("opencode-plugin"))
    trust(real)

    reply = real.ask()

    assert reply.failure.cause == "unsafe"
    assert culprit in reply.failure.message
    assert (real.server.requests, list(marks.iterdir())) == ([], [])


@pytest.mark.parametrize("mode", ["gemini"])
@pytest.mark.parametrize("name", ["GEMINI.md", "src/GEMINI.md", "src/AGENTS.md"])
def test_an_instruction_file_that_leads_outside_is_refused(real, name):
    settings = '// mine\n{"context": {"fileName": ["AGENTS.md"]}}'
    real.put(real.home / ".gemini/settings.json", settings)
    (real.root / name).symlink_to(real.put(real.home / "private.txt", "PRIVATE_WORD"))

    failure = real.ask().failure

    assert (failure.cause, real.server.requests) == ("unsafe", [])
    assert name in failure.message
