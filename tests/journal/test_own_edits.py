import random
from contextlib import ExitStack

import pytest

from pytest_dynworkflow.journal.cache import Hit, JobCache, Miss
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.answers import Answer, DeclaredInputs
from pytest_dynworkflow.model.calls import UNTRACED, Search, Trace
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.project.snapshot import blob_id
from tests.journal.runs import ask, key, run, start_run
from tests.project.folders import commit, git, write


def ask_both(root, **options):
    with run(root, **options) as cache:
        return [ask(cache), ask(cache, "named", inputs=["a.py"])]


def land(cache, root, files):
    with cache.own_edit(list(files)):
        change(root, files)


def change(root, files):
    for path, content in files.items():
        if content is None:
            (root / path).unlink(missing_ok=True)
        else:
            write(root, {path: content})


@pytest.mark.parametrize("crlf_in_index", [False, True])
def test_own_edits_count_only_once_committed_even_under_autocrlf(root, crlf_in_index):
    git(root, "config", "core.autocrlf", str(not crlf_in_index))
    commit(root, {"a.py": "a\r\n"})
    git(root, "config", "core.autocrlf", "true")
    ask_both(root)
    with run(root) as cache:
        land(cache, root, {"a.py": "1\r\n", "new/n.py": "n\r\n", "src/b.py": None})
        land(cache, root, {"a.py": "2\r\n"})
    assert ask_both(root) == ["", ""]
    git(root, "add", "-A")
    assert ask_both(root) == ["", ""]
    assert ask_both(commit(root), continues_run=True) == ["", ""]
    assert ask_both(root) == ["a.py changed"] * 2
    assert ask_both(root) == ["", ""]
    assert ask_both(write(root, {"a.py": "the user's"})) == ["a.py changed"] * 2


@pytest.mark.parametrize("options", [{}, {"inputs": ["a.py"]}, {"trace": Trace(["a.py", "x"])}])
def test_a_landing_spoils_no_call_but_hides_no_edit_of_the_user(root, options):
    def user_then_landing():
        write(root, {"a.py": "user"})
        land(cache, root, {"a.py": "2"})

    with run(root) as cache:
        files = {"a.py": "1", "x": "x", "src/b.py": None}
        ask(cache, during=lambda: land(cache, root, files), **options)
        assert ask(cache, **options) == ""
        ask(cache, "second", during=user_then_landing, **options)
        assert ask(cache, "second", **options) == "a.py changed during the call"


def test_the_edit_of_another_workflow_counts(root):
    journal, project = Journal.open(None), Project(root)
    mine, other = (JobCache(journal, project, name, [], None) for name in ("flow.py", "fix.py"))
    ask(mine)
    land(other, root, {"a.py": "fixed"})
    assert ask(mine) == "a.py changed"
    journal.close()


@pytest.mark.parametrize(("afterwards", "why"), [({}, ""), ({"a.py": "user"}, "a.py changed")])
def test_a_kill_inside_a_landing(root, afterwards, why):
    ask_both(root)
    edit = f"cache.own_edit(['a.py'], {{'a.py': {blob_id(b'landed')!r}}})"
    assert start_run(root, f"with {edit}: (root / 'a.py').write_bytes(b'landed'); kill()").wait()
    assert ask_both(write(root, afterwards)) == [why, why]


def test_taking_back_a_killed_landing_keeps_the_earlier_ones(root):
    ask_both(root)
    with run(root) as cache:
        land(cache, root, {"a.py": "first"})
    line = "with cache.own_edit(['a.py']): (root / 'a.py').write_bytes(b'second'); kill()"
    assert start_run(root, line).wait()
    with run(root) as cache:
        land(cache, root, {"a.py": "first"})
    assert ask_both(root) == ["", ""]


PATHS = ["a.py", "src/b.py", "src/c.txt", "src/new/d.py"]
CALLS = {
    "whole": (DeclaredInputs(), UNTRACED, PATHS),
    "read": (DeclaredInputs(["a.py"]), Trace(["src/new/d.py"]), ["a.py", "src/new/d.py"]),
    "search": (DeclaredInputs(), Trace([], [Search("src", "*.py")]), ["src/b.py", "src/new/d.py"]),
    "glob": (DeclaredInputs([], ["{src/*.txt,a.py}"]), UNTRACED, ["a.py", "src/c.txt"]),
}


@pytest.mark.parametrize("seed", range(4))
def test_a_call_hits_exactly_when_the_users_files_are_as_they_were(root, seed):
    chance = random.Random(seed)
    write(root, {"src/keep.txt": "", **dict.fromkeys(PATHS, "0")})
    users = dict.fromkeys(PATHS, "0")
    edited = set()  # the files that hold a landed edit now
    answered = []
    with ExitStack() as stack:
        cache = stack.enter_context(run(root))
        for step in range(90):
            action, path = chance.random(), chance.choice(PATHS)
            if action < 0.2:
                users[path] = chance.choice(["0", "1", None])
                change(root, {path: users[path]})
                edited.discard(path)
            elif action < 0.28:
                land(cache, root, {path: f"landed {step}"})
                edited.add(path)
            elif action < 0.38:
                stack.close()
                cache = stack.enter_context(run(root))
            else:
                name = chance.choice(list(CALLS))
                watch, trace, seen = CALLS[name]
                truth = repr([name, [users[path] for path in seen]])
                lookup = cache.look_up(key(name), watch)
                # An answer that saw a landed edit goes once the user has taken that back.
                if any(truth == then and saw <= edited for then, saw in answered):
                    assert isinstance(lookup, Hit), (step, lookup.why)
                    assert lookup.answer == Answer(truth), step
                else:
                    assert isinstance(lookup, Miss), step
                    cache.record(lookup.pending, Answer(truth), trace)
                    answered.append((truth, edited & set(seen)))
