"""What real repositories and real users bring, through the whole plugin."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.projects import FLOW, FORKED, XDIST

NAMES = [
    "with space.txt",
    " leading",
    "-n",
    "@args",
    "it's",
    'quo"te',
    "$HOME`id`!",
    "a[1].txt",
    "open[",
    "a::b",
    "*",
    "back\\slash",
    "line\nbreak",
    "tab\there",
    "esc\x1b[31m",
    "naïve 日本語 🙂",
    "nai\u0308ve",
    "a~2",
    "{curly}%s",
    ":(glob)x",
    "!bang",
    "x" * 255,
]
CONTENTS = {
    "empty": b"",
    "crlf": b"one\r\ntwo\r\n",
    "mixed": b"one\r\ntwo\nthree\r",
    "latin": b"caf\xe9\n",
    "bom": b"\xef\xbb\xbfone\n",
    "wide": "one\n".encode("utf-16"),
    "no newline": b"one",
}
APPEND = """
    @each(file=files("**", root=param("root", "src"), exclude=["workflows", ".*", "*.ini"]))
    def mark(file, agent, workspace):
        agent("a", "write scratch.tmp +", may_write=["scratch.tmp"])
        scratch = workspace.path / "scratch.tmp"
        with (workspace.path / file).open("ab") as target:
            target.write(scratch.read_bytes())
        scratch.unlink()
