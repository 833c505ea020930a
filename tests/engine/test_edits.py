"""Edits, from a workspace to the user's tree."""

import sys

import pytest

from tests.support.projects import FLOW, every_mode, one_at_a_time, with_workers

MIGRATE = """
    @each(file=files("src/*"))
    def migrate(file, agent, workspace):
        before = (workspace.path / file).read_text().strip()
        agent("coder", f"append {file} {param('word', 'new')}\\nsay was {before}", may_write=[file])
        agent("judge", f"say fine\\n{workspace.diff()}")
        if before == "dull":
            reject("no better")
        workspace.verify(["grep", "-qv", "-e", "bad", "-e", "new", file])
"""


@pytest.fixture
def migration(sandbox):
    for name, text in {"a": "good", "b": "dull", "c": "bad"}.items():
        sandbox.write(f"src/{name}", f"{text}\n")
    sandbox.workflow(MIGRATE)
    sandbox.commit()
    return sandbox


@every_mode
def test_only_what_passes_lands_and_a_rerun_is_free(migration):
    for calls in (6, 0):
        result = migration.run()
        assert result.parseoutcomes() == {"failed": 1, "passed": 1, "rejected": 1}
        assert migration.new_calls() == calls
        assert migration.git("status", "--porcelain") == " M src/a\n"
        assert migration.read("src/a") == "good\nnew\n"
    for name in ("migrate[src/b]", "migrate[src/c]"):
        migration.git("apply", migration.folder() / migration.items()[name]["edit"]["patch_file"])
    assert migration.read("src/c") == "bad\nnew\n"


def test_no_apply_writes_patches_that_a_later_run_lands_for_free(migration):
    migration.run("--wf-no-apply")
    assert migration.git("status", "--porcelain") == ""
    assert len(list((migration.folder() / "diffs").iterdir())) == 3
    migration.new_calls()
    migration.run("--lf", "-k", "src/a")
    assert migration.git("status", "--porcelain") == ""
    migration.run("-k", "src/a")
    assert (migration.new_calls(), migration.read("src/a")) == (0, "good\nnew\n")


def test_an_edit_that_was_taken_back_is_not_carried_over_as_done(migration):
    migration.run()
    migration.new_calls()
    migration.git("checkout", ".")
    migration.run("--lf", "-k", "src/a")
    assert (migration.new_calls(), migration.read("src/a")) == (0, "good\nnew\n")


def test_a_new_prompt_builds_on_the_edit_that_landed(migration):
    migration.run("-k", "src/a")
    for calls in (4, 0):
        migration.run("-k", "src/a", "--wf-set=word=more")
        assert (migration.new_calls(), migration.read("src/a")) == (calls, "good\nnew\nmore\n")


def test_may_write_is_checked_and_needs_no_workspace_fixture(sandbox):
    sandbox.write(".gitignore", "secret.txt")
    sandbox.workflow("""
        @once
        def inside(agent):
            agent("a", "write ok.txt fine", may_write="*.txt")

        @once
        def outside(agent):
            try:
                agent("a", "write a.txt x\\nwrite test_a.txt x", may_write=["*.txt", "!test_*"])
            except Exception:
                pass

        @once
        def ignored(agent):
            agent("a", "write secret.txt x\\nsay done", may_write="secret.txt")

        @once
        def died(agent):
            agent("a", "write half.txt x\\nexit 1", may_write="*.txt")
    """)
    assert sandbox.run().parseoutcomes() == {"failed": 3, "passed": 1}
    assert [path.name for path in sandbox.root.glob("*.txt")] == ["ok.txt"]
    assert "changed test_a.txt" in sandbox.items()["outside"]["reason"]
    assert sandbox.items()["died"]["edit"]["files"] == ["half.txt"]


@with_workers
def test_a_conflict_fails_its_item_and_overwrites_nothing(sandbox):
    sandbox.write("shared.txt", "old\n")
    sandbox.workflow("""
        @each(n=[0, 1])
        def edit(n, agent):
            prompt = f"touch {n}\\nawait {1 - n}\\nwrite shared.txt {n}"
            agent("a", prompt, may_write="shared.txt")
            return n

        @gather(landed=edit)
        def gate(landed):
            return landed
    """)
    assert sandbox.run().parseoutcomes() == {"failed": 1, "passed": 1, "partial": 1}
    assert sandbox.items()["gate"]["results"] == [[int(sandbox.read("shared.txt"))]]


