"""Change detection, workspaces, landing and reports, each on a large input."""

import shutil
import sysconfig
import time
from pathlib import Path

from benchmarks.measure import OURS, Repository, run, side_by_side
from benchmarks.scheduling import INSTANT, WORKFLOW
from pytest_dynworkflow.model.bases import Base
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workspace.pool import CopyPool

ASK_ONCE = """
    from pytest_dynworkflow import once, param

    @once
    def ask(agent):
        agent("any", "hello", inputs=None if param("whole", False) else [])
"""
MIGRATE = """
    import sys
    from pytest_dynworkflow import each, files

    @each(file=files("**/*.py", exclude="workflows")[:500])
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


def _timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def change_check(folder):
    repository = Repository(folder, _files(50_000), ASK_ONCE, {"command": INSTANT})
    commands = {"whole": [*OURS, "--wf-set=whole=1", "--wf-journal=whole.sqlite"], "named": OURS}
    commands["git"] = ["git", "status", "--porcelain"]
    for command in commands.values():
        run(command, folder)
    times = side_by_side({name: lambda c=c: run(c, folder) for name, c in commands.items()}, 7)
    assert repository.calls() == 0
    check = times["whole"] - times["named"]
    yield {
        "Files": "50,000",
        "what the check adds to a rerun": f"{check:.2f} s",
        "git status": f"{times['git']:.2f} s ({times['git'] / check:.2f}x)",
    }


def workspace(folder):
    root = Repository(folder / "project", _files(5_000), "").root
    pool = CopyPool(Project(root))

    def use():
        copy = pool.acquire(Base())
        (copy.path / "src/0/0.py").write_text("edited\n", encoding="utf-8")
        copy.release()

    first = _timed(use)
    time.sleep(2)
    ours = sorted(_timed(use) for _ in range(31))[15]
    pool.close()
    peers = {"cp -r": "cp -r . ../copy{}", "git worktree add": "git worktree add -qd ../tree{}"}
    row = {
        "Files": "5,000",
        "ours, first": f"{1000 * first:.0f} ms",
        "ours": f"{1000 * ours:.0f} ms",
    }
    for name, command in peers.items():
        seconds = sorted(run(command.format(n), root).seconds for n in range(5))[2]
        row[name] = f"{1000 * seconds:.0f} ms ({seconds / ours:.1f}x)"
    yield row


def migration(folder):
    """On the running Python's standard library."""
    left_out = shutil.ignore_patterns(
        "site-packages", "test", "tests", "__pycache__", "*.so", "*.a"
    )
    root = folder / "project"
    shutil.copytree(sysconfig.get_path("stdlib"), root / "lib", ignore=left_out)
    coder = {"command": ["sh", "-c", 'read -r file; echo "# migrated" >> "$file"; echo done']}
    repository = Repository(root, {}, MIGRATE, coder)
    first = run([*OURS, "-n8"], root).seconds
    assert repository.calls() == 500
    again = run([*OURS, "-n8"], root).seconds
    assert repository.calls() == 0
    marks = [path.read_bytes().count(b"# migrated\n") for path in Path(root).glob("lib/**/*.py")]
    assert sum(marks) == marks.count(1) == 500
    yield {
        "Files edited": f"500 of {len(marks)}",
        "first run": f"{first:.1f} s",
        "rerun, with no call": f"{again:.1f} s",
    }


def reports(folder):
    files = {f"src/{n}.txt": f"line {n}\n" for n in range(10_000)}
    files["conftest.py"] = TIME_REPORTS
    repository = Repository(folder / "project", files, WORKFLOW + FINDINGS, {"command": INSTANT})
    repository.first_run([*OURS, "-n8"])
    seconds = float((folder / "seconds").read_text(encoding="utf-8"))
    yield {"Items": "10,000", "findings": "1,000", "writing every report": f"{seconds:.2f} s"}


SECTIONS = (change_check, workspace, migration, reports)
