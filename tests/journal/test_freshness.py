import os
import shutil
import time
from dataclasses import replace

import pytest

from pytest_dynworkflow.journal.cache import JobCache
from pytest_dynworkflow.journal.file_times import next_tick
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.answers import Answer, DeclaredInputs
from pytest_dynworkflow.model.calls import UNTRACED, Probe, Search, Trace
from pytest_dynworkflow.project.project import Project
from tests.journal.runs import JOURNAL, PASSED, PAYLOAD, ask, ask_once, carry, keep, key, run
from tests.project.folders import git, write


@pytest.mark.parametrize(
    ("options", "harmless", "harmful"),
    [
        ({}, ["flow.py", "other_flow.py", "build/x", ".coverage", "__pycache__/x"], "new/d.py"),
        ({"trace": Trace(), "own_files": ["flow.py"]}, ["a.py"], "flow.py"),
        ({"trace": Trace(["a.py", "absent", ".coverage"])}, ["src/b.py", ".coverage"], "absent"),
        ({"trace": Trace(["build/x"])}, ["a.py"], "build/x"),
        ({"trace": Trace(["src"])}, ["a.py"], "src/c.txt"),
        ({"trace": Trace([], [Search("src", "*.py")])}, ["a.py", "src/c.txt"], "src/x/y.py"),
        ({"trace": Trace([], [Search("a.py")])}, ["src/b.py"], "a.py"),
        ({"trace": Trace([], [Search("/")])}, [], "a.py"),
        ({"inputs": ["./a.py"]}, ["src/b.py"], "a.py"),
        ({"inputs": [], "trace": replace(UNTRACED, files=["a.py"])}, ["src/b.py"], "a.py"),
        ({"inputs": ["a.py"], "trace": Trace([], [Search("src")])}, ["new"], "src/b.py"),
        ({"inputs": ["a.py", "misspelt"]}, [], "src/b.py"),
        ({"trace": Trace([".dynamic-workflows/rule"])}, ["a.py"], ".dynamic-workflows/rule"),
        ({"inputs": ["src/"]}, ["a.py"], "src/new"),
        ({"inputs": ["**/*.txt"]}, ["src/b.py"], "new.txt"),
    ],
)
def test_what_an_answer_depends_on(root, options, harmless, harmful):
    assert ask_once(root, **options) == "new item"
    write(root, dict.fromkeys(harmless, "edited"))
    assert ask_once(root, **options) == ""
    write(root, {harmful: "edited"})
    assert ask_once(root, **options) == f"{harmful} changed"


@pytest.mark.parametrize(
    "options",
    [{"inputs": ["build"]}, {"inputs": ["build/*.o"]}, {"trace": Trace([], [Search("build")])}],
)
def test_an_ignored_folder_counts_once_it_is_named(root, options):
    ask_once(write(root, {"build/x.o": "1"}), **options)
    assert ask_once(root, **options) == ""
    assert ask_once(write(root, {"build/x.o": "2"}), **options).startswith("build/")


def test_why_names_the_part_of_the_key(root):
    ask_once(root, inputs=[])
    with run(root) as cache:
        parts = ("prompt", "schema", "agent", "edits", "rank", "item")
        reasons = [cache.look_up(key(**{part: "x"}), DeclaredInputs([], [])).why for part in parts]
        assert ask(cache, inputs=["a.py"]) == "inputs changed"
    assert reasons == [
        "prompt changed",
        "schema changed",
        "other model",
        "earlier edits changed",
        "new call",
        "new item",
    ]


class Repeater:
    """Finds a probe's result unchanged unless a changed file holds the probe's text."""

    def __init__(self, root):
        self.root = root
        self.asked = []

    def is_same(self, probe, changed, state):
        self.asked.append(changed)
        return not any(probe.how in (self.root / path).read_text("utf-8") for path in changed or ())


def test_a_probe_is_repeated_once_after_a_change_and_decides(root):
    repeater = Repeater(root)
    trace = Trace(probes=[Probe("needle", "result", [Search()])])

    def ask_twice():
        with run(root, repeater) as cache:
            return {ask(cache, name, trace, inputs=[]) for name in "12"}

    assert [ask_twice(), ask_twice(), repeater.asked] == [{"new item"}, {""}, []]
    write(root, {"a.py": "hay", "flow.py": "needle", "build/x": "needle"})
    assert (ask_twice(), repeater.asked) == ({""}, [["a.py"]])
    write(root, {"a.py": "needle"})
    assert ask_twice() == {"a.py changed what a search or command gives"}


