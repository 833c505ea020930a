"""No secret reaches the journal, an id, the terminal or JUnit. Every value here is made up."""

import json

import pytest

from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.workflow.ids import item_id
from tests.support.projects import FLOW, every_mode
from tests.support.stored import stored_forms

TOKEN = "mAdeUp-0a1b2c3d4e5f6g7h8i9j-kLmNoPqRsTuVwXyZ-9z8y7x6w5v4u3t2s1r0q-AbCdEfGhIj"
PASSWORD = "s3cr3t-Pw-4-db"


def leaks(text, *secrets):
    """Return each stretch of eight characters of the secrets that is in the text."""
    pieces = (secret[at : at + 8] for secret in secrets for at in range(len(secret) - 7))
    return [piece for piece in pieces if piece in text]


def written(sandbox):
    """Return the names and contents of the files that get cached or uploaded."""
    folders = sandbox.root / ".pytest_cache", sandbox.folder()
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return "\n".join(f"{path}\n{path.read_bytes().decode('latin-1')}" for path in paths)


def use_env_file(sandbox, text, name=".env"):
    sandbox.write(".gitignore", "__pycache__/\n.env*\n")
    sandbox.write(name, text)


@every_mode
def test_pytest_shows_no_secret(sandbox, monkeypatch, mode):
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{PASSWORD}@db/x")
    use_env_file(sandbox, f"API_TOKEN={TOKEN}\n")
    sandbox.workflow("""
        import logging, os, pathlib, warnings

        URL = os.environ["DATABASE_URL"]
        TOKEN = pathlib.Path(".env").read_text().strip().partition("=")[2]

        @each(value=[URL, {"title": "Use the token " + TOKEN}, "plain"])
        def listed(value, record_property):
            record_property("value", value)
            print(value)
            logging.warning("%s", value)
            warnings.warn(str(value))
            if value == URL:
                yield URL

        @each(url=listed)
        def later(url):
            assert url == "other"

        @once
        def shortened():
            padded = "x" * 200 + TOKEN + "y" * 100
            assert TOKEN == TOKEN[:50] + "!"

        @once
        @pytest.mark.parametrize("token", [TOKEN, pytest.param(1, id=TOKEN + "!")])
        def variant(token):
            pytest.xfail(f"not with {token}")

        @once
        def skipped():
            pytest.skip(TOKEN)
    """)
    options = "-l", "-rA", "-v", "--junitxml=../junit.xml", "-o", "junit_logging=all"
    shown = str(sandbox.run(*mode, *options).stdout) + sandbox.read("../junit.xml")
    assert leaks(shown + written(sandbox), TOKEN, PASSWORD) == []
    assert 'message="AssertionError: assert' in shown
    statuses = sandbox.statuses()
    assert statuses["listed[plain]"] == "passed"
    assert statuses["later[postgres://app:[masked DATABASE_URL]@db/x]"] == "failed"
    assert len(statuses) == 8


def test_an_id_with_a_secret_is_listed_planned_and_selected(sandbox):
    sandbox.agents(default={"command": sandbox.command, "env": {"API_TOKEN": TOKEN}})
    sandbox.workflow(f"""
        @each(url=["https://host/?key={TOKEN}", "other"])
        def fetch(url, agent):
            assert agent("a", "say " + url) == url
    """)
    name = "fetch[https://host/?key=[masked API_TOKEN]]"
    # As an earlier version left it.
    old_ids = [f"{FLOW}::fetch[https://host/?key={TOKEN[:60]}]", "test_other.py::test"]
    sandbox.write(".pytest_cache/v/cache/nodeids", json.dumps(old_ids))
    assert f"{FLOW}::{name}" in sandbox.run("--collect-only", "-q").outlines
    assert name in str(sandbox.run("--wf-plan", "-v").stdout)
    for calls in (1, 0):
        assert sandbox.pytest(f"{FLOW}::{name}").ret == 0
        assert sandbox.new_calls() == calls
    assert leaks(written(sandbox), TOKEN) == []
    assert "test_other.py::test" in sandbox.read(".pytest_cache/v/cache/nodeids")


def test_what_a_step_prints_without_capture_is_masked(sandbox, monkeypatch):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    sandbox.workflow("""
        import os, sys

        @once
        def step():
            print("got", os.environ["API_TOKEN"], file=sys.stderr)
    """)
    assert "got [masked API_TOKEN]" in str(sandbox.run("-s").stderr)


@pytest.mark.parametrize("error", ["ValueError", "WorkflowError"])
def test_an_error_at_import_shows_no_secret(sandbox, monkeypatch, error):
    monkeypatch.setenv("API_TOKEN", TOKEN)
    sandbox.workflow(f"""
        import os
        from pytest_dynworkflow.model.errors import WorkflowError

        @once
        def step(): ...

        raise {error}("refused " + os.environ["API_TOKEN"])
    """)
    result = sandbox.run("--junitxml=../junit.xml")
    shown = str(result.stdout) + str(result.stderr)
    assert "refused [masked API_TOKEN]" in shown
    assert leaks(shown + sandbox.read("../junit.xml"), TOKEN) == []


def test_edits_with_a_secret_land_and_replay_but_are_not_stored(sandbox):
    secret = "pässwörd-€-madeup"
    use_env_file(sandbox, f"DB_PASSWORD='{secret}'\n", "backend/.env.local")
    sandbox.flag("edit.py").write_text(
        f"""if True:
        import pathlib, sys
        encoding = sys.stdin.read().strip()
        with open({str(sandbox.flag("calls.jsonl"))!r}, "a") as log:
            print('"call"', file=log)
        pathlib.Path(encoding).write_bytes({secret!r}.encode(encoding))
        if encoding == "utf-8":
            pathlib.Path({secret!r}).touch()
        print("done")
        """,
        encoding="utf-8",
    )
    sandbox.agents(default={"command": [sandbox.command[0], str(sandbox.flag("edit.py"))]})
    sandbox.workflow("""
        @each(encoding=["utf-8", "utf-16", "cp1252"])
        def edit(encoding, agent):
            agent("a", encoding, may_write="*")
    """)
    for calls in (3, 0):
        assert sandbox.run().ret == 0
        assert sandbox.new_calls() == calls
        assert (sandbox.root / "utf-16").read_text(encoding="utf-16") == secret
        assert b"madeup" not in stored_forms(sandbox.root / ".pytest_cache")
        assert b"madeup" not in stored_forms(sandbox.folder())
    assert {path.stat().st_mode & 0o777 for path in sandbox.root.rglob("*.landed")} == {0o600}


@pytest.mark.parametrize(
    "value", [{"name": "a", "token": TOKEN}, [1, 2, 3, TOKEN], "long " * 40 + TOKEN, "plain"]
)
def test_an_id_that_showed_no_secret_stays(value):
    text = json.dumps(value)
    assert item_id(text, Mask({"KEY": TOKEN})) == item_id(text, Mask({}))
