import json
import random
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest

from pytest_dynworkflow.agents.config import preset_agent
from pytest_dynworkflow.agents.roster import Roster
from pytest_dynworkflow.agents.settings import AgentEntry, AgentsFile
from pytest_dynworkflow.model.calls import AgentSpec
from pytest_dynworkflow.model.errors import SetupError

EVERY_KEY = {
    "preset": "claude",
    "provider": "Claude",
    "model": "m",
    "effort": "low",
    "binary": "bin/claude",
    "args": ["--x", ""],
    "systemPrompt": "Sé breve.",
    "timeoutMs": 1500,
    "cwd": ".\\src\\app\\",
    "command": "a {promptFile}",
    "jsonCommand": ["b", "{promptFile}"],
    "schemaCommand": "c {schema} {promptFile}",
    "input": "file",
    "output": "json",
    "inheritEnv": True,
    "env": {"A": "1", "B": 2, "C": True},
    "passEnv": ["MY_*"],
    "subscriptionOnly": True,
    "allow": ["web", "shell"],
    "fallback": "codex",
    "warm": False,
    "noModel": True,
    "options": {"sandbox": False},
}
FILE = {"$schema": "agents.schema.json", "agents": {"all": EVERY_KEY, "short": "pi"}}
MANUAL = Path(__file__).parents[2] / "docs/agents.md"


def test_every_key_reaches_the_spec(load, root):
    assert len(EVERY_KEY) == len(AgentEntry.model_fields)
    assert load({"all": EVERY_KEY}).entries["all"] == AgentSpec(
        name="all",
        preset="claude",
        model="m",
        effort="low",
        binary="bin/claude",
        args=["--x", ""],
        system_prompt="Sé breve.",
        timeout=1.5,
        cwd="src/app",
        command="a {promptFile}",
        json_command=["b", "{promptFile}"],
        schema_command="c {schema} {promptFile}",
        input="file",
        output="json",
        inherit_env=True,
        env={"A": "1", "B": "2", "C": "true"},
        pass_env=["MY_*"],
        subscription_only=True,
        allow=["shell", "web"],
        fallback="codex",
        warm=False,
        no_model=True,
        options={"sandbox": False},
        project=str(root),
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    text = json.dumps(FILE, indent=2, ensure_ascii=False)
    assert load(text.replace("\n", "\r\n").encode(encoding)).entries == load(text.encode()).entries


def test_what_the_node_runtime_takes_loads(load):
    entries = load(
        {
            "a": "Claude",
            "b": {"provider": "codex", "timeoutMs": "1200000", "description": "slow"},
            "c": {"command": "tool -p", "input": "stdin", "output": "text", "env": {}},
            "d": {"preset": "copilot", "model": None},
        }
    ).entries
    assert [spec.preset for spec in entries.values()] == ["claude", "codex", "command", "copilot"]
    assert (entries["b"].timeout, entries["c"].timeout) == (1200, 900)
    assert not entries["c"].inherit_env


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("cladue", r"agents.a: unknown preset 'cladue'; did you mean 'claude'\? presets: .*codex"),
        ({"preset": "pi", "timeout": 5}, r"unknown key \"timeout\"; did you mean 'timeoutMs'"),
        ({"command": "x", "output": "xml"}, r'a.output must be one of "text", .*, not "xml"'),
        ({"command": "tool\xa0-p"}, "no-break space"),
        ({"command": []}, "agents.a.command must be a shell string, or a list"),
        ({"command": "x\0"}, "agents.a.command must be"),
        ({"preset": "pi", "timeoutMs": 0}, "timeoutMs must be a number of milliseconds above 0"),
        ({"preset": "pi", "warm": "no"}, "warm must be true or false"),
        ({"preset": "pi", "allow": ["write"]}, '"shell", "web"'),
        ({"preset": "pi", "cwd": "../x"}, "inside the project"),
        ({"preset": "pi", "provider": "codex"}, "differ"),
        ({"preset": "pi", "fallback": "b"}, "fallback: unknown agent 'b'"),
        ({"preset": "pi", "fallback": "a"}, "a -> a"),
        ({"command": "x", "input": "file"}, r"command needs \{promptFile\}"),
        ({"command": "x {promptFile}"}, 'needs "input": "file"'),
        ({"preset": "fake", "options": {"rules": [{"fail": "x"}]}}, r"rules\[0\].fail .*quota"),
        ({"preset": "api", "options": {"baseURL": "x"}}, "did you mean 'baseUrl'"),
        ({}, 'needs a "command", or a "preset"'),
        (7, "must be a preset's name or an object"),
    ],
)
def test_a_bad_entry_names_the_file_the_key_and_the_choices(load, entry, message):
    with pytest.raises(SetupError, match=rf"agents\.json: .*{message}"):
        load({"a": entry})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "the end of the file"),
        (b'{"agents": {\n  // note\n}}', ":2:3: not valid JSON.*no comments"),
        (b'{"agents": {"a": "pi", "a": "codex"}}', '"a" appears twice'),
        (b'{"agents": {"caf\xe9": "pi"}}', "save it as UTF-8"),
        (b'{"default": "pi"}', "valid keys: agents"),
        (b"{}", 'no key "agents"'),
        (b"[]", "must be an object"),
        pytest.param(b"[" * 100_000, "nested too deeply|not valid JSON", id="deep"),
    ],
)
def test_a_bad_file_names_the_cause(load, data, message):
    with pytest.raises(SetupError, match=rf"agents\.json.*(?:{message})"):
        load(data)