"""


def put(sandbox, name, data):
    path = sandbox.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def lands_once(sandbox, files, *arguments):
    for calls in (len(files), 0):
        result = sandbox.run(*arguments)
        assert (result.ret, sandbox.new_calls()) == (0, calls)
        for name, data in files.items():
            assert (sandbox.root / name).read_bytes() == data + b"+\n"


def test_any_name_and_any_content_is_edited_byte_for_byte(sandbox):
    files = dict.fromkeys(NAMES, b"text\n") | CONTENTS
    for name, data in files.items():
        put(sandbox, name, data)
    sandbox.workflow(APPEND)
    sandbox.commit()
    lands_once(sandbox, files, *FORKED, "--wf-set=root=.")


def test_may_write_takes_a_file_name_as_it_is(sandbox):
    for name in NAMES:
        put(sandbox, name, b"")
    sandbox.agents(default={"command": ["sh", "-c", 'echo + >> "./$(cat)"; echo done']})
    sandbox.workflow(f"""
        @each(file={NAMES!r})
        def mark(file, agent):
            agent("a", file, may_write=[file])
    """)
    sandbox.run(*FORKED).assert_outcomes(passed=len(NAMES))
    assert {sandbox.read(name) for name in NAMES} == {"+\n"}


def test_the_printed_rerun_commands_work_as_pasted_from_a_subfolder(sandbox, monkeypatch):
    for name in NAMES:
        put(sandbox, f"src/{name}", b"text\n")
    sandbox.workflow("""
        import os, pathlib

        @each(file=files("src/*"))
        def listed(file):
            yield from [file, file[4:]] if pathlib.Path(file).read_text() else []
            assert "LISTED" not in os.environ

        @each(name=listed)
        def made(name):
            assert "MADE" not in os.environ
            return name
    """)
    monkeypatch.chdir(sandbox.root / "src")
    for step, count in (("listed", len(NAMES)), ("made", 2 * len(NAMES))):
        monkeypatch.setenv(step.upper(), "fails")
        shown = sandbox.pytest(f"../{FLOW}").stdout.str()
        monkeypatch.delenv(step.upper())
        failed = {name for name, status in sandbox.statuses().items() if status == "failed"}
        report = (sandbox.folder() / "report.html").read_text(encoding="utf-8")
        printed = re.findall(r"^ +pytest (.*)", shown, re.M)
        printed += [json.loads(c)[7:] for c in re.findall(r'"pytest (?:[^"\\]|\\.)*"', report)]
        targets = {command for command in printed if f"::{step}[" in command}
        assert len(failed) == len(targets) == count
        # One pytest for all of them, since starting one for each would take a minute.
        command = f"{sys.executable} -m pytest {' '.join(targets)}"
        subprocess.run(["bash", "-c", command], check=True, capture_output=True)
        items = sandbox.items()
        assert all(items[n]["status"] == "passed" and not items[n]["carried"] for n in failed)


def test_files_that_are_left_out_are_counted(sandbox):
    secret = sandbox.flag("secret")
    secret.write_text("outside", encoding="utf-8")
    put(sandbox, "src/text", b"text")
    put(sandbox, "src/binary", b"\0\1")
    put(sandbox, "src/huge", b"x" * (11 << 20))
    put(sandbox, os.fsdecode(b"src/latin-\xe9"), b"text")
    for name, target in {"out": secret, "gone": "nowhere", "loop": "loop", "in": "text"}.items():
        (sandbox.root / "src" / name).symlink_to(target)
    os.mkfifo(sandbox.root / "src/pipe")
    sandbox.workflow(
        '@each(file=files("src/*"))\ndef read(file, agent): agent("a", f"read {file}")'
    )
    result = sandbox.run()
    assert sandbox.statuses() == {"read[src/in]": "passed", "read[src/text]": "passed"}
    result.stdout.fnmatch_lines(["*6 files*left out*"])
    report = (sandbox.folder() / "report.md").read_text(encoding="utf-8")
    assert all(why in report for why in ("binary", "10 MB", "UTF-8", "outside the project"))


def no_repository(sandbox):
    shutil.rmtree(sandbox.root / ".git")


def no_commits(sandbox):
    sandbox.git("add", "src")


def detached_head(sandbox):
    sandbox.commit()
    sandbox.git("checkout", "-q", "--detach")


def merge_in_progress(sandbox):
    sandbox.commit()
    for branch, start in (("theirs", "HEAD"), ("ours", "HEAD~")):
        sandbox.git("checkout", "-q", "-b", branch, start)
        sandbox.write("src/clash", f"{branch}\n")
        sandbox.commit()
    with pytest.raises(subprocess.CalledProcessError):
        sandbox.git("merge", "theirs")


def odd_settings(sandbox):
    sandbox.write(".gitattributes", "* text=auto eol=crlf diff=odd\n")
    sandbox.commit()
    for setting in [
        "core.autocrlf=true",
        "core.safecrlf=true",
        "core.fileMode=false",
        "core.ignoreCase=true",
        "core.splitIndex=true",
        "core.untrackedCache=true",
        "index.version=4",
        "color.ui=always",
        "diff.noprefix=true",
        "diff.external=false",
        "diff.odd.textconv=false",
        "apply.whitespace=error",
        "status.showUntrackedFiles=no",
        "commit.gpgSign=true",
        "core.abbrev=4",
    ]:
        sandbox.git("config", *setting.split("="))


@pytest.mark.parametrize(
    "prepare", [no_repository, no_commits, detached_head, merge_in_progress, odd_settings]
)
def test_edits_land_in_any_state_of_the_repository(sandbox, prepare):
    put(sandbox, "src/unix", b"one \n")
    put(sandbox, "src/windows", b"one\r\n")
    sandbox.workflow(APPEND)
    prepare(sandbox)

    def repository():
        ours = sandbox.root / ".git/dynworkflow"
        files = [path for path in sandbox.root.glob(".git/**/*") if path.is_file()]
        return {path: path.read_bytes() for path in files if not path.is_relative_to(ours)}

    before = repository()
    lands_once(sandbox, {f"src/{p.name}": p.read_bytes() for p in sandbox.root.glob("src/*")})
    assert repository() == before


def test_an_edit_that_makes_or_removes_the_items_own_file_is_paid_once(sandbox):
    sandbox.write("old.txt", "old")
    sandbox.workflow("""
        @each(file=["new.txt", "old.txt"])
        def change(file, agent):
            agent("a", "say plan")
            agent("a", f"append {file} line", may_write=[file])

        @each(file=["gone.txt"])
        def remove(file, agent, workspace):
            agent("a", "say yes")
            (workspace.path / file).unlink()
    """)
    sandbox.write("gone.txt", "gone")
    for calls in (5, 0):
        assert (sandbox.run().ret, sandbox.new_calls()) == (0, calls)
        assert sandbox.read("new.txt") == "line\n"
        assert not (sandbox.root / "gone.txt").exists()


def test_links_and_paths_from_an_agent_lead_nowhere_outside(sandbox):
    outside = sandbox.flag("private")
    outside.mkdir()
    (outside / "key").write_text("not for reports\n", encoding="utf-8")
    (sandbox.root / "folder").symlink_to(outside)
    (sandbox.root / "file").symlink_to(outside / "key")
    paths = ["folder/key", "file", os.path.relpath(outside / "key"), str(outside / "key")]
    sandbox.workflow(f"""
        from pytest_dynworkflow import Finding, changes

        @each(path={paths!r})
        def cite(path, report):
            report.findings([Finding(severity="low", file=path, line=1, title="look")])

        @each(path={paths[:3]!r})
        def keep(path, report):
            report.file(path)

        @each(path={paths!r})
        def diff(path):
            return changes(path).diff

        @each(path={paths[:2]!r})
        def edit(path, agent):
            agent("a", f"write {{path}} overwritten", may_write=[path])
    """)
    sandbox.commit()
    sandbox.run()
    assert [path.read_bytes() for path in outside.iterdir()] == [b"not for reports\n"]
    written = [path.read_bytes() for path in sandbox.folder().rglob("*") if path.is_file()]
    assert not any(b"not for reports" in data for data in written)


def test_workflows_share_one_pytest_and_one_folder(sandbox):
    source = """
        @each(n=range(3))
        def ask(n, agent):
            return agent("a", f"touch NAME\\nawait OTHER\\nsay NAME {n}", inputs=[])
    """
    other = "workflows/other.py"
    sandbox.workflow(source.replace("NAME", "one").replace("OTHER", "two"))
    sandbox.workflow(source.replace("NAME", "two").replace("OTHER", "one"), other)
    first = sandbox.start()
    assert (sandbox.pytest(other).ret, first.wait(60), sandbox.new_calls()) == (0, 0, 6)
    result = sandbox.run(other, *FORKED)
    result.assert_outcomes(passed=6)
    assert sandbox.new_calls() == 0
    results = [sandbox.items(stem)["ask[0]"]["results"] for stem in ("flow", "other")]
    assert results == [["one 0"], ["two 0"]]


AWKWARD = r"""
    import dataclasses, datetime, enum, pathlib, pydantic

    class Color(enum.Enum):
        RED = "red"

    @dataclasses.dataclass
    class Tagged:
        tags: set[str]

    class Aliased(pydantic.BaseModel):
        both: int = pydantic.Field(0, alias="Both")
        written: int = pydantic.Field(0, serialization_alias="Written")
        read: int = pydantic.Field(0, validation_alias="Read")
        inner: list[Tagged] = []

    WORDS = set("abcdefgh")
    TYPED = [
        (Color, Color.RED), (Tagged, Tagged(WORDS)), (pathlib.Path, pathlib.Path("a/b")),
        (Aliased, Aliased(Both=1, written=2, Read=3, inner=[Tagged(WORDS)])),
        (tuple[int, str], (1, "1")), (set[str], WORDS), (bytes, b"raw"), (str, "\udc80"),
        (datetime.date, datetime.date(2020, 1, 2)), (dict[int, bool], {1: True}),
    ]
    PLAIN = [1, "1", 1.0, True, "true", "", " ", "*", "same", "same", "same~2", "\0", 10**80,
             "x" * 100_000, [], {}, {"id": 1}, {"\0": ["bytes", ""]}, "<b>]]>"]
    VALUES = PLAIN + [value for _, value in TYPED]

    @each(value=VALUES[::param("direction", 1)] + [None])
    def listed(value, agent):
        agent("a", f"say {type(value).__name__}", inputs=[])
        return value

    @each(value=listed)
    def made(value):
        return value

    @gather(values=made)
    def gate(values):
        assert len(values) == len(VALUES)

    @once
    def typed() -> tuple[tuple(kind for kind, _ in TYPED if kind is not str)]:
        return tuple(value for kind, value in TYPED if kind is not str)

    @each(values=typed)
    def back(values):
        assert values == tuple(value for kind, value in TYPED if kind is not str)
