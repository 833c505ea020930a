"""What counts as a change to a job, and what does not."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.projects import FLOW

WHOLE = """
    @once
    def ask(agent):
        return agent("a", "unique")
"""


def calls_after(sandbox, *options):
    sandbox.run(*options)
    return sandbox.new_calls()


@pytest.mark.parametrize(
    ("entry", "file"),
    [
        ("data", "data/rows.csv"),
        ("data/**", "data/rows.csv"),
        ("**/*.csv", "data/rows.csv"),
        ("app/[id]/*.tsx", "app/[id]/page.tsx"),
        (".dynamic-workflows/rules", ".dynamic-workflows/rules/style.md"),
        ("misspelt", "docs/page.md"),
        ("docs/*.rst", "docs/page.md"),
    ],
)
@pytest.mark.parametrize("mode", [()], ids=["alone"])
def test_inputs_cover_all_that_they_name_and_narrow_nothing_if_they_miss(sandbox, entry, file):
    for name, text in {".gitignore": "*.csv", "data/schema.json": "", file: "old"}.items():
        sandbox.write(name, text)
    sandbox.workflow(f'@once\ndef ask(agent): return agent("a", "read {file}", inputs=[{entry!r}])')
    assert calls_after(sandbox) == 1
    sandbox.write(file, "new")
    assert (calls_after(sandbox), sandbox.items()["ask"]["results"]) == (1, ["new"])


@pytest.mark.parametrize("mode", [()], ids=["alone"])
def test_the_whole_project_has_the_ignored_files_that_the_prompt_names(sandbox):
    for name, text in {".gitignore": "*.csv", "data/rows.csv": "old", "log.csv": "old"}.items():
        sandbox.write(name, text)
    sandbox.workflow('@once\ndef ask(agent): return agent("a", "read data/rows.csv")')
    assert calls_after(sandbox) == 1
    sandbox.write("log.csv", "newer")
    assert calls_after(sandbox) == 0
    sandbox.write("data/rows.csv", "newer")
    assert (calls_after(sandbox), sandbox.items()["ask"]["results"]) == (1, ["newer"])


def test_only_the_jobs_own_files_are_no_change(sandbox):
    sandbox.write("workflows/application.py", "LIMIT = 1")
    sandbox.write("workflows/steps.py", "from pytest_dynworkflow import once as step")
    sandbox.workflow("import application, steps\n@steps.step\ndef ask(agent): agent('a', 'unique')")
    assert calls_after(sandbox) == 1
    for name in (FLOW, "workflows/steps.py", ".dynamic-workflows/agents.json", "src/.DS_Store"):
        sandbox.write(name, (sandbox.read(name) if "src" not in name else "") + "\n\n")
    assert calls_after(sandbox) == 0
    for name in ("workflows/application.py", ".dynamic-workflows/prompt.md"):
        sandbox.write(name, "LIMIT = 22")
        assert calls_after(sandbox) == 1


def test_staging_and_committing_are_changes_to_an_agent_that_reports_nothing(sandbox):
    sandbox.workflow(WHOLE)
    sandbox.commit()
    sandbox.write("a.py", "x")
    assert calls_after(sandbox) == 1
    for command in (["add", "a.py"], ["commit", "-qm", "one"], ["commit", "-qm", "two", "--amend"]):
        sandbox.git(*command)
        assert calls_after(sandbox) == 1
    sandbox.edit(FLOW, "@once", "# a remark\n@once")
    sandbox.commit()
    assert calls_after(sandbox) == 0


def test_what_a_step_or_a_plugin_writes_is_no_change_until_someone_else_edits_it(sandbox):
    sandbox.write(
        "conftest.py",
        """
        import os, pathlib

        def pytest_unconfigure():
            if "PYTEST_XDIST_WORKER" not in os.environ:
                pathlib.Path("plugin.tmp").write_text(os.urandom(8).hex())
                os.replace("plugin.tmp", "plugin.txt")
        """,
    )
    sandbox.workflow(
        WHOLE
        + """
    @gather(notes=ask)
    def summary(notes):
        with open("REVIEW.md", "a") as file:
            file.write(notes[0])
    """
    )
    assert [calls_after(sandbox) for _ in range(3)] == [1, 0, 0]
    sandbox.write("REVIEW.md", "typed by the user")
    assert [calls_after(sandbox) for _ in range(2)] == [1, 0]


def test_a_file_that_a_step_writes_counts_for_a_call_that_names_its_folder(sandbox):
    sandbox.write("made/keep", "")
    sandbox.workflow("""
        @once
        def ask(agent):
            with open("made/data", "w") as file:
                file.write(param("text", "old"))
            return agent("a", "read made/data", inputs=["made"])
    """)
    assert calls_after(sandbox) == 1
    sandbox.run("--wf-set=text=new")
    assert sandbox.items()["ask"]["results"] == ["new"]


def test_an_own_edit_is_a_change_once_it_is_committed_but_never_to_lf(sandbox):
    sandbox.write("a.txt", "BAD\n")
    sandbox.workflow("""
        @once
        def review(agent):
            return "a.txt" if "BAD" in agent("a", "read a.txt", inputs=["a.txt"]) else None

        @each(file=review)
        def fix(file, agent):
            agent("a", f"write {file} good", may_write=[file])

        @gather(bugs=review)
        def gate(bugs):
            assert not bugs
    """)
    sandbox.commit()
    assert [calls_after(sandbox) for _ in range(2)] == [2, 0]
    sandbox.commit()
    assert calls_after(sandbox, "--lf") == 0
    assert (sandbox.run().ret, sandbox.new_calls()) == (0, 1)


READS_A_FILE = """
    import os

    @pytest.fixture(scope="session")
    def banned():
        return os.path.getsize(param("file", ""))

    @each(word=["a", "b"])
    def review(word, agent, banned):
        assert agent("a", f"say {word}", inputs=[]) == "a" or not banned
        return word

    @gather(words=review)
    def gate(words):
        return list(words)
