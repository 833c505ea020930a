"""Runs built by hand, saved the way the engine saves them."""

import subprocess
import time

from pytest_dynworkflow.model.calls import AgentInfo, Failure, Reply, Usage
from pytest_dynworkflow.model.run import (
    Attempt,
    CallRecord,
    EditRecord,
    FindingRecord,
    ItemRecord,
    Run,
    Section,
    StepRecord,
)
from pytest_dynworkflow.model.secrets import Mask
from pytest_dynworkflow.reports.findings import identify
from pytest_dynworkflow.reports.folder import RunFolder
from pytest_dynworkflow.reports.records import to_json

SOURCE = """\
import sqlite3


def find_user(db, name):
    cursor = db.cursor()
    cursor.execute(f"SELECT * FROM users WHERE name = '{name}'")
    return cursor.fetchone()


def mean(values):
    return sum(values) / len(values)
"""
PATCH = b"""\
diff --git a/src/app.py b/src/app.py
--- a/src/app.py
+++ b/src/app.py
@@ -10,2 +10,2 @@
 def mean(values):
-    return sum(values) / len(values)
+    return sum(values) / max(1, len(values))
"""
USAGE = Usage(input_tokens=9000, output_tokens=400, cost=0.03)


class Sample:
    def __init__(self, root, workflow="workflows/review.py", secrets=None):
        self.root = root
        (root / "src").mkdir(exist_ok=True)
        (root / "src/app.py").write_text(SOURCE, encoding="utf-8")
        self.run = Run(
            id=f"run-{time.time_ns()}",
            workflow=workflow,
            root=str(root),
            started=time.time() - 60,
            command=["pytest", workflow],
            rerun_path=workflow,
            agents={"reviewer": AgentInfo("claude", "claude", "sonnet", "2.1.0")},
        )
        self.mask = Mask(secrets or {})
        self.folder = RunFolder(self.run, self.mask)
        self.folder.prune_history()
        self.calls = 0

    def item(self, name, status="passed", **fields):
        step = name.partition("[")[0]
        if all(known.name != step for known in self.run.steps):
            self.run.steps.append(StepRecord(step, "each"))
        nodeid = f"{self.run.workflow}::{name}"
        self.run.items[name] = ItemRecord(name, step, nodeid, status, **fields)
        return self.run.items[name]

    def call(self, item, prompt="Review it.", reply=None, usage=USAGE, at=0.0, seconds=1.0):
        self.calls += 1
        call = CallRecord(self.calls, "reviewer", "claude", self.run.started + at, why="new item")
        item.calls.append(call)
        self.attempt(item, call, prompt, reply or Reply(text="[]"), usage, seconds)
        return call

    def attempt(self, item, call, prompt, reply, usage=USAGE, seconds=1.0):
        started = call.started + sum(attempt.seconds for attempt in call.attempts)
        call.attempts.append(Attempt("claude", started, seconds, usage, reply.failure))
        call.state = "failed" if reply.failure else "answered"
        self.folder.save_attempt(item, call, call.attempts[-1], prompt, reply)

    def replay(self, item, saved=USAGE):
        self.calls += 1
        call = CallRecord(self.calls, "reviewer", "claude", 0, state="replayed", saved=saved)
        item.calls.append(call)
        self.folder.save_replay(item, call, "Review it.", "[]")

    def report(self, item, *findings, baseline=None):
        identify(self.root, list(findings), baseline)
        item.sections.append(Section("findings", findings=list(findings)))

    def edit(self, item, state, patch=PATCH):
        item.edit = EditRecord(["src/app.py"], state, self.folder.save_patch(item, patch))

    def finish(self, exit_code=0):
        self.run.exit_code = exit_code
        self.folder.finish()
        return self

    def read(self, name):
        return (self.folder.path / name).read_text(encoding="utf-8")


def injection(**changes):
    fields = {
        "severity": "critical",
        "file": "src/app.py",
        "line": 6,
        "title": "SQL injection through `name`",
        "description": "The name is formatted into the query, so a quote in it rewrites the query.",
        "suggestion": "Pass it as a parameter.",
    }
    return FindingRecord(**fields | changes)


def git_init(root):
    subprocess.run(["git", "init", "-q", str(root)], check=True)


def troubled_review(root):
    """A review with one finding of each fate, failures, a replay, an edit and rounds."""
    sample = Sample(root)
    real = injection()
    refuted = FindingRecord(
        "medium", "src/app.py", 11, "Division by zero", "The list may be empty."
    )
    unchecked = FindingRecord("low", "src/app.py", 5, "The cursor is never closed")
    source = sample.item("review[src/app.py]", worker="gw0", seconds=12.0)
    source.results = [to_json(finding) for finding in (real, refuted, unchecked)]
    sample.call(source, "Find real bugs in src/app.py.", Reply(text=to_json([real])), seconds=12)
    sample.replay(sample.item("review[src/my file.py]"))

    def verify(name, status, finding, **fields):
        fields |= {"parent": source.name, "value": to_json(finding), "worker": "gw1"}
        return sample.item(f"verify[{name}]", status, **fields)

    sample.call(verify("a", "passed", real, results=[to_json(real)]), at=12, seconds=8)
    sample.call(verify("b", "rejected", refuted, reason="Every caller checks first."), at=20)
    dead = verify("c c", "failed", unchecked, cause="timeout", reason="timeout: no answer in 9 s")
    sample.call(dead, reply=Reply(failure=Failure("timeout", "no answer")), usage=Usage(), at=21)
    dead.calls[0].denied = ["Bash: rm -rf build"]
    for number, (value, status) in enumerate([(9, "passed"), (9.5, "rejected"), (6, "passed")], 1):
        tuned = sample.item(f"tune[{number}]", status, round=number)
        tuned.sections.append(Section("metric", "latency", text="ms", value=value))
        sample.edit(tuned, "applied" if status == "passed" else "patch only")
    gate = sample.item("gate", "partial", missing=[dead.name])
    sample.report(gate, real)
    gate.sections.append(Section("markdown", "Summary", text="One **real** bug in `find_user`."))
    gate.sections.append(
        Section("table", "Files", columns=["File", "Bugs"], rows=[["app.py", "1"]])
    )
    sample.run.left_out = {"logo.png": "binary"}
    return sample


def many_items(root, count):
    sample = Sample(root)
    for number in range(count):
        item = sample.item(f"review[src/m{number}.py]", worker=f"gw{number % 8}", seconds=0.5)
        sample.call(item, f"Review m{number}. " * 60, at=number / 16, seconds=0.5)
    return sample
