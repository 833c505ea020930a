import pytest

from pytest_dynworkflow.project.locations import Location, has_line
from pytest_dynworkflow.project.loose_paths import CallSubject, PathResolver
from pytest_dynworkflow.project.project import Project

DB = "src/pkg/db.py"
FILES = [
    DB,
    "a/util.py",
    "lib/util.py",
    "app/(shop)/[id].tsx",
    "a b/caf\xe9.py",
    "log:2",
    "main.py",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("paths") / "shop"
    for name in [*FILES, "src/main.py", "build/out.js", "../other/lib/util.py"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("1\n2\n3\n", encoding="utf-8")
    (root / "main.py").write_text("1\n", encoding="utf-8")
    (root / ".gitignore").write_text("build/\n", encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def resolver(root):
    return PathResolver(Project(root), [root], CallSubject(), {"old/gone.py"})


@pytest.mark.parametrize(
    "path",
    [
        *("db.py", "pkg/db.py", "/db.py", "/src/pkg/db.py", "./src//pkg/db.py", "../src/pkg/db.py"),
        *("a/src/pkg/db.py", "b/src/pkg/db.py", "shop/src/pkg/db.py", ".../pkg/db.py"),
        *("src\\pkg\\db.py", ".\\src\\\\pkg\\\\db.py", "SRC/Pkg/DB.py", " src/pkg/db.py\n"),
        *("'db.py'", '"src/pkg/db.py"', "`src/pkg/db.py`.", "**db.py**", "<db.py>", "@db.py"),
        *("[the file](src/pkg/db.py)", "File: db.py", "src/pkg/db.py::Users::find", "db.py:find()"),
        *("ROOT/src/pkg/db.py", "file://ROOT/src/pkg/db.py", "/home/ci/checkout/src/pkg/db.py"),
        *(
            "C:\\work\\src\\pkg\\db.py",
            "/t/dynworkflow-copies-0/x/copies/2/tree/shop/src/pkg/db.py",
        ),
    ],
)
def test_a_loose_path_leads_to_its_file(resolver, root, path):
    assert resolver.resolve(Location(path.replace("ROOT", str(root)), 3)) == Location(DB, 3)


@pytest.mark.parametrize(
    "suffix",
    [":2", ":2:7", ":2-3", ":L2", "#L2", "#L2-L3", "(2)", "(2,7)", " (line 2)", ", line 2"],
)
def test_a_line_in_the_path_fills_in_for_none(resolver, suffix):
    assert resolver.resolve(Location(f"`b/{DB}{suffix}`", None)) == Location(DB, 2)
    assert resolver.resolve(Location(DB + suffix, 3)) == Location(DB, 3)


@pytest.mark.parametrize(
    ("path", "file"),
    [
        *((file, file) for file in [*FILES, "src", ".", "build/out.js", "old/gone.py"]),
        ("[id].tsx", "app/(shop)/[id].tsx"),
        ("a%20b/cafe\u0301.py", "a b/caf\xe9.py"),
        ("b/a/util.py", "a/util.py"),
        ("/main.py", "main.py"),
        ("/build/out.js", "build/out.js"),
        ("gone.py", "old/gone.py"),
    ],
)
def test_odd_names_and_files_that_git_does_not_list(resolver, path, file):
    assert resolver.resolve(Location(path, None)) == Location(file, None)


@pytest.mark.parametrize(
    "path",
    [
        *("util.py", "b.py", "tests/db.py", "vendor/src/pkg/db.py", "/usr/lib/tool/main.py"),
        *("ROOT/../other/lib/util.py", "../other/lib/util.py", "", " ", "..", "/", "\0", "\ud800"),
        pytest.param("(" * 500 + ")" * 500, id="brackets"),
        pytest.param("x" * 1000, id="long"),
    ],
)
def test_it_does_not_guess(resolver, root, path):
    given = Location(path.replace("ROOT", str(root)), 1)
    assert resolver.resolve(given) == given
    assert not has_line(root, given)


@pytest.mark.parametrize(
    "subject",
    [
        CallSubject(inputs=["lib/util.py"], prompt="Unlike a/util.py, ..."),
        CallSubject(inputs=["lib"]),
        CallSubject(inputs=["**/*.py"], prompt="Review lib/util.py. Leave out data/util.py."),
        CallSubject(own_files=["lib/util.py"]),
    ],
)
def test_the_file_that_the_call_was_about_goes_first(root, subject):
    resolver = PathResolver(Project(root), [root], subject, ())
    assert resolver.resolve(Location("util.py", 1)).file == "lib/util.py"
    assert resolver.resolve(Location("a/util.py", 1)).file == "a/util.py"


def test_a_path_that_exists_gives_way_only_if_it_lacks_the_line(root):
    resolver = PathResolver(Project(root), [root], CallSubject(["src/main.py"]), ())
    files = [resolver.resolve(Location("main.py", line)).file for line in (1, 3, 4)]
    assert files == ["main.py", "src/main.py", "main.py"]


@pytest.mark.parametrize("text", [b"1\n2\n3", b"1\r\n2\r\n3\r\n", b"1\r\x0c2\r\xe9\r"])
def test_lines_are_counted_as_editors_do(tmp_path, text):
    (tmp_path / "a").write_bytes(text)
    assert [n for n in range(-1, 6) if has_line(tmp_path, Location("a", n))] == [0, 1, 2, 3]
