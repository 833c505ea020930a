"""What a rerun pays for."""

import random
import re
import shlex
import shutil

import pytest

from tests.support.projects import FLOW, every_mode, one_at_a_time, wait_for

REVIEW = """
    @each(file=files("src/*"))
    def review(file, agent):
        text = agent("a", f"if broken-{file[4:]} exit 1\\nread {file}", inputs=[file])
        yield from text.split()

    @each(word=review)
    def verify(word, agent):
        return agent("a", f"if broken-{word} exit 1\\nsay checked {word}", inputs=[]).strip()

    @gather(words=verify)
    def gate(words):
        return words
"""
ALL = [["checked ant", "checked ape", "checked bee", "checked cat"]]


@pytest.fixture
def review(sandbox):
    for name, text in {"a": "ant ape", "b": "bee", "c": "cat"}.items():
        sandbox.write(f"src/{name}", text)
    sandbox.workflow(REVIEW)
    return sandbox


@every_mode
@pytest.mark.parametrize("again", [(), ("--lf",)], ids=["plain", "lf"])
def test_two_failures_in_102_cost_two_calls(sandbox, again):
    sandbox.workflow("""
        @each(n=range(102))
        def ask(n, agent):
            return agent("a", f"first {n} exit 1\\nsay ok" if n in (3, 70) else f"say {n}")

        @gather(answers=ask)
        def gate(answers):
            assert len(answers) == 102
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (1, 102)
    result = sandbox.run(*again)
    assert sandbox.new_calls() == 2
    result.assert_outcomes(passed=3 if again else 103, deselected=100 if again else 0)


def test_order_width_and_a_new_item_cost_one_call(sandbox):
    sandbox.workflow('@each(n=[1, 2, 3])\ndef ask(n, agent): agent("a", f"say {n}")')
    sandbox.run()
    sandbox.new_calls()
    sandbox.edit(FLOW, "[1, 2, 3]", "[9, 3, 2, 1]")
    assert (sandbox.run("-n4").ret, sandbox.new_calls()) == (0, 1)


@pytest.mark.parametrize("again", [(), ("--lf",)], ids=["plain", "lf"])
def test_fixing_a_typo_after_the_call_is_free(sandbox, again):
    sandbox.workflow('@each(n=range(20))\ndef ask(n, agent): agent("a", f"say {n}").stirp()')
    assert (sandbox.run().ret, sandbox.new_calls()) == (1, 20)
    sandbox.edit(FLOW, "stirp", "strip")
    assert (sandbox.run(*again).ret, sandbox.new_calls()) == (0, 0)


def test_edits_cost_only_what_they_touch_and_say_why(review):
    assert (review.run().ret, review.new_calls()) == (0, 7)
    review.edit(FLOW, "say checked", "say tested")
    assert (review.run("--lf").ret, review.new_calls()) == (0, 4)
    assert review.items()["verify[bee]"]["calls"][0]["why"] == "prompt changed"
    review.write("src/b", "bee bug")
    assert (review.run("--lf").ret, review.new_calls()) == (0, 2)
    assert review.items()["review[src/b]"]["calls"][0]["why"] == "src/b changed"


def test_without_inputs_an_untraced_answer_depends_on_the_whole_project(sandbox):
    sandbox.workflow('@once\ndef ask(agent): agent("a", "say hi")')
    sandbox.run()
    sandbox.write("notes.txt", "new")
    sandbox.run()
    sandbox.run("--junitxml=junit.xml")
    assert sandbox.new_calls() == 2


def test_identical_calls_get_their_own_answers_back(sandbox):
    sandbox.workflow("""
        import threading

        @once
        def in_turn(agent):
            return [agent("a", "unique") for _ in range(3)]

        @once
        def at_once(agent):
            branches = range(param("votes", 3))
            order = branches[:: param("direction", 1)]
            turns = [threading.Event() for _ in range(len(order) + 1)]
            turns[0].set()

            def vote(branch):
                turns[order.index(branch)].wait()
                try:
                    return agent("a", "unique")
                finally:
                    turns[order.index(branch) + 1].set()

            return parallel(*[lambda b=b: vote(b) for b in branches])
    """)
    sandbox.run()
    first = {name: item["results"] for name, item in sandbox.items().items()}
    assert [len(set(results[0])) for results in first.values()] == [3, 3]
    for workers in ("-n0", "-n3"):
        sandbox.run(workers, "--wf-set=direction=-1")
        assert {name: item["results"] for name, item in sandbox.items().items()} == first
    assert sandbox.new_calls() == 6
    sandbox.run("--wf-set=votes=5")
    assert sandbox.new_calls() == 2


def test_red_stays_red_for_free_until_lf_asks_afresh(sandbox):
    sandbox.workflow("""
        @once
        def gated(agent):
            assert "good" in agent("a", "say answer\\nif mended say good")

        @once
        def halfway(agent):
            agent("a", "say first")
            agent("a", "first once exit 1\\nsay second")
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (1, 3)
    sandbox.flag("mended").touch()
    assert (sandbox.run("-k", "gated").ret, sandbox.new_calls()) == (1, 0)
    assert (sandbox.run("--lf").ret, sandbox.new_calls()) == (0, 2)
    assert (sandbox.run().ret, sandbox.new_calls()) == (0, 0)
    assert (sandbox.run("--wf-fresh", "-k", "gated").ret, sandbox.new_calls()) == (0, 1)


@one_at_a_time
def test_lf_after_x_runs_what_never_started(review):
    review.flag("broken-a").touch()
    assert (review.run("-x").ret, review.new_calls()) == (1, 1)
    assert review.statuses()["review[src/c]"] == "not run"
    review.flag("broken-a").unlink()
    assert (review.run("--lf").ret, review.new_calls()) == (0, 7)
    assert review.items()["gate"]["results"] == ALL


@one_at_a_time
def test_ff_runs_failures_first(review):
    review.flag("broken-c").touch()
    review.run()
    review.new_calls()
    assert review.run("--ff", "-x").parseoutcomes()["failed"] == 1
    assert review.statuses()["review[src/a]"] == "not run"


@every_mode
def test_the_printed_rerun_command_works_for_an_item_made_at_run_time(review):
    review.flag("broken-ape").touch()
    printed = re.search(r"pytest ('[^']*verify\[ape\]'.*)", review.run().stdout.str())
    review.flag("broken-ape").unlink()
    review.new_calls()
    result = review.pytest(*shlex.split(printed[1]))
    assert (result.ret, review.new_calls()) == (0, 1)
    result.assert_outcomes(passed=2, deselected=6)
    assert review.items()["gate"]["results"] == ALL


def test_a_node_id_brings_in_only_what_it_needs(review):
    assert (review.pytest(f"{FLOW}::verify[bee]").ret, review.new_calls()) == (0, 4)
    review.write("src/a", "asp")
    review.write("src/b", "bee ")
    assert (review.pytest(f"{FLOW}::verify[bee]").ret, review.new_calls()) == (0, 1)
    assert review.pytest(f"{FLOW}::review[src/z]").ret == pytest.ExitCode.USAGE_ERROR
    assert review.pytest(f"{FLOW}::gate").ret == 0
    assert review.statuses()["gate"] == "passed"


def test_a_selection_never_claims_the_whole(review):
    result = review.run("-k", "src/b")
    assert result.parseoutcomes() == {"passed": 2, "deselected": 2, "partial": 1}
    assert review.items()["gate"]["missing"] == ["review[src/a]", "review[src/c]"]
    assert review.new_calls() == 2
    review.run("-k", "not verify and not src/c")
    assert review.new_calls() == 1


def test_marks_select_and_skip_items_made_at_run_time(review):
    review.edit(FLOW, "@each(word=review)", "@pytest.mark.slow\n@each(word=review)")
    review.write("pytest.ini", "[pytest]\nmarkers = slow")
    assert (review.run("-m", "not slow").ret, review.new_calls()) == (0, 3)
    review.edit(FLOW, "mark.slow", "mark.skip")
    assert review.run().parseoutcomes() == {"passed": 3, "skipped": 4, "partial": 1}


def test_lf_notices_what_the_steps_own_python_read(sandbox):
    sandbox.write("prompt.txt", "say one")
    sandbox.write("limit.txt", "1")
    sandbox.workflow("""
        from pathlib import Path
        PROMPT = Path("prompt.txt").read_text()

        @once
        def ask(agent):
            return agent("a", PROMPT, inputs=[]).strip() + Path("limit.txt").read_text()
    """)
    sandbox.run()
    sandbox.run("--lf").assert_outcomes(deselected=1)
    for name, text, expected in (("limit.txt", "2", "one2"), ("prompt.txt", "say two", "two2")):
        sandbox.write(name, text)
        sandbox.run("--lf")
        assert sandbox.items()["ask"]["results"] == [expected]


def test_since_keeps_changed_files_and_nothing_to_do_is_a_pass(review):
    review.commit()
    assert (review.run("--wf-since=HEAD").ret, review.new_calls()) == (0, 0)
    review.write("src/b", "bat")
    assert (review.run("--wf-since=HEAD").ret, review.new_calls()) == (0, 2)
    assert review.run("--wf-since=nowhere").ret == pytest.ExitCode.USAGE_ERROR


def test_a_cache_restored_under_another_path_hits(review, monkeypatch):
    review.edit(FLOW, ", inputs=[file]", "")
    review.run()
    moved = shutil.copytree(review.root, review.outside / "moved", copy_function=shutil.copy)
    review.new_calls()
    monkeypatch.chdir(moved)
    assert (review.run().ret, review.new_calls()) == (0, 0)


def test_losing_answers_is_said_out_loud(review):
    review.run("-p", "no:cacheprovider").stdout.fnmatch_lines(["*cannot be kept*", "*passed*"])
    review.run()
    review.run("--cache-clear", "-q").stdout.fnmatch_lines(["*dropped 7 paid answers*"])


def test_shards_cover_every_item_once(review):
    for shard in ("1/2", "2/2"):
        assert review.run(f"--wf-shard={shard}").ret == 0
        assert review.statuses()["gate"] == "deselected"
    assert review.new_calls() == 7
    assert (review.run().ret, review.new_calls()) == (0, 0)


def _kill_at_the_next_call(sandbox):
    calls = len(sandbox.prompts())
    process = sandbox.start("-n3")
    wait_for(lambda: process.poll() is not None or len(sandbox.prompts()) > calls)
    process.kill()
    process.wait()


@pytest.mark.parametrize("seed", range(2))
def test_after_any_history_a_full_run_equals_a_fresh_one(review, seed):
    chance = random.Random(seed)
    words = ["ant", "bee", "cat", "dog", "eel"]
    selections = [("--lf",), ("-x",), ("-k", "src/a"), ("--wf-max-calls=2",), ("--ff", "-n3")]
    for _ in range(7):
        review.write(f"src/{chance.choice('abcd')}", " ".join(chance.sample(words, 2)))
        broken = review.flag(f"broken-{chance.choice([*words, 'a', 'b'])}")
        broken.touch()
        if chance.random() < 0.3:
            _kill_at_the_next_call(review)
        else:
            review.run(*chance.choice(selections))
        broken.unlink()
    outcomes = []
    for arguments in (("--lf", "--wf-max-calls=1000"), (), ("--cache-clear",)):
        assert review.run(*arguments).ret == 0
        outcomes.append(review.items()["gate"]["results"])
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_depending_on_less_is_free_and_a_call_without_tools_ignores_other_files(sandbox):
    sandbox.workflow("""
        @once
        def narrowed(agent):
            agent("a", "say one")

        @once
        def blind(agent):
            agent("a", "say two", tools=False)
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (0, 2)
    sandbox.edit(FLOW, '"say one"', '"say one", inputs=[]')
    assert (sandbox.run().ret, sandbox.new_calls()) == (0, 0)
    sandbox.write("other.txt", "new")
    sandbox.run("-k", "blind")
    assert sandbox.new_calls() == 0


def test_trying_one_item_pays_for_nothing_after_its_partial_gather(review):
    after = '@each(words=gate)\ndef plan(words, agent): agent("a", f"say {words}")\n'
    review.write(FLOW, review.read(FLOW) + after)
    assert (review.pytest(f"{FLOW}::review[src/b]").ret, review.new_calls()) == (0, 2)


def test_lf_finishes_a_fresh_run_that_was_cut_off_and_a_plain_run_does_not(review):
    review.run()
    review.new_calls()
    assert (review.run("--wf-fresh", "--wf-max-calls=2").ret, review.new_calls()) == (2, 2)
    assert (review.run("--lf", "--wf-max-calls=9").ret, review.new_calls()) == (0, 5)
    review.run("--lf").assert_outcomes(passed=1, deselected=7)
    assert (review.run("--wf-fresh", "--wf-max-calls=2").ret, review.new_calls()) == (2, 2)
    for arguments in ((), ("--lf",)):
        assert (review.run(*arguments).ret, review.new_calls()) == (0, 0)


@pytest.mark.parametrize("killed", [1, 2], ids=["in the item", "at the landing"])
def test_a_check_that_is_killed_costs_no_answer(sandbox, killed):
    runs = sandbox.flag("runs")
    sandbox.workflow(f"""
        @once
        def edit(agent, workspace):
            agent("a", "append notes line", may_write="notes")
            script = 'echo >> "$0"; test $(wc -l < "$0") != {killed} || kill -9 $$'
            workspace.verify(["sh", "-c", script, "{runs}"])
            (workspace.path / "after the check").touch()
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (1, 1)
    assert (sandbox.run("--lf").ret, sandbox.new_calls()) == (0, 0)
    assert sandbox.read("notes") == "line\n"


def test_a_gate_that_lacked_an_answer_or_an_input_keeps_the_answers_it_had(sandbox):
    sandbox.workflow("""
        from contextlib import suppress

        @once
        def vote(agent):
            votes = [agent("a", "say one")]
            with suppress(Exception):
                votes.append(agent("a", "first once exit 1\\nsay two"))
            assert len(votes) == 2

        @gather(votes=vote)
        def gate(votes, agent):
            agent("a", "say summary")
            assert not votes.missing
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (1, 3)
    assert (sandbox.run("--lf").ret, sandbox.new_calls()) == (0, 1)


def test_lf_asks_afresh_once_for_a_gate_however_often_it_is_cut_off(sandbox):
    sandbox.workflow("""
        @once
        def gated(agent):
            answers = [agent("a", f"say {n}\\nif mended say good") for n in range(3)]
            assert all("good" in answer for answer in answers)
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (1, 3)
    sandbox.flag("mended").touch()
    sandbox.run("--lf", "--wf-plan").stdout.fnmatch_lines(["0 answers would replay"])
    assert (sandbox.run("--lf", "--wf-max-calls=1").ret, sandbox.new_calls()) == (2, 1)
    assert (sandbox.run("--lf", "--wf-max-calls=9").ret, sandbox.new_calls()) == (0, 2)


def test_an_edit_that_is_asked_again_replaces_its_landing_until_that_is_committed(sandbox):
    sandbox.write("log", "")
    sandbox.workflow("""
        @once
        def edit(agent):
            agent("a", "append log line\\nif more append log more", may_write="log")
    """)
    sandbox.commit()
    sandbox.run()
    sandbox.write("notes", "new")
    assert (sandbox.run("--lf").ret, sandbox.new_calls(), sandbox.read("log")) == (0, 2, "line\n")
    sandbox.flag("more").touch()
    sandbox.write("notes", "newer")
    for calls in (1, 0):
        assert (sandbox.run().ret, sandbox.new_calls()) == (0, calls)
        assert sandbox.read("log") == "line\nmore\n"
    sandbox.flag("more").unlink()
    sandbox.write("notes", "newest")
    sandbox.commit()
    assert (sandbox.run().ret, sandbox.read("log")) == (0, "line\nmore\nline\n")


@one_at_a_time
def test_an_item_keeps_its_name_and_its_edit_when_an_equal_one_is_gone(sandbox):
    sandbox.workflow("""
        @each(n=param("ns", [1, 2]))
        def first(n, agent):
            agent("a", f"write first-{n} x", may_write="*", inputs=[])
            return "same"

        @each(word=first)
        def second(word, agent):
            agent("a", "append log line", may_write="log", inputs=[])
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (0, 4)
    for arguments in (["--wf-set=ns=2"], []):
        assert (sandbox.run(*arguments).ret, sandbox.new_calls()) == (0, 0)
        assert sandbox.read("log") == "line\nline\n"


def test_a_fresh_answer_from_a_fallback_hides_the_first_agents_old_one(sandbox):
    prompt = "if spent complain You've hit your usage limit\\nunique"
    spare = {"preset": "fake", "options": {"rules": []}}
    sandbox.agents(default={"command": sandbox.command, "fallback": "spare"}, spare=spare)
    sandbox.workflow(f'@once\ndef ask(agent): return agent("a", "{prompt}")')
    results = []
    for arguments in ((), ("--wf-fresh",), ()):
        assert sandbox.run(*arguments).ret == 0
        results.append(sandbox.items()["ask"]["results"])
        sandbox.flag("spent").touch()
    assert results[0] != results[1] == results[2]


def test_lf_with_wf_fresh_asks_afresh_only_for_what_lf_runs(sandbox):
    sandbox.workflow("""
        @each(n=[1, 2, 3])
        def ask(n, agent):
            agent("a", f"say {n}")
            agent("a", "first once exit 1\\nsay more")
    """)
    assert (sandbox.run().ret, sandbox.new_calls()) == (1, 6)
    plan = sandbox.run("--lf", "--wf-fresh", "--wf-plan")
    plan.stdout.fnmatch_lines(["ask (@each): 1 item; 2 carried over", "estimate*: 2 calls*"])
    assert (sandbox.run("--lf", "--wf-fresh").ret, sandbox.new_calls()) == (0, 2)
    assert (sandbox.run("--wf-fresh", "--wf-max-calls=2").ret, sandbox.new_calls()) == (2, 2)
    sandbox.run("--wf-plan")
    assert (sandbox.run("--lf", "--wf-fresh", "--wf-max-calls=9").ret, sandbox.new_calls()) == (
        0,
        4,
    )


def test_an_edit_that_is_redone_sees_what_the_user_typed_while_it_was_first_made(sandbox):
    sandbox.write("log", "old\n1\n2\n3\n")
    sandbox.workflow("""
        @once
        def edit(agent):
            prompt = "read log\\ntouch asked\\nawait typed\\nappend log line"
            return agent("a", prompt, may_write="log")
    """)
    sandbox.commit()
    process = sandbox.start()
    wait_for(sandbox.flag("asked").exists)
    sandbox.edit("log", "old", "mine")
    sandbox.flag("typed").touch()
    assert (process.wait(), sandbox.new_calls()) == (0, 1)
    for calls in (1, 0):
        assert (sandbox.run().ret, sandbox.new_calls()) == (0, calls)
        assert sandbox.read("log") == "mine\n1\n2\n3\nline\n"
        assert sandbox.items()["edit"]["results"][0].split() == ["mine", "1", "2", "3"]