@every_mode
def test_two_edits_that_break_together_never_both_stay(sandbox):
    sandbox.workflow("""
        @each(name=["a", "b"])
        def edit(name, agent, workspace):
            agent("a", f"write {name}.flag x", may_write=f"{name}.flag")
            workspace.verify(["test", "!", "-e", "b.flag" if name == "a" else "nothing"])
    """)
    assert sandbox.run().parseoutcomes() == {"failed": 1, "passed": 1}
    assert len(list(sandbox.root.glob("*.flag"))) == 1


def test_a_write_that_escapes_is_reported(sandbox):
    sandbox.workflow(f"""
        @once
        def edit(agent):
            agent("a", "write {sandbox.root}/stray.txt x\\nsay done", may_write="a.txt")
    """)
    sandbox.run().stdout.fnmatch_lines(["*stray.txt changed in the real project*"])


@every_mode
def test_rounds_keep_the_best_candidate_and_resume_in_the_middle(sandbox):
    sandbox.write("score.txt", "50\n")
    sandbox.workflow(f"""
        SCORE = [{sys.executable!r}, "-c", "print(open('score.txt').read())"]
        GUESSES = [(40, 30), (35, 60), (20, 25)]

        @once
        def baseline(workspace):
            return workspace.measure(SCORE)

        @rounds(3, baseline=baseline)
        def improve(history, baseline, workspace):
            def candidate(guess):
                fork = workspace.fork()
                prompt = f"write score.txt {{guess}}\\nsay from {{baseline}} {{history.results}}"
                fork.agent("coder", prompt, may_write="score.txt")
                return fork, fork.compare(SCORE, better="lower", noisy=False)

            tried = parallel(*[lambda g=g: candidate(g) for g in GUESSES[len(history)]])
            fork, result = min(tried, key=lambda pair: pair[1].candidate)
            workspace.adopt(fork)
            if not result.accepted:
                reject(result.reason)
            return result.candidate
    """)
    assert (sandbox.run("--wf-max-calls=4").ret, sandbox.new_calls()) == (2, 4)
    assert sandbox.read("score.txt") == "30\n"
    for calls in (2, 0):
        assert (sandbox.run().ret, sandbox.new_calls()) == (0, calls)
        assert list(sandbox.statuses().values()) == ["passed", "passed", "rejected", "passed"]
        assert sandbox.read("score.txt") == "20\n"


def test_a_step_after_an_edit_sees_it_and_is_asked_again_when_it_changes(sandbox):
    sandbox.write("a.txt", "old\n")
    sandbox.workflow("""
        @each(file=["a.txt"])
        def edit(file, agent):
            agent("a", f"write {file} one", may_write=file)
            return file

        @each(file=edit)
        def look(file, agent):
            return agent("a", f"read {file}").strip()
    """)
    for word, calls in (("one", 2), ("one", 0), ("two", 2)):
        sandbox.write(FLOW, sandbox.read(FLOW).replace("{file} one", f"{{file}} {word}"))
        sandbox.run()
        assert (sandbox.items()["look[a.txt]"]["results"], sandbox.new_calls()) == ([word], calls)


def test_a_stray_write_in_a_fork_fails_the_item_only_if_that_fork_is_adopted(sandbox):
    sandbox.workflow("""
        from pytest_dynworkflow import GateError

        @each(adopt=[False, True])
        def edit(adopt, workspace):
            fork = workspace.fork()
            with pytest.raises(GateError):
                fork.agent("a", "write stray.txt x", may_write="a.txt")
            if adopt:
                workspace.adopt(fork)
    """)
    sandbox.run()
    assert list(sandbox.statuses().values()) == ["passed", "failed"]
    assert not (sandbox.root / "stray.txt").exists()


def test_a_check_that_hangs_or_a_metric_that_is_no_number_is_a_failed_gate(sandbox):
    sandbox.workflow("""
        @once
        def hangs(workspace):
            workspace.verify(["sleep", "60"], timeout=0.05)

        @once
        def diverges(workspace):
            workspace.measure(["echo", "loss nan"])
    """)
    sandbox.run()
    assert [item["cause"] for item in sandbox.items().values()] == ["gate", "gate"]


FIX_AND_CHECK = """
    @each(file=["a.txt"])
    def fix(file, agent):
        agent("a", f"write {file} new", may_write=file)
        return file

    @each(file=SOURCE)
    def check(file, agent):
        return agent("a", f"read {file}", inputs=[file]).strip()
"""


def test_a_step_after_an_edit_sees_it_in_a_preview_too(sandbox):
    sandbox.write("a.txt", "old\n")
    sandbox.workflow(FIX_AND_CHECK.replace("SOURCE", "fix"))
    for arguments, calls, text in ((["--wf-no-apply"], 2, "old\n"), ([], 0, "new\n")):
        sandbox.run(*arguments)
        assert sandbox.items()["check[a.txt]"]["results"] == ["new"]
        assert (sandbox.new_calls(), sandbox.read("a.txt")) == (calls, text)


