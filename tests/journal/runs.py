"""A run, as the journal sees one."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pytest_dynworkflow.journal.cache import JobCache, Kept
from pytest_dynworkflow.journal.clock import next_tick
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.answers import Answer, CallKey, DeclaredInputs
from pytest_dynworkflow.model.calls import UNTRACED, Usage
from pytest_dynworkflow.project.project import Project

JOURNAL = ".pytest_cache/journal.sqlite"
PASSED = Kept("passed", False, "parent", 1.5, [Usage(1, 2, 3, 0.5)], '{"results": []}')


def key(item="item", **parts):
    return replace(CallKey("flow.py", item, "prompt", "schema", "agent", "", "0"), **parts)


@contextmanager
def run(root, **options):
    journal = Journal.open(root / JOURNAL, **options)
    try:
        memory = JobCache(journal, Project(root), "flow.py", ["other_flow.py"])
        yield memory
        memory.close()
    finally:
        journal.close()


def ask(memory, item="item", trace=UNTRACED, *, text="answer", during=None, fresh=None, **watch):
    """Returns why the call was paid for, or "" when it was replayed."""
    lookup = memory.look_up(key(item), DeclaredInputs(**watch), fresh=fresh)
    if lookup.answer is None:
        if during:
            next_tick()
            during()
        memory.record(lookup.ticket, Answer(text), trace)
    return lookup.why


def ask_once(root, *args, **options):
    with run(root) as memory:
        return ask(memory, *args, **options)


def start_run(root, *lines):
    """Another process, which runs the lines with `memory` and `root` at hand."""
    head = [
        "import os, signal, sys; from tests.journal.runs import *",
        "root = Path(sys.argv[1]); kill = lambda: os.kill(os.getpid(), signal.SIGKILL)",
        "with run(root) as memory:",
    ]
    script = "\n".join([*head, *(f"    {line}" for line in lines)])
    return subprocess.Popen([sys.executable, "-c", script, root], cwd=Path(__file__).parents[2])
