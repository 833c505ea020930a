"""Change detection, workspaces, landing and reports, each on a large input."""

import itertools
import shutil
import sysconfig

from benchmarks.measure import Repository, run, timer
from benchmarks.scheduling import INSTANT, WORKFLOW

ASK_ONCE = """
    from pytest_dynworkflow import once, param

    @once
    def ask(agent):
        agent("any", "hello", inputs=None if param("whole", False) else [])
"""
EDIT = """
    from pytest_dynworkflow import each, param

    @each(n=range(param("items", 1)))
    def edit(n, workspace):
        (workspace.path / f"src/0/{n}.py").write_text("edited")

    @each(n=[0])
    def idle(n): ...
"""
MIGRATE = """
    import sys
    from pytest_dynworkflow import each, files, param

    @each(file=files("**/*.py", exclude="workflows")[: param("items", 500)])
    def migrate(file, agent, workspace):
        agent("coder", file, may_write=[file])
        check = f"compile(open({file!r}, 'rb').read(), '', 'exec')"
        workspace.verify([sys.executable, "-ISc", check])
"""
TIME_REPORTS = """
import pathlib, time, pytest

@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_sessionfinish():
    pytest.began = time.perf_counter()
    yield

def pytest_dynworkflow_finished():
    pathlib.Path("../seconds").write_text(str(time.perf_counter() - pytest.began))
"""
FINDINGS = """
    from pytest_dynworkflow import Finding, gather

    @gather(seen=ask)
    def gate(seen, report):
        report.findings(Finding(severity="low", file=f, line=1, title=f) for f in seen[::10])
"""


def _files(count):
    return {f"src/{n // 100}/{n}.py": f"value = {n}\n" * 40 for n in range(count)}


def change_check(folder, lineup):
    count = lineup.size(50_000)
    whole = ("--wf-set=whole=1", "--wf-journal=whole.sqlite")
    repositories = {}
    for install in lineup.installs:
        root = folder / install.name
        repositories[install] = Repository(root, _files(count), ASK_ONCE, {"command": INSTANT})
        run(install.command(*whole), root)
        run(install.command(), root)
    added = "what the check adds to a rerun"

    def rerun(install, *options):
        seconds = run(install.command(*options), repositories[install].root).seconds
        assert repositories[install].calls() == 0
        return seconds

    def trial(install):
        checked = rerun(install, *whole)
        return {"a rerun with the check": checked, added: checked - rerun(install)}

    peers = {"git status": timer(["git", "status", "--porcelain"], root)}
    times = lineup.measure(f"{count:,} files", trial, peers=peers, repeats=7)
    row = {"Files": f"{count:,}", added: f"{times[added]:.2f} s"}
    for name in peers.keys() & times.keys():
        row[name] = f"{times[name]:.2f} s ({times[name] / times[added]:.2f}x)"
    yield row


def workspace(folder, lineup):
    count = lineup.size(5_000)
    further = 30
    repository = Repository(folder / "project", _files(count), EDIT)

    def seconds(install, step, items):
        options = ["--wf-no-apply", "-k", step, f"--wf-set=items={items}"]
        return repository.first_run(install.command(*options)).seconds

    def trial(install):
        idle = seconds(install, "idle", 1)
        one = seconds(install, "edit", 1)
        many = seconds(install, "edit", 1 + further)
        patches = repository.root.glob(".dynamic-workflows/runs/flow/diffs/*")
        assert len(list(patches)) == 1 + further
        return {"ours, first": one - idle, "ours": (many - one) / further}

    numbers = itertools.count()

    def copy_with(command):
        return lambda: run(f"{command} ../copy{next(numbers)}", repository.root).seconds

    peers = {"cp -r": copy_with("cp -r ."), "git worktree add": copy_with("git worktree add -qd")}
    times = lineup.measure(f"{count:,} files", trial, peers=peers, repeats=5)
    row = {"Files": f"{count:,}"}
    for name, value in times.items():
        row[name] = f"{1000 * value:.0f} ms"
        if name in peers:
            row[name] += f" ({value / times['ours']:.1f}x)"
    yield row


def migration(folder, lineup):
    """On the running Python's standard library."""
    count = lineup.size(500)
    left_out = shutil.ignore_patterns(
        "site-packages", "test", "tests", "__pycache__", "*.so", "*.a"
    )
    library = folder / "lib"
    shutil.copytree(sysconfig.get_path("stdlib"), library, ignore=left_out)
    coder = {"command": ["sh", "-c", 'read -r file; echo "# migrated" >> "$file"; echo done']}

    def trial(install):
        root = folder / install.name
        shutil.copytree(library, root / "lib")
        repository = Repository(root, {}, MIGRATE, coder)
        times = {}
        for name, calls in (("first run", count), ("rerun, with no call", 0)):
            times[name] = run(install.command("-n8", f"--wf-set=items={count}"), root).seconds
            assert repository.calls() == calls
        marks = [path.read_bytes().count(b"# migrated\n") for path in root.glob("lib/**/*.py")]
        assert sum(marks) == marks.count(1) == count
        return times

    times = lineup.measure(f"{count} edits", trial)
    yield {
        "Files edited": f"{count} of {len(list(library.glob('**/*.py')))}",
        **{name: f"{seconds:.1f} s" for name, seconds in times.items()},
    }


def reports(folder, lineup):
    count = lineup.size(10_000)
    files = {f"src/{n}.txt": f"line {n}\n" for n in range(count)}
    files["conftest.py"] = TIME_REPORTS
    repository = Repository(folder / "project", files, WORKFLOW + FINDINGS, {"command": INSTANT})
    name = "writing every report"

    def trial(install):
        repository.first_run(install.command("-n8"))
        return {name: float((folder / "seconds").read_text(encoding="utf-8"))}

    seconds = lineup.measure(f"{count:,} items", trial)[name]
    yield {"Items": f"{count:,}", "findings": f"{count // 10:,}", name: f"{seconds:.2f} s"}


SECTIONS = (change_check, workspace, migration, reports)
