import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pytest_dynworkflow.model.edits import Base
from pytest_dynworkflow.model.errors import ItemError, SetupError
from pytest_dynworkflow.workspace import patches
from tests.workspace.scene import LINES, commit, contents, git, run_in, text, write

ODD_NAMES = ["sp ace.txt", 'qu"ote', "new\nline", ":colon", "ünï.txt", "bad\udcff", "a b/a b", "-d"]


def test_a_copy_is_the_tree_as_it_is_now_whatever_git_is_set_to_do(root, pool_for, tmp_path):
    write(root, {".gitattributes": "* text=auto eol=crlf ident filter=loud\n", "run.sh": "x\n"})
    write(root, {"crlf.txt": "a\r\nb\n$Id$\n", "latin.txt": b"caf\xe9\n", "b.txt": None})
    write(root, {"big.bin": random.Random(1).randbytes(3 << 20), "empty": "", "secret": "s"})
    write(root, dict.fromkeys(ODD_NAMES, "odd\n") | {"a.txt": "uncommitted\n"})
    git(root, "config", "core.autocrlf", "true")
    git(root, "config", "filter.loud.smudge", "tr a-z A-Z")
    (root / "run.sh").chmod(0o755)
    (root / "secret").chmod(0o600)
    (root / "link").symlink_to("./src/")
    (root / "logs").mkdir()

    copy = pool_for(root).acquire(Base())

    assert contents(copy.path) == contents(root)
    assert (copy.path / "logs").is_dir()
    assert root not in copy.path.parents
    assert copy.edit().patch == b""
    assert git(copy.path, "status", "--porcelain") == b""
    assert git(copy.path, "log", "--format=%s").endswith(b"\nstart\n")
    git(copy.path, "fsck", "--strict")


def test_a_reused_copy_follows_the_user_and_forgets_the_last_item(root, pool_for):
    pool = pool_for(root)
    randomness = random.Random(5)
    names = ["a.txt", "d", "d/e", "d/e/f", "src", "src/c.txt", "build/o", "x/y/z"]

    def scramble(folder):
        for name in randomness.sample(names, 3):
            path = folder / name
            for parent in path.parents:
                if parent.is_file():
                    parent.unlink()
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            if randomness.random() < 0.7:
                write(folder, {name: str(randomness.randrange(10))})

    paths = set()
    skip = (".git", "build")
    for _ in range(25):
        scramble(root)
        copy = pool.acquire(Base())
        paths.add(copy.path)
        assert contents(copy.path, skip) == contents(root, skip)
        assert git(copy.path, "status", "--porcelain") == b""
        start = copy.snapshot()
        scramble(copy.path)
        edited, edit = contents(copy.path, skip), copy.edit()
        copy.restore(start)
        assert contents(copy.path, skip) == contents(root, skip)
        assert copy.apply(edit)
        assert contents(copy.path, skip) == edited
        assert copy.edit() == edit
        copy.close()
    assert len(paths) == 1


@pytest.mark.parametrize(
    "script",
    [
        "git checkout -qb mine && git commit -qam mine && git tag t",
        "git stash -q && git stash pop -q",
        "rm -rf .git",
        "rm -rf .git && git init -q && git config core.fsmonitor 'touch ran' && "
        "git config diff.external 'touch ran' && git config filter.x.clean 'touch ran'",
    ],
)
def test_what_an_agent_does_with_git_reaches_neither_the_user_nor_the_edit(root, pool_for, script):
    write(root, {"b.txt": "uncommitted\n"})
    before = contents(root, skip=())
    pool = pool_for(root)
    copy = pool.acquire(Base())
    write(copy.path, {"a.txt": "new\n"})

    assert run_in(copy, "sh", "-c", script).returncode == 0

    assert copy.edit().files == ["a.txt"]
    assert contents(root, skip=()) == before
    copy.close()
    assert git(pool.acquire(Base()).path, "for-each-ref", "--format=%(refname)").split() == [
        b"refs/heads/workspace"
    ]


def test_patches_work_with_git_apply_and_in_another_checkout(root, pool_for, tmp_path):
    write(root, {"crlf": "a\r\nb\r\n", "bin": b"\0\1", "mode": "m\n", "kind": "k\n", "no end": "x"})
    write(root, {name: f"{name!a}\n" for name in ODD_NAMES})
    other = shutil.copytree(root, tmp_path / "other")
    copy = pool_for(root).acquire(Base())
    write(copy.path, {"crlf": "a\r\nB\r\n", "bin": b"\0\2\xff", "b.txt": None, "kind": None})
    write(copy.path, {"no end": "y ", "new/empty": "", "latin": b"\xe9\n"})
    write(copy.path, dict.fromkeys(ODD_NAMES[1:], "index 1..2\ndiff --git a/x b/x\n"))
    (copy.path / "a.txt").rename(copy.path / "moved é.txt")
    (copy.path / "mode").chmod(0o755)
    (copy.path / "kind").symlink_to("crlf")
    edit = copy.edit()

    replayed = pool_for(other).acquire(Base())
    assert replayed.apply(edit)
    assert replayed.apply(edit)
    git(root, "apply", stdin=edit.patch)

    assert contents(root) == contents(replayed.path) == contents(copy.path)
    assert b"rename from a.txt" in edit.patch
    assert replayed.edit() == edit


