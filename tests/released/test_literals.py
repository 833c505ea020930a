"""The keys, ids and fingerprints that commit 91ea0bb computed.

Journals and baselines hold them. If one changes, users pay for their answers again or see accepted
findings come back, so a literal here changes only together with a migration.
"""

import os
import sqlite3
import sys
from contextlib import closing

import pytest

from pytest_dynworkflow.agents.roster import identity
from pytest_dynworkflow.model.calls import AgentSpec
from tests.released.layout import EDIT, REVIEW

# The columns `item` and `key` of the journal's table `answers`.
REVIEW_KEYS = {
    # approve[README.txt]
    ("9c9adc9773bd32dbf2e2183663916c69", "4771636e3355be1bc9b4527fdbb97500"),
    # approve[pytest.ini]
    ("f19ed7d5c411a252590b9914ecac3bda", "985d88812735e1167ee0d0bb695f9190"),
    # define[cache]
    ("ec04e13346ddf0e621648fab25a7f1f5", "2b300dc20521058c6a67cb1a6e2321fd"),
    # define[cache~2]
    ("a01157e13bd017ed480aa434d6966ce8", "2b300dc20521058c6a67cb1a6e2321fd"),
    # folder
    ("e87fff34fcc462ec31a52149e8a5b442", "0388b51718557e4604c6f319be348725"),
    # gate
    ("137a16e2ca7b30249273ce83895c4d78", "fa54cf52f4192fbb38d7adb661277fc4"),
    # glob
    ("16d1960bb05677080243f69bece797dd", "e4fff46f632405060507dbf36651cd8a"),
    # grants
    ("271586927bce13242858852978477b5c", "256f2bddf1b23ac39a253cd17ed0288c"),
    # ignored
    ("3a42db2c26c5c7261b68abee01d828ee", "1b1f5fcec4156709f459c9308ef0e4b6"),
    # refute[src/app.py:3-9419c024]
    ("bf91af02c0ae68a2df2c61e1800d191e", "fcdfe2f5080a980828d0114e3e6826fc"),
    # refute[src/app.py:3-da73d348]
    ("5ef0082b905fc7a801d7ebf9cea873eb", "ce7e97c24256493d8c81f95305052d29"),
    # refute[src/util.py-30d8282f]
    ("79d802717bb1f148f861c93316e093f3", "1986c54d073f3c9bd3703b89ecc602a9"),
    # refute[src/util.py:2-a8630284]
    ("639c3ce92bf2af11ed1c673ce9d3da33", "2837ce15ff02a4ea62a436b26a24947e"),
    # review[src/app.py]
    ("211deae302ccb6e066e7f71f8402ad69", "b607b606c351cecf80d2a9ec65e1b975"),
    # review[src/util.py]
    ("3d1be367a40ef4416bd2d643b22122b3", "1c77c041c6464b973d00cb1fc62f7801"),
    # secret
    ("bd62b8a30ba953305ab464cab4325fac", "fafc1f9562bb6efa837b0cb11b88d48c"),
    # terms[docs/intro.txt]
    ("c9879a634994668148cc3f4fcffd761d", "b47bf47db36c4725d414fd91067f2aa0"),
    # terms[docs/usage.txt]
    ("dc58a98cb71ebd00f624acee7ea05a80", "0c6ecad733b074e0d59dd5fc7eee04d5"),
    # votes
    ("672c0e6c608b3dead0cc6efa3f24d58e", "60daaac97e8b442c2c531fb5e6622be9"),
    ("672c0e6c608b3dead0cc6efa3f24d58e", "66b2af037d964b4eb3843f72517402b7"),
    ("672c0e6c608b3dead0cc6efa3f24d58e", "80bef7767b0f5ed13072489a03d5d385"),
    ("672c0e6c608b3dead0cc6efa3f24d58e", "93039a7c3f73486d499c5df72909c9c5"),
    # whole
    ("db39a6708fa6cfbcf910b4b9110b8bfb", "bc37ddd1c737f023601dd624e514e06d"),
}
EDIT_KEYS = {
    # change[notes/changed.txt]
    ("b32f1391ee7ed3acf0b6e4c4dc315457", "d61bb8d987172d22b38763d7c2b41bea"),
    # create
    ("743e900ef1d58ed72defe88df13926a8", "18ece669369f0b822cd6f61a760d6d50"),
    ("743e900ef1d58ed72defe88df13926a8", "de7f48c3b3235c25d79e40a9506de724"),
    # delete
    ("0f11bab6cb6b7e9f95ed9b2d299e310b", "f388b628fc030965ec6db0e8348d8802"),
    # quote[notes/changed.txt]
    ("a473d8f49740a429870edd4a51cedcf7", "410fd20203949a858a8927ed31b06614"),
    # shorten[1]
    ("c93c69eccdff6fec7b31cb6207b90fb8", "a55c8643e82470a85d565a3572028844"),
    ("c93c69eccdff6fec7b31cb6207b90fb8", "f56a104a1b5cf51b9fbec9f8e152f61e"),
    # shorten[2]
    ("7cd258136dbfeb5b866e6e3428569004", "73dd9d562635aac807d181c157d4b869"),
    ("7cd258136dbfeb5b866e6e3428569004", "f7a2fdacbf95feb8112a2a511ed71f45"),
    # shorten[3]
    ("31f5ddf6e9d94dd5a3473ce76a4b0059", "ee2d94e9cddda9be902fb2735b9773c9"),
    ("31f5ddf6e9d94dd5a3473ce76a4b0059", "fbeecba5a9494350f5c0acc31ca5d191"),
    # start
    ("a67d299170fb220bed1e11184d7d4154", "bf3683d491817e276f2a92761e41940f"),
}

