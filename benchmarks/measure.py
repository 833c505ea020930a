"""Timing whole commands, start-up included."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PEERS = Path(__file__).parent / "peers"
STOCK = [sys.executable, "-m", "pytest", "-q", "-p", "no:dynworkflow", "test_stock.py"]


@dataclass
class Measured:
    """What one command took."""

    seconds: float
    tree_mb: float = 0.0
    """Peak PSS of all its processes."""
    python_mb: float = 0.0
    """The same without the agents."""
    first_mb: float = 0.0
    """Peak RSS of the process that was started."""


def run(command, cwd, *, env=None, memory=False, limit=None):
    """Reading PSS slows the command down, so time and memory come from separate runs."""
    peak = Measured(0.0)
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        shell = isinstance(command, str)
        process = psutil.Popen(command, cwd=cwd, env=env, shell=shell, stdout=output, stderr=output)
        while memory and process.poll() is None:
            _sample(process, peak)
            time.sleep(0.2)
        try:
            process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            return Measured(float("inf"))
        peak.seconds = time.perf_counter() - started
        output.seek(0)
        assert not process.returncode, f"{command} failed:\n{output.read().decode()[-3000:]}"
    return peak


def _sample(process, peak):
    total = python = 0
    with suppress(psutil.Error):
        peak.first_mb = max(peak.first_mb, process.memory_info().rss / 2**20)
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                size = each.memory_full_info().pss
                total += size
                python += size * each.name().startswith("python")
    peak.tree_mb = max(peak.tree_mb, total / 2**20)
    peak.python_mb = max(peak.python_mb, python / 2**20)


def timer(command, cwd):
    """Return a function that runs the command, and returns its seconds."""
    return lambda: run(command, cwd).seconds


def cells(times, limit=None):
    """Return each time as text, a peer's with how many times as long as ours it is."""
    ours = times["ours"]
    texts = {}
    for name, seconds in times.items():
        if name == "ours":
            texts[name] = f"{seconds:.2f} s"
        elif seconds == float("inf"):
            texts[name] = f"over {limit} s (>{limit / ours:.1f}x)"
        else:
            texts[name] = f"{seconds:.2f} s ({seconds / ours:.2f}x)"
    return texts


class Repository:
    """A committed project with one workflow."""

    def __init__(self, root, files, workflow, agent=None):
        self.root = root
        written = {
            **files,
            "pytest.ini": "[pytest]\n",
            ".gitignore": "__pycache__/\n*.sqlite*\n",
            "workflows/flow.py": textwrap.dedent(workflow),
            ".dynamic-workflows/agents.json": json.dumps({"agents": {"default": agent or "fake"}}),
        }
        for name, text in written.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        # git has to reread files that are as new as its index.
        for name in written:
            os.utime(root / name, (time.time() - 60,) * 2)
        identity = "-c user.name=benchmark -c user.email=benchmark@example.invalid -c gc.auto=0"
        run(f"git init -q && git add -A && git {identity} commit -qm start", root)

    def forget(self):
        run(
            "rm -rf .pytest_cache .git/dynworkflow .dynamic-workflows/runs *.sqlite* && sync",
            self.root,
        )

    def first_run(self, command, **options):
        self.forget()
        return run(command, self.root, **options)

    def calls(self):
        """How many requests the last run made, so that no figure is of work that was skipped."""
        events = self.root / ".dynamic-workflows" / "runs" / "flow" / "events.jsonl"
        with events.open(encoding="utf-8") as lines:
            return sum(json.loads(line)["event"] == "attempt" for line in lines)
