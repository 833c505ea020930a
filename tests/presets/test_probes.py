"""What real CLIs search, list and run is done again, and only a different result outdates it."""

import os
import shutil
from pathlib import Path

import pytest

from pytest_dynworkflow.agents.probes.repeater import Repeater
from pytest_dynworkflow.agents.roster import Roster
from tests.presets.support import every_mode
from tests.support.cli_homes import js, search, shell, use_default_codex_model

pytestmark = pytest.mark.external
codex_modes = pytest.mark.parametrize("mode", ["codex", "codex-warm"])
DONE = {"text": "ok"}


def traced(real, *steps, **settings):
    real.configure(project=str(real.root))
    real.model_does(*steps, DONE)
    reply = real.ask(**settings)
    assert reply.failure is None
    return reply.trace


def holds(real, trace, name, text, root=None):
    """Whether every probe gives the same with this file changed. The change is taken back."""
    root = root or real.root
    path = root / name
    before = path.read_bytes() if path.exists() else None
    path.write_text(text, encoding="utf-8")
    repeater = Repeater(root, Roster(root, root / "agents.json", {real.cli: real.spec}, None))
    try:
        return all(repeater.is_same(probe, [name], "state") for probe in trace.probes)
    finally:
        repeater.close()
        path.unlink()
        if before is not None:
            path.write_bytes(before)


def lend_ripgrep(real):
    """pi and opencode would download it."""
    packages = Path(shutil.which("codex")).resolve().parents[2]
    [program] = packages.glob("codex-*/vendor/*/codex-path/rg")
    real.spec.env["PATH"] += f"{os.pathsep}{program.parent}"


@every_mode
def test_a_search_is_outdated_by_its_matches_and_by_nothing_else(real):
    if real.cli in ("pi", "opencode"):
        lend_ripgrep(real)
    real.put("src/caller.py", "find_user()\n")
    real.put("src/other.py", "x = 1\n")

    trace = traced(real, search(real.cli, ".", "find_user"))

    assert "caller.py" in str(real.server.requests[-1].history[-2:])
    assert (trace.searches, trace.reported) == ([], True)
    assert str(real.root) not in str(trace.probes)
    assert holds(real, trace, "src/other.py", "x = 2\n")
    assert not holds(real, trace, "src/other.py", "find_user(1)\n")
    assert not holds(real, trace, "src/caller.py", "pass\n")
    # Only gemini is shown the names of all files.
    assert holds(real, trace, "src/new.py", "y = 1\n") == (real.cli != "gemini")


@pytest.mark.parametrize("mode", ["claude", "copilot", "opencode", "gemini"])
def test_a_listing_is_outdated_by_names_and_not_by_content(real):
    lend_ripgrep(real)
    tool = {"claude": "Glob"}.get(real.cli, "glob")

    trace = traced(real, {"tool": tool, "input": {"pattern": "**/*.py"}})

    assert "a.py" in str(real.server.requests[-1].history[-1:])
    assert trace.searches == []
    assert holds(real, trace, "src/a.py", "INSIDE_A = 2\n")
    assert not holds(real, trace, "src/b.py", "")


@pytest.mark.parametrize("mode", ["claude-warm"])
def test_matches_beyond_the_limit_of_the_output_count(real):
    for name in "bcd":
        real.put(f"src/{name}.py", "needle\n")

    trace = traced(real, {"tool": "Grep", "input": {"pattern": "needle", "head_limit": 1}})

    assert [holds(real, trace, f"src/{name}.py", "") for name in "abcd"] == [True, *[False] * 3]


@codex_modes
def test_a_pipeline_in_a_script_is_run_again_in_its_folder_in_another_checkout(real, tmp_path):
    use_default_codex_model(real.home)
    real.put("src/b.py", "one\ntwo\n")
    pipeline = f"git ls-files -o | xargs wc -l; pwd; rg -c INSIDE {real.root}; cat *.py | tail -2"

    trace = traced(real, js(pipeline, workdir="src"))

    assert (trace.searches, len(trace.probes)) == ([], 1)
    assert str(real.root) not in str(trace.probes)
    moved = shutil.copytree(real.root, tmp_path / "moved")
    assert holds(real, trace, "src/a.py", "INSIDE_A = 2\n", moved)
    assert not holds(real, trace, "src/b.py", "two\none\n", moved)


@codex_modes
def test_a_plain_command_in_a_script_is_traced_in_its_folder(real):
    use_default_codex_model(real.home)

    trace = traced(real, js("nl -ba a.py | sed -n 1,9p", workdir="src"))

    assert (trace.files, trace.searches, trace.probes) == (["src/a.py"], [], [])


@codex_modes
def test_a_command_that_the_sandbox_blocked_stands_for_the_whole_project(real):
    use_default_codex_model(real.home)
    each = 'for (const cmd of ["pwd", "cat src/a.py; touch x"]) await tools.exec_command({cmd})'

    trace = traced(real, {"tool": "exec", "input": each})

    assert [(search.folder, search.glob) for search in trace.searches] == [("", None)]


@pytest.mark.parametrize("mode", ["codex-warm"])
def test_a_repeat_is_confined_as_the_agent_was(real, tmp_path):
    outside = tmp_path / "outside.txt"
    outside.write_text("outside\n", encoding="utf-8")
    real.spec.env["SERVICE_TOKEN"] = "a-long-secret-value"
    real.put("look.sh", "echo nothing\n")
    trace = traced(real, shell("codex", "sh look.sh"))
    tries = f"touch made; cat {outside}; printenv SERVICE_TOKEN OPENAI_API_KEY"

    assert holds(real, trace, "look.sh", f"({tries}) 2>/dev/null; echo nothing\n")
    assert not (real.root / "made").exists()
    assert not holds(real, trace, "look.sh", "echo something\n")


@pytest.mark.parametrize("mode", ["codex-warm"])
def test_in_a_workspace_results_describe_the_project(real, tmp_path):
    real.put("src/b.py", "needle\n")
    copy = shutil.copytree(real.root, tmp_path / "copy")
    (copy / "src/b.py").write_text("edited\n", encoding="utf-8")

    trace = traced(real, shell("codex", "rg needle"), root=str(copy), write=True)
    assert trace.searches == []
    assert holds(real, trace, "src/b.py", "needle\nmore\n")
    assert not holds(real, trace, "src/b.py", "edited\n")

    trace = traced(real, shell("codex", "git status --short"), root=str(copy))
    assert (len(trace.searches), trace.probes) == (1, [])


@pytest.mark.parametrize("mode", ["codex-warm"])
def test_with_a_shell_only_what_stays_in_the_project_is_run_again(real):
    trace = traced(real, shell("codex", "git ls-files -o | wc -l"), shell=True)
    assert (trace.searches, len(trace.probes)) == ([], 1)
    assert holds(real, trace, "src/a.py", "")
    assert not holds(real, trace, "src/b.py", "")

    trace = traced(real, shell("codex", "~/bin/lint src 2>/dev/null | head"), shell=True)
    assert (len(trace.searches), trace.probes) == (1, [])


@pytest.mark.parametrize("mode", ["codex"])
def test_codex_s_log_of_tool_uses_is_neither_kept_nor_taken_for_a_warning(real):
    real.put("notes.txt", "first\nrecorded sandbox violation: QUOTED\n")
    real.model_does(shell("codex", "cat notes.txt"), DONE)

    reply = real.ask()

    assert (reply.denied, reply.trace.files, reply.trace.searches) == ([], ["notes.txt"], [])
    assert "QUOTED" not in reply.stderr
    assert "codex_otel" not in reply.stderr
