"""What a call depends on where its searches and commands cannot be done again."""

import pytest

from pytest_dynworkflow.agents.cli.tracing import Tracer
from pytest_dynworkflow.model.calls import UNTRACED, Search, Trace
from tests.presets.support import trace_command


@pytest.fixture
def tracer(tmp_path):
    (tmp_path / "src").mkdir()
    for name in ("a.py", "b c.py"):
        (tmp_path / "src" / name).touch()
    return Tracer(str(tmp_path), str(tmp_path))


@pytest.mark.parametrize(
    ("script", "trace"),
    [
        ("cat src/a.py 'src/b c.py'", Trace(["src/a.py", "src/b c.py"])),
        ("nl -ba src/a.py | sed -n '1,80p;90,$p'", Trace(["src/a.py"])),
        ("pwd && head -20 ./src/../src/a.py 2>/dev/null", Trace(["src/a.py"])),
        ('rg -n "def \\w+|class" src/a.py', Trace(["src/a.py"])),
        ("rg -n TODO src -g '*.py' | head -n 5", Trace(searches=[Search("src", "*.py")])),
        ("rg --files src | grep test", Trace(searches=[Search("src")])),
        ("ls -la src", Trace(searches=[Search("src")])),
    ],
)
def test_plain_commands_are_narrowed(tracer, script, trace):
    trace_command(tracer, script)
    assert tracer.trace() == trace


@pytest.mark.parametrize(
    "script",
    [
        *("rg TODO", "ls", "git log", "cat src/*.py", "cat $F", 'cat "$(ls)"', "cat `ls`"),
        *("cd src; cat a.py", "cat < src/a.py", "sed -n 'r b.py' src/a.py", "grep -f words src"),
        *("rg --pre cat x src", "rg x .. ", "echo | grep -r x", "rg x -g '!*.md'", "cat 'a"),
        *("ls src | xargs cat", "cat ~/x", "A=1 cat src/a.py", "rg -L x src"),
    ],
)
def test_any_other_command_depends_on_the_whole_project(tracer, script):
    trace_command(tracer, script)
    assert tracer.trace().searches == UNTRACED.searches


@pytest.mark.parametrize(
    ("folder", "glob", "searches"),
    [
        (None, "**/*.py", [Search("", "*.py")]),
        (None, "src/**/*.py", [Search("", "src/**/*.py")]),
        ("src", "src/*.py", [Search("src", "*.py")]),
        ("src", "*.{js,ts}", [Search("src", "*.js"), Search("src", "*.ts")]),
        ("src", "[ab].py", [Search("src")]),
        ("src", "*.js,*.ts", [Search("src")]),
        ("src", "../*.py", [Search()]),
        ("src", "/etc/*", [Search()]),
        (7, None, [Search()]),
    ],
)
def test_a_search_is_narrowed_no_further_than_is_sure(tracer, folder, glob, searches):
    tracer.search(folder, glob)
    assert tracer.trace().searches == searches


def test_a_link_depends_on_itself_and_on_its_target(tracer, tmp_path):
    (tmp_path / "link.py").symlink_to("src/a.py")
    for path in ("link.py", "../outside.txt", "src"):
        tracer.read(path)
    outside = (tmp_path.parent / "outside.txt").as_posix()
    assert tracer.trace() == Trace(["link.py", "src/a.py", outside], [Search("src")])
