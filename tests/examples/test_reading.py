"""The examples that only read, with a scripted fake agent."""

import pytest

from tests.examples.projects import DOCS, SHOP
from tests.examples.support import EXAMPLES, Example, finding, rule, verdict


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_every_example_can_be_rehearsed_with_no_settings(sandbox, name):
    scripts = {"bench.py": "print(1)", "evaluate.py": "print(1)", "test_a.py": "def test_a(): ..."}
    example = Example(sandbox, name, {**scripts, "README.md": DOCS["docs/about.md"]})
    sandbox.write(".claude/skills/a/SKILL.md", "Not ours to work on.")
    sandbox.write(".claude/skills/a/flow.py", "pass")
    sandbox.write("bench.py", "print(2)")
    assert example.run("--wf-agent", "fake").ret == 0
    assert example.asked
    assert not [item for item in example.items if ".claude" in item]
    assert example.changed == ["bench.py", ".claude/"]


def test_review_codebase(sandbox):
    example = Example(sandbox, "review_codebase", SHOP, fail_on="high")
    example.script(
        rule(
            "reviewer",
            "File: shop/cart.py",
            [
                finding("./shop/cart.py", 2, "Empty cart divides by zero", "medium"),
                finding(f"{sandbox.root}/shop/cart.py", 2, "An empty cart divides by zero"),
                finding("shop/cart.py", 1, "Prices may be text"),
                finding("shop/cart.py", 99, "Made up"),
            ],
        ),
        rule("reviewer", "File: shop/auth.py", []),
        rule("reviewer", fail="crash"),
        rule("skeptic", "may be text", verdict("Callers parse them.", real=False)),
        rule("skeptic", "", verdict("len([]) is 0.", real=True)),
    )
    result = example.run("-n", "2")
    assert result.ret == 1
    assert example.statuses("review") == ["passed", "passed", "failed"]
    assert example.statuses("verify") == ["passed", "passed", "rejected", "failed"]
    assert "1 at or above high" in example.items["gate"]["reason"]
    assert "1 finding (1 high)" in result.stdout.str()
    example.run()
    assert example.asked == ["review[shop/orders.py]"]


def test_review_diff_gates_only_on_changed_lines(sandbox):
    example = Example(sandbox, "review_diff", SHOP)
    for name in ("cart", "auth"):
        sandbox.write(f"shop/{name}.py", SHOP[f"shop/{name}.py"] + "DEBUG = True\n")
    old, new = finding("shop/cart.py", 2, "Divides by zero"), finding("shop/auth.py", 3, "Debug on")
    rules = [
        rule("reviewer", "File: shop/cart.py", [old, finding("shop/orders.py", 2, "Injection")]),
        rule("reviewer", "File: shop/auth.py", [new]),
        rule("reviewer", fail="timeout"),
    ]
    refuted = verdict("Not so.", real=False)
    rules.append(rule("skeptic", "Injection", refuted))
    example.script(*rules, rule("skeptic", "Debug on", refuted))
    assert example.run().ret == 0
    assert example.statuses("verify") == ["rejected", "passed", "rejected"]
    assert "Divides by zero" in example.report

    sandbox.write("shop/new.py", "x = 1\n")
    example.script(*rules)
    assert example.run().ret == 1
    assert example.statuses("review") == ["passed", "passed", "failed"]
    assert "1 at or above high on changed lines" in example.items["gate"]["reason"]

    sandbox.commit()
    assert (example.run().ret, example.asked) == (0, [])


@pytest.mark.parametrize("line", [2, None])
def test_review_diff_gates_on_a_removed_guard(sandbox, line):
    guarded = SHOP["shop/cart.py"].replace(":\n", ":\n    assert prices\n")
    example = Example(sandbox, "review_diff", {"shop/cart.py": guarded})
    sandbox.write("shop/cart.py", SHOP["shop/cart.py"])
    example.script(rule("reviewer", "", [finding("shop/cart.py", line, "Divides by zero")]))
    assert example.run().ret == 1
    assert "1 at or above high" in example.items["gate"]["reason"]


