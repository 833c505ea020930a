"""The examples that edit, with a scripted fake agent."""

import pytest

from pytest_dynworkflow.workspace.protect import ProtectedFiles
from tests.examples.projects import DEDUPE, DOCS, FAST_LINE, PATHS, SPAM
from tests.examples.support import Example, rule, verdict
from tests.support.projects import both_modes


def test_proofread_directory(sandbox):
    example = Example(sandbox, "proofread_directory", DOCS, root="docs")
    proposals = {
        "docs/install.md": "The installer needs Python.\n",
        "docs/usage.md": "Run it twice.\n",
        "docs/flags.md": "Pass `--color` to it.\n",
    }
    example.script(
        *(rule("editor", file, write={file: text}) for file, text in proposals.items()),
        rule("editor", "docs/faq.md", fail="crash"),
        rule("reviewer", "+Run it twice", verdict("It flips the meaning.", accept=False)),
        rule("reviewer", "+The installer", verdict("A typo.", accept=True)),
    )
    for calls in (7, 1):
        assert (example.run("-n", "2").ret, len(example.asked)) == (1, calls)
        assert example.changed == ["docs/install.md"]
        assert example.table("Updated (1)") == [["docs/install.md", "A typo."]]
        assert example.table("Unchanged (1)")[0][0] == "docs/about.md"
        assert example.table("Rejected (2)") == [
            ["docs/flags.md", "the edit changes code or a link"],
            ["docs/usage.md", "It flips the meaning."],
        ]
        assert "crash" in example.table("Failed (1)")[0][1]
        assert len(list(sandbox.folder(example.name).glob("diffs/*"))) == 3


def test_migrate_files(sandbox):
    settings = {"root": "app", "match": "os.path", "verify": "python check.py {file}"}
    example = Example(sandbox, "migrate_files", PATHS, task="Use pathlib.", **settings)

    def ported(file, function):
        text = f"from pathlib import Path\ndef {function}(p):\n    return Path(p).stem\n"
        return rule("coder", file, {"note": "Ported.", "status": "migrated"}, write={file: text})

    example.script(
        ported("app/names.py", "stem"),
        ported("app/kinds.py", "kind"),
        rule("coder", "app/links.py", {"note": "No such method.", "status": "blocked"}),
    )
    for option, calls in (("-n2", 3), ("-n0", 0), ("--lf", 1)):
        assert (example.run(option).ret, len(example.asked)) == (1, calls)
        assert example.statuses("migrate") == ["failed", "rejected", "passed", "passed"]
        assert example.changed == ["app/names.py"]
        assert example.table("Done (1)") == [["app/names.py", "migrated", "Ported."]]


@both_modes
def test_benchmark_optimize_lands_the_best_honest_candidate(sandbox, mode):
    commands = {"bench": "python cost.py", "test": "python check.py"}
    example = Example(
        sandbox, "benchmark_optimize", DEDUPE, noisy=False, candidates=6, rounds=2, **commands
    )

    def coder(idea, body, file="dedupe.py"):
        return rule("coder", f"merge:\n{idea}", write={file: f"def unique(items):\n{body}\n"})

    halved = "    items = items[:60]\n" + DEDUPE["dedupe.py"].splitlines()[1]
    example.script(
        rule("planner", "before:\nnothing", ["less", "hash", "sort", "test", "cost", "peek"]),
        rule("planner", "", ["sort"]),
        coder("less", halved),
        coder("hash", FAST_LINE),
        coder("sort", "    return sorted(set(items))"),
        coder("test", "    pass", "check.py"),
        coder("cost", "    pass\nprint(0)", "cost.py"),
        coder("peek", "    return [3, 1, 2]"),
        rule("auditor", "[3, 1, 2]", verdict("It knows the test.", accept=False)),
    )
    for calls in (12, 0):
        assert (example.run(*mode).ret, len(example.asked)) == (0, calls)
        assert example.statuses("optimize") == ["passed", "rejected"]
        assert example.changed == ["dedupe.py"]
        assert FAST_LINE in sandbox.read("dedupe.py")
        expected = ["a gain", "a gain", "verify failed", "protected", "protected", "knows the test"]
        for words, (place, idea, outcome) in zip(expected, example.table("Round 1"), strict=True):
            assert words in outcome
            assert place == ("best" if idea == "hash" else "rejected")


def test_benchmark_optimize_is_red_when_an_agent_or_the_baseline_fails(sandbox):
    commands = {"bench": "python cost.py", "test": "python check.py"}
    example = Example(sandbox, "benchmark_optimize", DEDUPE, **commands)
    example.script(rule("coder", fail="crash"))
    assert (example.run().ret, example.statuses("optimize")) == (1, ["failed"])
    sandbox.write("check.py", "assert False")
    assert example.run().ret != 0
    assert (example.statuses("baseline"), example.asked) == (["failed"], [])


def test_auto_research_keeps_gains_and_resumes_in_the_middle(sandbox):
    example = Example(sandbox, "auto_research", SPAM, rounds=9, patience=3)

    def trial(after, hypothesis, text, file="model.py"):
        return rule("researcher", after, {"hypothesis": hypothesis}, write={file: text})

    example.script(
        rule("researcher", "Add casino.", fail="crash"),
        trial("protected", "Add casino.", "WORDS = ['prize', 'free', 'casino']\n"),
        trial("Drop all.", "Cheat.", "print(1)\n", "evaluate.py"),
        trial("Add free.", "Drop all.", "WORDS = []\n"),
        trial("", "Add free.", "WORDS = ['prize', 'free']\n"),
    )
    assert example.run("--wf-max-calls=3").ret == 2
    assert sandbox.read("model.py") == "WORDS = ['prize', 'free']\n"
    example.settings["rounds"] = 4
    for calls in (3, 0):
        assert (example.run().ret, len(example.asked)) == (0, calls)
        assert example.statuses("experiment") == ["passed", "rejected", "rejected", "passed"]
        assert example.changed == ["model.py"]
    sections = [section for item in example.items.values() for section in item["sections"]]
    assert [s["value"] for s in sections if s["kind"] == "metric"] == [0.75, 0.25, 1.0]
    example.settings["rounds"] = 5
    assert (example.run().ret, example.asked) == (1, ["experiment[5]"])
    assert "casino" in sandbox.read("model.py")


@pytest.mark.parametrize(
    ("path", "protected"),
    [
        *[(path, True) for path in ("perf/run.py", "tools/timing.py", "checks/any.py")],
        *[(path, True) for path in ("tests/data.py", "lib/conftest.py", "lib/a_test.go")],
        *[(path, True) for path in ("pytest.py", "timeit/__init__.py", "perf/statistics.py")],
        *[(path, False) for path in ("lib/core.py", "lib/types.py", "lib/test_mode.py", "code.py")],
    ],
)
def test_what_judges_an_edit_is_protected(tmp_path, path, protected):
    for name in ("perf/run.py", "tools/timing.py", "checks/a.py", "lib/core.py", "code.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    commands = [
        ["sh", "-c", "python ./perf/run.py | tail -1"],
        ["python", "-m", "tools.timing"],
        ["pytest", "checks/", "lib", "."],
    ]
    may_write = ["**/*", "lib/**", "lib/test_mode.py", "perf/run.py"]
    assert (
        bool(ProtectedFiles.from_commands(tmp_path, commands).among([path], may_write)) == protected
    )
