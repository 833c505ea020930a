"""Exit code 0 means that all the work asked for was checked."""

import json
import shutil
import subprocess

import pytest

from tests.support.projects import ALONE, FLOW, FORKED, XDIST, extra_mode

REVIEW = """
    @each(file=files("src/**/*.c", exclude=param("exclude", [])))
    def review(file):
        return file

    @pytest.mark.slow
    @each(file=review)
    def verify(file):
        return file

    @gather(found=verify)
    def gate(found): ...
"""
SKIP_ALL = "import pytest\n@pytest.fixture(autouse=True)\ndef database(): pytest.skip('none is up')"
DROP_B = "def pytest_collection_modifyitems(items):\n    del items[1]"

modes = pytest.mark.parametrize(
    "mode",
    [pytest.param(ALONE, id="alone"), extra_mode(FORKED, "forked"), extra_mode(XDIST, "xdist")],
)


@pytest.fixture
def project(sandbox):
    sandbox.write("pytest.ini", "[pytest]\nmarkers = slow")
    sandbox.write("src/a.c", "a")
    sandbox.write("src/b.c", "b")
    sandbox.workflow(REVIEW)
    return sandbox


def record(sandbox):
    return json.loads((sandbox.folder() / "run.json").read_text(encoding="utf-8"))


def take_out_of_sight(sandbox, *names):
    sandbox.commit()
    sandbox.git("update-index", "--skip-worktree", *names)
    for name in names:
        (sandbox.root / name).unlink()


def unchecked(sandbox, *arguments, target=FLOW):
    """Run, and return the names of what was not checked, on which all outputs must agree."""
    result = sandbox.pytest(target, *arguments)
    run = record(sandbox)
    names = [name for gap in run["gaps"] for name in gap["names"]]
    if run["gaps"]:
        assert (result.ret, run["exit_code"], run["complete"]) == (2, 2, False)
        result.stdout.fnmatch_lines(["=*flow.py partial*", "*ot checked: *"])
        assert names == [] or names[0] in result.stdout.str()
    else:
        assert result.ret == 0
    return names


@modes
def test_a_conftest_that_skips_leaves_the_run_red(project, mode):
    project.write("conftest.py", SKIP_ALL)
    assert len(unchecked(project, *mode)) == 3
    assert "A branch not taken is `reject`, or no result" in record(project)["gaps"][0]["advice"]


def test_a_skip_counts_without_a_gather_and_an_xfail_only_with_one(project):
    project.workflow("""
        @each(n=[1, pytest.param(2, marks=pytest.mark.skip(reason="later"))])
        def alone(n): ...

        @pytest.mark.xfail(reason="known")
        @once
        def known():
            assert False

        @pytest.mark.xfail(reason="known")
        @once
        def feeds():
            assert False

        @gather(found=feeds)
        def gate(found): ...
    """)
    assert unchecked(project) == ["alone[2]: later", "feeds: known"]


def test_what_needs_a_rejected_step_is_a_branch_not_taken(project):
    project.workflow("""
        @once
        def plan():
            reject("nothing to do")

        @each(n=[1], plan=plan)
        def work(n, plan): ...

        @rounds(3, plan=plan)
        def polish(plan): ...

        @gather(done=work, polished=polish)
        def gate(done, polished):
            assert not done.missing
    """)
    assert (unchecked(project), record(project)["complete"]) == ([], True)
    assert list(project.statuses().values()) == ["rejected"] * 3 + ["passed"]


@pytest.mark.parametrize(
    ("addopts", "typed", "names"),
    [
        ("-m 'not slow'", [], ["verify[src/a.c]", "verify[src/b.c]"]),
        ("-m 'not slow'", ["-qk", "review and a.c"], ["verify[src/a.c]", "gate"]),
        ("-m 'not slow'", ["-m", "not slow"], []),
        (f"--deselect {FLOW}::verify[src/b", [f"--deselect={FLOW}::gate"], ["verify[src/b.c]"]),
        ("-k 'not b.c'", [], ["review[src/b.c]"]),
    ],
)
def test_only_a_typed_selection_narrows_the_run(project, addopts, typed, names):
    project.write("pytest.ini", f"[pytest]\nmarkers = slow\naddopts = {addopts}")
    assert unchecked(project, *typed) == names


