"""What commit 91ea0bb left in a project still serves. `record.py` says how it was written.

The review always exits with 1, because `approve[README.txt]` fails its gate.
"""

import json

import pytest

from tests.released import layout
from tests.released.layout import EDIT, REVIEW
from tests.support.projects import every_mode

BASELINE = ".dynamic-workflows/baseline.json"
WHOLE = "Read the whole project"


@every_mode
def test_answers_replay(released, mode):
    before = released.outcomes("review")
    assert released.run(REVIEW, *mode, exit_code=1) == []
    assert released.outcomes("review") == before
    assert before["define[cache~2]"][1] == "terms[docs/intro.txt]"


@every_mode
def test_landed_edits_stand(released, mode):
    outcomes, files = released.outcomes("edit"), released.files()
    assert released.run(EDIT, *mode, exit_code=0) == []
    assert released.outcomes("edit") == outcomes
    assert released.files() == files


@pytest.mark.parametrize(
    ("file", "asked"),
    [
        (
            "src/util.py",
            [
                "Review src/util.py",
                "Refute: Divides by zero",
                "Refute: No docstring",
                "Read a glob",
                WHOLE,
            ],
        ),
        ("src/deep/new.py", ["Read a glob", WHOLE]),
        ("docs/new.rst", ["Read a folder", WHOLE]),
        ("generated/log.txt", ["Read an ignored folder"]),
    ],
    ids=["named", "new in a glob", "new in a folder", "ignored"],
)
def test_a_changed_file_asks_again_for_what_depends_on_it(released, file, asked):
    path = released.root / file
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as opened:
        opened.write(b"# changed\n")
    assert released.run(REVIEW, exit_code=1) == sorted(asked)


def test_an_answer_with_a_secret_needs_the_same_value(released, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "another-value-5678")
    assert released.run(REVIEW, exit_code=1) == ["Name the token"]


def test_last_failed_asks_only_for_the_failed_gate(released):
    assert released.run(REVIEW, "--lf", exit_code=1) == ["Approve README.txt"]


def test_a_new_edit_replaces_the_landed_one(released):
    released.sandbox.write("docs/intro.txt", "Another introduction.\n")
    files = released.files()
    assert released.run(f"{EDIT}::change", exit_code=0) == ["Extend notes/changed.txt"]
    assert released.files() == files


def test_undo_restores_the_bytes_and_a_rerun_lands_again(released):
    landed = released.files()
    assert "Restored 4 files" in released.dynworkflow("undo")
    assert released.files() == {**layout.load(layout.PROJECT), BASELINE: landed[BASELINE]}

    # The older of the two whole-project answers holds again.
    assert released.run(REVIEW, exit_code=1) == []
    assert released.run(EDIT, exit_code=0) == []
    assert released.files() == landed


def test_status_opens_the_run_folders(released):
    runs = json.loads(released.dynworkflow("status", "--json"))
    assert [(run["workflow"], run["state"], run["verdict"]) for run in runs] == [
        (REVIEW, "finished", "failed"),
        (EDIT, "finished", "passed"),
    ]
    text = released.dynworkflow("status")
    assert "failed: approve[README.txt]: assert False" in text
    assert "shorten: 3 of 3 checked (1 rejected, 2 passed)" in text


def test_report_finds_the_page(released):
    page = released.sandbox.folder("review") / "report.html"
    assert page.samefile(released.dynworkflow("report", "--path"))


def test_baseline_accepts_the_findings_of_the_run_folder(released):
    path = released.root / BASELINE
    entries = json.loads(path.read_bytes())["findings"]
    path.unlink()
    assert "Accepted 4 findings" in released.dynworkflow("baseline")
    assert json.loads(path.read_bytes())["findings"] == entries


def test_the_baseline_accepts_its_findings_and_drops_a_fixed_one(released):
    (released.root / "src/util.py").unlink()
    released.run(REVIEW, exit_code=1)
    assert released.sandbox.statuses("review")["gate"] == "passed"
    accepted = {title: finding["accepted"] for title, finding in released.findings().items()}
    assert accepted == {"SQL injection": True, "Selects every column": True}

    # An entry is dropped only if its `settings` digest is that of the run.
    released.dynworkflow("baseline")
    entries = json.loads((released.root / BASELINE).read_bytes())["findings"]
    assert {entry["title"] for entry in entries} == accepted.keys()