def test_an_edit_with_a_name_that_git_refuses_is_an_error_and_not_half_a_patch(root, pool_for):
    copy = pool_for(root).acquire(Base())
    write(copy.path, {"b.txt": "new", "src/.GIT/file": "x"})
    with pytest.raises(ItemError, match=r"cannot make a patch.*src/\.GIT/file"):
        copy.edit()


def test_a_copy_that_applied_a_patch_gives_the_patch_that_git_would_make(root, pool_for):
    pool = pool_for(root)
    copy = pool.acquire(Base())
    write(copy.path, {"a.txt": LINES + "end\n", "b.txt": None, "new": "n"})
    edit = copy.edit()
    for start in (LINES, "typed\n" + LINES):
        pool.close()
        write(root, {"a.txt": start})
        copy = pool.acquire(Base())
        assert copy.apply(edit)
        changes = copy.start.files.changes_to(copy.snapshot())
        assert copy.edit() == patches.make_edit(pool.source.store, changes)
        assert (copy.edit() == edit) == (start == LINES)


def test_an_old_patch_fits_a_file_that_changed_elsewhere_but_never_twice(root, pool_for):
    pool = pool_for(root)
    copy = pool.acquire(Base())
    write(copy.path, {"a.txt": LINES.replace("line 2\n", "line 2\nmore\n")})
    edit = copy.edit()
    for start, fits in [("line 2\n", True), ("line 2\nmore\n", True), ("other\n", False)]:
        pool.close()
        write(root, {"a.txt": LINES.replace("line 2\n", start) + "typed\n"})
        copy = pool.acquire(Base())
        assert copy.apply(edit) == fits
        assert text(copy.path / "a.txt").count("more") == fits


def test_byproducts_are_no_part_of_an_edit_even_without_a_gitignore(root, pool_for):
    write(root, {".gitignore": None})
    copy = pool_for(root).acquire(Base())
    junk = ["src/__pycache__/c.pyc", ".pytest_cache/v/x", "new/.coverage", "node_modules/x/i.js"]
    write(copy.path, dict.fromkeys([*junk, "env/pyvenv.cfg", "env/x.py", "new/kept.py"], "x"))
    assert copy.edit().files == ["new/kept.py"]
    assert copy.ignored_writes() == []


def test_ignored_files_are_there_to_use_but_stay_out_of_the_edit(root, pool_for):
    write(root, {"build/version.py": "1", "build/tracked": "t", ".git/info/exclude": "data/\n"})
    write(root, {f"data/{number}": "" for number in range(2001)})
    git(root, "add", "-f", "build/tracked")
    copy = pool_for(root).acquire(Base())
    assert text(copy.path / "build/version.py") == "1"
    assert copy.start.ignored.too_large == ["data/"]

    mark = copy.snapshot()
    write(copy.path, dict.fromkeys(["build/version.py", "build/tracked", "build/new"], "2"))
    edit = copy.edit()
    copy.restore(mark)
    assert copy.apply(edit)

    assert edit.files == ["build/tracked"]
    assert copy.ignored_writes() == ["build/new", "build/version.py"]
    assert text(root / "build/version.py") == "1"


@pytest.mark.parametrize("kind", ["no repository", "no commits", "inside", "inside and ignored"])
def test_a_project_need_not_be_the_top_of_a_repository(tmp_path, pool_for, kind):
    outer = tmp_path / "outer"
    root = outer / "apps/one"
    write(root, {"a.txt": "a\n", ".gitignore": "*.tmp\n"})
    write(outer, {"sibling": "s", ".gitignore": "apps/\n" if "ignored" in kind else "/apps/*/o\n"})
    if kind == "no commits":
        git(root, "init", "-q")
    elif kind != "no repository":
        commit(outer)
    copy = pool_for(root).acquire(Base())
    assert contents(copy.path) == contents(root)
    write(copy.path, {"a.txt": "A\n", "x.tmp": "", "o": ""})
    assert copy.edit().files == (["a.txt"] if kind == "inside" else ["a.txt", "o"])


def test_the_files_of_a_submodule_are_files_like_any_other(root, new_run, tmp_path):
    write(tmp_path / "library", {"lib.txt": "lib\n"})
    commit(tmp_path / "library")
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "sub")
    run = new_run()
    assert run.land(run.propose("x", {"sub/lib.txt": "new\n", "sub/more": ""})) == ["applied"]
    assert git(root / "sub", "status", "--porcelain") == b" M lib.txt\n?? more\n"


