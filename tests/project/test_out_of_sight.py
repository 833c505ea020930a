"""Which of the files that a source passes over should have been checked."""

import os

import pytest

from pytest_dynworkflow.project.files import MOST_MEGABYTES, list_files
from pytest_dynworkflow.project.project import Project
from tests.project.folders import commit, git, write


def gaps(root, glob="**", folder=".", exclude=()):
    listing = list_files(Project(root), [glob], folder, exclude)
    return [name for gap in listing.gaps for name in gap.names]


@pytest.mark.parametrize(
    ("glob", "folder", "exclude", "is_named"),
    [
        ("**/*.c", ".", [], True),
        ("lib", ".", [], True),
        ("{src,lib/sub}/*.c", ".", [], True),
        ("lib/*/deep/*.c", ".", [], True),
        ("*.c", "lib/sub/inner", [], True),
        ("**/*.c", "lib", ["*.h"], True),
        ("lib/*", ".", [], False),
        ("src/**", ".", [], False),
        ("**", "src", [], False),
        ("**/*.c", ".", ["sub"], False),
        ("**/*.c", ".", ["lib/**"], False),
        ("**/*.c", "lib", ["lib/sub/"], False),
    ],
)
def test_a_missing_submodule_counts_where_a_match_could_be(
    tmp_path, glob, folder, exclude, is_named
):
    head = git(commit(tmp_path, {"src/a.c": "", "lib/b.c": ""}), "rev-parse", "HEAD")
    git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{head},lib/sub")
    assert gaps(tmp_path, glob, folder, exclude) == ["lib/sub/"] * is_named


def test_a_root_outside_the_sparse_checkout_is_no_mistake_of_the_workflows(tmp_path):
    commit(tmp_path, {"src/a.c": "", "deleted.c": ""})
    git(tmp_path, "sparse-checkout", "set", "--sparse-index", "other")
    (tmp_path / "deleted.c").unlink()
    assert gaps(tmp_path, folder="src") == gaps(tmp_path) == ["src/a.c"]


def test_text_that_cannot_be_an_item_counts_and_binaries_do_not(tmp_path):
    size = MOST_MEGABYTES * 2**20 + 1
    write(tmp_path, {"text": b"x" * size, "video": b"\0" * size, os.fsdecode(b"\xff"): "text"})
    (tmp_path / "link").symlink_to("nowhere")
    assert gaps(tmp_path) == ["text", "\\xff"]
