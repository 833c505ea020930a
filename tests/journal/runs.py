"""A run, as the journal sees one."""

import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pytest_dynworkflow.journal.cache import Hit, JobCache
from pytest_dynworkflow.journal.file_times import next_tick
from pytest_dynworkflow.journal.outcomes import ItemSummary
from pytest_dynworkflow.journal.store import Journal
from pytest_dynworkflow.model.answers import Answer, CallKey, DeclaredInputs
from pytest_dynworkflow.model.calls import UNTRACED, Usage
from pytest_dynworkflow.project.project import Project

JOURNAL = ".pytest_cache/journal.sqlite"
PASSED = ItemSummary("passed", False, "parent", 1.5, [Usage(1, 2, 3, 0.5)])
PAYLOAD = '{"results": []}'


def key(item="item", **parts):
    return replace(CallKey("flow.py", item, "prompt", "schema", "agent", "", "0"), **parts)


@contextmanager
def run(root, repeater=None, continues_run=False, **options):
    journal = Journal.open(root / JOURNAL, **options)
    try:
        cache = JobCache(
            journal,
            Project(root),
            "flow.py",
            ["other_flow.py"],
            repeater,
            continues_run=continues_run,
        )
        yield cache
        cache.close()
    finally:
        journal.close()


def ask(cache, item="item", trace=UNTRACED, *, text="answer", during=None, fresh=None, **watch):
    """Returns why the call was paid for, or "" when it was replayed."""
    lookup = cache.look_up(key(item), DeclaredInputs(**watch), fresh=fresh)
    if isinstance(lookup, Hit):
        return ""
    if during:
        next_tick()
        during()
    cache.record(lookup.pending, Answer(text), trace)
    return lookup.why


def keep(cache, item, summary, payload=PAYLOAD):
    cache.keep_item(item, summary, "s", payload)


def carry(cache, item):
    """Returns the payload of the item's outcome if that holds, and counts it as used."""
    stored = cache.holding_outcome(item, "s")
    if stored is None or not cache.project_is_unchanged(stored):
        return None
    cache.mark_used(item, stored)
    return stored.payload


def ask_once(root, *args, **options):
    with run(root) as cache:
        return ask(cache, *args, **options)


def start_run(root, *lines):
    """Another process, which runs the lines with `cache` and `root` at hand."""
    head = [
        "import os, signal, sys; from tests.journal.runs import *",
        "root = Path(sys.argv[1]); kill = lambda: os.kill(os.getpid(), signal.SIGKILL)",
        "with run(root) as cache:",
    ]
    script = "\n".join([*head, *(f"    {line}" for line in lines)])
    return subprocess.Popen([sys.executable, "-c", script, root], cwd=Path(__file__).parents[2])
