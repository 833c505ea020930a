import json
import random
import subprocess
import sys

import pytest

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.reports.baseline import write_baseline
from pytest_dynworkflow.reports.findings import check_baseline, identify
from tests.reports.samples import SOURCE, Sample, injection


def fingerprint(root, source, finding):
    (root / "src").mkdir(exist_ok=True)
    (root / "src/app.py").write_bytes(source.encode())
    identify(root, [finding], None)
    return finding.fingerprint


def accept(root, *findings, workflow="review.py", selection=""):
    sample = Sample(root, workflow)
    sample.run.selection = selection
    sample.report(sample.item("gate"), *findings)
    assert write_baseline(sample.finish().folder.path, root / "baseline.json") == len(findings)
    return [
        entry["title"] for entry in json.loads((root / "baseline.json").read_bytes())["findings"]
    ]


def accepted(root, *findings):
    identify(root, list(findings), root / "baseline.json")
    return [finding.accepted for finding in findings]


def test_a_fingerprint_survives_moved_lines_rewording_and_line_endings(tmp_path):
    before = fingerprint(tmp_path, SOURCE, injection())
    moved = "\ufeff" + f"def other():\n    pass\n\n{SOURCE}".replace("\n", "\r\n")
    reworded = injection(line=9, title="Other words", severity="low", file="./src/app.py")
    assert fingerprint(tmp_path, moved, reworded) == before
    assert fingerprint(tmp_path, SOURCE.replace("users", "admins"), injection()) != before


def test_equal_lines_in_different_places_differ(tmp_path):
    source = "def a():\n    eval(x)\n    eval(x)\ndef b():\n    eval(x)\n"
    prints = [fingerprint(tmp_path, source, injection(line=line)) for line in (2, 3, 5)]
    assert len(set(prints)) == 3
    assert fingerprint(tmp_path, "def b():\n    eval(x)\n", injection(line=2)) == prints[2]


def test_findings_on_one_line_differ_whatever_their_order(tmp_path):
    seen = set()
    for seed in range(5):
        sample = Sample(tmp_path)
        for title in random.Random(seed).sample("abcc", 4):
            sample.report(sample.item(f"step[{len(sample.run.items)}]"), injection(title=title))
        seen |= {(f.title, f.fingerprint) for f in sample.finish().folder.overview.findings}
    assert len(seen) == len({fingerprint for _, fingerprint in seen}) == 3


def test_the_baseline_accepts_the_same_finding_and_no_other(tmp_path):
    accept(tmp_path, injection(severity="high"))
    (tmp_path / "src/app.py").write_text(f"# moved\n{SOURCE}", encoding="utf-8")

    def found(**changes):
        return injection(**{"severity": "high", "line": 7} | changes)

    reworded = found(title="Unescaped input allows injection", description="Users control it.")
    other = found(title="SELECT * fetches password hashes", description="Callers log the row.")
    assert accepted(tmp_path, reworded) == [True]
    assert accepted(tmp_path, found(severity="low")) == [True]
    assert accepted(tmp_path, found(severity="critical")) == [False]
    assert accepted(tmp_path, found(line=12)) == [False]
    assert accepted(tmp_path, other) == [False]
    assert accepted(tmp_path, reworded, found()) == [False, True]


def test_only_a_complete_run_drops_entries_and_only_its_own(tmp_path):
    accept(tmp_path, injection(title="theirs", line=1), workflow="audit.py")
    accept(tmp_path, injection(title="old", line=4))
    new = injection(title="new")
    assert accept(tmp_path, new, selection="-k app") == ["theirs", "old", "new"]
    assert accept(tmp_path, new, selection="-k app") == ["theirs", "old", "new"]
    assert accept(tmp_path, new) == ["theirs", "new"]


def test_an_unfinished_run_makes_no_baseline(tmp_path):
    with pytest.raises(SetupError, match="has not finished"):
        write_baseline(Sample(tmp_path).folder.path, tmp_path / "baseline.json")


def test_a_baseline_as_windows_saves_it_still_works(tmp_path):
    accept(tmp_path, injection())
    path = tmp_path / "baseline.json"
    text = path.read_text(encoding="utf-8").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert accepted(tmp_path, injection()) == [True]


ENTRY = {"fingerprint": "f", "severity": "low", "file": "a.py", "title": "t"}


def with_second_entry(entry):
    return json.dumps({"version": 1, "findings": [ENTRY, entry]})


def test_an_entry_edited_by_hand_survives_the_next_baseline(tmp_path):
    edited = ENTRY | {"title": "half \ud83d", "line": "six", "description": 7, "owner": "Kim"}
    (tmp_path / "baseline.json").write_text(with_second_entry(edited), encoding="utf-8")
    assert accept(tmp_path, injection(title="new")) == ["half \ud83d", "t", "new"]


def test_the_fingerprint_in_a_file_whose_name_is_not_utf8_stays_the_same(tmp_path):
    finding = injection(file="caf\udce9.py")
    identify(tmp_path, [finding], None)
    assert finding.fingerprint == "a40269aee6a0c9d9c388f1027d198750"


def test_pydantic_is_imported_only_to_read_a_baseline(tmp_path):
    program = """
import pathlib, sys
from pytest_dynworkflow.model.run import FindingRecord
from pytest_dynworkflow.reports.findings import check_baseline, identify
path = pathlib.Path("baseline.json")
check_baseline(path)
identify(path.parent, [FindingRecord("low", "a.py", 1, "t")], path)
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("<<<<<<< HEAD", "line 1 column 1"),
        ("[]", "expected an object"),
        ('{"version": 2, "findings": []}', "has version 2"),
        ('{"version": 1, "findings": [{}]}', 'finding 1 needs a string "fingerprint"'),
        ('{"findings": [{}]}', "has version None"),
        ('{"version": 2}', "expected an object"),
        (with_second_entry("text"), 'finding 2 needs a string "fingerprint"'),
        (with_second_entry(ENTRY | {"title": 7}), 'finding 2 needs a string "title"'),
        (with_second_entry(ENTRY | {"severity": None}), 'finding 2 needs a string "severity"'),
        (
            with_second_entry(ENTRY | {"severity": "High"}),
            "finding 2 has severity 'High'; valid: c",
        ),
        pytest.param("[" * 100_000, "cannot be read as JSON", id="nested too deep"),
    ],
)
def test_a_broken_baseline_names_the_cause(tmp_path, text, problem):
    (tmp_path / "baseline.json").write_text(text, encoding="utf-8")
    with pytest.raises(SetupError, match=problem):
        check_baseline(tmp_path / "baseline.json")
