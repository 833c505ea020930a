import errno
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pytest_dynworkflow.landing import records
from pytest_dynworkflow.landing.undo import undo
from pytest_dynworkflow.landing.writer import Writer
from pytest_dynworkflow.model.edits import Base, Edit, Verification
from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.workspace.store import CopyStore
from tests.workspace.scene import LINES, WORKFLOW, contents, git, text, write

TOP = LINES.replace("line 1\n", "top\n")
BOTTOM = LINES.replace("line 18\n", "bottom\n")
BOTH = TOP.replace("line 18\n", "bottom\n")
WIDE = {"a.txt": TOP, "b.txt": None, "new/deep/file": "n\n", "src/c.txt": "C\n"}


def test_an_edit_lands_exactly_stages_nothing_and_can_be_undone(root, new_run):
    write(root, {"secret": "s\r\n", "tool": "t", "file": "f", "folder/inner": "i"})
    (root / "secret").chmod(0o600)
    before, repository = contents(root), contents(root / ".git")
    run = new_run()
    base, copy = run.start("x")
    write(copy.path, {"secret": b"\xe9\r\n", "file": None, "folder/inner": None} | WIDE)
    (copy.path / "folder").rmdir()
    write(copy.path, {"file/now": "a folder", "folder": "now a file"})
    (copy.path / "tool").chmod(0o755)
    (copy.path / "link").symlink_to("src")

    assert run.land(("x", base, copy.edit(), Verification())) == ["applied"]

    assert contents(root) == contents(copy.path)
    in_git = contents(root / ".git")
    assert {p: in_git[p] for p in in_git if not p.startswith("dynworkflow/")} == repository
    assert b".dynamic-workflows" not in git(root, "status", "--porcelain")
    assert undo(root, WORKFLOW).restored == copy.edit().files
    assert contents(root) == before
    assert not (root / "new").exists()
    with pytest.raises(SetupError, match="no run has edits to undo"):
        undo(root, None)


def test_hunks_apart_both_land_and_a_clash_lands_nothing(root, new_run):
    run = new_run()
    top = run.propose("top", {"a.txt": TOP})
    bottom = run.propose("bottom", {"a.txt": BOTTOM})
    clash = run.propose("clash", {"a.txt": TOP.replace("top", "other"), "b.txt": "B\n"})
    assert run.land(top, bottom, clash) == ["applied", "applied", "conflict"]
    assert "a.txt" in run.landings[2].message
    assert (text(root / "a.txt"), text(root / "b.txt")) == (BOTH, "b\n")


@pytest.mark.parametrize(
    "typed", [{"a.txt": "mine\n"}, {"b.txt": "mine\n"}, {"new": "mine\n"}, {"src/c.txt": None}]
)
def test_what_the_user_typed_meanwhile_is_never_overwritten(root, new_run, typed):
    run = new_run()
    proposal = run.propose("x", WIDE)
    write(root, typed)
    before = contents(root)
    assert run.land(proposal) == ["conflict"]
    assert contents(root) == before


def test_nothing_lands_through_a_link_or_in_the_repository(root, new_run, tmp_path):
    (tmp_path / "outside").mkdir()
    run = new_run()
    proposals = [run.propose(name, {f"{name}/file": "x\n"}) for name in ("out", "inner")]
    patch = proposals[0][2].patch
    for path in (b"../outside/file", b".git/config2", b"src/.GIT/x", os.fsencode(tmp_path / "f")):
        proposals.append(
            (str(path), Base(), Edit(patch.replace(b"out/file", path), ["x"]), Verification())
        )
    base, copy = run.start("link")
    (copy.path / "link").symlink_to("../outside")
    proposals.append(("link", base, copy.edit(), Verification()))
    (root / "out").symlink_to(tmp_path / "outside")
    (root / "inner").symlink_to(".git")
    before = contents(root, skip=())

    assert set(run.land(*proposals)) == {"conflict"}

    assert contents(root, skip=()) == before
    assert not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("failing", [1, 2, 4])
def test_a_full_disk_lands_nothing(root, new_run, monkeypatch, call, failing):
    before = contents(root)
    run = new_run()
    proposal = run.propose("x", WIDE)
    real, calls = getattr(os, call), []

    def fill(*args):
        calls.append(args)
        if len(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*args)

    monkeypatch.setattr(os, call, fill)
    assert run.land(proposal) == ["conflict"]
    assert "No space left" in run.landings[0].message
    assert contents(root) == before


KILLED = f"""
import os, pathlib, sys
from pytest_dynworkflow.model.edits import Verification
from tests.workspace.scene import Run, KeyValueTable
run = Run(pathlib.Path(sys.argv[1]), KeyValueTable(), "killed")
proposal = run.propose("x", {WIDE!r})
left = [int(sys.argv[2])]
def watch(event, args):
    if event == "os.rename" and str(args[1]).startswith(sys.argv[1]):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
run.land(proposal)
"""


