"""Findings whose place is loosely spelt or does not exist, in the examples and elsewhere."""

import json

import pytest

from tests.examples.projects import SHOP
from tests.examples.support import Example, finding, rule, verdict
from tests.support.projects import both_modes

REFUTES = rule("skeptic", "", verdict("There is no such code.", real=False))


def script(sandbox, *rules):
    sandbox.agents(default={"preset": "fake", "options": {"rules": list(rules)}})


def output(sandbox, name):
    return (sandbox.folder() / name).read_text(encoding="utf-8")


@pytest.fixture(params=["review_codebase", "review_diff"])
def review(sandbox, request):
    example = Example(sandbox, request.param, {"shop/cart.py": "1\n", "old/cart.py": "1\n"})
    sandbox.write("shop/cart.py", SHOP["shop/cart.py"])
    return example


def test_a_loose_path_is_judged_and_gates(review):
    loose = finding("Cart.py:2", None, "Divides by zero", "critical")
    review.script(rule("reviewer", "File: shop/cart.py", [loose]), rule("reviewer", "", []))
    assert review.run().ret == 1
    assert "shop/cart.py:2: Divides by zero" in review.items["gate"]["details"]


def test_a_made_up_place_is_unchecked_and_costs_nothing(review):
    made_up = [finding("shop/ghost.py", 1, "Ghost", "low"), finding("cart.py", 9, "Far", "low")]
    review.script(
        rule("reviewer", "File: shop/cart.py", made_up), rule("reviewer", "", []), REFUTES
    )
    result = review.run()
    assert (result.ret, review.statuses("verify")) == (1, ["failed", "failed"])
    assert not [name for name in review.asked if name.startswith("verify")]
    for text in ("2 not checked", "'shop/ghost.py' names no file", "shop/cart.py has no line 9"):
        assert text in result.stdout.str()


def test_review_diff_gates_on_a_caller_that_the_change_breaks(sandbox):
    example = Example(sandbox, "review_diff", SHOP)
    sandbox.write("shop/cart.py", "RENAMED = 1\n")
    example.script(
        rule("reviewer", "", [finding("orders.py", 2, "Calls what is gone")]),
        rule("skeptic", "+RENAMED = 1", verdict("It is gone.", real=True)),
        REFUTES,
    )
    assert example.run().ret == 1
    assert "shop/orders.py:2: Calls what is gone" in example.items["gate"]["details"]


def test_route_auth_audit_does_not_overturn_a_hole_that_it_cannot_place(sandbox):
    example = Example(sandbox, "route_auth_audit", SHOP)
    example.script(
        rule("scout", "", [{"name": "GET /cart", "file": "shop/cart.py", "handler": "cart"}]),
        rule("auditor", "", {"guards": "", "hole": finding("ghost.py", 1, "Open")}),
        rule("adversary", "", {"guards": "", "hole": None}),
    )
    assert (example.run().ret, example.statuses("audit")) == (1, ["failed"])


def test_any_answer_that_holds_findings_has_the_projects_paths(sandbox):
    sandbox.write("src/db.py", "1\n2\n")
    sandbox.write("old/db.py", "1\n2\n")
    sandbox.workflow("""
        from pydantic import BaseModel
        from pytest_dynworkflow import Finding

        class Scored(Finding, frozen=True):
            score: int = 0

        class Review(BaseModel):
            by_kind: dict[str, list[Scored]]

        @once
        def review(agent, report):
            [found] = agent("a", "Review src/db.py.", schema=Review).by_kind["sql"]
            assert (found.file, found.line) == ("src/db.py", 2)
            assert report.findings([found])[0] is found
            [plain] = report.findings([{"severity": "low", "file": "b/old/db.py", "title": "t"}])
            assert plain["file"] == "old/db.py"
    """)
    script(sandbox, rule("a", "", {"by_kind": {"sql": [finding("db.py:2", None, "Injection")]}}))
    assert sandbox.run().ret == sandbox.run().ret == 0
    assert sandbox.items()["review"]["calls"][0]["state"] == "replayed"


