"""The journal's backup, with hard links and on a file system that has none."""

import errno
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from pytest_dynworkflow.journal import database
from pytest_dynworkflow.journal.backup import JournalBackup, backup_of
from pytest_dynworkflow.journal.cache import JobCache
from pytest_dynworkflow.journal.store import Journal, count_answers, merge, prune
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.model.places import RUNS, state_folder
from pytest_dynworkflow.project.project import Project
from tests.journal.runs import JOURNAL, ask, run


@pytest.fixture(params=["linked", "copied"])
def either_way(request, monkeypatch):
    def refuse(self, target):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    if request.param == "copied":
        monkeypatch.setattr(Path, "hardlink_to", refuse)


def backup(root):
    return JournalBackup(root, root / JOURNAL)


def paid_for(root, *items, **options):
    with run(root, backup=backup(root), **options) as cache:
        return [item for item in items if ask(cache, item, inputs=[])]


def clean(root):
    shutil.rmtree((root / JOURNAL).parent)


def state(root):
    folders = [state_folder(root, "journals"), (root / JOURNAL).parent]
    return {path: path.read_bytes() for folder in folders for path in folder.glob("*")}


def test_a_deleted_journal_comes_back_as_one_file(root, either_way):
    paid_for(root, "a")
    clean(root)
    assert paid_for(root, "a", "b") == ["b"]
    assert [path.name for path in (root / JOURNAL).parent.iterdir()] == ["journal.sqlite"]
    assert count_answers(root / JOURNAL) == 2


def test_cleaning_under_two_open_journals_loses_nothing(root, either_way):
    with run(root, backup=backup(root)) as first:
        ask(first, "before", inputs=[])
        clean(root)
        assert paid_for(root, "other") == ["other"]
        ask(first, "after", inputs=[])
        clean(root)
    assert count_answers(root / JOURNAL) == 3
    clean(root)
    assert paid_for(root, "before", "other", "after") == []


def test_a_restored_journal_and_the_backup_become_one(root, tmp_path, either_way):
    elsewhere = shutil.copytree(root, tmp_path / "elsewhere")
    paid_for(elsewhere, "theirs")
    paid_for(root, "ours")
    (elsewhere / JOURNAL).replace(root / JOURNAL)
    before = state(root)
    assert paid_for(root, "ours", "theirs", read_only=True) == []
    assert state(root) == before
    paid_for(root)
    clean(root)
    assert paid_for(root, "ours", "theirs") == []


def test_a_journal_that_is_restored_over_a_live_one_gets_neither_its_log_nor_its_say(
    root, tmp_path
):
    with closing(Journal.open(tmp_path / "older")) as older:
        older.table("landings").put("item", b"older")
    with closing(Journal.open(root / JOURNAL, backup=backup(root))) as live:
        live.table("landings").put("item", b"later")
        ask(JobCache(live, Project(root), "flow.py", [], None))
        (tmp_path / "older").replace(root / JOURNAL)
        with closing(Journal.open(root / JOURNAL, backup=backup(root))) as journal:
            assert (journal.table("landings").get("item"), journal.notices) == (b"later", [])
    assert count_answers(root / JOURNAL) == 1


def test_reading_a_deleted_journal_writes_nothing(root, either_way):
    paid_for(root, "a")
    clean(root)
    before = state(root)
    assert paid_for(root, "a", read_only=True) == []
    assert state(root) == before


def test_pruning_and_merging_reach_the_backup(root, tmp_path, either_way):
    with run(root, backup=backup(root)) as cache:
        ask(cache, text="a telling answer", inputs=[])
    saved = shutil.copy(root / JOURNAL, tmp_path / "saved")
    clean(root)
    assert prune(root / JOURNAL, backup(root), unused_days=0) == 1
    assert not any(b"telling" in content for content in state(root).values())
    clean(root)
    assert merge(root / JOURNAL, [saved], backup=backup(root)) == 1
    clean(root)
    assert count_answers(root / JOURNAL, backup(root)) == 1


def test_a_damaged_journal_in_its_place_costs_nothing(root, either_way):
    paid_for(root, "a")
    (root / JOURNAL).unlink()
    (root / JOURNAL).write_bytes(b"not a database" * 100)
    assert paid_for(root, "a") == []


def test_a_damaged_backup_is_set_aside_once(root, either_way):
    paid_for(root, "a")
    clean(root)
    backup(root).path.write_bytes(b"not a database" * 100)
    assert paid_for(root, "a") == ["a"]
    clean(root)
    assert paid_for(root, "a") == []


def test_a_backup_from_a_newer_version_is_named(root):
    paid_for(root, "a")
    with closing(sqlite3.connect(root / JOURNAL)) as connection:
        connection.execute(f"PRAGMA user_version = {database.VERSION + 1}")
    clean(root)
    with pytest.raises(SetupError, match=backup(root).path.name):
        paid_for(root, "a")


def test_only_a_journal_that_cleaning_reaches_has_a_backup(root, tmp_path):
    cache = tmp_path / "cache"
    journals = [root / "shards/1", root / "shards/2", cache / "journal"]
    assert len({backup_of(root, journal, cache).path for journal in journals}) == 3
    assert backup_of(root, tmp_path / "journal", cache) is None


def test_each_checkout_and_each_project_in_it_has_its_own_state(root, tmp_path):
    linked = tmp_path / "linked"
    subprocess.run(["git", "worktree", "add", "-q", "--detach", linked], cwd=root, check=True)
    folders = {state_folder(each, "journals") for each in (root, root / "inner", linked)}
    assert len(folders) == 3
    assert all(folder.is_relative_to(root / ".git") for folder in folders)
    copy = shutil.copytree(linked, tmp_path / "copy")
    assert state_folder(copy, "journals").parent == copy / RUNS


@pytest.mark.parametrize("git", ["absent", "read-only"])
def test_without_a_git_directory_to_write_the_state_is_in_the_project(root, monkeypatch, git):
    if git == "absent":
        shutil.rmtree(root / ".git")
    else:  # permissions do not bind root
        monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != ".git")
    paid_for(root, "a")
    clean(root)
    assert backup(root).path.is_relative_to(root / RUNS)
    moved = root.rename(root.with_name("moved"))
    assert paid_for(moved, "a") == []
