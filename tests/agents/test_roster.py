import dataclasses
import sys

import pytest

from pytest_dynworkflow.agents import catalog
from pytest_dynworkflow.agents.environment import child_environment
from pytest_dynworkflow.agents.prices import with_estimate
from pytest_dynworkflow.agents.roster import (
    Roster,
    cost_is_known,
    describe,
    identity,
    tokens_are_known,
)
from pytest_dynworkflow.agents.runner import runs_warm
from pytest_dynworkflow.model.calls import AgentSpec, Usage
from pytest_dynworkflow.model.errors import SetupError

CLAUDE = AgentSpec("claude", "claude")


def test_a_role_takes_its_entry_then_the_default_then_the_first_cli_on_path(load, install):
    install("pi")
    codex = install("codex")
    assert load({"judge": "pi", "default": "fake"}).resolve("judge").preset == "pi"
    assert load({"judge": "pi", "default": "fake"}).resolve("coder").name == "default"
    assert load({"judge": "pi"}).resolve("coder").binary == codex


def test_an_override_is_an_entry_or_a_preset_and_takes_every_role(load):
    agents = {"judge": "claude", "lint": {"command": "cat"}}
    assert load(agents, override="lint").resolve("judge").name == "lint"
    assert load(agents, override="fake").resolve("judge", "opus").no_model
    with pytest.raises(SetupError, match="unknown agent 'lnt'; did you mean 'lint'"):
        load(agents, override="lnt")


def test_with_no_agent_it_says_what_to_install_and_never_falls_back(root, install):
    install("fake")
    install("api")
    with pytest.raises(SetupError, match="npm install -g @anthropic-ai/claude-code"):
        Roster.load(root).check([])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("codex", "'codex' is not found.*npm install"),
        ({"command": "missing --flag"}, "'missing' is not found"),
        ({"command": ["./agent.sh"]}, "'./agent.sh' is not found"),
        ({"preset": "fake", "fallback": "codex"}, "'codex' is not found"),
        ({"preset": "fake", "cwd": "nowhere"}, "is not a folder"),
        ("api", 'needs a "model"'),
    ],
)
def test_an_agent_that_cannot_run_stops_only_a_run_that_uses_it(load, install, entry, message):
    roster = load({"broken": entry, "default": "fake"})
    assert roster.check(["coder"])["coder"].preset == "fake"
    assert roster.check([]) == {}
    with pytest.raises(SetupError, match=message):
        roster.check(["broken"])


def test_a_call_can_choose_the_model(load, install):
    install("claude")
    roster = load({"default": {"preset": "claude", "model": "opus"}})
    assert [roster.resolve("a", model).model for model in ("haiku", None)] == ["haiku", "opus"]


def test_wf_variables_win_over_the_file(load, install, monkeypatch):
    monkeypatch.setenv("WF_TIMEOUT_MS", "2500")
    monkeypatch.setenv("WF_COPILOT_BIN", install("my-copilot"))
    roster = load({"slow": {"preset": "fake", "timeoutMs": 9}})
    assert roster.resolve("slow").timeout == 2.5
    assert roster.resolve("other").binary.endswith("my-copilot")
    monkeypatch.setenv("WF_TIMEOUT_MS", "5s")
    with pytest.raises(SetupError, match="WF_TIMEOUT_MS must be a number"):
        load({"a": "fake"}).resolve("a")


def test_a_child_sees_only_what_is_allowed(monkeypatch):
    names = {"DATABASE_URL", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "https_proxy", "MY_ONE"}
    for name in names:
        monkeypatch.setenv(name, "x")

    def seen(**changes):
        return names & child_environment(dataclasses.replace(CLAUDE, **changes)).keys()

    assert seen() == {"ANTHROPIC_BASE_URL", "https_proxy"}
    assert seen(preset="command", pass_env=["MY_*"]) == {"https_proxy", "MY_ONE"}
    assert seen(inherit_env=True) == names