def test_a_conftest_that_drops_items_matters_only_for_those_asked_for(project):
    project.write("conftest.py", DROP_B)
    assert unchecked(project) == ["review[src/b.c]"]
    assert unchecked(project, "-k", "a.c") == []


def test_our_own_options_narrow_nothing_from_addopts(project, monkeypatch):
    project.commit()
    monkeypatch.setenv("PYTEST_ADDOPTS", "--wf-since=HEAD")
    assert project.run().ret == 2


def test_a_selection_that_checks_nothing_is_not_green(project):
    assert project.run("-k", "not review").ret == 2
    assert project.run("--lf", "-k", "typo").ret == pytest.ExitCode.NO_TESTS_COLLECTED


def test_a_suite_may_skip_a_paid_test_but_not_everything(sandbox):
    paid = "@pytest.mark.skip\ndef test_a(agent): ...\ndef test_b(agent): ...\n"
    sandbox.workflow(paid, "tests/test_it.py")
    assert sandbox.pytest("tests").ret == 2
    sandbox.write("tests/test_free.py", "def test_free(): ...")
    assert sandbox.pytest("tests").ret == 0
    sandbox.write("conftest.py", SKIP_ALL)
    assert sandbox.pytest("tests").ret == 2


@modes
def test_catching_every_failure_fails_and_catching_some_is_counted(sandbox, mode):
    sandbox.mode = mode
    sandbox.workflow("""
        from pytest_dynworkflow import AgentError

        def ask(agent, prompt):
            try:
                return agent("a", prompt)
            except AgentError:
                return None

        @once
        def none(agent):
            if not ask(agent, "first none exit 1\\nsay late"):
                reject("nothing found")

        @once
        def some(agent):
            return [ask(agent, "say yes"), ask(agent, "first some exit 1\\nsay late")]
    """)
    result = sandbox.run()
    assert (result.ret, sandbox.new_calls()) == (1, 3)
    assert sandbox.statuses() == {"none": "failed", "some": "passed"}
    assert sandbox.items()["none"]["cause"] == "crash"
    result.stdout.fnmatch_lines(["*1 of 2 items checked, 1 failed call caught*"])
    result = sandbox.run("--lf")
    assert (result.ret, sandbox.new_calls()) == (0, 2)
    assert "caught" not in result.stdout.str()


def test_a_bare_except_does_not_hide_a_cap(sandbox):
    sandbox.workflow("""
        @once
        def ask(agent):
            try:
                agent("a", "say hi")
            except BaseException:
                pass
    """)
    assert (sandbox.run("--wf-max-calls=0").ret, sandbox.statuses()) == (2, {"ask": "not run"})


def test_a_sparse_checkout_hides_nothing(project):
    project.write("src/far/old.c", "old")
    project.write("src/far/notes.txt", "no source names this")
    project.commit()
    base = project.git("rev-parse", "HEAD").strip()
    project.git("branch", "before")
    project.write("src/far/new.c", "new")
    project.commit()
    project.git("sparse-checkout", "set", "workflows", ".dynamic-workflows", "src/near")
    assert unchecked(project) == ["src/far/new.c", "src/far/old.c"]
    assert unchecked(project, target=f"{FLOW}::review[src/a.c]") == []
    assert unchecked(project, "--wf-set=exclude=far") == []
    assert unchecked(project, "--wf-since=before") == ["src/far/new.c"]
    assert record(project)["compared_with"] == {"before": base}
    report = (project.folder() / "report.md").read_text(encoding="utf-8")
    assert f"Compared with before, from the merge base {base[:12]}" in report


@modes
def test_a_step_that_lists_files_reports_for_itself_also_under_lf(project, mode):
    project.workflow("""
        from pytest_dynworkflow import changes

        @once
        def listed():
            changes("c.h")
            return files("src/*.c")
    """)
    project.write("c.h", "c")
    take_out_of_sight(project, "c.h", "src/b.c")
    for options in ([], ["--lf"]):
        assert unchecked(project, *mode, *options) == ["c.h", "src/b.c"]
        assert list(record(project)["compared_with"]) == ["HEAD"]