@pytest.mark.parametrize(
    "change",
    [
        lambda root: write(root, {"build/ignored": ""}),
        lambda root: git(root, "commit", "-qm", "empty", "--allow-empty"),
    ],
)
def test_a_command_that_may_see_anything_is_repeated_after_changes_that_git_lists_not(root, change):
    repeater = Repeater(root)
    trace = Trace(probes=[Probe("command", "result", [Search()], sees_everything=True)])
    for act in (None, None, change):
        if act:
            act(root)
        with run(root, repeater) as cache:
            ask(cache, trace=trace)
    assert repeater.asked == [None]


def test_an_unchanged_rerun_without_budget_scans_once(root, no_budget, monkeypatch):
    scans, scan = [], Project.snapshot_with_untracked
    monkeypatch.setattr(
        Project, "snapshot_with_untracked", lambda self: scans.append(1) or scan(self)
    )
    for expected in ("new item", ""):
        scans.clear()
        with run(root) as cache:
            assert {ask(cache, str(n)) for n in range(20)} == {expected}
    assert len(scans) == 1


def test_switching_back_to_a_branch_hits(root):
    ask_once(root)
    assert ask_once(write(root, {"a.py": "other"})) == "a.py changed"
    git(root, "checkout", "a.py")
    assert ask_once(root) == ""


def test_a_fresh_answer_supersedes_only_once_it_has_arrived(root):
    ask_once(root, trace=Trace(), text="old")
    with run(root) as cache:
        now = cache.now()
        assert cache.look_up(key(), DeclaredInputs(), fresh=lambda call: now).why == "asked afresh"
        assert cache.look_up(key(), DeclaredInputs()).answer.text == "old"
        ask(cache, trace=Trace(["a.py"]), text="new", fresh=lambda call: now)
        assert ask(cache, fresh=lambda call: now) == ""
        assert cache.look_up(key(), DeclaredInputs()).answer.text == "new"
    assert ask_once(write(root, {"a.py": "other"})) == "a.py changed"


@pytest.mark.parametrize("budget", ["ample_budget", "no_budget"])
@pytest.mark.parametrize(
    "options", [{}, {"inputs": ["src"]}, {"inputs": ["src/b.py"]}, {"trace": Trace(["src/b.py"])}]
)
def test_an_edit_that_is_taken_back_during_the_call_spoils_it(root, request, budget, options):
    def edit_and_revert():
        write(root, {"src/b.py": "x\n"})
        write(root, {"src/b.py": "b\n"})

    request.getfixturevalue(budget)
    with run(root) as cache:
        ask(cache, during=edit_and_revert, **options)
        keep(cache, "item", PASSED)
    with run(root) as cache:
        assert carry(cache, "item") is None
        assert ask(cache, **options) == "src/b.py changed during the call"
    assert ask_once(root, **options) == ""


@pytest.mark.parametrize(
    "options", [{}, {"trace": Trace(["a.py"])}, {"trace": Trace(["a.py"]), "inputs": []}]
)
def test_a_deletion_during_the_call_spoils_it(root, options):
    ask_once(root, during=(root / "a.py").unlink, **options)
    assert ask_once(root, **options) == "a.py changed during the call"


def test_a_new_cache_folder_is_not_taken_for_a_deletion(root):
    options = {"trace": Trace(["AGENTS.md"]), "inputs": []}
    ask_once(root, during=(root / "__pycache__").mkdir, **options)
    assert ask_once(root, **options) == ""


@pytest.mark.parametrize("options", [{}, {"inputs": ["a.py"]}, {"trace": Trace(["a.py"])}])
def test_an_edit_after_the_workspace_was_taken_spoils_the_call(root, options):
    with run(root) as cache:
        since = time.time()
        next_tick()
        write(root, {"a.py": "later"})
        ask(cache, copied_at=since, **options)
    assert ask_once(root, **options) == "a.py changed during the call"


@pytest.mark.parametrize("budget", ["ample_budget", "no_budget"])
def test_a_call_after_a_step_wrote_a_file_rests_on_that_file(root, request, budget):
    request.getfixturevalue(budget)
    with run(root) as cache:
        cache.begin_item("item")
        write(root, {"src/plan.md": "plan"})
        next_tick()
        ask(cache)
    assert ask_once(root) == ""
    (root / "src/plan.md").unlink()
    assert ask_once(root) == "src/plan.md changed"


def test_a_step_may_write_an_ignored_file_and_ask_at_once(root):
    with run(root) as cache:
        cache.begin_item("item")
        for name in "12345":
            write(root, {f"build/{name}": "x"})
            ask(cache, name, Trace([f"build/{name}"]), during=lambda: time.sleep(0.025))
        assert [ask(cache, name) for name in "12345"] == [""] * 5


