import os
import shlex
import subprocess
import sys

import pytest

from pytest_dynworkflow.project.git import GitFailed, run_git
from pytest_dynworkflow.project.project import Project
from tests.project.folders import commit, git, write

FILES = {
    ".gitignore": "*.log\n",
    ".coveragerc": "",
    "src/a.py": "a",
    'odd "name"\n\\é.txt': "odd",
    "x.log": "",
    ".coverage": "",
    ".coverage.host.1": "",
    "src/.dynworkflow-4f672d901582ea31.tmp": "",
    "src/__pycache__/a.pyc": "",
    ".dynamic-workflows/runs/x/run.json": "",
}
INSTALLED = {"node_modules/x/i.js": "", "env/pyvenv.cfg": "", "env/bin/activate": ""}
EXPECTED = [".coveragerc", ".gitignore", 'odd "name"\n\\é.txt', "src/a.py"]


def test_every_kind_of_project_gives_the_same_digest(tmp_path):
    plain = write(tmp_path / "plain", FILES)
    committed = commit(tmp_path / "committed", FILES)
    unborn = write(tmp_path / "unborn", FILES)
    git(unborn, "init", "-q")
    outer = commit(tmp_path / "outer", {".gitignore": "/ignored\n", "other.py": ""})
    inner = write(outer / "inner", FILES)
    commit(outer)
    roots = [plain, committed, unborn, inner]
    roots += [write(outer / name, FILES) for name in ("ignored/deep", "ignored2", "untracked/x")]
    projects = [Project(write(root, INSTALLED)) for root in roots]
    for project in projects:
        assert project.paths() == EXPECTED, project.root
        assert project.snapshot().ids == projects[0].snapshot().ids
    assert [bool(p.commit()) for p in projects[:5]] == [False, True, False, True, False]


def test_a_folder_that_is_itself_ignored(tmp_path):
    commit(tmp_path, {".gitignore": "build/\n", "build/a.py": ""})
    assert Project(tmp_path / "build").paths() == ["a.py"]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_changes_that_git_is_told_to_overlook_are_seen(tmp_path, flag):
    project = Project(commit(tmp_path, {"a": "1", "gone": ""}))
    before = project.snapshot().ids
    git(tmp_path, "update-index", flag, "a", "gone")
    write(tmp_path, {"a": "2"})
    (tmp_path / "gone").unlink()
    assert project.paths() == ["a"]
    assert project.snapshot().ids["a"] != before["a"]


def test_a_commit_under_autocrlf_changes_no_id(tmp_path):
    git(commit(tmp_path), "config", "core.autocrlf", "true")
    before = Project(write(tmp_path, {"a": "1\r\n"})).snapshot().ids
    assert Project(commit(tmp_path)).snapshot().ids == before


def test_nested_repositories_links_and_special_files(tmp_path):
    commit(tmp_path / "module", {"m.py": "1"})
    commit(tmp_path, {"pipe": ""})
    commit(tmp_path / "clone", {"c.py": ""})
    (tmp_path / "pipe").unlink()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("/dev/zero")
    project = Project(tmp_path)
    before = project.snapshot().ids
    assert sorted(before) == project.paths() == ["clone/c.py", "link", "module/m.py"]
    write(tmp_path, {"module/m.py": "2"})
    assert project.snapshot().ids != before


def test_named_outputs_are_left_out(tmp_path):
    project = Project(write(tmp_path, {"out/a": "", "outer": "", "junit.xml": ""}))
    project.exclude([tmp_path / "out", tmp_path / "junit.xml", tmp_path.parent])
    assert project.paths() == ["outer"]


@pytest.mark.parametrize("redirect", ["> log.txt", "2>&1 | tee log.txt"])
def test_the_log_of_the_run_is_left_out(tmp_path, redirect):
    script = (
        "import os, pathlib; from pytest_dynworkflow.project.project import Project\n"
        "real = os.dup(1); os.dup2(os.open(os.devnull, os.O_WRONLY), 1)\n"
        "os.write(real, repr(Project(pathlib.Path.cwd()).paths()).encode())"
    )
    command = f"{shlex.join([sys.executable, '-c', script])} {redirect}"
    subprocess.run(command, shell=True, cwd=write(tmp_path, {"a": ""}), check=True)
    assert (tmp_path / "log.txt").read_bytes() == b"['a']"


def test_variables_from_a_git_hook_are_withheld(tmp_path, monkeypatch):
    mine, other = commit(tmp_path / "mine", {"a": ""}), commit(tmp_path / "other", {"b": ""})
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    assert run_git(mine, "ls-files") == b"a\n"
    with pytest.raises(GitFailed, match="nonsense") as caught:
        run_git(mine, "nonsense")
    assert caught.value.status == 1
