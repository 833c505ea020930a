"""A rerun after landing shows each item what it saw before, and applies nothing twice."""

from contextlib import closing

import pytest

from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.landing.undo import undo
from pytest_dynworkflow.model.edits import Verification
from tests.workspace.scene import LINES, Run, contents, git, text, write

TOP = "top\n" + LINES


def replay(run, proposal, **options):
    """Returns the base, what the item saw, and how its edit landed."""
    item, _, edit, checks = proposal
    base, copy = run.start(item, **options)
    seen = contents(copy.path)
    assert copy.apply(edit)
    assert copy.edit() == edit
    return base, seen, run.land((item, base, edit, checks))[0]


def test_a_rerun_starts_from_the_same_files_and_changes_nothing(root, tmp_path):
    start = contents(root)
    path = tmp_path / "journal.db"
    with closing(Journal.open(path)) as journal, closing(Run(root, journal.table("l"), "0")) as run:
        proposal = run.propose("x", {"a.txt": TOP, "b.txt": None, "n\udcff": b"\0\xff"})
        run.land(proposal)
    landed = contents(root)
    for name in "12":
        with closing(Journal.open(path)) as journal:
            run = Run(root, journal.table("l"), name)
            base, seen, state = replay(run, proposal)
            run.close()
        assert (base.rewound, base.generation, seen, state) == (True, "", start, "already applied")
        assert contents(root) == landed


def test_items_that_were_merged_into_one_file_each_see_their_own_start(root, new_run):
    start = contents(root)
    run = new_run()
    proposals = [
        run.propose("top", {"a.txt": TOP, "b.txt": "B\n"}),
        run.propose("end", {"a.txt": LINES + "end\n", "src/c.txt": "C\n"}),
    ]
    run.land(*proposals)
    run = new_run()
    for proposal in proposals:
        assert replay(run, proposal)[1:] == (start, "already applied")


def test_rounds_replay_one_after_another(root, new_run):
    names = ["r1", "r2", "r3"]
    edits = [{"b.txt": "1"}, {"b.txt": "2", "a.txt": TOP}, {"src/c.txt": "3"}]
    run = new_run()
    starts, proposals = [], []
    for number, files in enumerate(edits):
        starts.append(contents(root))
        proposals.append(run.propose(names[number], files, upstream=names[:number]))
        run.land(proposals[-1])
    run = new_run()
    for number, proposal in enumerate(proposals):
        _, seen, state = replay(run, proposal, rewind=names[number:], upstream=names[:number])
        assert (seen, state) == (starts[number], "already applied")


def test_a_fresh_edit_builds_on_the_last_and_is_the_one_to_replay(root, new_run):
    run = new_run()
    run.land(run.propose("before", {"b.txt": "0", "src/c.txt": "C\n"}))
    run.land(run.propose("x", {"b.txt": "1"}))
    start = contents(root)
    run = new_run()
    second = run.propose("x", {"b.txt": "2"}, rewind=[])
    assert second[1].generation
    assert not second[1].rewound
    run.land(second)

    base, seen, state = replay(new_run(), second)

    assert (base.generation, seen, state) == (second[1].generation, start, "already applied")


def test_a_different_edit_replaces_the_earlier_one(root, new_run):
    run = new_run()
    run.land(run.propose("x", {"a.txt": TOP, "b.txt": "old\n"}))
    run.land(run.propose("y", {"a.txt": TOP + "end\n"}))
    run = new_run()
    other = run.propose("x", {"a.txt": "other\n" + LINES})
    assert run.land(other) == ["applied"]
    assert (text(root / "a.txt"), text(root / "b.txt")) == (f"other\n{LINES}end\n", "b\n")
    assert replay(new_run(), other)[2] == "already applied"


def test_a_replacement_that_would_drop_later_work_conflicts(root, new_run):
    run = new_run()
    run.land(run.propose("x", {"b.txt": "1\n"}))
    run.land(run.propose("y", {"b.txt": "2\n"}))
    run = new_run()
    assert run.land(run.propose("x", {"b.txt": "other\n"})) == ["conflict"]
    assert text(root / "b.txt") == "2\n"


def test_a_rewound_file_gets_what_has_since_landed_upstream(root, new_run):
    run = new_run()
    run.land(run.propose("down", {"a.txt": TOP}))
    run = new_run()
    run.land(run.propose("up", {"a.txt": TOP + "end\n"}))
    assert text(run.start("down", upstream=["up"])[1].path / "a.txt") == LINES + "end\n"


def test_a_file_that_the_user_changed_is_not_rewound(root, new_run):
    run = new_run()
    run.land(run.propose("x", {"a.txt": TOP, "b.txt": "B\n"}))
    write(root, {"a.txt": TOP + "typed\n"})
    base, copy = new_run().start("x")
    assert not base.rewound
    assert contents(copy.path) == contents(root)


@pytest.mark.parametrize("how", ["undo", "checkout"])
def test_edits_that_were_taken_back_land_again(root, new_run, how):
    run = new_run()
    proposals = [run.propose("x", {"a.txt": TOP}), run.propose("y", {"a.txt": LINES + "end\n"})]
    run.land(*proposals)
    undo(root, None) if how == "undo" else git(root, "checkout", ".")
    run = new_run()
    for item, _, edit, _ in reversed(proposals):
        base, copy = run.start(item)
        assert (base.rewound, base.generation, copy.apply(edit)) == (False, "", True)
        assert run.land((item, base, copy.edit(), Verification())) == ["applied"]
    assert text(root / "a.txt") == TOP + "end\n"


def test_an_edit_taken_back_while_its_item_replays_lands_again(root, new_run):
    run = new_run()
    run.land(run.propose("x", {"a.txt": TOP}))
    run = new_run()
    proposal = run.propose("x", {"a.txt": TOP})
    git(root, "checkout", ".")
    assert run.land(proposal) == ["applied"]
