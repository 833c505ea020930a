"""The journal of 91ea0bb, which is of format 1, is purged of secrets and loses nothing else."""

import multiprocessing
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from pytest_dynworkflow.journal import database, store
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.secrets import Mask
from tests.released import layout
from tests.released.layout import EDIT, REVIEW
from tests.support.stored import stored_forms

JOURNAL = ".pytest_cache/d/dynworkflow/journal.sqlite"
# Texts of the recorded journal, which stand for secrets that it did not know of.
SECRETS = {"LINE_KEY": "one more line", "FILE_KEY": "deleted.txt", "DEPLOY_TOKEN": layout.TOKEN}
DROPPED = b"a-value-in-a-row-that-was-deleted"
KEPT_TABLES = "answers", "edits", "chunks", "shelves"


@pytest.fixture
def journal(tmp_path):
    path = tmp_path / "old" / "journal.sqlite"
    path.parent.mkdir()
    path.write_bytes(layout.load(layout.WRITTEN)[JOURNAL])
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("INSERT INTO shelves VALUES ('t', 'k', ?)", (DROPPED * 1000,))
        connection.execute("DELETE FROM shelves WHERE name = 't'")
    assert secrets_in(path) == [DROPPED, b"one more line", b"deleted.txt"]
    return path


def secrets_in(journal):
    stored = stored_forms(journal.parent)
    return [text for text in (DROPPED, *map(str.encode, SECRETS.values())) if text in stored]


def rows_of(path, **options):
    with closing(Journal.open(path, mask=Mask(SECRETS), **options)) as journal:
        tables = {name: sorted(journal.read(f"SELECT * FROM {name}")) for name in KEPT_TABLES}
        return tables | {"heads": sorted(journal.read("SELECT id, head FROM items"))}


def version_of(path):
    with database.open_for_reading(path) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_answers_and_landings_outlive_the_purge(released):
    released.sandbox.write(".git/info/exclude", ".env\n")
    released.sandbox.write(".env", "LINE_KEY=one more line\nFILE_KEY=deleted.txt\n")
    files = released.files()
    assert released.run(EDIT, exit_code=0) == []
    assert released.run(REVIEW, exit_code=1) == []
    assert released.files() == files
    assert version_of(released.root / JOURNAL) == 2
    assert secrets_in(released.root / JOURNAL) == []


def test_the_files_are_clean_as_soon_as_the_journal_is_open(journal):
    shutil.copy(journal, f"{journal}.damaged-1")
    with closing(Journal.open(journal, mask=Mask(SECRETS))) as opened:
        assert secrets_in(journal) == []
        assert opened.read("SELECT DISTINCT body FROM items") == [(None,)]


def upgrade_until_killed(path, statements):
    connect = database._connect
    seen = set()

    def count(statement):
        # SQLite also reports the statements that a VACUUM runs, one for each table and index.
        seen.add(statement)
        if len(seen) > statements:
            os._exit(9)

    def connect_and_count(uri):
        connection = connect(uri)
        connection.set_trace_callback(count)
        return connection

    database._connect = connect_and_count
    Journal.open(path, mask=Mask(SECRETS))
    os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_at_any_point_loses_nothing(journal, tmp_path):
    before = rows_of(journal, read_only=True)
    for statements in range(1, 200, 3):
        path = shutil.copytree(journal.parent, tmp_path / str(statements)) / journal.name
        process = multiprocessing.get_context("fork").Process(
            target=upgrade_until_killed, args=(path, statements)
        )
        process.start()
        process.join()
        assert rows_of(path) == before
        assert (version_of(path), secrets_in(path)) == (2, [])
        if process.exitcode == 0:
            break
    assert statements > 20
    assert process.exitcode == 0


def test_merging_leaves_the_source_as_it_is_and_brings_no_secret(journal, tmp_path):
    content = journal.read_bytes()
    target = tmp_path / "new" / "journal.sqlite"
    store.merge(target, [journal], mask=Mask(SECRETS))
    assert secrets_in(target) == []
    merged = rows_of(target)
    assert merged == rows_of(journal, read_only=True) | {"shelves": []}
    assert layout.read_files(journal.parent) == {journal.name: content}


def test_a_plan_leaves_the_journal_as_it_is(released):
    content = (released.root / JOURNAL).read_bytes()
    assert released.run(REVIEW, "--wf-plan", exit_code=0) == []
    assert (released.root / JOURNAL).read_bytes() == content


def test_pruning_purges_what_has_become_a_secret(journal):
    Journal.open(journal, mask=Mask({})).close()
    assert secrets_in(journal)
    assert store.prune(journal, unused_days=100_000, mask=Mask(SECRETS)) == 0
    assert secrets_in(journal) == []


def test_a_head_with_an_id_that_was_cut_inside_a_secret_is_sealed(journal):
    before = rows_of(journal, read_only=True)["heads"]
    mask = Mask({"KEY": "approve[README.txt-and-what-was-cut-off"})
    with closing(Journal.open(journal, mask=mask)) as opened:
        assert sorted(opened.read("SELECT id, head FROM items")) == before
    assert b"approve[README" not in stored_forms(journal.parent)
