"""An accepted finding that is reported on another line than its entry's."""

import json
import re
import textwrap

import pytest

from pytest_dynworkflow.model.run import FindingRecord
from pytest_dynworkflow.reports.baseline import write_baseline
from pytest_dynworkflow.reports.blocks import block_numbers
from pytest_dynworkflow.reports.findings import AcceptedFindings, identify
from tests.reports.samples import Sample

CODE = """\
def find(db, name, email):
    sql = f"select {name}"
    if email:
        sql += f" or {email}"
    rows = db.run(sql)
    log(rows)
    check(rows)
    count(rows)
    return rows

def remove(db, name):
    sql = f"delete {name}"
    return db.run(sql)
"""
TITLE = "SQL injection through name"
TEXT = "name is formatted into the query"


def at(line, title=TITLE, description=TEXT, severity="high", file="db.py"):
    return FindingRecord(severity, file, line, title, description)


class Baseline:
    def __init__(self, root):
        self.root = root
        self.path = root / "baseline.json"
        (root / "db.py").write_text(CODE, encoding="utf-8")

    def write(self, *findings):
        sample = Sample(self.root)
        sample.run.selection = "-k db"
        sample.report(sample.item("gate"), *findings, baseline=self.path)
        write_baseline(sample.finish().folder.path, self.path)
        return [entry["fingerprint"] for entry in json.loads(self.path.read_bytes())["findings"]]

    def accepts(self, *findings, earlier=None):
        identify(self.root, list(findings), self.path, earlier)
        return [finding.accepted for finding in findings]


@pytest.fixture
def baseline(tmp_path):
    return Baseline(tmp_path)


@pytest.mark.parametrize(
    ("entry", "lines"), [(2, range(1, 8)), (9, range(4, 10)), (12, [11, 12, 13])]
)
def test_it_stays_accepted_within_five_lines_in_its_function(baseline, entry, lines):
    baseline.write(at(entry))
    assert [line for line in range(-1, 20) if baseline.accepts(at(line)) == [True]] == list(lines)


def test_it_is_measured_from_where_the_entrys_line_is_now(baseline):
    baseline.write(at(2))
    (baseline.root / "db.py").write_text("import db\n" * 20 + CODE, encoding="utf-8")
    assert baseline.accepts(at(3)) + baseline.accepts(at(23)) == [False, True]
    (baseline.root / "db.py").write_text(CODE.replace("select {name}", "?"), encoding="utf-8")
    assert baseline.accepts(at(3)) == [False]


@pytest.mark.parametrize(
    ("finding", "accepted"),
    [
        (at(5, "Unescaped name allows SQL injection", "Callers control it."), True),
        (at(5, "SQL injection vulnerability", ""), True),
        (at(5, "Command injection through name", "name reaches a shell"), False),
        (at(4, "SQL injection through email", "email is formatted into the query"), False),
        (at(4, "SQL injection", "email is formatted into the query"), False),
        (at(6, "Rows are logged", "the query's rows hold each name"), False),
        (at(5, severity="critical"), False),
    ],
)
def test_another_problem_nearby_is_new(baseline, finding, accepted):
    baseline.write(at(2))
    assert baseline.accepts(finding) == [accepted]


def test_an_entry_serves_one_line_in_a_run(baseline):
    baseline.write(at(2))
    assert baseline.accepts(at(4), at(2), at(2)) == [False, True, True]
    for first, second in [(2, 4), (4, 2), (3, 4), (4, 4)]:
        earlier = AcceptedFindings()
        finding = at(first)
        assert baseline.accepts(finding, earlier=earlier) == [True]
        earlier.add([finding])
        assert baseline.accepts(at(second), earlier=earlier) == [first == second]


def test_accepting_it_again_neither_moves_nor_doubles_the_entry(baseline):
    assert baseline.write(at(2)) == baseline.write(at(6))
    assert baseline.accepts(at(9)) == [False]


@pytest.mark.parametrize(("file", "line"), [("b/db.py", 2), ("/db.py", 2), ("db.py:2", None)])
def test_an_entry_with_a_loose_path_accepts_the_corrected_finding(baseline, file, line):
    baseline.write(at(line, file=file))
    assert baseline.accepts(at(2)) == [True]
    assert baseline.accepts(at(12)) + baseline.accepts(at(2, file="src/app.py")) == [False, False]


# Lines that end in the same letter are in one block, and those with different letters are not.
SOURCES = {
    "python": """
        class Users: ~a
            @cached ~b
            def find( ~b
                self, name ~b
            ) -> Row: ~b
                for table in TABLES: ~b
                    row = run( ~b
                        table, ~b
                    ) ~b

                return sorted(row, key=lambda each: each.name) ~b
            def one(self): return 1 ~c
            def two(self): return 2 ~d
        LIMIT = 3 ~e
    """,
    "javascript": """
        app.get("/a", (request) => { ~a
          if (request.user) { ~a
            send({ ~a
              id: 1, ~a
            }); ~a
          } else { ~a
            fail(); ~a
          } ~a
        }); ~a
        const one = (x) => eval(x); ~b
        const two = (x) => eval(x); ~c
    """,
    "java": """
        class Users { ~a
            /** Finds. */ ~b
            Row find(String name, ~b
                     int limit) { ~b
                return query(name) ~b
                    .first(); ~b
            } ~b
            int one() { return 1; } ~c
            int two() { return 2; } ~d
        }
    """,
    "c": """
        static int find(char *name) ~a
        { ~a
        \twhile (*name) ~a
        \t{ ~a
        \t\tname++; ~a
        \t} ~a
        } ~a
        int other(void) ~b
        { ~b
        \treturn 0; ~b
        } ~b
    """,
    "go": """
        func (u *Users) Find(name string) error { ~a
        \tdefer rows.Close() ~a
        \tif err := run(name); err != nil { ~a
        \t\treturn err ~a
        \t} ~a
        } ~a
        func One() int { return 1 } ~b
    """,
    "ruby": """
        def find(name) ~a
          unless name ~a
            raise Missing ~a
          end ~a
        end ~a
        def other ~b
          1 ~b
        end ~b
    """,
    "yaml": """
        jobs:
          test: ~a
            run: pytest ~a
          lint: ~b
            run: ruff ~b
    """,
}


@pytest.mark.parametrize("language", SOURCES)
def test_blocks_are_functions_with_their_branches_and_loops(language):
    marked = textwrap.dedent(SOURCES[language]).split("\n")
    numbers = block_numbers([re.sub(r" ~\w$", "", line) for line in marked])
    pairs = {(line[-1], n) for line, n in zip(marked, numbers, strict=True) if " ~" in line}
    assert len(pairs) == len(dict(pairs)) == len({number for _, number in pairs}), sorted(pairs)
