import pytest

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.project.changes import changed_files, changed_lines, diff_since
from pytest_dynworkflow.project.project import Project
from tests.project.folders import commit, git, write

LINES = "".join(f"line {n}\n" for n in range(1, 11))
ODD_SETTINGS = """
[core]
quotepath = true
[color]
ui = always
[diff]
noprefix = true
relative = true
renames = false
external = false
interHunkContext = 9
"""


def test_changes_since_the_merge_base_whatever_the_settings(tmp_path):
    root = tmp_path / "sub"
    write(root, {"é.py": LINES, "old.py": LINES.upper(), "same": "s", "gone": "g", "dirty": "d\n"})
    commit(tmp_path)
    git(tmp_path, "branch", "topic")
    commit(tmp_path, {"sub/same": "only on main"})
    git(tmp_path, "checkout", "-q", "--detach", "topic")
    (root / "old.py").unlink()
    (root / "gone").unlink()
    write(root, {"é.py": LINES.replace("2", "two").replace("7", "seven")})
    commit(tmp_path, {"sub/new.py": LINES.upper() + "MORE\n", "outside": ""})
    write(root, {"dirty": "e\n", "-untracked [1]": "1\n2\n"})
    with (tmp_path / ".git/config").open("a", encoding="utf-8") as config:
        config.write(ODD_SETTINGS)
    project = Project(root)
    lines = {path: changed_lines(project, "main", path) for path in changed_files(project, "main")}
    assert lines == {"é.py": {2, 7}, "new.py": {11}, "dirty": {1}, "-untracked [1]": {1, 2}}
    assert "--- a/é.py\n+++ b/é.py\n" in diff_since(project, "main", "é.py")
    assert "+++ b/-untracked [1]" in diff_since(project, "main", "-untracked [1]")
    assert diff_since(project, "main", "same") == ""


def test_what_a_merge_in_progress_brings_in_is_no_change(tmp_path):
    git(commit(tmp_path, {"a": "1"}), "branch", "topic")
    commit(tmp_path, {"theirs": ""})
    git(tmp_path, "checkout", "-q", "topic")
    commit(tmp_path, {"ours": "x"})
    git(tmp_path, "merge", "--no-commit", "main")
    assert changed_files(Project(tmp_path), "main") == {"ours"}


def test_no_merge_base_comes_with_the_fix(tmp_path):
    def refusal(root, ref):
        with pytest.raises(SetupError) as caught:
            changed_files(Project(root), ref)
        return str(caught.value)

    origin = write(tmp_path / "origin", {"a": ""})
    assert "no git repository" in refusal(origin, "main")
    git(origin, "init", "-q", "-b", "main")
    assert "no commits yet" in refusal(origin, "main")
    git(commit(origin), "checkout", "-qb", "topic")
    commit(origin, {"b": ""})
    assert "git fetch origin nope:" in refusal(origin, "nope")
    assert "no such commit" in refusal(origin, "--all")
    git(tmp_path, "clone", "-q", "--depth=1", "--no-single-branch", origin.as_uri(), "shallow")
    assert "Use 'origin/main'" in refusal(tmp_path / "shallow", "main")
    assert "git fetch --unshallow" in refusal(tmp_path / "shallow", "origin/main")