def test_an_edit_shows_within_the_run(root):
    (root / "empty").mkdir()
    with run(root) as cache:
        ask(cache)
        ask(cache, "named", inputs=["a.py"])
        for content in "123":
            write(root, {"a.py": content})
            assert ask(cache, "named", inputs=["a.py"]) == "a.py changed"
        assert ask(cache) == "a.py changed"
        write(root, {"empty/new": ""})
        assert ask(cache) == "empty/new changed"


def test_the_output_of_an_earlier_run_is_no_change(root):
    journal, project = Journal.open(root / JOURNAL), Project(root)
    project.exclude([root / "first.log"])
    ask(JobCache(journal, project, "flow.py", [], repeater=None))
    journal.close()
    assert ask_once(write(root, {"first.log": "output"})) == ""
    git(root, "add", "first.log")
    assert ask_once(root) == "first.log changed"


def test_a_copy_elsewhere_hits_and_special_files_are_not_read(root, tmp_path):
    def ask_all(top):
        beside = str(top / "beside")
        trace = Trace([str(top / "project/a.py"), beside, str(tmp_path / "pipe"), "/dev/zero"])
        with run(top / "project") as cache:
            return [ask(cache), ask(cache, "t", trace), ask(cache, "i", inputs=[beside])]

    os.mkfifo(tmp_path / "pipe")
    ask_all(write(tmp_path, {"beside": "1"}))
    moved = write(tmp_path / "else/where", {"beside": "1"})
    shutil.copytree(root, moved / "project", copy_function=shutil.copy)
    shutil.rmtree(root)
    (tmp_path / "beside").unlink()
    assert ask_all(moved) == ["", "", ""]
    assert [bool(why) for why in ask_all(write(moved, {"beside": "2"}))] == [False, True, True]


def test_items_are_carried_while_their_calls_hold_and_the_project_is_unchanged(root):
    def carried():
        with run(root, read_only=True) as cache:
            return [name for name in ("own", "call") if carry(cache, name) == PAYLOAD]

    with run(root) as cache:
        for name in ("own", "call"):
            cache.begin_item(name)
        ask(cache, "call", Trace(["src/b.py"]))
        cache.look_up(key("call", rank="1"), DeclaredInputs())
        keep(cache, "own", PASSED)
        keep(cache, "call", PASSED)
        assert cache.holding_outcome("own", "other signature") is None
        assert cache.answers_holding("call") == (1, 2)
    write(root, {"__pycache__/x.pyc": "", "flow.py": "edited"})
    assert carried() == ["own", "call"]
    for path in ("new", "build/ignored"):
        write(root, {path: "edited"})
        assert carried() == []
        (root / path).unlink()
        assert carried() == ["own", "call"]
    write(root, {"src/b.py": "edited"})
    with run(root, read_only=True) as cache:
        assert [bool(cache.holding_outcome(name, "s")) for name in ("own", "call")] == [True, False]


def test_an_item_that_has_got_a_new_answer_is_not_finished(root):
    with run(root) as cache:
        keep(cache, "item", PASSED)
        cache.begin_item("item")
        ask(cache)
        cache.begin_item("first", "parent")
        cache.record(cache.look_up(key("first"), DeclaredInputs()).pending, Answer("x"), UNTRACED)
    with run(root) as cache:
        kept = cache.summaries()
        assert {name: each.status for name, each in kept.items()} == dict.fromkeys(
            ["item", "first"], "running"
        )
        assert (kept["item"].parent, kept["item"].seconds) == ("parent", 1.5)
        assert carry(cache, "item") is None
        assert cache.answers_holding("first") == (1, 1)


def test_a_rerun_that_ends_the_same_writes_nothing(root):
    def written(kept):
        with run(root) as cache:
            connection = cache._journal._connection
            cache.begin_item("item", "parent")
            ask(cache, inputs=["a.py"], trace=Trace())
            keep(cache, "item", kept)
            cache.close()
            return connection.total_changes

    assert written(PASSED) > 0
    assert [written(kept) for kept in (PASSED, replace(PASSED, status="failed"))] == [0, 1]


def test_another_journal_in_the_project_is_no_change(root):
    ask_once(root)
    assert ask_once(write(root, {"fetched/shard-2": (root / JOURNAL).read_bytes()})) == ""


def test_a_placeholder_does_not_hide_that_a_folder_is_ignored(root):
    write(root, {"data/.gitignore": "*.csv\n", "data/x.csv": "1"})
    assert [ask_once(root, inputs=["data"]) for _ in range(2)] == ["new item", ""]
    assert ask_once(write(root, {"data/x.csv": "2"}), inputs=["data"]) == "data/** changed"
