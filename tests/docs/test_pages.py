"""Runs the code on every page, in a small project and with the fake agent.

A block's first line may name its file, as in `# workflows/review.py`. One with no import
may use the whole API and the names of the page's earlier blocks.
"""

import json
import os
import re
import sysconfig
from urllib.parse import unquote, urlsplit

from pytest_dynworkflow.agents.config import read_agents
from tests.docs.pages import PAGES, anchors, blocks, for_each, links

PROJECT = {
    "README.md": "# App\n",
    "docs/guide.md": "# Guide\n",
    "src/app.py": "def add(a, b):\n    return a + b\n",
    "tests/test_app.py": "def test_nothing_is_broken():\n    assert 1 + 1 == 2\n",
    "bench.py": "print(1.0)\n",
}
IS_WORKFLOW = re.compile(r"^@(each|gather|once|rounds)\b|^def test_\w+\(.*\bagent\b", re.MULTILINE)


def files_of(page):
    files, definitions = {}, "from pytest_dynworkflow import *\n"
    for number, code in enumerate(blocks(page, "python")):
        if not re.search(r"^(import|from) ", code, re.MULTILINE):
            code = definitions + code
        elif not IS_WORKFLOW.search(code):
            definitions += code
        named = re.match(r"# (\S+\.py)\b", code)
        files[named[1] if named else f"workflows/block_{number}.py"] = code
    return files


@for_each([page for page in PAGES if blocks(page, "python")])
def test_the_python_runs(page, sandbox, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    files = files_of(page)
    for name, text in (PROJECT | files).items():
        sandbox.write(name, text)
    sandbox.commit()
    workflows = [name for name, code in files.items() if IS_WORKFLOW.search(code)]
    if workflows:
        assert sandbox.pytest(*workflows, "--wf-agent=fake").ret in (0, 1)
    for name in workflows:
        items = sandbox.items(name.rpartition("/")[2].removesuffix(".py"))
        assert items
        for item in items.values():
            # A gate may well refuse made-up answers.
            assert item["status"] in ("passed", "rejected") or item["cause"] == "gate", item
    others = [name for name in files if name not in workflows]
    if others:
        result = sandbox.pytest(*others)
        has_tests = any("\ndef test_" in files[name] for name in others)
        assert result.ret == (0 if has_tests else 5)
        assert "skipped" not in result.parseoutcomes()


def test_a_documented_hook_is_called(sandbox):
    (reference,) = (page for page in PAGES if page.name == "reference.md")
    sandbox.write("conftest.py", files_of(reference)["conftest.py"])
    sandbox.workflow("@once\ndef step():\n    pass")
    assert sandbox.run().ret == 0
    assert len(list(sandbox.folder().parent.glob("*.html"))) == 1


@for_each([page for page in PAGES if blocks(page, "json")])
def test_the_json_loads(page, tmp_path):
    for text in blocks(page, "json"):
        if "agents" in json.loads(text):
            (tmp_path / "agents.json").write_text(text, encoding="utf-8")
            assert read_agents(tmp_path / "agents.json", tmp_path)


@for_each(PAGES)
def test_relative_links_lead_somewhere(page):
    broken = []
    for link in map(urlsplit, links(page)):
        target = page.parent / unquote(link.path) if link.path else page
        if not link.scheme and not (
            target.exists() and (not link.fragment or link.fragment in anchors(target))
        ):
            broken.append(link.geturl())
    assert broken == []
