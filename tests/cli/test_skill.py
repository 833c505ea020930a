import os
import shutil
import subprocess
from pathlib import Path

import pytest
import skills_ref

from pytest_dynworkflow.cli import installation
from tests.support import cli_homes
from tests.support.model_server import ModelServer

REPOSITORY = Path(__file__).parents[2]
SKILL = REPOSITORY / "skills/pytest-dynworkflow"
COPIES = (".agents/skills/pytest-dynworkflow", ".claude/skills/pytest-dynworkflow")
ASK = {
    "claude": ["-p", "hello"],
    "codex": ["exec", "hello"],
    "copilot": ["-p", "hello"],
    "pi": ["--approve", "-p", "hello"],
}


def names_in(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*.md"))


def test_the_skill_is_valid_and_names_every_example_and_reference():
    text = (SKILL / "SKILL.md").read_text(encoding="utf-8")
    assert skills_ref.validate(SKILL) == []
    assert len(text.splitlines()) < 500
    for name in installation.examples():
        assert f"`{name}`" in text
    for path in SKILL.glob("references/*"):
        assert f"(references/{path.name})" in text


def test_install_writes_valid_copies_that_name_the_source(sandbox, dynworkflow, monkeypatch):
    monkeypatch.setattr(installation, "source", lambda: r"C:\new\plugin")
    assert dynworkflow("skill", "install").code == 0
    for copy in COPIES:
        assert skills_ref.validate(sandbox.root / copy) == []
        assert names_in(sandbox.root / copy) == names_in(SKILL)
        text = sandbox.read(f"{copy}/SKILL.md")
        assert r"SOURCE is `C:\new\plugin`" in text
        assert "pip install SOURCE" in text


def test_install_replaces_an_edited_copy_only_by_force(sandbox, dynworkflow):
    dynworkflow("skill", "install")
    assert dynworkflow("skill", "install").code == 0
    edited = f"{COPIES[1]}/SKILL.md"
    sandbox.write(edited, "mine")
    assert "--force" in dynworkflow("skill", "install").err
    assert sandbox.read(edited) == "mine"
    assert dynworkflow("skill", "install", "--force").code == 0
    assert sandbox.read(edited).startswith("---")


def test_install_follows_no_link_out_of_the_project(sandbox, dynworkflow):
    (sandbox.root / ".claude").symlink_to(sandbox.outside)
    assert "out of the project" in dynworkflow("skill", "install").err
    assert not (sandbox.outside / "skills").exists()


@pytest.mark.external
def test_the_skills_installer_finds_it_in_the_repository(sandbox):
    source = sandbox.outside / "source"
    shutil.copytree(REPOSITORY / "skills", source / "skills")
    env = {"PATH": os.environ["PATH"], "HOME": str(sandbox.outside), "DISABLE_TELEMETRY": "1"}
    command = ["skills", "add", source, "--yes", "--agent", "claude-code", "codex"]
    subprocess.run(command, env=env, stdin=subprocess.DEVNULL, check=True, timeout=60)
    for copy in COPIES:
        assert names_in((sandbox.root / copy).resolve()) == names_in(SKILL)
    assert "source" in sandbox.read("skills-lock.json")


@pytest.mark.external
@pytest.mark.parametrize("where", [[], ["--user"]], ids=["project", "user"])
@pytest.mark.parametrize("cli", ASK)
def test_the_real_cli_offers_the_installed_skill(sandbox, dynworkflow, monkeypatch, cli, where):
    with ModelServer([{"text": "ok"}]) as server:
        env = cli_homes.prepare(cli, server.url, sandbox.outside / "home")
        monkeypatch.setenv("HOME", env["HOME"])
        assert dynworkflow("skill", "install", *where).code == 0
        subprocess.run([cli, *ASK[cli]], env=env, stdin=subprocess.DEVNULL, check=True, timeout=90)
    # codex lists each skill by name and path alone.
    description = skills_ref.read_properties(SKILL).description[:60]
    entry = "- pytest-dynworkflow:" if cli == "codex" else description
    assert max(request.text.count(entry) for request in server.requests) == 1