@one_at_a_time
def test_an_answer_about_an_edit_is_stale_once_the_user_takes_it_back(sandbox):
    sandbox.write("a.txt", "old\n")
    sandbox.workflow(FIX_AND_CHECK.replace("SOURCE", '["a.txt"]'))
    sandbox.run()
    assert sandbox.items()["check[a.txt]"]["results"] == ["new"]
    sandbox.write("a.txt", "old\n")
    sandbox.run("-k", "check")
    assert sandbox.items()["check[a.txt]"]["results"] == ["old"]


def test_taking_back_the_last_round_repeats_no_call_and_no_edit(sandbox):
    sandbox.write("a.txt", "")
    sandbox.workflow("""
        @rounds(3)
        def grow(history, agent):
            agent("a", f"append a.txt {len(history)}", may_write="a.txt")
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (0, 3)
    sandbox.write("a.txt", "0\n1\n")
    for arguments in ((), ("-k", "grow and 2")):
        assert (sandbox.run(*arguments).ret, sandbox.new_calls()) == (0, 0)
        assert sandbox.read("a.txt") == "0\n1\n2\n"
        assert sandbox.statuses()["grow[2]"] == "passed"


def test_an_item_that_starts_over_says_what_changed(migration):
    migration.run("-k", "src/a")
    migration.write("notes.md", "new")
    migration.run("-k", "src/a")
    assert migration.items()["migrate[src/a]"]["calls"][0]["why"] == "notes.md changed"


def test_a_killed_landing_is_taken_back_before_the_project_is_imported_or_listed(sandbox):
    sandbox.write("old.py", "")
    sandbox.write(
        "conftest.py",
        """
        import os, sys
        assert os.path.exists("old.py") or os.path.exists("z.txt")

        def watch(event, args):
            if event == "os.rename" and str(args[1]).endswith("z.txt") and os.path.exists("../die"):
                os.remove("../die")
                os.kill(os.getpid(), 9)

        sys.addaudithook(watch)
        """,
    )
    sandbox.write("../die", "")
    sandbox.workflow("""
        @each(file=files("*.py", "*.txt", exclude="conftest.py"))
        def edit(file, workspace):
            workspace.shell(["sh", "-c", "rm old.py; touch a.txt z.txt"])
    """)
    assert sandbox.run().ret == -9
    assert (sandbox.root / "a.txt").exists()
    sandbox.run().stdout.fnmatch_lines(["*interrupted write of 3 file(s) was taken back*"])
    assert sandbox.statuses() == {"edit[old.py]": "passed"}


@one_at_a_time
def test_an_item_that_is_not_run_again_keeps_its_check(sandbox):
    sandbox.workflow("""
        @each(name=["a", "b"])
        def edit(name, agent, workspace):
            agent("a", f"write {name}.flag x", may_write=f"{name}.flag")
            workspace.verify(["test", "!", "-e", "b.flag" if name == "a" else "nothing"])
    """)
    assert sandbox.run("--wf-max-calls=1").ret == 2
    sandbox.run("--lf")
    assert sandbox.statuses() == {"edit[a]": "passed", "edit[b]": "failed"}


def test_agents_write_through_no_link_but_commands_follow_them(sandbox):
    outer = sandbox.outside / "outer.txt"
    outer.write_text("outer\n")
    sandbox.write("real.txt", "old\n")
    (sandbox.root / "out.txt").symlink_to(outer)
    (sandbox.root / "back.txt").symlink_to(sandbox.root / "real.txt")
    sandbox.workflow("""
        @each(file=["back.txt", "out.txt"])
        def edit(file, agent, workspace):
            workspace.verify(["grep", "-q", "outer", "out.txt"])
            agent("a", f"write {file} new\\nsay done", may_write="*.txt")
    """)
    sandbox.run()
    assert sandbox.statuses() == {"edit[back.txt]": "passed", "edit[out.txt]": "failed"}
    assert sandbox.items()["edit[back.txt]"]["edit"]["files"] == ["real.txt"]
    assert (outer.read_text(), sandbox.read("back.txt")) == ("outer\n", "new\n")


def test_a_check_on_the_original_of_an_edited_file_is_refused(sandbox):
    sandbox.write("a.txt", "good\n")
    sandbox.workflow("""
        import os

        @once
        def edit(agent, workspace):
            agent("a", "write a.txt bad", may_write="a.txt")
            workspace.verify(["grep", "-q", "good", os.path.abspath("a.txt")])
    """)
    sandbox.run().stdout.fnmatch_lines(["*a.txt is your own copy*"])
    assert sandbox.read("a.txt") == "good\n"