"""


@pytest.mark.parametrize("file", ["banned.txt", "ignored.csv"])
def test_lf_runs_the_python_again_once_any_file_has_changed(sandbox, file):
    sandbox.write(".gitignore", "*.csv")
    sandbox.write(file, "")
    sandbox.workflow(READS_A_FILE)
    option = f"--wf-set=file={file}"
    assert (sandbox.run(option).ret, sandbox.new_calls()) == (0, 2)

    assert sandbox.run("--lf", option).ret == 0
    item = sandbox.items()["review[b]"]
    files = [item["calls"][0][name] for name in ("prompt_file", "answer_file")]
    assert item["carried"]
    assert [sandbox.read(sandbox.folder() / name).strip() for name in files] == ["say b", "b"]

    sandbox.write(file, "b")
    assert (sandbox.run("--lf", option).ret, sandbox.new_calls()) == (1, 0)


def test_a_selection_replays_the_other_items_after_a_change_and_pays_for_none(sandbox):
    for name in "abc":
        sandbox.write(f"src/{name}", name)
    sandbox.workflow("""
        @each(file=files("src/*"))
        def review(file, agent, shell):
            if file == "src/c":
                shell("true")
            hint = "" if file == "src/b" else open("hint").read()
            return agent("a", f"read {file}\\nsay {hint}", inputs=[file])

        @gather(seen=review)
        def gate(seen): ...
    """)
    sandbox.write("hint", "xy")
    assert calls_after(sandbox) == 3
    sandbox.write("hint", "zy")

    assert sandbox.pytest(f"{FLOW}::review[src/b]").ret == 0
    assert sandbox.new_calls() == 0
    assert list(sandbox.statuses().values()) == ["deselected", "passed", "deselected", "partial"]

    sandbox.write("hint", "xy")
    sandbox.write("unrelated", "")
    assert sandbox.pytest(f"{FLOW}::review[src/b]").ret == 0
    assert sandbox.new_calls() == 0
    assert list(sandbox.statuses().values()) == ["passed", "passed", "deselected", "partial"]


@pytest.mark.parametrize("mode", [()], ids=["alone"])
def test_calls_that_name_the_same_files_share_one_list_of_them(sandbox):
    for number in range(200):
        sandbox.write(f"src/{number}", str(number))
    sandbox.workflow("""
        ALL = files("src/*")

        @each(file=ALL[:40])
        def review(file, agent):
            agent("a", "say fine", inputs=ALL)
    """)
    assert [calls_after(sandbox) for _ in range(2)] == [40, 0]
    sandbox.write("src/199", "changed")
    assert calls_after(sandbox, "--lf") == 40
    assert json.dumps(sandbox.items()).count("src/199 changed") == 40
    with closing(
        sqlite3.connect(sandbox.root / ".pytest_cache/d/dynworkflow/journal.sqlite")
    ) as db:
        for table in ("answers", "items"):
            assert db.execute(f"SELECT max(length(body)) FROM {table}").fetchone()[0] < 1000
        assert db.execute("SELECT sum(length(data)) FROM chunks").fetchone()[0] < 40_000