# A value's source code, its id in a list that is given to `each`, and its id as a step's result.
IDS = [
    ('"src/app.py"', "src/app.py", "src/app.py"),
    ('"two words"', "two words", "two words"),
    ('"café"', "café", "café"),
    ('""', "8b614dba", "8b614dba"),
    ('" padded"', "padded-271767c1", "padded-271767c1"),
    ('"two\\nlines"', "two_lines-67767b31", "two_lines-67767b31"),
    ('"a::b"', "a_b-68013817", "a_b-68013817"),
    ('"*"', "d9da40f0", "d9da40f0"),
    ('"a~2"', "a_2-0edc641f", "a_2-0edc641f"),
    ('"x" * 160', "x" * 160, "x" * 160),
    ('"x" * 161', "x" * 60 + "-38b97975", "x" * 60 + "-38b97975"),
    ("7", "7", "7"),
    ("-1.5", "-1.5", "-1.5"),
    ("True", "true", "true"),
    ("None", "null", None),
    ("10**70", "1" + "0" * 59 + "-8f2ec063", "1" + "0" * 59 + "-8f2ec063"),
    ("[]", "3a58aff7", "3a58aff7"),
    ('["a", 1, "b", "c"]', "a-1-b-8540df88", "a-1-b-8540df88"),
    ('("a", 2)', "a-2-14891d16", "a-2-14891d16"),
    ('{"b", "a"}', "a-b-7b4654fc", "a-b-7b4654fc"),
    ("{}", "b0aa13cb", "b0aa13cb"),
    ('{"id": 12, "text": "a"}', "12", "12-a3b49add"),
    ('{"key": "k"}', "k", "k-6e56ca22"),
    ('{"name": "n"}', "n", "n-907ca220"),
    ('{"name": "twin", "age": 1}', "twin-1a846c8d", "twin-1a846c8d"),
    ('{"name": "twin", "age": 2}', "twin-6498a5ef", "twin-6498a5ef"),
    ('{"path": "a.py", "line": 3}', "a.py:3-cb852657", "a.py:3-cb852657"),
    ('{"title": "Why? Because!"}', "Why_Because-d4bf4dfe", "Why_Because-d4bf4dfe"),
    ('{"b": "second", "a": "first"}', "first-second-341bd209", "first-second-341bd209"),
    ("1", "1-3f3ade56", "1"),
    ('"1"', "1-37395a0a", "1~2"),
    ('"same"', "same", "same"),
    ('"same"', "same~2", "same~2"),
    ('pathlib.PurePosixPath("docs/a.md")', "docs/a.md", "docs/a.md"),
    ("datetime.date(2020, 1, 2)", "2020-01-02", "2020-01-02"),
    ("Colour.RED", "red", "red"),
    ("Point(1, 2)", "1-2-17889142", "1-2-17889142"),
    ('Page(url="a/b?c", tags={"y", "x"})', "a/b_c-c9ade3ea", "a/b_c-c9ade3ea"),
    (
        'Finding(severity="low", file="a.py", line=3, title="t")',
        "a.py:3-b3672b57",
        "a.py:3-b3672b57",
    ),
]
TYPES = """
import dataclasses, datetime, enum, pathlib, pydantic
from pytest_dynworkflow import Finding

@dataclasses.dataclass
class Point:
    x: int
    y: int

class Page(pydantic.BaseModel):
    url: str
    tags: set[str]

class Colour(enum.Enum):
    RED = "red"
"""
STEPS = """
@each(value=VALUES)
def listed(value):
    pass

@once
def source():
    yield from VALUES

@each(value=source)
def made(value):
    pass

@pytest.mark.parametrize("size", ["small"])
@each(value=["a"])
def varied(value, size):
    pass

@rounds(2)
def loop():
    pass
"""