@pytest.mark.external
def test_lfs_files_are_copied_and_landed_as_their_content(root, new_run):
    git(root, "lfs", "install", "--local")
    git(root, "lfs", "track", "*.bin")
    write(root, {"model.bin": b"\0one"})
    commit(root)
    run = new_run()
    assert (run.start("x")[1].path / "model.bin").read_bytes() == b"\0one"
    assert run.land(run.propose("x", {"model.bin": b"\0two"})) == ["applied"]
    assert (root / "model.bin").read_bytes() == b"\0two"


def test_a_second_copy_holds_the_start(root, pool_for):
    pool = pool_for(root)
    copy = pool.acquire(Base())
    write(copy.path, {"b.txt": "edited\n"})
    write(root, {"b.txt": "typed\n"})
    with closing(pool.acquire_state(copy.start)) as start:
        assert (text(start.path / "b.txt"), text(copy.path / "b.txt")) == ("b\n", "edited\n")


def test_a_write_to_the_real_tree_is_told_from_a_landing(root, new_run):
    run = new_run()
    _, copy = run.start("x")
    run.land(run.propose("y", {"a.txt": "landed\n", "src/c.txt": None}))
    write(root, {"b.txt": "escaped\n", "src/new": ""})
    assert run.pool.escaped_writes(copy) == ["b.txt", "src/new"]


def test_a_folder_swapped_for_a_link_is_neither_read_nor_written_through(root, pool_for, tmp_path):
    write(tmp_path, {"outside/c.txt": "private\n"})
    copy = pool_for(root).acquire(Base())
    mark = copy.snapshot()
    for go_back in (lambda: copy.restore(mark), copy.reset):
        shutil.rmtree(copy.path / "src")
        (copy.path / "src").symlink_to(tmp_path / "outside")
        assert b"private" not in copy.edit().patch
        go_back()
        assert contents(copy.path) == contents(root)
    assert text(tmp_path / "outside/c.txt") == "private\n"


def test_threads_and_pools_never_share_a_copy(root, pool_for):
    pools = [pool_for(root), pool_for(root)]

    def item(number):
        copy = pools[number % 2].acquire(Base())
        write(copy.path, {f"file{number}": "x"})
        files = copy.edit().files
        copy.close()
        return files

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(item, range(16))) == [[f"file{n}"] for n in range(16)]


def test_copies_of_a_killed_run_are_removed_and_a_clean_end_leaves_none(root, pool_for, temporary):
    script = (
        "import os, pathlib, sys\n"
        "from pytest_dynworkflow.workspace.pool import Base, CopyPool, Project\n"
        "copy = CopyPool(Project(pathlib.Path(sys.argv[1]))).acquire(Base())\n"
        "(copy.path / 'src').chmod(0)\n"
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, root]).returncode == -signal.SIGKILL
    [left] = temporary.rglob("a.txt")
    pool = pool_for(root)
    pool.acquire(Base())
    assert not left.exists()
    pool.close()
    [home] = temporary.iterdir()
    assert {path.name for path in home.iterdir()} <= {"lock"}


def test_a_folder_that_others_can_use_is_refused(root, pool_for, temporary):
    home = temporary / f"dynworkflow-copies-{os.getuid()}"
    home.mkdir()
    home.chmod(0o777)
    with pytest.raises(SetupError, match="others can use it"):
        pool_for(root).acquire(Base())


def test_a_huge_edit_is_refused_by_name(root, pool_for, monkeypatch):
    monkeypatch.setattr(patches, "MOST_EDIT_BYTES", 1 << 20)
    copy = pool_for(root).acquire(Base())
    write(copy.path, {"dump": bytes(2 << 20), "b.txt": "small"})
    with pytest.raises(ItemError, match=r"more than 1 MB.*the largest is dump"):
        copy.edit()


def test_links_that_lead_elsewhere_in_a_copy_are_no_edit(root, pool_for, tmp_path):
    write(tmp_path, {"outside/file": "theirs"})
    write(root, {"build/x": ""})
    links = {"out": "../outside", "build/out": tmp_path / "outside", "back": root / "src"}
    for name, target in (links | {"src/up": "..", "winding": "src/up/../outside"}).items():
        (root / name).symlink_to(target)
    copy = pool_for(root).acquire(Base())
    mark = copy.snapshot()
    for _ in range(2):
        with copy.links_opened():
            assert text(copy.path / "out/file") == text(copy.path / "winding/file") == "theirs"
            assert copy.snapshot() == mark
        assert not any((copy.path / name).exists() for name in ("out", "build/out", "winding"))
        assert (copy.path / "back").resolve() == copy.path / "src"
        assert (git(copy.path, "status", "--porcelain"), copy.ignored_writes()) == (b"", [])
        (copy.path / "out").unlink()
        assert copy.edit().files == ["out"]
        copy.restore(mark)
