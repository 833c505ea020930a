"""Edits that pass alone and break together never both stay."""

import random
import time

import pytest

from tests.workspace.scene import LINES, KeyValueTable, Run, sh, text, write


@pytest.mark.parametrize("started", ["together", "after the first landed"])
def test_the_later_edit_is_blamed_even_if_its_own_check_holds(root, new_run, started):
    run = new_run()
    first = run.propose("first", {"uses_b": ""}, [sh("cat {workspace}/b.txt")])
    if started != "together":
        run.land(first)
    rest = [run.propose(name, {name: ""}, [sh(f"test -e {name}")]) for name in ("p", "q")]
    rest.insert(1, run.propose("second", {"b.txt": None}, [sh("true")]))

    states = run.land(*([first] if started == "together" else []), *rest)

    assert states[-3:] == ["applied", "broke checks", "applied"]
    assert "the check of first" in run.landings[-2].message
    assert "No such file" in run.landings[-2].message
    assert all((root / name).exists() for name in ("uses_b", "b.txt", "p", "q"))


def test_an_edit_whose_own_check_no_longer_holds_stays_out(root, new_run):
    run = new_run()
    late = run.propose("late", {"uses_b": ""}, [sh("test -e b.txt")])
    assert run.land(run.propose("early", {"b.txt": None}), late) == ["applied", "broke checks"]
    assert not (root / "uses_b").exists()


def test_a_check_that_the_user_broke_does_not_stop_other_edits(root, new_run):
    run = new_run()
    run.land(run.propose("first", {"uses_b": ""}, [sh("test -e b.txt")]))
    write(root, {"b.txt": None})
    assert run.land(run.propose("second", {"other": ""}, [sh("true")])) == ["applied"]


def test_an_edit_found_applied_is_guarded_too(root, new_run):
    for state in ("applied", "already applied"):
        run = new_run()
        assert run.land(run.propose("first", {"uses_b": ""}, [sh("test -e b.txt")])) == [state]
    assert run.land(run.propose("second", {"b.txt": None})) == ["broke checks"]


def test_an_edit_that_was_kept_out_stays_out_when_rerun_alone(root, new_run):
    run = new_run()
    run.land(run.propose("first", {"uses_b": ""}, [sh("test -e b.txt")]))
    for _ in range(2):
        assert run.land(run.propose("second", {"b.txt": None})) == ["broke checks"]
        run = new_run()
    write(root, {"uses_b": None})
    assert run.land(run.propose("second", {"b.txt": None})) == ["applied"]


@pytest.mark.parametrize("seed", range(4))
def test_of_each_clashing_pair_exactly_the_earlier_stays(root, new_run, seed):
    randomness = random.Random(seed)
    names = [f"f{number}" for number in range(10)]
    paired = randomness.sample(names, 6)
    enemies = dict(zip(paired[:3], paired[3:], strict=True))
    run = new_run()
    proposals = [run.propose(n, {n: ""}, [sh(f"! test -e {enemies.get(n, '-')}")]) for n in names]
    later = {max(pair) for pair in enemies.items()}
    assert run.land(*proposals) == ["broke checks" if n in later else "applied" for n in names]
    assert {name for name in names if not (root / name).exists()} == later


def test_a_check_is_not_repeated_on_the_tree_it_passed_on(new_run, tmp_path):
    run = new_run()
    assert run.land(run.propose("x", {"x": ""}, [sh(f"touch {tmp_path}/ran")])) == ["applied"]
    assert not (tmp_path / "ran").exists()


def test_the_number_of_checks_run_is_linear(new_run, tmp_path):
    run = new_run()
    futures = [
        run.queue.submit(*run.propose(f"f{n}", {f"f{n}": ""}, [sh(f"echo {n} >>{tmp_path}/log")]))
        for n in range(40)
    ]
    run.close()
    assert {future.result(0).state for future in futures} == {"applied"}
    assert len(text(tmp_path / "log").split()) <= 3 * 40


def test_typing_while_the_checks_run_is_merged_not_overwritten(root, new_run):
    run = new_run()
    typing = sh(f"grep -q typed {root}/a.txt || echo typed >>{root}/a.txt")
    proposal = run.propose("x", {"a.txt": "top\n" + LINES}, [typing])
    write(root, {"moved": ""})
    assert run.land(proposal) == ["applied"]
    assert text(root / "a.txt") == f"top\n{LINES}typed\n"


def test_cancelling_ends_a_check_and_leaves_only_the_patch(root, new_run, tmp_path):
    run = new_run()
    proposal = run.propose("x", {"x": ""}, [sh(f"touch {tmp_path}/began; sleep 600")])
    write(root, {"moved": ""})
    future = run.queue.submit(*proposal)
    while not ((tmp_path / "began").exists() or future.done()):
        time.sleep(0.01)
    run.queue.close(cancel=True)
    assert future.result(0).state == "patch only"
    assert not (root / "x").exists()


def test_two_workflows_at_once_keep_each_others_checks(root, new_run):
    one, other = new_run(), Run(root, KeyValueTable(), "other", workflow="workflows/other.py")
    breaking = other.propose("second", {"b.txt": None})
    one.land(one.propose("first", {"uses_b": ""}, [sh("test -e b.txt")]))
    one.close()
    assert other.land(breaking) == ["broke checks"]
    assert "the check of workflows/edit.py::first" in other.landings[0].message
    other.close()