IDENTITIES = {
    "claude": "f95c47f5cd7152e4e63f63320e0de6a1",
    "codex": "fe519a6e11e7dc0d8f1ec9d1fda779d7",
    "copilot": "96633b3ca202b07d979ccc227959e35f",
    "pi": "8855bd632c7daa8195b947aecb86e924",
    "gemini": "b01bb6b72731a7972f46ab0352a07d27",
    "opencode": "aaf9bd52b1ff477eaeea688053cafba0",
    "api": "6e997338b771262b82710f14a27cc6d0",
    "command": "bfd03ef3787c2bdc32fef2595f9daebc",
    "fake": "c77c38ae7b6319f163ef9a3f78d64b67",
}


def stored_keys(project):
    journal = project.root / ".pytest_cache/d/dynworkflow/journal.sqlite"
    with closing(sqlite3.connect(journal)) as connection:
        return set(connection.execute("SELECT item, key FROM answers"))


def test_keys_and_fingerprints_of_a_review(fresh):
    assert len(fresh.run(REVIEW, exit_code=1)) == len(REVIEW_KEYS)
    assert stored_keys(fresh) == REVIEW_KEYS
    assert {title: finding["fingerprint"] for title, finding in fresh.findings().items()} == {
        "SQL injection": "35d8e8ff62f3aaa6c091512c4bb10c1a",
        "Divides by zero": "df50825600352bfeeee0ff80b7fb2ae5",
        "Selects every column": "35d8e8ff62f3aaa6c091512c4bb10c1a-2",
        "No docstring": "921d5be4e357e5e987520c46a10be8f3",
    }


def test_keys_of_edits_and_measurements(fresh):
    fresh.run(EDIT, exit_code=0)
    assert stored_keys(fresh) == EDIT_KEYS


def test_item_ids(sandbox):
    values = ", ".join(value for value, _, _ in IDS)
    sandbox.workflow(f"{TYPES}\nVALUES = [{values}]\n{STEPS}")
    assert sandbox.run().ret == 0
    assert sandbox.items().keys() == {
        *(f"listed[{listed}]" for _, listed, _ in IDS),
        *(f"made[{made}]" for _, _, made in IDS if made is not None),
        "source",
        "varied[a-small]",
        "loop[1]",
        "loop[2]",
    }


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, and no other variable."""
    for name in list(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def test_identity_of_each_preset(home):
    assert {name: identity(AgentSpec(name=name, preset=name)) for name in IDENTITIES} == IDENTITIES


def test_identity_of_an_agent_with_every_setting(home):
    spec = AgentSpec(
        name="coder",
        preset="claude",
        model="large",
        effort="high",
        binary="/opt/bin/claude",
        args=["--verbose"],
        system_prompt="Be brief.",
        cwd="src",
        command=[sys.executable, "/home/me/project/agent.py"],
        json_command="agent --json",
        schema_command="agent {schema}",
        input="file",
        output="json",
        env={"REGION": "eu", "API_KEY": "made-up-value", "PATH": "/opt/bin"},
        allow=["web", "shell"],
        no_model=True,
        options={"sandbox": False},
        project="/home/me/project",
    )
    assert identity(spec) == "7df4aab9d7a2607b27e71cd11eaedc0a"


def test_identity_with_a_model_from_the_settings_of_the_cli(home):
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").write_text('model = "large"\n', encoding="utf-8")
    assert identity(AgentSpec(name="codex", preset="codex")) == "e0445e63fa67fde4bf156b4a26c894b2"


def test_identity_with_a_model_from_a_variable(home, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_MODEL", "large")
    assert identity(AgentSpec(name="claude", preset="claude")) == "d4021dfa5f90f97018b988722e037005"
