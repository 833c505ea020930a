"""A small project, and runs on it that drive the pool and the merge queue as the engine does."""

import os
import subprocess
from contextlib import nullcontext

from pytest_dynworkflow.landing.queue import MergeQueue
from pytest_dynworkflow.model.edits import Check, Verification
from pytest_dynworkflow.processes.commands import CommandRunner
from pytest_dynworkflow.project.project import Project
from pytest_dynworkflow.workspace.pool import CopyPool

LINES = "".join(f"line {number}\n" for number in range(20))
WORKFLOW = "workflows/edit.py"


def git(folder, *args, stdin=None):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    command = ["git", *identity, *args]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=True).stdout


def write(root, files):
    for name, content in files.items():
        path = root / name
        if content is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def text(path):
    return path.read_text(encoding="utf-8")


def commit(root):
    git(root, "init", "-q", "--template=")
    git(root, "add", "-A")
    git(root, "commit", "-qm", "start")


def contents(root, skip=(".git", ".dynamic-workflows")):
    """Each file's bytes and permissions, and each link's target."""
    return {
        path.relative_to(root).as_posix(): (
            str(path.readlink()) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        )
        for path in root.rglob("*")
        if set(skip).isdisjoint(path.relative_to(root).parts)
        and (path.is_symlink() or path.is_file())
    }


def run_in(copy, *argv):
    return subprocess.run(
        argv, cwd=copy.path, env=os.environ | copy.variables(os.environ), capture_output=True
    )


def sh(script):
    return Check(["sh", "-c", script], 30)


class KeyValueTable(dict):
    put = dict.__setitem__


class Run:
    def __init__(self, root, table, name, *, apply=True, workflow=WORKFLOW):
        self.pool = CopyPool(Project(root))
        self.commands = []
        self.queue = MergeQueue(
            Project(root),
            workflow,
            name,
            table,
            lambda *_: nullcontext(),
            self._runner_for,
            os.environ,
            apply=apply,
            width=2,
        )

    def _runner_for(self, item, cancel):
        def record(command, stdout, stderr):
            self.commands.append((item, command))

        return CommandRunner(nullcontext, record, cancel)

    def start(self, item, *, rewind=None, upstream=(), remote=False):
        rewind = [item] if rewind is None else rewind
        base = self.queue.bases.base_for(
            item, rewind=rewind, upstream=upstream, remote_worker="w" if remote else None
        )
        return base, self.pool.acquire(base)

    def propose(self, item, files, checks=(), **options):
        base, copy = self.start(item, **options)
        write(copy.path, files)
        edit = copy.edit()
        verification = Verification(list(checks), passed_on=copy.snapshot().id)
        copy.close()
        return item, base, edit, verification

    def land(self, *proposals):
        futures = [self.queue.submit(*proposal) for proposal in proposals]
        self.queue.flush()
        self.landings = [future.result(60) for future in futures]
        return [landing.state for landing in self.landings]

    def close(self):
        self.pool.close()
        self.queue.close(cancel=False)