def test_the_first_mistake_in_the_file_is_the_one_reported(load):
    with pytest.raises(SetupError, match=r"agents\.a\.warm must be"):
        load({"a": {"warm": 1, "modle": "m", "model": 2}, "b": 3})


def test_options_keep_their_spelling_because_it_is_part_of_the_identity(load):
    api = {"temperature": 1, "maxTokens": 5.0, "baseUrl": None, "comment": "a note"}
    fake = {"rules": [{"answer": None, "role": None, "retryAfter": 1}]}
    entries = load(
        {"a": {"preset": "api", "options": api}, "f": {"preset": "fake", "options": fake}}
    ).entries
    assert json.dumps([spec.options for spec in entries.values()], sort_keys=True) == (
        '[{"maxTokens": 5.0, "temperature": 1}, {"rules": [{"answer": null, "retryAfter": 1}]}]'
    )


@pytest.mark.parametrize("preset", ["claude", "api", "fake"])
def test_a_presets_name_means_the_same_with_and_without_an_entry(load, root, preset):
    assert preset_agent(preset.upper(), root) == load({preset: preset}).entries[preset]


def test_without_a_file_pydantic_is_not_imported(root):
    code = """if True:
        import pathlib, sys
        from pytest_dynworkflow.agents import catalog, roster
        roster.identity(roster.Roster.load(pathlib.Path.cwd(), override="fake").resolve("any"))
        for name in catalog.BUILT_IN:
            catalog.traits_of(name)
        assert "pydantic" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], cwd=root, check=True)


def test_a_file_that_was_asked_for_must_exist(root):
    with pytest.raises(SetupError, match="cannot be read"):
        Roster.load(root, Path("other.json"))


def test_an_error_shows_no_value_of_a_variable(load):
    with pytest.raises(SetupError) as raised:
        load({"a": {"preset": "pi", "env": ["API_KEY=hunter2hunter2"]}})
    assert "hunter2" not in str(raised.value)


def test_the_published_schema_is_current():
    published = files("pytest_dynworkflow.agents").joinpath("agents.schema.json").read_bytes()
    assert json.loads(published) == AgentsFile.published_schema(), (
        "python -m " + AgentsFile.__module__
    )
    jsonschema.validate(FILE, AgentsFile.published_schema())


def test_the_manual_has_every_key_and_its_examples_load(load):
    manual = MANUAL.read_text(encoding="utf-8")
    assert [key for key in EVERY_KEY if f"`{key}`" not in manual] == []
    examples = re.findall(r"```json\n(.*?)```", manual, re.S)
    assert len(examples) >= 4
    for example in examples:
        assert load(example.encode()).entries


def test_odd_values_are_refused_clearly_or_fit_the_published_schema(load):
    rng = random.Random(7)
    validator = jsonschema.Draft7Validator(AgentsFile.published_schema())
    values = [*EVERY_KEY.values(), "", " ", "\ud800", "api", "fake", -1, 1e308, 10**400]
    values += [float("nan"), [], [[]], [None], {}, {"=": ""}, {"rules": [3]}, {"baseUrl": 1}]
    loaded = 0
    for _ in range(1500):
        entry = {"preset": rng.choice(["pi", "fake", "api"])}
        entry |= {rng.choice(list(EVERY_KEY)): rng.choice(values) for _ in range(rng.randint(1, 2))}
        try:
            load({"a": entry})
        except SetupError as error:
            assert "agents.json: agents.a" in str(error)
        else:
            loaded += 1
            validator.validate({"agents": {"a": entry}})
    assert loaded > 50


def test_damaged_bytes_load_or_are_refused_clearly(load):
    rng = random.Random(8)
    refused = 0
    for _ in range(500):
        data = bytearray(json.dumps(FILE).encode())
        place = rng.randrange(len(data))
        data[place : place + rng.randint(0, 9)] = rng.randbytes(rng.randint(0, 3))
        try:
            load(bytes(data))
        except SetupError as error:
            assert "agents.json" in str(error)
            refused += 1
    assert refused > 300