def test_billing_variables_are_named_and_can_be_withheld(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-made-up-for-this-test")
    assert "ANTHROPIC_API_KEY" in describe(CLAUDE, with_version=False).billing_variables
    careful = dataclasses.replace(CLAUDE, subscription_only=True, inherit_env=True)
    assert "ANTHROPIC_API_KEY" not in child_environment(careful)
    assert describe(careful, with_version=False).billing_variables == []


def test_the_version_is_the_programs_own(load, install):
    install("claude", "echo '2.1.358 (Claude Code)'")
    assert describe(load({}).resolve("a"), with_version=True).version == "2.1.358"


@pytest.mark.parametrize(
    "change",
    [
        {"preset": "codex"},
        {"model": "opus"},
        {"effort": "low"},
        {"args": ["--x"]},
        {"system_prompt": "Be brief."},
        {"command": "cat"},
        {"allow": ["web"]},
        {"cwd": "src"},
        {"env": {"ANTHROPIC_BASE_URL": "http://localhost:1"}},
        {"options": {"answers": {}}},
    ],
    ids=str,
)
def test_identity_follows_what_changes_answers(change):
    assert identity(dataclasses.replace(CLAUDE, **change)) != identity(CLAUDE)


def test_identity_follows_a_variable_that_chooses_the_model(monkeypatch):
    before = identity(CLAUDE)
    monkeypatch.setenv("ANTHROPIC_MODEL", "another")
    assert identity(CLAUDE) != before


def test_identity_ignores_names_limits_secrets_and_places():
    moved = {"name": "b", "timeout": 1, "warm": False, "binary": "/elsewhere/claude"}
    moved["env"] = {"ANTHROPIC_API_KEY": "sk-made-up-for-this-test", "PATH": "/elsewhere"}
    assert identity(dataclasses.replace(CLAUDE, **moved)) == identity(CLAUDE)
    here = AgentSpec("a", "command", command=[sys.executable, "/one/a.py"], project="/one")
    there = AgentSpec("a", "command", command=["{python}", "/two/a.py"], project="/two")
    assert identity(here) == identity(there)


@pytest.mark.parametrize(
    ("settings", "tokens", "cost", "warm"),
    [
        ({"preset": "claude"}, True, True, True),
        ({"preset": "claude", "command": "claude -p"}, False, False, False),
        ({"preset": "codex", "warm": False}, True, False, False),
        ({"preset": "codex", "model": "gpt-5"}, True, True, True),
        ({"preset": "codex", "model": "home-made"}, True, False, True),
        ({"preset": "command", "command": "x"}, False, False, False),
        ({"preset": "command", "command": "x", "output": "claude-json"}, True, True, False),
        ({"preset": "command", "command": "x", "no_model": True}, True, True, False),
    ],
)
def test_what_is_known_before_a_call(settings, tokens, cost, warm):
    spec = AgentSpec("a", **settings)
    assert (tokens_are_known(spec), cost_is_known(spec), runs_warm(spec)) == (tokens, cost, warm)


def test_a_cost_is_estimated_only_where_none_is_reported_and_the_model_is_listed():
    used = Usage(input_tokens=1000, cached_tokens=0, output_tokens=100)
    estimate = with_estimate(used, "home-made", "openai/gpt-5")
    cached = with_estimate(dataclasses.replace(used, cached_tokens=900), "gpt-5")
    assert estimate.estimated
    assert 0 < cached.cost < estimate.cost < 0.1
    assert with_estimate(used, "home-made", None).cost is None
    assert with_estimate(Usage(), "gpt-5").cost is None
    assert with_estimate(dataclasses.replace(used, cost=2.0), "gpt-5").cost == 2.0


def test_another_package_adds_a_preset(ask, tmp_path, monkeypatch, request):
    from tests.agents.test_config import MANUAL

    example = MANUAL.read_text(encoding="utf-8").split("```python\n")[-1].partition("```")[0]
    (tmp_path / "shout_agent.py").write_text(example, encoding="utf-8")
    (info := tmp_path / "shout-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: shout\nVersion: 1\n", encoding="utf-8")
    points = "[pytest_dynworkflow.presets]\nshout = shout_agent:Shout\nbroken = no_such_module:X\n"
    (info / "entry_points.txt").write_text(points, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    catalog._entry_points.cache_clear()
    request.addfinalizer(catalog._entry_points.cache_clear)
    assert ask("shout").text == "HELLO"
    with pytest.raises(SetupError, match=r"preset 'broken' .* cannot be loaded"):
        ask("broken")