"""


def test_awkward_values_have_the_same_ids_in_any_order_and_process(sandbox, monkeypatch):
    sandbox.workflow(AWKWARD)
    runs = []
    for seed, arguments in (
        ("1", ["--junitxml=junit.xml"]),
        ("2", [*XDIST, "--wf-set=direction=-1"]),
    ):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        runs.append((sandbox.run(*arguments).ret, sandbox.new_calls(), sandbox.statuses()))
    assert [run[:2] for run in runs] == [(0, 30), (0, 0)]
    assert runs[0][2] == runs[1][2]


def test_values_that_json_cannot_hold_fail_their_item_by_name(sandbox):
    sandbox.workflow("""
        import functools, itertools, pydantic

        class Score(pydantic.BaseModel):
            value: float

        def nested(depth):
            return functools.reduce(lambda inner, _: [inner], range(depth), 0)

        cycle = []
        cycle.append(cycle)
        BAD = {
            "nan": float("nan"), "model": Score(value=float("inf")), "bytes": b"\\xff",
            "object": object(), "cycle": cycle, "keys": {(1, 2): 3}, "digits": 10**5000,
            "deep": nested(101), "deeper": nested(100_000), "endless": itertools.count(),
        }

        @each(name=[*BAD, "fine"])
        def give(name):
            return BAD.get(name, nested(100))

        @each(value=give)
        def take(value: list): ...
    """)
    sandbox.run(*FORKED).assert_outcomes(failed=10, passed=2)
    reasons = [item["reason"] for item in sandbox.items().values() if item["status"] == "failed"]
    assert [r for r in reasons if not re.search("cannot become JSON|over 100 levels", r)] == []