@pytest.mark.parametrize("renames", [1, 2, 4, 5])
def test_a_kill_while_landing_leaves_all_or_nothing_after_repair(root, new_run, renames):
    before = contents(root)
    command = [sys.executable, "-c", KILLED, root, str(renames)]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL

    with closing(CopyStore(root)) as store:
        notices = Writer(root, store).repair()

    run = new_run()
    is_whole = renames == 5
    assert (contents(root) == before) != is_whole
    assert bool(notices) == (renames in (2, 4))
    assert run.land(run.propose("x", WIDE)) == ["already applied" if is_whole else "applied"]
    undo(root, None)
    assert contents(root) == before


def test_undo_keeps_an_item_whole_if_one_of_its_files_changed(root, new_run):
    run = new_run()
    run.land(run.propose("first", {"a.txt": TOP}))
    run.land(run.propose("second", {"a.txt": BOTH}))
    run.land(run.propose("pair", {"b.txt": "B\n", "src/c.txt": "C\n"}))
    write(root, {"b.txt": "typed\n"})

    result = undo(root, WORKFLOW, "run-0")

    assert (result.restored, result.refused) == (["a.txt"], {"pair": ["b.txt"]})
    assert [text(root / name) for name in ("a.txt", "b.txt", "src/c.txt")] == [
        LINES,
        "typed\n",
        "C\n",
    ]
    write(root, {"b.txt": "B\n"})
    assert undo(root, None).restored == ["b.txt", "src/c.txt"]


def test_undo_keeps_what_was_typed_between_two_landings(root, new_run):
    run = new_run()
    run.land(run.propose("first", {"b.txt": "1\n"}))
    write(root, {"b.txt": "typed\n"})
    run.land(run.propose("second", {"b.txt": "2\n"}))
    assert undo(root, None).refused == {"first": ["b.txt"]}
    assert text(root / "b.txt") == "typed\n"


def test_undo_goes_back_run_by_run_as_far_as_records_are_kept(root, new_run, monkeypatch):
    monkeypatch.setattr(records, "MOST_RUNS", 2)
    for number in range(3):
        run = new_run()
        run.land(run.propose(f"item{number}", {"b.txt": str(number)}))
    run.close()
    with pytest.raises(SetupError, match=r"these have: .*run-2.*run-1\)$"):
        undo(root, WORKFLOW, "run-0")
    assert [undo(root, None).run_id for _ in range(2)] == ["run-2", "run-1"]
    assert text(root / "b.txt") == "0"


def test_without_apply_only_the_items_downstream_see_an_edit(root, new_run):
    before = contents(root, skip=())
    run = new_run(apply=False)
    assert run.land(run.propose("one", {"a.txt": TOP})) == ["patch only"]
    run.land(run.propose("two", {"a.txt": BOTH, "b.txt": None}, upstream=["one"]))

    _, downstream = run.start("three", upstream=["two"])

    assert text(downstream.path / "a.txt") == BOTH
    assert not (downstream.path / "b.txt").exists()
    assert text(run.start("apart")[1].path / "a.txt") == LINES
    assert contents(root, skip=()) == before


def test_a_remote_checkout_is_brought_the_landings_and_its_edits_merge(root, new_run, pool_for):
    git(root.parent, "clone", "-q", root, "far")
    run = new_run()
    run.pool = pool_for(root.parent / "far", remote=True)
    top = run.propose("top", {"a.txt": TOP, "b.txt": None}, remote=True)
    bottom = run.propose("bottom", {"a.txt": BOTTOM}, remote=True)
    assert run.land(top) + run.land(bottom) == ["applied", "applied"]
    assert text(root / "a.txt") == BOTH
    for sent in (["a.txt", "b.txt"], []):
        base, copy = run.start("later", remote=True)
        assert contents(copy.path) == contents(root)
        assert [file.path for file in (*base.files, *base.landed)] == sent


def test_undo_does_not_claim_to_keep_an_edit_that_is_gone(root, new_run):
    run = new_run()
    run.land(run.propose("pair", {"a.txt": TOP, "b.txt": "B\n"}))
    write(root, {"a.txt": "typed\n" + LINES})
    result = undo(root, None)
    assert (result.restored, result.refused) == (["b.txt"], {})
    assert text(root / "a.txt") == "typed\n" + LINES


def test_two_new_links_cannot_lead_outside_together(root, new_run):
    run = new_run()
    base, copy = run.start("x")
    (copy.path / "src/up").symlink_to("..")
    (copy.path / "out").symlink_to("src/up/..")
    assert run.land(("x", base, copy.edit(), Verification())) == ["conflict"]
