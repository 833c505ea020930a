"""A model that is chosen in a CLI's own settings is part of the agent's identity."""

import json

import pytest

from pytest_dynworkflow.agents.roster import identity
from tests.support.cli_homes import CLIS, prepare

pytestmark = pytest.mark.external

OTHER = {"claude": "claude-haiku-4-5", "codex": "gpt-5.4", "gemini": "gemini-2.5-flash"}


def choose(cli, env, home, model):
    """As the CLI's /model command does."""
    if cli == "opencode":
        config = json.loads(env["OPENCODE_CONFIG_CONTENT"])
        config["provider"]["mock"]["models"]["other-model"] = {}
        del config["model"]
        env["OPENCODE_CONFIG_CONTENT"], model = json.dumps(config), f"mock/{model}"
    env.pop("COPILOT_MODEL", None)
    new = {
        "claude": ".claude/settings.json",
        "copilot": ".copilot/settings.json",
        "opencode": ".config/opencode/opencode.jsonc",
    }
    if cli in new:
        (home / new[cli]).parent.mkdir(parents=True, exist_ok=True)
        (home / new[cli]).write_text(json.dumps({"model": model}), encoding="utf-8")
    for path in [*home.glob(".*/config.toml"), *home.glob(".*/**/*.json")]:
        text = path.read_text(encoding="utf-8")
        for usual in ("gpt-5.5", "gemini-2.5-pro") + ("mock-model",) * (cli == "pi"):
            text = text.replace(usual, model)
        path.write_text(text, encoding="utf-8")


@pytest.mark.parametrize("mode", CLIS)
def test_the_identity_follows_the_model_that_the_cli_asks_for(real, tmp_path):
    cli, other = real.cli, OTHER.get(real.cli, "other-model")
    identities = []
    for name, model in (("first", "mock-model"), ("moved", "mock-model"), ("changed", other)):
        env = prepare(cli, real.server.url, tmp_path / name)
        choose(cli, env, tmp_path / name, model)
        real.configure(env=env)
        identities.append(identity(real.spec))

    assert identities[0] == identities[1] != identities[2]
    if cli != "copilot":  # it takes the setting only for GitHub's own models
        assert real.ask(read=False).failure is None
        request = [request for request in real.server.requests if request.protocol][-1]
        assert other in request.body.get("model", request.path)