@both_modes
def test_no_workflow_can_refute_a_finding_that_has_no_place(sandbox, mode):
    sandbox.write("a.py", "1\n")
    sandbox.workflow("""
        from pytest_dynworkflow import Finding

        @each(finding=[Finding(severity="low", file="a.py", line=n, title="t") for n in (1, 2)])
        def verify(finding):
            reject("no such code")
    """)
    result = sandbox.run(*mode)
    assert (result.ret, list(sandbox.statuses().values())) == (1, ["rejected", "failed"])
    assert "1 not checked; 1 refuted" in result.stdout.str()
    assert "--lf" not in result.stdout.str()


def test_the_findings_of_a_rehearsal_have_a_place(sandbox):
    sandbox.workflow("""
        from pytest_dynworkflow import Finding

        @once
        def hunt(agent, report):
            for inputs in (None, ["**/*.py"], ["pytest.ini"]):
                report.findings(agent("a", f"Hunt {inputs}", schema=list[Finding], inputs=inputs))
    """)
    assert sandbox.run("--wf-agent=fake").ret == 0
    found = json.loads(output(sandbox, "run.json"))["findings"]
    assert [each["file"] for each in found] == [".", "pytest.ini"]


@both_modes
def test_a_reported_finding_with_no_place_is_unchecked_until_accepted(sandbox, mode, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    sandbox.write("a.py", "1\n")
    found = [finding("a.py", 1, "Real"), finding("a.py", 2, "Far"), finding("no.py", 1, "Ghost")]
    sandbox.workflow(f"@once\ndef review(report):\n    report.findings({found})")
    result = sandbox.run(*mode)
    assert result.ret == sandbox.run(*mode, "--lf").ret == 2
    result.stdout.fnmatch_lines(
        ["2 findings not checked: could not be*", "  Far (high): a.py has no*"]
    )
    assert [line[:25] for line in result.outlines if " file=" in line] == [
        "::error file=a.py,line=1,"
    ]
    for name in ("report.sarif", "gl-code-quality-report.json", "report.md", "report.html"):
        listed = [title for title in ("Real", "Far", "Ghost") if title in output(sandbox, name)]
        assert len(listed) == (3 if name.endswith(("md", "html")) else 1), name
    entries = json.loads(output(sandbox, "run.json"))["findings"]
    baseline = {"version": 1, "findings": entries}
    sandbox.write(".dynamic-workflows/baseline.json", json.dumps(baseline))
    assert sandbox.run(*mode).ret == 0


def test_a_finding_whose_file_the_workflow_removed_was_placed(sandbox):
    sandbox.write("a.py", "1\n2\n")
    sandbox.workflow("""
        @once
        def fix(workspace):
            (workspace.path / "a.py").unlink(missing_ok=True)
            return {"severity": "low", "file": "a.py", "line": 2, "title": "Dead code"}

        @gather(fixed=fix)
        def summary(fixed, report):
            report.findings(fixed)
    """)
    sandbox.commit()
    assert sandbox.run().ret == 0
    [result] = json.loads(output(sandbox, "report.sarif"))["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].endswith("flow.py")


def test_items_share_the_baselines_entries_also_under_last_failed(sandbox):
    sandbox.write("a.py", "def q(name):\n    run(name)\n    run(name)\n")
    sandbox.workflow("""
        @each(line=param("lines", [2]))
        def review(line, report):
            finding = {"severity": "high", "file": "a.py", "line": line, "title": "Injection"}
            assert not report.findings([finding])
    """)
    sandbox.run()
    baseline = {"version": 1, "findings": json.loads(output(sandbox, "run.json"))["findings"]}
    sandbox.write(".dynamic-workflows/baseline.json", json.dumps(baseline))
    assert sandbox.run("--wf-set=lines=3").ret == 0
    assert sandbox.run("--wf-set=lines=2,3").ret == 1
    assert sandbox.run("--wf-set=lines=2,3", "--lf").ret == 1
