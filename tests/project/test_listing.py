import os

import pytest

from pytest_dynworkflow.model.errors import SetupError
from pytest_dynworkflow.project.files import MOST_MEGABYTES, list_files
from pytest_dynworkflow.project.project import Project
from tests.project.folders import write

SOURCES = ["p/a.py", "p/sub/x_pb2.py", "p/sub/tests/u.py", "p/tests/t.py", "top.py"]


def test_text_is_listed_and_the_rest_is_counted(tmp_path):
    text = {"empty": "", "latin": b"caf\xe9", "wide": "hi".encode("utf-16")}
    root = write(
        tmp_path / "root", {**text, "image": b"\x89\0", os.fsdecode(b"\xff"): "", "big": ""}
    )
    os.truncate(root / "big", MOST_MEGABYTES * 2**20 + 1)
    write(tmp_path, {"private": "x"})
    for name, target in {
        "in": "latin",
        "out": "../private",
        "dead": "none",
        "loop": "loop",
    }.items():
        (root / name).symlink_to(target)
    listing = list_files(Project(root), ["**/*"], ".", [])
    assert listing.files == ["empty", "in", "latin", "wide"]
    assert listing.left_out == {
        "big": "larger than 10 MB",
        "dead": "a link that leads to no file",
        "image": "binary",
        "loop": "a link that leads to no file",
        "out": "a link that leads outside the project",
        "\\xff": "its name is not valid UTF-8",
    }


@pytest.mark.parametrize(
    ("exclude", "gone"),
    [
        ("tests", ["p/sub/tests/u.py", "p/tests/t.py"]),
        ("tests/", ["p/sub/tests/u.py", "p/tests/t.py"]),
        ("test*", ["p/sub/tests/u.py", "p/tests/t.py"]),
        ("tests/**", ["p/tests/t.py"]),
        ("p/tests", ["p/tests/t.py"]),
        ("*_pb2.py", ["p/sub/x_pb2.py"]),
    ],
)
def test_exclude(tmp_path, exclude, gone):
    project = Project(write(tmp_path, dict.fromkeys(SOURCES, "")))
    listed = list_files(project, ["**/*.py"], "p", [exclude]).files
    assert listed == sorted({*SOURCES} - {"top.py", *gone})


@pytest.mark.parametrize(
    ("glob", "root", "exclude", "message"),
    [
        ("*.rs", "p", [], r"no text file matches '\*.rs' under .*/p: check the pattern"),
        ("*.py", "p", ["a.py"], "`exclude` leaves out every file"),
        ("*.bin", ".", [], r"such as x.bin \(binary\)"),
        ("*", "..", [], "outside the project"),
        ("*", "nowhere", [], "not a folder"),
    ],
)
def test_nothing_to_list_names_the_cause(tmp_path, glob, root, exclude, message):
    project = Project(write(tmp_path, {"p/a.py": "", "x.bin": b"\0"}))
    with pytest.raises(SetupError, match=message):
        list_files(project, [glob], root, exclude)