def test_a_source_counts_that_a_conftest_had_listed_before_the_workflow(project):
    project.workflow('SOURCES = files("src/*.c")', "kit.py")
    project.write("conftest.py", "import kit")
    project.workflow("from kit import SOURCES\n@each(file=SOURCES)\ndef review(file): ...")
    take_out_of_sight(project, "src/b.c")
    assert unchecked(project) == ["src/b.c"]


def test_a_missing_submodule_is_named_if_a_change_touches_it(project):
    project.commit()
    commit = project.git("rev-parse", "HEAD").strip()
    (project.root / "src/lib").mkdir()
    project.git("update-index", "--add", "--cacheinfo", f"160000,{commit},src/lib")
    assert unchecked(project, "--wf-since=HEAD") == ["src/lib/"]
    project.git("commit", "-qm", "submodule")
    assert unchecked(project, "--wf-since=HEAD") == []


@pytest.mark.parametrize("fault", ["owner", "link"])
def test_a_repository_that_git_will_not_read_is_not_taken_for_none(project, monkeypatch, fault):
    project.commit()
    if fault == "owner":
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.flag("no settings")))
    else:
        shutil.rmtree(project.root / ".git")
        project.write(".git", "gitdir: ../moved")
    with pytest.raises(subprocess.CalledProcessError):
        project.git("status")
    unchecked(project)
    assert "will not read the repository" in record(project)["gaps"][0]["reason"]


@modes
def test_files_that_an_earlier_step_made_are_named_and_a_steps_own_are_not(project, mode):
    project.workflow("""
        from pathlib import Path

        @once
        def generate(workspace):
            (workspace.path / "src/made.c").write_text("made")
            return "done"

        @each(file=[{"path": file} for file in files("src/*.c")], after=generate)
        def review(file, after):
            Path("src/own.c").write_text("own")
    """)
    assert unchecked(project, *mode) == ["src/made.c"]
    assert unchecked(project, *mode) == []


def test_workflows_that_a_named_folder_does_not_reach_are_named(project):
    project.workflow("@once\ndef work(): ...", "workflows/deep/audit.py")
    project.workflow("@once\ndef shared(): ...", "workflows/kit/steps.py")
    project.write("workflows/kit/script.py", "1 / 0")
    project.workflow("pytest.importorskip('absent')\n@once\ndef work(): ...", "workflows/skips.py")
    project.workflow("@once\ndef work(): ...", "workflows/ignored.py")
    project.write("workflows/conftest.py", "collect_ignore = ['ignored.py']")
    project.write(FLOW, project.read(FLOW) + "from kit.steps import shared")
    names = ["workflows/ignored.py", "workflows/skips.py", "workflows/deep/audit.py"]
    assert unchecked(project, target="workflows") == names
    typed = ["--ignore=workflows/skips.py", "--ignore-glob=*/ignored.py", "workflows/deep"]
    assert unchecked(project, *typed, target="workflows") == []


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("workflows/deep/audit.py", "@once\ndef work(): ..."),
        (FLOW, "pytest.importorskip('absent')\n@once\ndef work(): ..."),
        (FLOW, "@once\ndef work(): ...\ndef work(): ..."),
    ],
    ids=["deeper", "skipped", "hidden"],
)
def test_a_folder_whose_only_workflow_is_not_reached_says_so(sandbox, name, source):
    sandbox.workflow(source, name)
    result = sandbox.pytest("workflows")
    assert result.ret == 2
    assert name in result.stdout.str()


def test_a_step_that_another_hides_is_named(project):
    project.workflow("@once\ndef lint(): ...", "kit.py")
    project.workflow("""
        from kit import lint

        @once
        def check(): ...

        @once
        def check(): ...

        @once
        def lint(): ...
    """)
    assert unchecked(project) == ["check (flow.py:6)", "lint (kit.py:3)"]