def test_review_diff_gates_on_a_deleted_file(sandbox):
    files = {"shop/guard.py": "def check(user):\n    assert user.admin\n", "old.lock": "1\n"}
    example = Example(sandbox, "review_diff", SHOP | files)
    for name in files:
        (sandbox.root / name).unlink()
    sandbox.git("mv", "shop/cart.py", "shop/basket.py")
    gone = finding("shop/guard.py", 2, "Nothing checks the user")
    example.script(rule("reviewer", "-    assert user.admin", [gone]))
    assert example.run().ret == 1
    assert "1 at or above high" in example.items["gate"]["reason"]
    reviewed = {name for name in example.items if name.startswith("review")}
    assert reviewed == {"review[shop/basket.py]", "review[shop/guard.py]"}


def test_route_auth_audit_lets_the_second_pass_overturn_either_way(sandbox):
    example = Example(sandbox, "route_auth_audit", SHOP)
    files = {"GET /cart": "cart", "GET /orders": "orders", "GET /me": "auth", "GET /gone": "gone"}
    routes = [{"name": n, "file": f"shop/{f}.py", "handler": f} for n, f in files.items()]
    sound = {"guards": "login_required", "hole": None}
    example.script(
        rule("scout", "", [*routes, routes[0]]),
        rule("auditor", "GET /cart", {"guards": "", "hole": finding("shop/cart.py", 1, "Open")}),
        rule("auditor", "", sound),
        rule("adversary", "GET /orders", sound | {"hole": finding("shop/orders.py", 2, "Any id")}),
        rule("adversary", "", sound),
    )
    assert example.run().ret == 1
    assert example.statuses("audit") == ["passed", "passed", "passed", "failed"]
    assert [row[:3] for row in example.table("Routes")] == [
        ["GET /cart", "sound", "overturned the first"],
        ["GET /orders", "Any id", "overturned the first"],
        ["GET /me", "sound", "agreed"],
    ]
    assert len(example.items["gate"]["missing"]) == 1
    assert "1 at or above high" in example.items["gate"]["reason"]
    example.run()
    assert example.asked == []
    sandbox.write("shop/admin.py", "def wipe(): ...\n")
    example.run()
    assert "discover" in example.asked


def test_research_digest_merges_claims_and_names_what_is_missing(sandbox):
    notes = {
        "notes/a.md": "Caching cut the\nlatency by 40%.\n",
        "notes/b.md": "We saw the same.\n",
        "notes/menu.md": "Soup.\n",
        "notes/scan.md": "...\n",
    }
    example = Example(sandbox, "research_digest", notes, question="Does caching help?")

    def reading(statement, quote):
        return {"readable": True, "claims": [{"statement": statement, "quote": quote}]}

    example.script(
        rule("reader", "notes/a.md", reading("Caching cuts latency.", "cut the latency by 40%")),
        rule("reader", "notes/b.md", reading("caching cuts latency", "made up")),
        rule("reader", "notes/menu.md", {"readable": True, "claims": []}),
        rule("reader", "", {"readable": False, "claims": []}),
        rule("writer", "Missing sources: notes/scan.md\n", "It helps."),
    )
    outcomes = example.run().parseoutcomes()
    assert outcomes == {"passed": 2, "rejected": 1, "failed": 1, "partial": 1}
    support = '[notes/a.md] "cut the latency by 40%"; [notes/b.md] "made up" (unchecked)'
    assert example.table("Claims") == [["Caching cuts latency.", support]]
    [digest] = sandbox.folder(example.name).rglob("digest.md")
    assert digest.read_text(encoding="utf-8") == "**Not read: notes/scan.md.**\n\nIt helps."
    example.run()
    assert example.asked == []
