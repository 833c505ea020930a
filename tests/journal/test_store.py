import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from pytest_dynworkflow.journal import upkeep
from pytest_dynworkflow.journal.cache import Hit, JobCache
from pytest_dynworkflow.journal.outcomes import ItemSummary
from pytest_dynworkflow.journal.store import Journal, count_answers, merge, prune
from pytest_dynworkflow.model.answers import Answer, DeclaredInputs
from pytest_dynworkflow.model.calls import Trace, Usage
from pytest_dynworkflow.model.edits import Edit
from pytest_dynworkflow.model.errors import SetupError, WorkflowError
from pytest_dynworkflow.project.project import Project
from tests.journal.runs import (
    JOURNAL,
    PASSED,
    PAYLOAD,
    ask,
    ask_once,
    carry,
    keep,
    key,
    run,
    start_run,
)
from tests.project.folders import write


def sql(root, statement):
    with closing(sqlite3.connect(root / JOURNAL, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def on_disk(root):
    return {path.name: path.read_bytes() for path in (root / JOURNAL).parent.iterdir()}


def test_an_answer_comes_back_exactly(root):
    edit = Edit(b"\n\0\xff", ["é\udcff"])
    answer = Answer("\ud83d\ude00\0\né", Usage(1, None, 3, 0.1, True), edit, ["x"])
    with run(root) as cache:
        cache.record(
            cache.look_up(key("\udcff"), DeclaredInputs()).pending, answer, Trace(["\udcff"])
        )
    with run(root) as cache:
        assert cache.look_up(key("\udcff"), DeclaredInputs()).answer == answer
    assert list(on_disk(root)) == ["journal.sqlite"]


def test_a_kill_loses_nothing_and_reading_changes_nothing(root):
    with run(root, read_only=True) as cache:
        ask(cache)
    assert not (root / JOURNAL).parent.exists()
    assert start_run(root, "ask(cache); kill()").wait()
    for _ in ("with the log of the killed run", "after a clean end"):
        before = on_disk(root)
        with run(root, read_only=True) as cache:
            assert [ask(cache), ask(cache, "other")] == ["", "new item"]
        assert count_answers(root / JOURNAL) == 1
        assert on_disk(root) == before
        assert ask_once(root) == ""


def test_two_runs_at_once(root):
    lines = [f"for n in range(150): ask(cache, f'{name}{{n}}')" for name in "ab"]
    assert [child.wait() for child in [start_run(root, line) for line in lines]] == [0, 0]
    with run(root) as cache:
        assert {ask(cache, f"{name}{n}") for name in "ab" for n in range(150)} == {""}


def test_a_damaged_journal_is_set_aside(root):
    write(root, {JOURNAL: b"not a database" * 100})
    with closing(Journal.open(root / JOURNAL)) as journal:
        assert "set aside" in journal.notices[0]
    assert b"not a database" * 100 in on_disk(root).values()
    assert [ask_once(root), ask_once(root)] == ["new item", ""]


def test_damage_that_shows_during_a_run_costs_only_what_it_hit(root):
    ask_once(root)
    ((page, size),) = sql(
        root, "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'items'"
    )
    with (root / JOURNAL).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    with closing(Journal.open(root / JOURNAL)) as journal:
        cache = JobCache(journal, Project(root), "flow.py", [], repeater=None)
        assert not journal.notices
        cache.begin_item("item", "parent")
        assert "set aside" in journal.notices[0]
        assert ask(cache) == ""
    assert len(on_disk(root)) == 2


def test_an_altered_answer_is_never_served(root):
    ask_once(root, text="verdict: safe")
    write(root, {JOURNAL: (root / JOURNAL).read_bytes().replace(b": safe", b": evil")})
    assert ask_once(root) != ""


@pytest.mark.parametrize(
    ("pragma", "message"),
    [
        ("user_version = 9", r"journal.sqlite was written by a newer"),
        ("application_id = 1", "anoth"),
    ],
)
def test_a_file_that_is_not_ours_to_change_is_refused(root, pragma, message):
    ask_once(root)
    sql(root, f"PRAGMA {pragma}")
    before = on_disk(root)
    with pytest.raises(SetupError, match=message):
        Journal.open(root / JOURNAL)
    assert on_disk(root) == before


def test_an_unwritable_place_is_announced(root):
    with closing(Journal.open(root / "a.py/journal")) as journal:
        assert "cannot be kept" in journal.notices[0]
        cache = JobCache(journal, Project(root), "flow.py", [], repeater=None)
        assert [ask(cache), ask(cache)] == ["new item", ""]


def test_a_full_disk_is_a_clear_error(root):
    with closing(Journal.open(root / JOURNAL)) as journal:
        cache = JobCache(journal, Project(root), "flow.py", [], repeater=None)
        ask(cache)
        journal.read("PRAGMA max_page_count = 1")
        with pytest.raises(WorkflowError, match=r"disk is full\. Free some space"):
            ask(cache, "large", text="x" * 100_000)
    assert ask_once(root) == ""


def test_secrets_are_restored_but_never_stored(root, monkeypatch):
    def read_back():
        with closing(Journal.open(root / JOURNAL)) as journal:
            cache = JobCache(journal, Project(root), "flow.py", [], repeater=None)
            lookup = cache.look_up(key(), DeclaredInputs([], []))
            found = lookup.answer if isinstance(lookup, Hit) else None
            return found, carry(cache, secret), journal.table("s").get(secret)

    secret = 'hunter2"hunter2é'
    monkeypatch.setenv("SERVICE_TOKEN", secret)
    answer = Answer(f"{secret} {json.dumps(secret)}", edit=Edit(secret.encode()), denied=[secret])
    payload = json.dumps(json.dumps(secret))
    with closing(Journal.open(root / JOURNAL)) as journal:
        cache = JobCache(journal, Project(root), "flow.py", [], repeater=None)
        cache.record(cache.look_up(key(), DeclaredInputs([], [])).pending, answer, Trace())
        keep(cache, secret, ItemSummary("passed", False, secret, 0, []), payload)
        journal.table("s").put(secret, secret.encode())
    assert b"hunter2" not in (root / JOURNAL).read_bytes()
    assert read_back() == (answer, payload, secret.encode())
    monkeypatch.setenv("SERVICE_TOKEN", "another value")
    assert read_back() == (None, None, None)
    monkeypatch.delenv("SERVICE_TOKEN")
    assert read_back() == (None, None, None)


def test_tables_are_separate():
    with closing(Journal.open(None)) as journal:
        table = journal.table("one")
        for name in "cba":
            table.put(name, name.encode())
        table.delete("b")
        assert table.items() == [("a", b"a"), ("c", b"c")]
        assert journal.table("two").get("a") is None


def test_growth_is_bounded(root, monkeypatch):
    with run(root) as cache:
        ask(cache, "old")
        for n in range(12):
            write(root, {"a.py": str(n)})
            ask(cache, inputs=["a.py"])
    assert count_answers(root / JOURNAL) == 1 + upkeep.MOST_ANSWERS_PER_CALL
    for table in ("answers", "trees"):
        sql(root, f"UPDATE {table} SET used = used - 40")
    monkeypatch.setattr(upkeep, "MOST_BYTES", 0)
    assert ask_once(root, inputs=["a.py"]) == ""
    assert count_answers(root / JOURNAL) == 1
    assert sql(root, "SELECT count(*) FROM trees") == [(1,)]  # the project as it is now


def test_prune_keeps_what_was_replayed_or_carried(root):
    with run(root) as cache:
        for name in ("replayed", "carried", "unused"):
            ask(cache, name)
            keep(cache, name, PASSED)
    for table in ("answers", "items", "trees"):
        sql(root, f"UPDATE {table} SET used = used - 40")
    with run(root) as cache:
        ask(cache, "replayed")
        carry(cache, "carried")
    assert prune(root / JOURNAL, unused_days=30) == 1
    assert [ask_once(root, name) for name in ("replayed", "carried")] == ["", ""]
    assert prune(root / JOURNAL, unused_days=0) == 2


def test_a_changed_file_adds_little_to_the_stored_trees(root):
    ask_once(write(root, {f"many/{n}": str(n) for n in range(1500)}))
    before = len(sql(root, "SELECT id FROM chunks"))
    assert ask_once(write(root, {"many/700": "other"})) == "many/700 changed"
    assert before > 3
    assert len(sql(root, "SELECT id FROM chunks")) == before + 1


def test_shards_merge(root, tmp_path):
    shards = [shutil.copytree(root, tmp_path / name) for name in "12"]
    for shard in shards:
        with run(shard) as cache:
            ask(cache, shard.name)
            keep(cache, shard.name, PASSED)
            with cache.own_edit([shard.name]):
                write(shard, {shard.name: "landed"})
    sources = [shard / JOURNAL for shard in shards]
    assert [merge(root / JOURNAL, sources) for _ in range(2)] == [2, 0]
    with run(write(root, dict.fromkeys("12", "landed"))) as cache:
        assert [(ask(cache, n), carry(cache, n)) for n in "12"] == [("", PAYLOAD)] * 2
    for bad, message in {"absent": "no journal at", "flow.py": "cannot merge"}.items():
        write(root, {"flow.py": "text" * 100})
        with pytest.raises(SetupError, match=message):
            merge(root / JOURNAL, [root / bad])
